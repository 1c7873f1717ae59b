/* wire.h: carries packets between emulated NICs, as messages of libfabric's native tcp provider on
 * 127.0.0.1. Packets of one link arrive in order. Callers lock. */
#pragma once

#include <rdma/fabric.h>
#include <stdbool.h>
#include <sys/queue.h>

#define STRICT_MAX_PAYLOAD ((size_t)65536)

struct strict_address {
	uint16_t port; /* in network order */
	uint16_t check;
	uint32_t nonce; /* Tells apart the endpoints that have had this port. */
};

/* One rail of one process. */
struct strict_port {
	int process;
	unsigned rail;
};

enum strict_packet_kind {
	STRICT_PACKET_SEND,
	STRICT_PACKET_WRITE,
	STRICT_PACKET_READ,
	STRICT_PACKET_READ_DATA,
	STRICT_PACKET_ACK,
};

struct strict_header {
	struct strict_address from, to;
	struct strict_port source;
	uint64_t id;		 /* of the initiator's operation */
	uint64_t total;		 /* its length */
	uint64_t offset, length; /* this packet's part of it */
	uint64_t remote, key, immediate;
	int32_t error;
	uint8_t kind;
	bool last, has_immediate, wants_ack;
};

struct strict_packet {
	TAILQ_ENTRY(strict_packet) queue;
	struct strict_link *link;
	bool held, doomed; /* by an outage */
	struct strict_header header;
	char payload[];
};
TAILQ_HEAD(strict_packets, strict_packet);

/* What one wire knows of another. Lasts as long as its wire. */
struct strict_link {
	struct strict_link *next;
	struct strict_address address;
	fi_addr_t inner;
	struct strict_packets tx_queue;
	uint64_t next_attempt, next_probe;
	bool gone;
	/* The target's state for the operation that is arriving. */
	struct strict_packet *partial;
	bool revoked, losing;
};

struct strict_wire;

/* Returns 0 or -errno. */
int strict_wire_open(struct strict_port port, struct strict_wire **out,
		     struct strict_address *address);
void strict_wire_close(struct strict_wire *wire);

/* A link to an address that no wire made is gone from the start, and nothing is sent to it. */
struct strict_link *strict_wire_link(struct strict_wire *wire, struct strict_address address);

/* With room for header->length bytes. Release with free(). */
struct strict_packet *strict_packet_new(const struct strict_header *header);
struct strict_packet *strict_packets_pop(struct strict_packets *packets);
void strict_packets_free(struct strict_packets *packets);

/* Takes the packet, and fills in its addresses. */
void strict_wire_send(struct strict_wire *wire, struct strict_link *link,
		      struct strict_packet *packet);

/* Moves packets; those that have arrived are appended, each with its link. */
void strict_wire_progress(struct strict_wire *wire, struct strict_packets *arrived);

/* Now and then, finds out whether a link that we wait on is gone. */
void strict_link_probe(struct strict_link *link);

static inline bool strict_is_answer(const struct strict_header *header)
{
	return header->kind == STRICT_PACKET_ACK || header->kind == STRICT_PACKET_READ_DATA;
}

static inline bool strict_same_address(struct strict_address a, struct strict_address b)
{
	return a.port == b.port && a.check == b.check && a.nonce == b.nonce;
}
