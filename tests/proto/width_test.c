/* The count of copying threads, against models of what limits the traffic. */
#include "base/numbers.h"
#include "base/system.h"
#include "proto/width.h"
#include "rigs/support/suite.h"

#define TICK (2 * RY_MS)
#define MOST 7
#define LINK 12000

/* By the count of threads: MB/s, and the percent of its time that each copies. */
static const struct load {
	unsigned rate[MOST + 1], copying[MOST + 1];
	unsigned best;
} loads[] = {
	/* The CPU; and the GPU, beyond four. */
	{ { 0, 2000, 3400, 4700, 5500, 6400, 7200, 7800 }, { 0, 80, 72, 66, 62, 60, 58, 56 }, 7 },
	{ { 0, 3400, 5500, 7200, 8000, 8400, 8600, 8700 }, { 0, 72, 62, 58, 48, 40, 35, 30 }, 4 },
	/* The link, on which polling looks like work; and one that takes two threads to fill. */
	{ { 0, LINK, LINK, LINK, LINK, LINK, LINK, LINK }, { 0, 75, 40, 32, 25, 22, 20, 17 }, 1 },
	{ { 0, 7000, LINK, LINK, LINK, LINK, LINK, LINK }, { 0, 95, 75, 55, 45, 38, 33, 30 }, 2 },
	/* The GPU, between small messages. */
	{ { 0, 500, 550, 550, 550, 550, 550, 550 }, { 0, 45, 26, 18, 14, 11, 9, 8 }, 1 },
	/* The peer, which a second thread helps too. */
	{ { 0, 1000, 1300, 1320, 1320, 1320, 1320, 1320 }, { 0, 70, 46, 33, 26, 22, 19, 17 }, 2 },
};

static struct ry_width width;
static uint64_t now;

/* Returns the share of the ticks that had the best count. */
static double run(const struct load *load, uint64_t time, unsigned most)
{
	unsigned hits = 0;
	for (uint64_t end = now + time; now < end; now += TICK) {
		struct ry_lane_work lanes[2 * MOST];
		unsigned count = width.threads * width.rails;
		uint64_t copying = TICK * load->copying[width.threads] / 100;
		uint64_t bytes = load->rate[width.threads] * (TICK / RY_US) / count;
		for (unsigned i = 0; i < count; i++)
			lanes[i] = (struct ry_lane_work){ copying, TICK - copying, bytes };
		ry_width_update(&width, lanes, count, most, now);
		ck_assert(width.threads >= 1 && width.threads <= most);
		hits += width.threads == ry_min(load->best, most);
	}
	return (double)hits * TICK / (double)time;
}

START_TEST(the_best_count_is_found_after_any_other_load_and_kept)
{
	width = (struct ry_width){ .threads = MOST, .rails = 1 + _i % 2, .link_rate = LINK / 1e3 };
	run(&loads[_i / RY_ROWS(loads)], 3 * RY_SECOND, MOST);
	run(&loads[_i % RY_ROWS(loads)], 100 * RY_MS, MOST);
	ck_assert_double_eq(run(&loads[_i % RY_ROWS(loads)], RY_SECOND, MOST), 1);
}
END_TEST

START_TEST(threads_are_given_up_at_once_for_other_engines_and_taken_back)
{
	width = (struct ry_width){ .threads = MOST, .rails = 1 + _i % 2, .link_rate = LINK / 1e3 };
	ck_assert_double_eq(run(&loads[0], RY_SECOND, 1 + _i), 1);
	run(&loads[0], RY_SECOND, MOST);
	ck_assert_uint_eq(width.threads, MOST);
}
END_TEST

START_TEST(a_pause_in_the_traffic_changes_nothing)
{
	width = (struct ry_width){ .threads = MOST, .rails = 1 + _i % 2, .link_rate = LINK / 1e3 };
	for (; now < RY_SECOND; now += TICK)
		ry_width_update(&width, (struct ry_lane_work[MOST]){ 0 }, MOST, MOST, now);
	ck_assert_uint_eq(width.threads, MOST);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("width");
	TCase *tests = tcase_create("width");
	tcase_add_loop_test(tests, the_best_count_is_found_after_any_other_load_and_kept, 0,
			    RY_ROWS(loads) * RY_ROWS(loads));
	tcase_add_loop_test(tests, threads_are_given_up_at_once_for_other_engines_and_taken_back, 0,
			    3);
	tcase_add_test(tests, a_pause_in_the_traffic_changes_nothing);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
