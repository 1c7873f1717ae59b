/* The real engine, on a simulated network. TEST_SEED replays one run; TEST_SEEDS sets how many. */
#include "sim/job.h"
#include "support/suite.h"

#include <errno.h>
#include <stdlib.h>

static uint64_t number_from(const char *variable, uint64_t fallback)
{
	const char *text = getenv(variable);
	return text ? strtoull(text, NULL, 0) : fallback;
}

static bool replaying(void)
{
	return getenv("TEST_SEED");
}

static void for_each_seed(void (*story)(uint64_t seed))
{
	uint64_t first = number_from("TEST_SEED", 1);
	uint64_t count = number_from("TEST_SEEDS", replaying() ? 1 : 200);
	sim_totals = (struct ry_counters){ 0 };
	for (uint64_t seed = first; seed < first + count; seed++)
		story(seed);
}

static void tell_whole_traffic(uint64_t seed, bool stormy)
{
	sim_make_world(seed, stormy);
	sim_add_random_traffic();
	/* A linger is 2 s, which enough lost packets in a row can outlast. */
	sim_run(!sim.weather.loss);
	for (unsigned i = 0; i < sim_flow_count; i++)
		sim_require_intact(&sim_flows[i]);
	sim_end_world();
}

static void calm_story(uint64_t seed)
{
	tell_whole_traffic(seed, false);
}

static void stormy_story(uint64_t seed)
{
	tell_whole_traffic(seed, true);
}

static void abort_story(uint64_t seed)
{
	sim_make_world(seed, true);
	sim_add_random_traffic();
	bool doomed[MAX_FLOWS] = { 0 };
	for (unsigned i = 0; i < sim_flow_count; i++) {
		doomed[i] = sim_chance(500);
		if (doomed[i] && sim_chance(600))
			sim_flows[i].sender.abort_after = 1 + sim_below(300);
		if (doomed[i] && sim_chance(600))
			sim_flows[i].receiver.abort_after = 1 + sim_below(300);
	}
	sim_run(false);
	for (unsigned i = 0; i < sim_flow_count; i++) {
		if (!doomed[i])
			sim_require_intact(&sim_flows[i]);
		SIM_REQUIRE(!sim_flows[i].sender.error || sim_flows[i].sender.error == -EREMOTEIO);
		SIM_REQUIRE(!sim_flows[i].receiver.error ||
			    sim_flows[i].receiver.error == -EREMOTEIO);
	}
	sim_end_world();
}

START_TEST(reordered_and_refused_traffic_arrives_without_any_repair)
{
	for_each_seed(calm_story);
	ck_assert_uint_eq(sim_totals.retries, 0);
	ck_assert_uint_eq(sim_totals.dropped_packets, 0);
}
END_TEST

START_TEST(lost_repeated_and_late_traffic_arrives_once_and_intact)
{
	for_each_seed(stormy_story);
	ck_assert(replaying() || (sim_totals.fences && sim_totals.retries &&
				  sim_totals.resent_packets && sim_totals.dropped_packets));
}
END_TEST

START_TEST(an_abort_frees_its_buffers_and_spares_the_other_comms)
{
	for_each_seed(abort_story);
	ck_assert(replaying() || sim_totals.fences);
}
END_TEST

START_TEST(every_allocation_may_fail)
{
	long failures = 0;
	for (bool failed = true; failed; failures++) {
		sim_make_world(_i, true);
		sim.allocations_until_failure = failures;
		int error = sim_add_engine();
		if (!error)
			error = sim_add_engine();
		for (int i = 0; i < 2 && !error; i++)
			sim_add_flow(12, 14000);
		sim_run(false);
		failed = sim.allocation_failed;
		for (unsigned i = 0; i < sim_flow_count && !failed; i++)
			sim_require_intact(&sim_flows[i]);
		sim_end_world();
	}
	ck_assert_int_gt(failures, 30);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("simulation");
	TCase *tests = tcase_create("stories");
	tcase_set_timeout(tests, 0);
	tcase_add_test(tests, reordered_and_refused_traffic_arrives_without_any_repair);
	tcase_add_test(tests, lost_repeated_and_late_traffic_arrives_once_and_intact);
	tcase_add_test(tests, an_abort_frees_its_buffers_and_spares_the_other_comms);
	tcase_add_loop_test(tests, every_allocation_may_fail, 1, 5);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
