/* How full the engine keeps rails of limited rate, in simulated time. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#include <stdio.h>
#include <stdlib.h>

#define NCCL_DEPTH 8
#define NCCL_MESSAGE (512 * RY_KIB)
#define GBIT 1000U

static uint64_t poll_period;

static void make_hosts(unsigned sending_rails, unsigned receiving_rails, unsigned rate_mbps)
{
	sim_make_plain_world();
	sim_net.weightless = true;
	sim_net.latency = 15 * RY_US;
	sim_traits.max_receives = 32;
	poll_period = 100 * RY_US;
	for (int i = 0; i < 2; i++) {
		struct sim_host *host = sim_add_host(i ? receiving_rails : sending_rails);
		for (unsigned rail = 0; rail < host->config.rail_count; rail++)
			host->rails[rail].rate_mbps = host->rails[rail].nic.speed_mbps = rate_mbps;
	}
}

static void start_comms(unsigned from, size_t message_size)
{
	sim_start_engines();
	for (int i = 0; i < 2; i++)
		sim_add_stream(sim_hosts[from], sim_hosts[!from], NCCL_DEPTH, message_size,
			       message_size);
}

static void poll_for(uint64_t time)
{
	for (uint64_t end = sim.now + time; sim.now < end; sim_pass(poll_period))
		SIM_EACH_FLOW (flow)
			sim_flow_step(flow);
}

static uint64_t bytes_received(void)
{
	uint64_t bytes = 0;
	SIM_EACH_FLOW (flow)
		if (flow->receiver.host == sim_hosts[1])
			bytes += flow->receiver.finished * flow->messages->size;
	return bytes;
}

/* In finished messages, so neither the protocol's bytes nor repeats count. */
static double percent_of(unsigned rate_mbps, uint64_t time)
{
	uint64_t before = bytes_received();
	poll_for(time);
	return 100 * 8000.0 * (double)(bytes_received() - before) / (double)time / rate_mbps;
}

static void end(void)
{
	sim_finish_intact();
	sim_end_job();
}

static const struct {
	const char *how;
	bool both_ways;
	uint64_t poll_period;
} fast_rails[] = {
	{ "one way", .poll_period = RY_US },
	{ "one way, polled every 10 us", .poll_period = 10 * RY_US },
	{ "both ways", .both_ways = true, .poll_period = RY_US },
};

START_TEST(two_comms_fill_four_rails_of_100_gbit)
{
	make_hosts(4, 4, 100 * GBIT);
	poll_period = fast_rails[_i].poll_period;
	start_comms(0, NCCL_MESSAGE);
	if (fast_rails[_i].both_ways)
		start_comms(1, NCCL_MESSAGE);
	poll_for(5 * RY_MS);
	double full = percent_of(400 * GBIT, 20 * RY_MS);
	printf("4 rails of 100 Gbit/s, 15 us, %s: %.1f%% full\n", fast_rails[_i].how, full);
	ck_assert_double_ge(full, 97);
	end();
}
END_TEST

START_TEST(any_two_counts_of_rails_fill_the_smaller)
{
	double lowest = 100;
	for (unsigned theirs = 1; theirs <= RY_MAX_RAILS; theirs++) {
		make_hosts(_i, theirs, 10 * GBIT);
		start_comms(0, NCCL_MESSAGE);
		poll_for(20 * RY_MS);
		double full = percent_of(ry_min(_i, theirs) * 10 * GBIT, 50 * RY_MS);
		ck_assert_msg(full >= 95, "%d rails to %u are %.1f%% full", _i, theirs, full);
		for (unsigned host = 0; host < 2; host++)
			for (unsigned rail = 0; rail < sim_hosts[host]->config.rail_count; rail++)
				ck_assert(sim_hosts[host]->rails[rail].bytes_written);
		lowest = full < lowest ? full : lowest;
		end();
	}
	printf("%d rails to 1 to 8: at least %.1f%% full\n", _i, lowest);
}
END_TEST

/* All claim the same speed. */
static const unsigned unequal[][4] = {
	{ 4000, 10000 },
	{ 1000, 10000 },
	{ 100, 10000 },
	{ 1000, 2000, 4000, 8000 },
	{ 10000, 10000, 10000, 500 },
};

START_TEST(unequal_rails_add_up)
{
	unsigned count = unequal[_i][2] ? 4 : 2, sum = 0;
	make_hosts(count, count, 10 * GBIT);
	for (unsigned rail = 0; rail < count; rail++)
		sum += sim_hosts[_i % 2]->rails[rail].rate_mbps = unequal[_i][rail];
	start_comms(0, NCCL_MESSAGE);
	poll_for(RY_SECOND);
	double full = percent_of(sum, RY_SECOND);
	printf("unequal rails, %u Mbit/s in all: %.1f%% full\n", sum, full);
	ck_assert_double_ge(full, 90);
	end();
}
END_TEST

static const unsigned throttled_to[] = { 1000, 200, 100 };

START_TEST(the_shares_follow_a_rails_rate_within_a_second)
{
	make_hosts(2, 2, 2 * GBIT);
	start_comms(0, NCCL_MESSAGE);
	poll_for(RY_SECOND / 2);
	const unsigned rates[] = { throttled_to[_i], 2 * GBIT };
	for (int i = 0; i < RY_ROWS(rates); i++) {
		sim_hosts[0]->rails[1].rate_mbps = rates[i];
		poll_for(RY_SECOND);
		double full = percent_of(2 * GBIT + rates[i], RY_SECOND / 2);
		printf("2000 + %u Mbit/s, a second after the change: %.1f%% full\n", rates[i],
		       full);
		ck_assert_double_ge(full, 90);
	}
	ck_assert_uint_eq(sim_hosts[0]->warnings, 0);
	end();
}
END_TEST

static const uint64_t outages[] = { RY_SECOND, 3600 * RY_SECOND };

START_TEST(a_rail_carries_its_share_within_5_s_of_its_return)
{
	make_hosts(2, 2, GBIT);
	sim_net.tcp = _i % 2;
	for (int i = 0; i < 4; i++)
		sim_hosts[i / 2]->rails[i % 2].nic.traits.sockets = sim_net.tcp;
	start_comms(0, NCCL_MESSAGE);
	poll_for(RY_SECOND / 2);
	sim_cut(&sim_hosts[1]->rails[0], (struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	poll_for(RY_SECOND / 2);
	ck_assert_double_ge(percent_of(GBIT, RY_SECOND / 2), 95);
	const char *scale = getenv("TEST_SCALE");
	uint64_t outage = outages[_i / 2];
	sim_pass((uint64_t)((double)outage * (scale ? strtod(scale, NULL) : 1)));
	sim_mend(&sim_hosts[1]->rails[0]);
	uint64_t began = sim.now;
	while (percent_of(2 * GBIT, RY_SECOND / 4) < 95)
		ck_assert_uint_lt(sim.now - began, 5 * RY_SECOND);
	ck_assert(sim_hosts[0]->warnings == 1 && sim_hosts[1]->warnings == 1);
	end();
}
END_TEST

START_TEST(a_rail_that_keeps_flapping_is_held_off_longer_each_time)
{
	make_hosts(2, 2, 100);
	poll_period = RY_MS;
	start_comms(0, NCCL_MESSAGE);
	struct sim_rail *rail = &sim_hosts[_i]->rails[_i];
	uint64_t last_hold = 0;
	poll_for(RY_SECOND / 2);
	for (int flap = 0; flap < 5; flap++) {
		sim_cut(rail, (struct sim_outage){ true, true, .barrier = SIM_DROPS });
		poll_for(RY_SECOND / 2);
		sim_mend(rail);
		uint64_t began = sim.now, written = rail->bytes_written;
		while (rail->bytes_written == written && sim.now - began < 60 * RY_SECOND)
			poll_for(10 * RY_MS);
		ck_assert_uint_gt(sim.now - began, last_hold + last_hold / 4);
		ck_assert(rail->bytes_written > written);
		last_hold = sim.now - began;
	}
	end();
}
END_TEST

int main(void)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("striping");
	TCase *tests = tcase_create("striping");
	tcase_add_loop_test(tests, two_comms_fill_four_rails_of_100_gbit, 0, RY_ROWS(fast_rails));
	tcase_add_loop_test(tests, any_two_counts_of_rails_fill_the_smaller, 1, RY_MAX_RAILS + 1);
	tcase_add_loop_test(tests, unequal_rails_add_up, 0, RY_ROWS(unequal));
	tcase_add_loop_test(tests, the_shares_follow_a_rails_rate_within_a_second, 0,
			    RY_ROWS(throttled_to));
	tcase_add_loop_test(tests, a_rail_carries_its_share_within_5_s_of_its_return, 0,
			    2 * RY_ROWS(outages));
	tcase_add_loop_test(tests, a_rail_that_keeps_flapping_is_held_off_longer_each_time, 0, 2);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
