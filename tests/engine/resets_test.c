/* Traffic beside one lane that is slow to close, or cannot open again. */
#include "engine/bulk/private.h"
#include "engine/private.h"
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#define ours sim_hosts[0]
#define BULK 20000

static struct sim_flow *start_stream(unsigned lanes, bool to_gpu)
{
	sim_make_plain_world();
	sim_traits.gpu_memory = sim_traits.self_read = to_gpu;
	for (int i = 0; i < 2; i++) {
		struct ry_settings *settings = &sim_add_host(2)->config.settings;
		settings->chunk = 1024;
		settings->lanes = lanes;
	}
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(sim_hosts[1], ours, 4, BULK, BULK);
	flow->gap = 10 * RY_MS;
	flow->receiver.on_gpu = to_gpu;
	sim_run_for(RY_SECOND / 10);
	return flow;
}

static struct ry_lane *reset_first_lane(void)
{
	sim_caller = ours;
	ry_lock(&ours->engine->core.lock);
	ry_lanes_reset(ours->engine->bulk, RY_BIT(0));
	ry_unlock(&ours->engine->core.lock);
	return ours->engine->bulk->in_lanes;
}

START_TEST(a_nic_flushes_while_any_of_its_lanes_takes_writes)
{
	start_stream(2, true);
	struct sim_rail *rail = &ours->rails[0];
	rail->outage.blocks_opening = true;
	const struct ry_lane *lane = reset_first_lane();
	sim_run_for(RY_SECOND / 2);
	rail->bytes_written = rail->self_reads = 0;
	sim_run_for(RY_SECOND / 2);
	ck_assert(lane->failed);
	ck_assert_uint_gt(rail->bytes_written, 0);
	ck_assert_uint_gt(rail->self_reads, 0);
	rail->outage.blocks_opening = false;
	sim_run_for(2 * RY_SECOND);
	ck_assert(!lane->failed);
	sim_finish_intact();
	sim_end_job();
}
END_TEST

static uint32_t an_open_slot(const struct ry_table *slots)
{
	uint32_t index = 1;
	while (index <= slots->highest_index && !slots->entries[index].object)
		index++;
	ck_assert_uint_le(index, slots->highest_index);
	return slots->entries[index].id;
}

/* A worker has left it in the ring, and a later slot has got the same name. */
START_TEST(an_arrival_from_before_a_slow_close_ends_no_receive)
{
	struct sim_flow *flow = start_stream(1, false);
	ours->slow_calls = RY_SECOND;
	struct ry_lane *lane = reset_first_lane();
	sim_run_for(RY_SECOND / 2);
	flow->next_send = sim.now + 2 * RY_SECOND;
	sim_run_for(RY_SECOND / 4);
	unsigned finished = flow->receiver.finished;
	uint32_t slot = an_open_slot(&ours->engine->bulk->slots);
	lane->arrivals[lane->arrivals_added++ % RY_ARRIVALS] =
		(struct ry_arrival){ slot << RY_SLOT_SHIFT | RY_ENDS_MESSAGE, BULK };
	ck_assert_int_eq(lane->state, RY_LANE_CLOSING);
	sim_run_for(RY_SECOND / 2);
	ck_assert_int_ne(lane->state, RY_LANE_CLOSING);
	ck_assert_uint_eq(flow->receiver.finished, finished);
	sim_finish_intact();
	sim_end_job();
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("resets");
	TCase *tests = tcase_create("resets");
	tcase_set_timeout(tests, 0);
	tcase_add_test(tests, a_nic_flushes_while_any_of_its_lanes_takes_writes);
	tcase_add_test(tests, an_arrival_from_before_a_slow_close_ends_no_receive);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
