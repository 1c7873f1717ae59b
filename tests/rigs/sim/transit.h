/* transit.h: what the files that make up the fake ofi layer share. */
#pragma once

#include "base/map.h"
#include "ofi/endpoint.h"
#include "rigs/sim/network.h"

/* Longer than the engine's patience with anything. */
#define SIM_LATE (300 * RY_MS)

/* A queue that grows. */
struct sim_ring {
	struct sim_slot {
		struct ry_completion completion;
		void *buffer; /* of a posted receive */
		bool ends_a_post;
	} * slots;
	unsigned first, count, capacity;
};

/* A closed one is kept until the world ends, since parcels may point at it. */
struct sim_endpoint {
	struct sim_ring completions, receives;
	struct ry_list waiting; /* packets for a receive; writes for a software provider's poll */
	unsigned waiting_packets;
	unsigned posted; /* sends and writes whose completions have not been polled */
	bool closed, broken;
	enum ry_role role;
	struct sim_rail *rail;
	uint64_t name; /* what its address resolves to */
	struct ry_address address;
	struct ry_list link, registrations;
	struct ry_list holds; /* its address vector */
	struct ry_map holds_by_name, holds_by_owner;
};

/* To the engine, an endpoint is an opaque pointer. */
static inline struct sim_endpoint *sim_endpoint_of(const struct ry_endpoint *opaque)
{
	return (struct sim_endpoint *)opaque;
}

enum sim_parcel_kind {
	SIM_PACKET,
	SIM_WRITE,
	SIM_RECEIPT, /* the transport's answer, which completes an operation */
};

struct sim_parcel {
	struct sim_event event;
	struct ry_list link;
	enum sim_parcel_kind kind;
	uint64_t from, to;	     /* names */
	struct sim_endpoint *origin; /* who posted the operation */
	struct ry_op *op;	     /* NULL once its completion is queued */
	int error;
	bool overflowed; /* It met a full queue. */
	struct ry_rma write;
	struct sim_endpoint *begun_at; /* the target, once it has checked the key */
	char *destination;
	size_t length;
	char bytes[];
};

static inline uint64_t sim_name(const struct sim_rail *rail, uint32_t port)
{
	return (uint64_t)rail->host->index << 40 | (uint64_t)rail->index << 32 | port;
}

static inline struct sim_rail *sim_rail_of(uint64_t name)
{
	return &sim_host_of(name)->rails[name >> 32 & 0xff];
}

static inline uint64_t sim_delay(void)
{
	return sim_net.longest_delay ? sim_below(sim_net.longest_delay) : 0;
}

/* For printing a name. */
#define SIM_NAME "host%u-rail%u:%u"
#define SIM_NAME_PARTS(name) \
	(unsigned)((name) >> 40), (unsigned)((name) >> 32 & 0xff), (unsigned)(name)

/* endpoint.c */
bool sim_parse_address(const struct ry_address *address, uint64_t *name);
struct sim_endpoint *sim_find_endpoint(uint64_t name);
char *sim_find_place(const struct sim_endpoint *target, uint64_t key, uint64_t address,
		     size_t length);
bool sim_knows_writer(const struct sim_endpoint *target, uint64_t writer);
void sim_check_descriptor(const struct sim_endpoint *endpoint, const void *descriptor,
			  const char *start, size_t length);
void sim_complete(struct sim_endpoint *endpoint, struct ry_completion completion);
void sim_complete_post(struct sim_endpoint *endpoint, struct ry_completion completion);
void sim_endpoints_end(void);

/* transit.c. Each takes the parcel over. */
void sim_deliver(struct sim_parcel *parcel);
void sim_land(struct sim_parcel *parcel);
/* Ends a packet that has waited at its target, with the answer that may still be due. */
void sim_end_packet(struct sim_parcel *packet, bool received);
void sim_give_up(struct sim_parcel *parcel);
/* The operation ends now, and the parcel goes on. */
void sim_complete_early(struct sim_parcel *parcel, int error);

/* links.c */
bool sim_passable(const struct sim_rail *from, const struct sim_rail *to);
/* What stands between two rails that are not passable both ways. */
struct sim_outage sim_obstacle(const struct sim_rail *a, const struct sim_rail *b);
bool sim_link_refuses(uint64_t from, uint64_t to);
bool sim_loses_segment(bool overflowed);
void sim_arrive(void *event);
bool sim_reset_stalls(uint64_t from, const struct sim_rail *to);

/* reach.c */
unsigned sim_open_tcp_probes(void);
