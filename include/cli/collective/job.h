/* job.h: what the command and a child that runs one network tell each other, in shared memory.
 * The child writes the outcome as it goes, so that a crash or a hang can be placed. */
#pragma once

#include <limits.h>

#include "cli/arguments.h"
#include "cli/collective/plan.h"

#define RY_CASES_MAX (RY_SIZE_LIST_MAX * RY_PATTERNS)
#define RY_MESSAGE_MAX 512

/* Work queues that CUDA gives a context at most. Streams that share one can deadlock the ranks. */
#define RY_GPU_QUEUES 32

/* The first argument of a child; the second is the descriptor of its struct ry_exchange. */
#define RY_CHILD_ARGUMENT "--as-child"

struct ry_nccl_job {
	int ranks, gpus;
	char nccl_path[PATH_MAX];
	int nccl_copies[RY_RANKS_MAX]; /* descriptors, from rank 1 on */
	char kernels_path[PATH_MAX];   /* for the one-sided patterns */
	bool has_gin;		       /* They use it, and not ncclSend and ncclRecv. */
	uint64_t duration;	       /* nanoseconds to time each case for */
	bool registered;	       /* The buffers are registered with NCCL. */
	bool graphs;		       /* Timed iterations are replays of CUDA graphs. */
	size_t case_count;
	struct ry_nccl_case cases[RY_CASES_MAX];
};

static inline bool ry_job_has(const struct ry_nccl_job *job, enum ry_pattern pattern)
{
	for (size_t i = 0; i < job->case_count; i++)
		if (job->cases[i].pattern == pattern)
			return true;
	return false;
}

static inline bool ry_job_is_one_sided(const struct ry_nccl_job *job)
{
	return job->case_count && ry_is_one_sided(job->cases[job->case_count - 1].pattern);
}

/* Of each rank: one for compute, and for overlap one beside it for each communicator. */
static inline int ry_job_streams(const struct ry_nccl_job *job)
{
	return ry_job_has(job, RY_OVERLAP) ? 1 + RY_OVERLAP_GROUPS : 1;
}

enum ry_job_stage {
	RY_STAGE_LOADING,
	RY_STAGE_CONNECTING,
	RY_STAGE_MEASURING,
	RY_STAGE_CLOSING,
	RY_STAGE_FINISHED,
};

struct ry_sample {
	double seconds;	    /* per iteration */
	double cpu_seconds; /* per iteration, in all threads but the ranks' own */
};

struct ry_outcome {
	_Atomic uint64_t progress; /* changes while the child gets on */
	_Atomic enum ry_job_stage stage;
	_Atomic size_t cases_done;
	_Atomic size_t communicators;
	uint64_t ready_at; /* ry_now() when measuring began */
	unsigned workers;  /* Railyard's, when it ended */
	struct ry_sample samples[RY_CASES_MAX];
	char error[RY_MESSAGE_MAX];
};

struct ry_exchange {
	int parent; /* process id */
	struct ry_nccl_job job;
	struct ry_outcome outcome;
};

int ry_collective_child(const char *descriptor);
