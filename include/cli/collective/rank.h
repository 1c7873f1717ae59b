/* rank.h: the inside of a child, where each rank is a thread with its own copy of NCCL.
 *
 * Ranks on one GPU share a context, so a call that waits for the whole GPU (allocating, freeing,
 * loading a kernel, connecting) deadlocks once a rank's kernel is waiting for a peer. All such
 * calls happen before or after the measuring, or on all ranks at once with the GPU idle.
 *
 * Errors end the child on the spot: the other ranks are stuck in a collective by then. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cli/collective/job.h"
#include "cli/collective/libraries.h"

/* Elements that pass between the host and the GPU at a time. */
#define RY_STAGING ((size_t)1 << 20)

#define RY_BUFFERS 3 /* input, output and replay_input */

/* One rank's view of the last batch, in nanoseconds. */
struct ry_stopwatch {
	uint64_t start, end;
	uint64_t own_cpu, process_cpu;
};

/* One iteration. Each graph stands at the first of the steps that it holds; the rest are NULL. */
struct ry_graphs {
	CUgraphExec of_step[RY_STEPS_MAX];
};

struct ry_nccl_rank {
	struct ry_team *team;
	int index;
	pthread_t thread; /* for this stage */
	CUcontext context;
	const struct ry_bench_cuda *cuda;
	struct ry_nccl nccl;
	void *nccl_library, *kernel_state;
	ncclComm_t comms[RY_GROUPS];		 /* NULL where no pattern needs one */
	CUstream streams[1 + RY_OVERLAP_GROUPS]; /* compute, then one for each communicator */
	CUevent event;
	CUdeviceptr input, output;
	CUdeviceptr replay_input; /* A graph cannot read from a later place each time. */
	void *registrations[RY_GROUP_ALONE][RY_BUFFERS];
	struct ry_graphs graphs[RY_CASES_MAX];
	size_t input_count, output_count;
	uint32_t *staging;
	struct ry_stopwatch stopwatch;
};

struct ry_team {
	const struct ry_nccl_job *job;
	struct ry_outcome *outcome;
	struct ry_bench_cuda cuda;
	const struct ry_kernels *kernels; /* NULL without one-sided patterns */
	struct ry_nccl_rank ranks[RY_RANKS_MAX];
	ncclUniqueId ids[RY_GROUP_HALF];
	pthread_barrier_t barrier;
	_Atomic uint64_t arrivals; /* at the start of a batch, ever */
};

__attribute__((format(printf, 2, 3))) _Noreturn void ry_rank_fail(const struct ry_nccl_rank *rank,
								  const char *format, ...);
void ry_require_cuda(const struct ry_nccl_rank *rank, const char *call, CUresult result);
void ry_require_nccl(const struct ry_nccl_rank *rank, const char *call, ncclResult_t result);

#define RY_CUDA(rank, call, ...) ry_require_cuda(rank, #call, (rank)->cuda->call(__VA_ARGS__))
#define RY_NCCL(rank, call, ...) ry_require_nccl(rank, #call, (rank)->nccl.call(__VA_ARGS__))

/* Takes what a call of the kernels has returned. */
void ry_require_kernels(const struct ry_nccl_rank *rank, const char *failure);

/* Waits for all ranks, and counts as progress. */
void ry_rank_barrier(const struct ry_nccl_rank *rank);

/* For all ranks at once, each in a thread of its own. */
void ry_rank_measure(struct ry_nccl_rank *rank);

/* The most iterations in one batch, given room for this many elements of output. */
size_t ry_batch_limit(const struct ry_collective_plan *plan, size_t room);

struct ry_iteration {
	const struct ry_collective_plan *plan;
	CUdeviceptr input, output;	/* where its steps' offsets count from */
	const struct ry_graphs *graphs; /* to launch in place of NCCL's calls, or NULL */
};

/* Queues one iteration. Once the compute stream has drained, all of it is done. */
void ry_rank_enqueue(struct ry_nccl_rank *rank, const struct ry_iteration *iteration);

/* For all ranks at once, with the GPU idle and the pattern's connections made. */
void ry_rank_capture(struct ry_nccl_rank *rank, const struct ry_iteration *iteration,
		     struct ry_graphs *graphs);
