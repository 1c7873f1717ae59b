/* Plans the collectives of one iteration, and checks their output. */
#include "cli/collective/plan.h"

#include <sys/param.h>

#define ALIGNMENT 32 /* elements; NCCL's kernels are slower on unaligned buffers */
#define SHIFTS 4093
#define BLOCK 256 /* A fixed length lets compilers vectorise the loops at -O2. */

const char *const ry_pattern_names[RY_PATTERNS] = {
	"all-reduce", "barrier",  "all-gather", "all-to-all",	  "overlap",
	"put-signal", "host-put", "experts",	"packed-experts",
};

int ry_group_leader(enum ry_group group, int rank, int ranks)
{
	if (group == RY_GROUP_ALONE)
		return rank;
	return group == RY_GROUP_HALF && ranks >= 4 ? rank % 2 : 0;
}

size_t ry_input_shift(uint64_t iteration)
{
	return iteration % SHIFTS * ALIGNMENT;
}

/* Strides are all 1 more than a multiple of 64, so that no sum of them comes near to zero. */
static struct ry_sequence input_of(int rank, size_t offset)
{
	uint32_t seed = ((uint32_t)rank + 1) * UINT32_C(0x9e3779b1);
	seed = (seed ^ seed >> 15) * UINT32_C(0x85ebca6b);
	uint32_t stride = (seed ^ seed >> 13) << 6 | 1;
	return (struct ry_sequence){ seed + (uint32_t)offset * stride, stride };
}

void ry_input_fill(int rank, size_t offset, uint32_t *values, size_t count)
{
	struct ry_sequence input = input_of(rank, offset);
	for (size_t i = 0; i < count; i++, input.first += input.stride)
		values[i] = input.first;
}

static bool is_member(const struct ry_collective_plan *plan, enum ry_group group, int peer)
{
	return ry_group_leader(group, peer, plan->ranks) ==
	       ry_group_leader(group, plan->rank, plan->ranks);
}

/* The step reads and writes after what the steps before it do. */
static const struct ry_step *add_step(struct ry_collective_plan *plan, enum ry_group group,
				      size_t count, size_t reads)
{
	plan->slot = roundup(plan->slot, ALIGNMENT);
	struct ry_step *step = &plan->steps[plan->step_count++];
	*step = (struct ry_step){ group, plan->reads, plan->slot, count };
	plan->reads += roundup(reads, ALIGNMENT);
	return step;
}

static void expect(struct ry_collective_plan *plan, size_t count, struct ry_sequence values)
{
	plan->spans[plan->span_count++] = (struct ry_span){ plan->slot, count, values };
	plan->slot += count;
}

static void add_all_reduce(struct ry_collective_plan *plan, enum ry_group group, size_t count)
{
	const struct ry_step *step = add_step(plan, group, count, count);
	struct ry_sequence sum = { 0 };
	int members = 0;
	for (int peer = 0; peer < plan->ranks; peer++) {
		if (!is_member(plan, group, peer))
			continue;
		struct ry_sequence input = input_of(peer, step->input);
		sum.first += input.first;
		sum.stride += input.stride;
		members++;
	}
	expect(plan, count, sum);
	plan->bytes_sent += 2.0 * (double)(count * RY_ELEMENT) * (members - 1) / members;
}

/* Each member gives `count` elements, from `skip` elements into its input. */
static void expect_from_each(struct ry_collective_plan *plan, const struct ry_step *step,
			     size_t skip)
{
	for (int peer = 0; peer < plan->ranks; peer++) {
		if (!is_member(plan, step->group, peer))
			continue;
		expect(plan, step->count, input_of(peer, step->input + skip));
		if (peer != plan->rank)
			plan->bytes_sent += (double)(step->count * RY_ELEMENT);
	}
}

static void add_all_gather(struct ry_collective_plan *plan, enum ry_group group, size_t count)
{
	count = MAX(count, 1);
	expect_from_each(plan, add_step(plan, group, count, count), 0);
}

/* An even rank puts its input, and the next one puts back what came. */
static void add_round_trip(struct ry_collective_plan *plan, size_t count)
{
	add_step(plan, RY_GROUP_WORLD, count, count);
	expect(plan, count, input_of(plan->rank & ~1, 0));
	plan->bytes_sent = (double)(count * RY_ELEMENT);
}

/* Each token comes back from all its experts, and the copies are weighted and summed. */
static void add_experts(struct ry_collective_plan *plan, size_t count)
{
	struct ry_sequence tokens = input_of(plan->rank, 0);
	uint32_t weight = 0;
	for (unsigned choice = 0; choice < RY_CHOICES; choice++)
		weight += RY_WEIGHT(choice);
	add_step(plan, RY_GROUP_WORLD, count, count);
	expect(plan, count, (struct ry_sequence){ weight * tokens.first, weight * tokens.stride });
	plan->bytes_sent =
		2.0 * RY_CHOICES * (double)(count * RY_ELEMENT) * (plan->ranks - 1) / plan->ranks;
}

static void add_steps(struct ry_collective_plan *plan, size_t count)
{
	size_t share = MAX(count / (size_t)plan->ranks, 1);
	switch (plan->pattern) {
	case RY_ALL_GATHER:
		add_all_gather(plan, RY_GROUP_WORLD, share / 2);
		add_all_gather(plan, RY_GROUP_ALONE, share / 8);
		add_all_gather(plan, RY_GROUP_WORLD, share / 8);
		add_all_gather(plan, RY_GROUP_WORLD, share - share / 2 - share / 8);
		break;
	case RY_ALL_TO_ALL:
		expect_from_each(plan,
				 add_step(plan, RY_GROUP_WORLD, share, share * (size_t)plan->ranks),
				 share * (size_t)plan->rank);
		break;
	case RY_OVERLAP:
		for (unsigned bucket = 0; bucket < RY_STEPS_MAX; bucket++)
			add_all_reduce(plan, bucket % RY_OVERLAP_GROUPS,
				       MAX(count / RY_STEPS_MAX, 1));
		break;
	case RY_PUT_SIGNAL:
	case RY_HOST_PUT:
		add_round_trip(plan, count);
		break;
	case RY_EXPERTS:
	case RY_PACKED_EXPERTS:
		add_experts(plan, count);
		break;
	default:
		add_all_reduce(plan, RY_GROUP_WORLD, count);
	}
}

void ry_plan_make(struct ry_collective_plan *plan, const struct ry_nccl_case *work, int rank,
		  int ranks)
{
	*plan = (struct ry_collective_plan){ work->pattern, rank, .ranks = ranks };
	add_steps(plan, MAX(work->size / RY_ELEMENT, 1));
	plan->slot = roundup(plan->slot, ALIGNMENT);
	plan->input_count = plan->reads + ry_input_shift(SHIFTS - 1);
}

static bool block_matches(const uint32_t *values, struct ry_sequence expected)
{
	uint32_t difference = 0;
	for (size_t i = 0; i < BLOCK; i++, expected.first += expected.stride)
		difference |= values[i] ^ expected.first;
	return difference == 0;
}

static size_t count_matching(const uint32_t *values, size_t count, struct ry_sequence expected)
{
	size_t i = 0;
	for (; i + BLOCK <= count && block_matches(values + i, expected); i += BLOCK)
		expected.first += BLOCK * expected.stride;
	for (; i < count && values[i] == expected.first; i++)
		expected.first += expected.stride;
	return i;
}

static bool check_span(const struct ry_collective_plan *plan, const struct ry_span *span,
		       size_t slot, const struct ry_output_window *window,
		       struct ry_mismatch *mismatch)
{
	size_t start = slot * plan->slot + span->output;
	size_t from = MAX(start, window->offset);
	size_t to = MIN(start + span->count, window->offset + window->count);
	if (from >= to)
		return true;

	uint64_t iteration = window->iteration + slot;
	struct ry_sequence expected = span->values;
	expected.first += (uint32_t)(ry_input_shift(iteration) + from - start) * expected.stride;
	const uint32_t *values = window->values + (from - window->offset);
	size_t right = count_matching(values, to - from, expected);
	if (right == to - from)
		return true;
	*mismatch =
		(struct ry_mismatch){ iteration, from + right - slot * plan->slot, values[right],
				      expected.first + (uint32_t)right * expected.stride };
	return false;
}

bool ry_plan_check(const struct ry_collective_plan *plan, const struct ry_output_window *window,
		   struct ry_mismatch *mismatch)
{
	size_t end = window->offset + window->count;
	for (size_t slot = window->offset / plan->slot; slot * plan->slot < end; slot++)
		for (size_t i = 0; i < plan->span_count; i++)
			if (!check_span(plan, &plan->spans[i], slot, window, mismatch))
				return false;
	return true;
}
