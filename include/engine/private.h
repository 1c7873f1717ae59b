/* private.h: an engine as the owner of its three parts, and the only caller between them. */
#pragma once

#include "engine/engine.h"
#include "engine/message.h"

struct ry_engine {
	struct ry_core core;
	struct ry_links *links;
	struct ry_bulk *bulk;
	struct ry_messages *messages;
	struct ry_rail *plain_rail; /* the one that the core's plain polls look at */
	uint8_t polls;
	uint8_t test_polls, tests_without_poll;
	const void *poller;  /* the request whose test polled last; it may be gone */
	unsigned slow_calls; /* NCCL's, which may be in libfabric without the lock */
	uint64_t ticked_at;
	struct ry_counters counters_at_open;
	_Alignas(8) atomic_bool polled; /* since the progress thread last looked */
	atomic_bool tick_due; /* It found NCCL polling, and left the timers to that thread. */
};

static inline struct ry_engine *ry_engine_of(struct ry_core *core)
{
	return RY_OWNER(core, struct ry_engine, core);
}

/* Finds or makes the peer with this token. */
int ry_engine_get_peer(struct ry_engine *engine, uint64_t token, uint8_t rail_config,
		       struct ry_peer **out);

/* Sends what is due. */
void ry_engine_flush(struct ry_engine *engine);

/* Flushes, polls every queue that may have something, and sends what that made due. False if it is
 * sure that nothing came. It may run the timers, which may drop the lock. */
bool ry_engine_progress(struct ry_engine *engine);

/* Polls every queue for as long as things keep coming, and runs the timers. Returns whether the
 * next call should come soon. */
bool ry_engine_drain(struct ry_engine *engine);
