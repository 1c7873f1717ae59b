/* outbox.h: the sending half of the channel to one peer.
 * Records gather in the peer's open packet until the next flush. Nothing waits here for room: who
 * finds none either declines its caller, or remembers what it owes and is asked again. */
#pragma once

#include "engine/packet.h"
#include "engine/peer.h"

/* Starts the next packet; NULL if the window or the pool is full. */
struct ry_packet *ry_outbox_open(struct ry_peer *peer);

static inline void ry_outbox_flush_soon(struct ry_peer *peer)
{
	ry_list_append_once(&peer->engine->peers_to_flush, &peer->flush_link);
}

/* Returns a record with its common fields set, for the caller to finish; NULL without room. */
static inline void *ry_outbox_add(struct ry_peer *peer, enum ry_record_type type, uint32_t comm,
				  size_t length)
{
	size_t padded = ry_padded(length);
	struct ry_packet *packet = peer->open;
	if (!packet || RY_UNLIKELY(packet->header.length + padded > peer->max_packet)) {
		packet = ry_outbox_open(peer);
		if (!packet)
			return NULL;
	}
	char *start = ry_packet_bytes(packet) + packet->header.length;
	packet->header.length += padded;
	*(uint64_t *)(void *)(start + padded - sizeof(uint64_t)) = 0;
	struct ry_record *record = (void *)start;
	*record = (struct ry_record){ .type = type, .length = length, .comm = comm };
	return record;
}

/* The record just added is needed for something that NCCL is told is done. */
static inline void ry_outbox_vouch(struct ry_peer *peer)
{
	peer->vouched_until = peer->channel.opened;
}

static inline void ry_outbox_ack_now(struct ry_peer *peer)
{
	peer->owes_ack = true;
	ry_outbox_flush_soon(peer);
}

void ry_outbox_flush_peers(struct ry_engine *engine);

static inline void ry_outbox_flush(struct ry_engine *engine)
{
	if (!ry_list_empty(&engine->peers_to_flush))
		ry_outbox_flush_peers(engine);
}

void ry_outbox_on_ack(struct ry_peer *peer, uint32_t ack);
void ry_outbox_on_sent(struct ry_engine *engine, struct ry_packet *packet);
void ry_outbox_resend(struct ry_peer *peer);
/* The channel has another path, or its own is back: what is unacknowledged goes at once. */
void ry_outbox_on_new_path(struct ry_peer *peer);
/* Frees the shares of the packets that are stuck on paths that are not up. */
void ry_outbox_write_off(struct ry_peer *peer);
/* Sends a probe or an echo over this path. False if it was refused. */
bool ry_outbox_signal(struct ry_peer *peer, struct ry_path *path, uint8_t flags);
void ry_outbox_discard(struct ry_peer *peer);
