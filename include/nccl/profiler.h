/* profiler.h: tells NCCL's profiler when each transfer starts and stops.
 * NCCL hands over its callback whether or not it has a profiler, so we look for one ourselves.
 * Threads: any. */
#pragma once

#include "nccl/net.h"

#include <stdatomic.h>
#include <stdbool.h>

/* At each init from ABI v10. */
void ry_profiler_use(ry_nccl_profiler callback);
/* At each listen and connect: NCCL loads its profiler after init, and before those. */
void ry_profiler_detect(void);

/* 0, or the highest address once there is a profiler. */
extern __attribute__((visibility("hidden"))) _Atomic uintptr_t ry_profiler_bound;

/* True for NULL, and for anything once there is a profiler: the data path checks both at once. */
static inline bool ry_profiled_or_null(const void *pointer)
{
	return (uintptr_t)pointer <= atomic_load_explicit(&ry_profiler_bound, memory_order_relaxed);
}

/* Starts an event for each message that has a parent. Returns what NCCL gets for the request. */
void *ry_profiler_start(void *request, const void *comm, bool sends, int count, const size_t *sizes,
			void *const *parents);

/* ry_test, for whatever that returned and for plain requests. */
int ry_profiler_test(void *request, int *done, int *sizes);

/* Drops the comm's events without a word, since NCCL may have ended its profiler by now. */
void ry_profiler_forget(const void *comm);

/* In the child of a fork, where a thread that no longer exists may have held the lock. */
void ry_profiler_forget_threads(void);
