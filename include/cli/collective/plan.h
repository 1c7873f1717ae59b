/* plan.h: the collectives that make one iteration of a pattern, and what they must leave behind.
 *
 * Nothing is filled between iterations. Each rank's input is one long arithmetic sequence of 32-bit
 * integers, and each iteration reads it from a later place, so stale data is wrong data. Each
 * iteration of a batch writes a slot of its own. Offsets and counts are in elements. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cli/collective/kernels.h"

#define RY_RANKS_MAX 32
#define RY_ELEMENT sizeof(uint32_t)

#define RY_STEPS_MAX 8
#define RY_GATHERED_BUFFERS 3
#define RY_SPANS_MAX (RY_GATHERED_BUFFERS * RY_RANKS_MAX + 1)

enum ry_pattern {
	RY_ALL_REDUCE,
	RY_BARRIER,
	RY_ALL_GATHER,
	RY_ALL_TO_ALL,
	RY_OVERLAP,
	RY_PUT_SIGNAL, /* This and the rest are one-sided, and run only if they are named. */
	RY_HOST_PUT,
	RY_EXPERTS,
	RY_PACKED_EXPERTS,
	RY_PATTERNS,
};

static inline bool ry_is_one_sided(enum ry_pattern pattern)
{
	return pattern >= RY_PUT_SIGNAL;
}

extern const char *const ry_pattern_names[RY_PATTERNS];

/* A rank's communicators. Those before RY_GROUP_HALF hold every rank. */
enum ry_group {
	RY_GROUP_WORLD,
	RY_GROUP_SECOND,
	RY_GROUP_THIRD,
	RY_GROUP_HALF, /* Split from the world: even or odd ranks, or all if fewer than four. */
	RY_GROUP_ALONE,
	RY_GROUPS,
};

#define RY_OVERLAP_GROUPS RY_GROUP_ALONE

/* The same for all ranks that share a communicator: the lowest of them. */
int ry_group_leader(enum ry_group group, int rank, int ranks);

struct ry_nccl_case {
	enum ry_pattern pattern;
	uint64_t size; /* bytes of output per rank, before rounding to whole elements */
};

struct ry_step {
	enum ry_group group;
	size_t input, output;
	size_t count; /* as NCCL's call takes it */
};

struct ry_sequence {
	uint32_t first, stride;
};

/* A stretch of output that must hold one sequence. */
struct ry_span {
	size_t output, count;
	struct ry_sequence values; /* at iteration 0 */
};

struct ry_collective_plan {
	enum ry_pattern pattern;
	int rank, ranks;
	struct ry_step steps[RY_STEPS_MAX];
	size_t step_count;
	struct ry_span spans[RY_SPANS_MAX];
	size_t span_count;
	size_t reads;	    /* the input of one iteration */
	size_t input_count; /* enough for any iteration */
	size_t slot;	    /* from one iteration's output to the next */
	double bytes_sent;  /* by this rank in one iteration, on an ideal ring */
};

void ry_plan_make(struct ry_collective_plan *plan, const struct ry_nccl_case *work, int rank,
		  int ranks);

/* How much later than step.input this iteration reads. */
size_t ry_input_shift(uint64_t iteration);

/* Writes `count` elements of a rank's input, starting with the one at `offset`. */
void ry_input_fill(int rank, size_t offset, uint32_t *values, size_t count);

/* Part of the output of a batch whose first slot belongs to `iteration`. */
struct ry_output_window {
	uint64_t iteration;
	size_t offset, count;
	const uint32_t *values;
};

struct ry_mismatch {
	uint64_t iteration;
	size_t element; /* within its slot */
	uint32_t found, expected;
};

/* False, with the first wrong element described, unless all are right. */
bool ry_plan_check(const struct ry_collective_plan *plan, const struct ry_output_window *window,
		   struct ry_mismatch *mismatch);
