/* packet.h: the buffers of the channel, for both directions, from one pool per engine. */
#pragma once

#include "engine/state.h"

struct ry_peer;

/* Whose share of the pool a packet comes from. No share can starve another. */
enum ry_packet_use {
	RY_PACKET_RECEIVING,
	RY_PACKET_NUMBERED, /* kept until the peer acknowledges it */
	RY_PACKET_SPARE,    /* a bare header, a copy to resend, or one that came early */
	RY_PACKET_STRANDED, /* on a dead path, which may never give it back; in no share */
};

struct ry_packet {
	struct ry_op op;
	struct ry_list link;
	struct ry_peer *peer;
	enum ry_packet_use use;
	bool posted;			      /* The provider has it. */
	bool retired;			      /* Free it once the provider is done. */
	bool copy;			      /* It counts among its path's unfinished spares. */
	struct ry_path *path;		      /* where it was last posted */
	_Alignas(64) struct ry_header header; /* The records follow. */
};

static inline char *ry_packet_bytes(struct ry_packet *packet)
{
	return (char *)packet + offsetof(struct ry_packet, header);
}

int ry_packets_open(struct ry_engine *engine);
void ry_packets_close(struct ry_engine *engine); /* after the control endpoints */
int ry_packets_admit_peer(struct ry_engine *engine);

/* These return NULL when the share is spent; the share for receiving never is. */
struct ry_packet *ry_packet_for_receiving(struct ry_engine *engine);
struct ry_packet *ry_packet_for_peer(struct ry_peer *peer);
struct ry_packet *ry_packet_spare(struct ry_engine *engine);

/* Moves a received packet to the spare share, so that it can be kept. False if that is too full. */
bool ry_packet_keep(struct ry_engine *engine, struct ry_packet *packet);
/* Takes a packet out of its share, if there is memory for another in its place. */
bool ry_packet_strand(struct ry_engine *engine, struct ry_packet *packet);
bool ry_packets_scarce(const struct ry_engine *engine);

void ry_packet_free(struct ry_engine *engine, struct ry_packet *packet);

/* The same, for one that is known to be of the share for receiving. */
static inline void ry_packet_free_received(struct ry_engine *engine, struct ry_packet *packet)
{
	ry_pool_give(&engine->packets, packet);
}

void *ry_packet_descriptor(const struct ry_engine *engine, const struct ry_packet *packet,
			   unsigned rail);
