/* worker.h: the threads that drive the lanes of software providers. One pool serves the process.
 * Threads: any. A worker takes its own lock and then tries a lane's, never an engine's. */
#pragma once

#include "engine/bulk/lane.h"

#define RY_MAX_WORKERS 64

struct ry_worker_request {
	unsigned wanted;   /* Another worker is started if fewer run. */
	unsigned position; /* among its rail's lanes; the first few are the busiest */
	int numa_node;
};

/* Gives both lanes to the least busy worker. Without any, they stay with their engine. */
void ry_workers_adopt(struct ry_lane *in, struct ry_lane *out,
		      const struct ry_worker_request *request);

/* The engines that are busy just now. */
void ry_workers_count_client(bool more);
unsigned ry_workers_clients(void);

/* Takes a lane that has no worker too. A worker left with no lanes ends. */
void ry_workers_release(struct ry_lane *lane);

/* Call after submitting an operation; and after a lane's endpoint or claim has changed. */
void ry_worker_wake(struct ry_worker *worker);
void ry_worker_rescan(struct ry_worker *worker);
