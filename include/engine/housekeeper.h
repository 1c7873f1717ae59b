/* housekeeper.h: the one thread that attends to engines while NCCL does not.
 * It runs while there is an engine. Threads: any, one call at a time. */
#pragma once

#include "base/list.h"
#include "engine/engine.h"

struct ry_charge {
	struct ry_list link;
	struct ry_engine *engine;
};

int ry_housekeeper_add(struct ry_charge *charge);
void ry_housekeeper_remove(struct ry_charge *charge);

/* In the child of a fork, where the thread does not exist. */
void ry_housekeeper_forget(void);
