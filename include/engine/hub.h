/* hub.h: a listener for many numbered members, which tells which of their comms have news. It
 * serves a user that posts a receive only once its message has come, and so waits for nothing.
 * Threads and errors are as in engine.h. */
#pragma once

#include "engine/engine.h"

/* A message has come for the comm, or it is new, has failed or was closed by its peer. */
struct ry_news {
	struct ry_comm *comm;
	uint32_t member;
	bool sends;
	bool has_finished; /* Its peer has closed it in good order. */
};

/* It and its comms end with ry_engine_evict. */
int ry_hub_open(struct ry_engine *engine, const void *owner, void *handle,
		struct ry_listener **out);

/* Turns a copy of a hub's handle into the one that this member connects to. */
void ry_hub_address(void *handle, uint32_t member);

/* Has the hub report on a comm that ry_connect returned. A hub's comms fail if their peer is lost,
 * even while they are idle. That shows at a keepalive, which may be rare; with `always`, at once.
 */
void ry_hub_adopt(struct ry_listener *hub, struct ry_comm *comm, uint32_t member, bool always);

/* Polls the engine. Returns how many entries it has filled, or -errno. */
int ry_hub_poll(struct ry_listener *hub, struct ry_news *news, int room);
/* Sends what was posted since. */
void ry_hub_flush(struct ry_listener *hub);
/* Tells the peers of all its comms that they were aborted, even those that are idle. */
void ry_hub_abort(struct ry_listener *hub);

/* The size of the oldest message with this tag that has no receive yet, or -1. A comm that its peer
 * has closed in good order is no error. */
int ry_peek(struct ry_comm *comm, int tag, int *size);

/* Lets the comm use the GPU regions that other comms of its engine have registered. */
int ry_comm_share_gpu_regions(struct ry_comm *comm);
