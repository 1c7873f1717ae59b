/* engine_cache.h: which engine serves which communicator on which device.
 * Each gets its own, opened on first use, until the endpoints of a NIC run short; then they share.
 * Threads: any. Nobody waits for the opening or closing of an engine that is not theirs. */
#pragma once

#include "engine/engine.h"

struct ry_engine_user {
	const void *owner; /* a context or, before ABI v11, something that stands for the thread */
	uint32_t context;  /* its number; 0 for a thread */
	bool lasting;	   /* Otherwise an engine ends with its last listener or comm. */
};

/* The engine stays open until the matching ry_engine_cache_put. */
int ry_engine_cache_get(const struct ry_engine_user *user, const struct ry_engine_config *config,
			struct ry_engine **out);
void ry_engine_cache_hold(struct ry_engine *engine);
void ry_engine_cache_put(struct ry_engine *engine);

/* Closes what the contexts with these numbers have left open. */
void ry_engine_cache_evict(uint32_t first, uint32_t last);
/* The context's engines last no longer than its listeners and comms. */
void ry_engine_cache_release(uint32_t context);
bool ry_engine_cache_is_empty(void);

/* At exit: delivers what was reported as sent, and stops all threads. Frees nothing, because NCCL's
 * threads may still be calling. */
void ry_engine_cache_shut_down(void);
void ry_engine_cache_forget(void); /* in the child of a fork */
