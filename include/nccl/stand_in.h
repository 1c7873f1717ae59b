/* stand_in.h: a thread that drives a one-sided group while NCCL does not, and ends it at exit().
 * Peers may need a rank whose NCCL has stopped polling, or has yet to begin. */
#pragma once

#include "base/list.h"
#include "base/system.h"
#include "rma/rma.h"

#include <pthread.h>
#include <stdatomic.h>

#define RY_RMA_LINGER (2 * RY_SECOND)
#define RY_RMA_NAP (100 * RY_US)

/* All zero before it starts. */
struct ry_stand_in {
	struct ry_list link;
	struct ry_rma_group *group;
	pthread_t thread;
	atomic_bool runs, has_ended;
	bool is_detached; /* Known once it has ended. */
};

int ry_stand_in_start(struct ry_stand_in *stand_in, struct ry_rma_group *group);
void ry_stand_in_stop(struct ry_stand_in *stand_in);

/* Drives the group until it is idle, or for RY_RMA_LINGER. A kernel need not wait for its last
 * puts, and a peer may be waiting for them. Returns whether it is idle. */
bool ry_rma_linger(struct ry_rma_group *group);
