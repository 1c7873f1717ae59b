/* progress_thread.h: the one thread that polls engines, and keeps their timers going, while NCCL
 * does not. It runs while there is an engine, and makes no slow call.
 * Threads: any, one call at a time. */
#pragma once

#include "base/list.h"
#include "engine/engine.h"

struct ry_progress_entry {
	struct ry_list link;
	struct ry_engine *engine;
};

int ry_progress_add(struct ry_progress_entry *entry, struct ry_engine *engine);
void ry_progress_remove(struct ry_progress_entry *entry);

/* In the child of a fork, where the thread does not exist. */
void ry_progress_forget(void);
