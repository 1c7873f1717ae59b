/* Faults that leave probes answered, and so show only in work that is late. */
#include "base/numbers.h"
#include "proto/wire.h"
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#define ours sim_hosts[0]
#define theirs sim_hosts[1]

#define BULK 30000
#define RAILS 3

static struct sim_flow *start_stream(bool tcp, unsigned rails)
{
	sim_make_plain_world();
	sim_net.tcp = sim_traits.sockets = tcp;
	sim_traits.nic_acknowledges = !tcp;
	sim_net.longest_delay = RY_MS;
	sim_add_host(rails)->config.settings.chunk = 1024;
	sim_add_host(rails)->config.settings.chunk = 1024;
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(ours, theirs, 1, BULK, BULK);
	sim_run_until_flowing();
	return flow;
}

static void set_rates(unsigned mbps)
{
	for (unsigned i = 0; i < RAILS; i++)
		ours->rails[i].rate_mbps = mbps;
}

static unsigned channel_rails;

static void note_channel(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)from, (void)to;
	if (packet && length > sizeof(struct ry_header))
		channel_rails |= RY_BIT(((const struct ry_header *)packet)->from_rail);
}

/* Writes are slow enough that a refused one comes back before it counts as late. */
START_TEST(a_rail_that_refuses_slow_writes_is_probed)
{
	struct sim_flow *flow = start_stream(_i, RAILS);
	set_rates(1);
	sim_run_for(2 * RY_SECOND);
	channel_rails = 0;
	sim_net.on_post = note_channel;
	sim_run_for(RY_SECOND);
	ck_assert(!ours->warnings && channel_rails < ry_low_bits(RAILS));
	set_rates(0);
	sim_run_until_flowing();
	flow->next_send = sim.now + 20 * RY_MS; /* No write is under way at the cut. */
	sim_run_for(10 * RY_MS);
	flow->longest_stall = 0;
	sim_cut(&ours->rails[__builtin_ctz(~channel_rails)],
		(struct sim_outage){ true, true, .barrier = SIM_REFUSES });
	sim_run_for(1200 * RY_MS);
	ck_assert_uint_eq(ours->rails_down, 1);
	ck_assert_uint_le(flow->longest_stall, RY_SECOND / 2);
	sim_finish_intact();
	sim_end_job();
}
END_TEST

/* NOLINTNEXTLINE(readability-non-const-parameter): the hook's type */
static size_t lose_records(uint64_t to, char *packet, size_t length, size_t room)
{
	(void)packet, (void)room;
	return sim_host_of(to) == ours && length > sizeof(struct ry_header) ? 1 : length;
}

/* As when they were in a connection that was reset after an outage. */
START_TEST(lost_packets_are_resent_soon_over_a_path_that_answers)
{
	struct sim_flow *flow = start_stream(true, 1);
	sim_net.tamper = lose_records;
	sim_run_for(3 * RY_SECOND + (uint64_t)_i * 100 * RY_MS);
	sim_net.tamper = NULL;
	unsigned finished = flow->receiver.finished;
	sim_run_for(600 * RY_MS);
	ck_assert_uint_gt(flow->receiver.finished, finished);
	sim_finish_intact();
	sim_end_job();
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("lateness");
	TCase *tests = tcase_create("lateness");
	tcase_set_timeout(tests, 60);
	tcase_add_loop_test(tests, a_rail_that_refuses_slow_writes_is_probed, 0, 2);
	tcase_add_loop_test(tests, lost_packets_are_resent_soon_over_a_path_that_answers, 0, 8);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
