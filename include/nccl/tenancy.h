/* tenancy.h: which engine serves which communicator on which device.
 * Each gets its own, opened on first use, until the endpoints of a NIC run short; then they
 * share. Threads: any. */
#pragma once

#include "engine/engine.h"

struct ry_tenant {
	/* From ABI v11, the communicator's context, which keeps its engines until it is evicted.
	 * Before that, something that stands for the calling thread; an engine then ends with its
	 * last listener or comm. */
	const void *owner;
	bool lasting;
};

/* The engine stays open until the matching ry_tenancy_exit. */
int ry_tenancy_enter(const struct ry_tenant *tenant, const struct ry_engine_config *config,
		     struct ry_engine **out);
void ry_tenancy_reenter(struct ry_engine *engine);
void ry_tenancy_exit(struct ry_engine *engine);

void ry_tenancy_evict(const void *owner);
bool ry_tenancy_idle(void);

/* At exit: delivers what was reported as sent, and stops all threads. Frees nothing, because NCCL's
 * threads may still be calling. */
void ry_tenancy_abandon(void);
void ry_tenancy_forget(void); /* in the child of a fork */
