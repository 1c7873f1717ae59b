/* The data that `bench nccl` checks, and the bytes that it counts. */
#include "cli/collective/plan.h"

#include "rigs/support/suite.h"

#define RANKS 4
#define RANK 3
#define SIZE 12004 /* several of the checker's blocks, and a tail */
#define SLOTS 2
#define ITERATION 4092 /* The second slot's input wraps round to the start. */

static struct ry_collective_plan plan;
static uint32_t output[SLOTS * SIZE];
static bool written[SLOTS * SIZE];

static uint32_t input(int rank, size_t offset)
{
	uint32_t value;
	ry_input_fill(rank, offset, &value, 1);
	return value;
}

/* Does a step by the definition of its collective, without the plan's spans. */
static void perform(const struct ry_step *step, uint64_t iteration, size_t slot)
{
	bool sums = plan.pattern != RY_ALL_GATHER && plan.pattern != RY_ALL_TO_ALL;
	size_t from = step->input + ry_input_shift(iteration);
	if (plan.pattern == RY_ALL_TO_ALL)
		from += RANK * step->count;
	ck_assert_uint_le(from + step->count, plan.input_count);
	size_t to = slot * plan.slot + step->output;
	if (ry_is_one_sided(plan.pattern)) {
		for (size_t i = 0; i < step->count; i++) {
			for (unsigned choice = 0; plan.pattern >= RY_EXPERTS && choice < RY_CHOICES;
			     choice++)
				output[to + i] += RY_WEIGHT(choice) * input(RANK, from + i);
			if (plan.pattern < RY_EXPERTS)
				output[to + i] = input(RANK - 1, from + i);
			written[to + i] = true;
		}
		return;
	}
	for (int peer = 0; peer < RANKS; peer++) {
		if ((step->group == RY_GROUP_ALONE && peer != RANK) ||
		    (step->group == RY_GROUP_HALF && peer % 2 != RANK % 2))
			continue;
		for (size_t i = 0; i < step->count; i++) {
			output[to + i] += input(peer, from + i);
			written[to + i] = true;
		}
		to += sums ? 0 : step->count;
	}
}

static void produce(enum ry_pattern pattern, uint64_t iteration)
{
	ry_plan_make(&plan, &(struct ry_nccl_case){ pattern, pattern == RY_BARRIER ? 4 : SIZE },
		     RANK, RANKS);
	memset(output, 0, sizeof(output));
	memset(written, 0, sizeof(written));
	for (size_t slot = 0; slot < SLOTS; slot++)
		for (size_t i = 0; i < plan.step_count; i++)
			perform(&plan.steps[i], iteration + slot, slot);
}

/* In windows that cut across spans and slots. */
static bool passes(struct ry_mismatch *mismatch)
{
	size_t total = SLOTS * plan.slot;
	for (size_t offset = 0; offset < total; offset += 1001) {
		size_t count = total - offset < 1001 ? total - offset : 1001;
		struct ry_output_window window = { ITERATION, offset, count, output + offset };
		if (!ry_plan_check(&plan, &window, mismatch))
			return false;
	}
	return true;
}

START_TEST(one_wrong_bit_in_any_element_is_found)
{
	struct ry_mismatch wrong;
	produce(_i, ITERATION);
	ck_assert(passes(&wrong));
	size_t tried = 0;
	for (size_t i = 0; i < SLOTS * plan.slot; i++) {
		if (!written[i])
			continue;
		uint32_t right = output[i];
		output[i] ^= UINT32_C(1) << i % 32;
		ck_assert(!passes(&wrong) && wrong.element == i % plan.slot &&
			  wrong.iteration == ITERATION + i / plan.slot &&
			  wrong.found == output[i] && wrong.expected == right);
		output[i] = right;
		tried++;
	}
	ck_assert_uint_ge(tried, _i == RY_BARRIER ? SLOTS : SLOTS * (SIZE / RY_ELEMENT - 8));
}
END_TEST

START_TEST(every_element_differs_from_those_of_recent_iterations)
{
	static uint32_t fresh[SLOTS * SIZE];
	produce(_i, ITERATION);
	memcpy(fresh, output, sizeof(fresh));
	for (uint64_t age = 1; age <= 130; age++) {
		produce(_i, ITERATION - age);
		size_t same = 0;
		for (size_t i = 0; i < SLOTS * plan.slot; i++)
			same += written[i] && output[i] == fresh[i];
		ck_assert_uint_eq(same, 0);
	}
}
END_TEST

START_TEST(no_two_ranks_have_the_same_input)
{
	for (int rank = 1; rank < RY_RANKS_MAX; rank++)
		for (int peer = 0; peer < rank; peer++)
			ck_assert(input(rank, 0) != input(peer, 0) &&
				  input(rank, 1) != input(peer, 1));
}
END_TEST

START_TEST(bytes_sent_follow_the_bus_bandwidth_of_each_collective)
{
	/* Overlap has six buckets among four ranks and two between two. */
	static const double share[RY_PATTERNS] = { 1.5, 1.5, 0.75, 0.75, (6 * 1.5 + 2 * 1.0) / 8,
						   1,	1,   12,   12 };
	ry_plan_make(&plan, &(struct ry_nccl_case){ _i, 1 << 20 }, RANK, RANKS);
	ck_assert_double_eq(plan.bytes_sent, share[_i] * (1 << 20));
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("collective plans");
	TCase *tests = tcase_create("plan");
	tcase_add_loop_test(tests, one_wrong_bit_in_any_element_is_found, 0, RY_PATTERNS);
	tcase_add_loop_test(tests, every_element_differs_from_those_of_recent_iterations, 0,
			    RY_PATTERNS);
	tcase_add_test(tests, no_two_ranks_have_the_same_input);
	tcase_add_loop_test(tests, bytes_sent_follow_the_bus_bandwidth_of_each_collective, 0,
			    RY_PATTERNS);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
