/* Outages that few seeds draw. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/sim/transit.h"
#include "rigs/support/suite.h"

#include <errno.h>

#define ours sim_hosts[0]
#define theirs sim_hosts[1]

#define BULK 20000
#define EAGER 100
#define MINUTE (60 * RY_SECOND)

static const struct sim_outage silence = { true, true, .barrier = SIM_HOLDS };
static const struct sim_outage dead_nic = { true, true, SIM_REFUSES, .blocks_opening = true };

static void make_world(bool tcp)
{
	sim_make_plain_world();
	sim_net.tcp = sim_traits.sockets = tcp;
	sim_traits.nic_acknowledges = !tcp;
	sim_net.longest_delay = RY_MS;
}

static void add_hosts(unsigned our_rails, unsigned their_rails)
{
	sim_add_host(our_rails)->config.settings.chunk = 1024;
	sim_add_host(their_rails)->config.settings.chunk = 1024;
}

static struct sim_flow *start_stream(struct sim_host *from, struct sim_host *to, size_t size)
{
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(from, to, 4, size, size);
	flow->gap = 10 * RY_MS;
	for (uint64_t began = sim.now; !flow->receiver.finished; sim_step())
		ck_assert_uint_lt(sim.now - began, RY_SECOND);
	return flow;
}

static void end_intact(void)
{
	sim_finish_intact();
	sim_end_job();
}

/* The channel limps on, out over one rail and back over the other, but no write completes. */
START_TEST(rails_that_fail_in_opposite_directions_hang_nothing)
{
	sim_make_world(_i);
	sim_net.tcp = sim_traits.sockets = sim_traits.software = sim_traits.immediate = false;
	add_hosts(2 + _i % 2, 2);
	sim_set_timeout(ours, 3);
	sim_set_timeout(theirs, 3);
	struct sim_flow *flow = start_stream(ours, theirs, BULK);
	sim_run_for(sim_below(RY_SECOND / 10));
	sim_cut(&theirs->rails[0], (struct sim_outage){ .outbound = true, .barrier = SIM_DROPS });
	sim_cut(&theirs->rails[1], (struct sim_outage){ .inbound = true, .barrier = SIM_DROPS });
	sim_run(false);
	ck_assert_int_eq(flow->sender.error, -EREMOTEIO);
	sim_end_job();
}
END_TEST

START_TEST(a_kill_is_noticed_though_the_first_guess_at_paths_was_wrong)
{
	make_world(true);
	sim_net.between_networks = SIM_ERRORS;
	add_hosts(2 + _i / 2, 2);
	for (unsigned i = 0; i < ours->config.rail_count; i++)
		ours->rails[i].network = i + 1;
	theirs->rails[0].network = 2;
	struct sim_flow *flow = start_stream(_i % 2 ? ours : theirs, _i % 2 ? theirs : ours, BULK);
	uint64_t began = sim.now;
	sim_kill(theirs);
	sim_run(false);
	ck_assert(flow->sender.error == -EREMOTEIO && flow->receiver.error == -EREMOTEIO);
	ck_assert_uint_lt(sim.now - began, 5 * RY_SECOND);
	sim_end_job();
}
END_TEST

/* The other paths' TCP probes fail in the same tick in which this one's is refused. */
START_TEST(a_kill_is_noticed_beside_paths_that_lead_nowhere)
{
	make_world(true);
	sim_net.between_networks = SIM_ERRORS;
	add_hosts(1, 3);
	for (int i = 0; i < 3; i++)
		theirs->rails[i].network = ours->rails[0].network + (i != _i);
	struct sim_flow *flow = start_stream(theirs, ours, BULK);
	sim_kill(theirs);
	sim_run_for(5 * RY_SECOND);
	ck_assert_int_eq(flow->receiver.error, -EREMOTEIO);
	sim_end_job();
}
END_TEST

/* As while a firewall's rules are loaded, when the link has just come back. */
START_TEST(refusals_at_the_end_of_an_outage_are_no_kill)
{
	unsigned rails = 1 + _i;
	make_world(true);
	add_hosts(rails, rails);
	start_stream(ours, theirs, BULK);
	for (int rejects = 0; rejects < 2; rejects++) {
		for (unsigned i = 0; i < rails; i++)
			sim_cut(&theirs->rails[i],
				(struct sim_outage){ true, true, SIM_HOLDS,
						     .rejects_tcp_probes = rejects });
		sim_run_for(rejects ? 1500 * RY_MS : 5 * RY_SECOND);
	}
	for (unsigned i = 0; i < rails; i++)
		sim_mend(&theirs->rails[i]);
	end_intact();
}
END_TEST

/* When the link returns, a TCP probe may find the old address before the new one is told. */
START_TEST(an_endpoint_that_is_replaced_during_an_outage_is_no_kill)
{
	make_world(true);
	add_hosts(1, 1);
	start_stream(ours, theirs, BULK);
	sim_cut(&theirs->rails[0], silence);
	sim_run_for(RY_SECOND);
	sim_break_control_endpoint(&theirs->rails[0]);
	sim_run_for(2 * RY_SECOND + (uint64_t)_i * 40 * RY_MS);
	sim_mend(&theirs->rails[0]);
	sim_run_until_flowing();
	ck_assert_uint_eq(theirs->replacements, 1);
	end_intact();
}
END_TEST

START_TEST(a_rail_whose_queue_keeps_filling_earns_patience_for_a_while)
{
	make_world(_i);
	sim_net.packets_queue = true;
	add_hosts(2, 2);
	struct sim_rail *slow = &ours->rails[0];
	slow->rate_mbps = ours->rails[1].rate_mbps = 50;
	struct sim_flow *flow = start_stream(ours, theirs, BULK);
	flow->gap = 0;
	for (uint64_t queue = 100 * RY_MS; queue < 400 * RY_MS; queue += queue / 24) {
		sim_run_for(300 * RY_MS);
		slow->sending_until = sim.now + queue;
		sim_run_for(queue);
	}
	sim_run_for(6 * RY_SECOND);
	ck_assert_uint_eq(ours->warnings + theirs->warnings, 0);
	flow->longest_stall = 0;
	sim_cut(slow, silence);
	sim_run_for(2 * RY_SECOND);
	ck_assert_uint_eq(ours->rails_down, 1);
	ck_assert_uint_le(flow->longest_stall, RY_SECOND / 2);
	end_intact();
}
END_TEST

START_TEST(a_nic_with_several_paths_gets_one_warning)
{
	make_world(_i);
	add_hosts(2, 6);
	start_stream(ours, theirs, BULK);
	sim_run_for(RY_SECOND / 2);
	sim_cut(&ours->rails[0], silence);
	sim_run_for(2 * RY_SECOND);
	ck_assert(ours->warnings == 1 && theirs->warnings == 1);
	end_intact();
}
END_TEST

START_TEST(lanes_that_cannot_reopen_wait_for_their_nic_or_the_standby)
{
	make_world(false);
	add_hosts(1 + _i, 1 + _i);
	ours->config.standbys = theirs->config.standbys = _i;
	struct sim_flow *flow = start_stream(ours, theirs, BULK);
	/* Its abort resets the lanes. */
	struct sim_flow *doomed = start_stream(theirs, ours, BULK);
	sim_run_for(RY_SECOND / 10);
	sim_cut(&ours->rails[0], dead_nic);
	sim_flow_abort(doomed, &doomed->receiver);
	sim_run_for(3 * RY_SECOND);
	sim_mend(&ours->rails[0]);
	struct sim_flow *fresh = start_stream(theirs, ours, BULK);
	sim_flow_wind_down(flow);
	sim_flow_wind_down(fresh);
	sim_run(false);
	sim_require_intact(flow);
	sim_require_intact(fresh);
	sim_end_job();
}
END_TEST

START_TEST(an_engine_starts_without_a_nic_that_opens_nothing)
{
	make_world(false);
	add_hosts(2, 2);
	ours->config.standbys = theirs->config.standbys = _i / 2;
	sim_cut(&ours->rails[_i % 2], dead_nic);
	start_stream(ours, theirs, BULK);
	start_stream(theirs, ours, BULK);
	end_intact();
}
END_TEST

START_TEST(a_nic_that_cannot_read_from_itself_gets_the_timeout)
{
	make_world(false);
	sim_traits.gpu_memory = sim_traits.self_read = true;
	sim_traits.immediate = false; /* or the messages would be written */
	add_hosts(1, 1);
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(theirs, ours, 4, EAGER, EAGER);
	flow->sender.on_gpu = false;
	flow->receiver.on_gpu = true;
	sim_cut(&ours->rails[0],
		(struct sim_outage){ .barrier = SIM_ERRORS, .blocks_self_reads = true });
	sim_run_for(29 * RY_SECOND);
	ck_assert(flow->receiver.posted && !flow->receiver.finished && !flow->receiver.error);
	if (_i) {
		sim_mend(&ours->rails[0]);
		end_intact();
	} else {
		sim_run_for(3 * RY_SECOND);
		ck_assert_int_eq(flow->receiver.error, -EIO);
		sim_end_job();
	}
}
END_TEST

START_TEST(a_slow_connection_to_self_resets_no_lane)
{
	struct ry_counters counters;
	make_world(false);
	sim_traits.gpu_memory = sim_traits.self_read = sim_traits.connects = true;
	sim_traits.immediate = false; /* or the messages would be written */
	add_hosts(2, 2);
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(theirs, ours, 4, EAGER, EAGER);
	flow->sender.on_gpu = false;
	flow->receiver.on_gpu = true;
	for (int rail = 0; rail < 2; rail++)
		sim_plan_outage(
			&ours->rails[rail],
			(struct sim_outage){ .barrier = SIM_REFUSES, .blocks_self_reads = true },
			sim.now, sim.now + 600 * RY_MS);
	sim_run_for(500 * RY_MS);
	ck_assert(flow->receiver.posted && !flow->receiver.finished);
	sim_run_for(RY_SECOND);
	ry_engine_counters(ours->engine, &counters);
	ck_assert_uint_eq(counters.resets, 0);
	end_intact();
}
END_TEST

START_TEST(a_receiver_that_exits_tells_a_sender_whose_completions_are_lost)
{
	make_world(false);
	sim_net.longest_delay = 0;
	sim_net.latency = 10 * RY_MS;
	add_hosts(2, 2);
	struct sim_flow *flow = start_stream(theirs, ours, BULK);
	sim_flow_wind_down(flow);
	while (!flow->sender.over && ours->rails[0].bytes_written + ours->rails[1].bytes_written <
					     (uint64_t)flow->total * BULK) {
		sim_flow_step(flow);
		sim_pass(RY_MS);
	}
	sim_cut(&ours->rails[_i], silence);
	sim_run(true);
	sim_require_intact(flow);
	sim_end_job();
}
END_TEST

START_TEST(a_pause_of_the_receiver_resets_no_loopback_read)
{
	make_world(false);
	sim_traits.gpu_memory = sim_traits.self_read = true;
	add_hosts(2, 2);
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(theirs, ours, 4, EAGER, EAGER);
	flow->sender.on_gpu = false;
	flow->receiver.on_gpu = true;
	flow->gap = 10 * RY_MS;
	struct ry_counters counters;
	for (int pause = 0; pause < 10; pause++) {
		sim_run_for(100 * RY_MS);
		ours->state = SIM_STOPPED;
		sim_run_for(150 * RY_MS);
		ours->state = SIM_RUNNING;
	}
	ry_engine_counters(ours->engine, &counters);
	ck_assert_uint_gt(counters.eager_copies_to_gpu, 0);
	ck_assert_uint_eq(counters.resets, 0);
	sim_finish_intact();
	sim_end_job();
}
END_TEST

static void connect_within(struct sim_host *host, uint64_t limit)
{
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *comm = NULL;
	ck_assert(!ry_listen(host->engine, NULL, handle, &listener));
	for (uint64_t began = sim.now; !comm; sim_pass(RY_MS)) {
		ck_assert_msg(sim.now - began < limit, "connecting to host%u is slow", host->index);
		ck_assert(!ry_connect(ours->engine, NULL, handle, &comm));
	}
}

/* Every peer's rails are crossed, so each one costs dozens of probes that never complete. */
START_TEST(probes_stuck_on_abandoned_paths_leave_room_for_others)
{
	make_world(false);
	sim_traits.max_inject = 16;
	sim_net.address_length = 8;
	sim_net.between_networks = SIM_HOLDS;
	for (unsigned i = 0; i < 20; i++) {
		struct sim_host *host = sim_add_host(RY_MAX_RAILS);
		for (unsigned rail = 0; rail < RY_MAX_RAILS; rail++)
			host->rails[rail].network = 1 + (rail + (i > 0)) % RY_MAX_RAILS;
	}
	sim_start_engines();
	for (unsigned i = 1; i < sim_host_count; i++) {
		connect_within(sim_hosts[i], RY_SECOND / 2);
		sim_pass(RY_SECOND);
	}
	start_stream(ours, theirs, BULK);
	end_intact();
}
END_TEST

static const struct sim_host *prober;
static bool has_probed;

static void note_probe(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)to, (void)length;
	const struct ry_header *header = packet;
	has_probed |= header && sim_host_of(from) == prober && header->from_rail == 0 &&
		      header->flags & RY_HEADER_PROBE;
}

/* Until both ends have it back, the failure of the other rail would leave them none in common. */
START_TEST(both_ends_take_a_rail_back_together)
{
	make_world(false);
	add_hosts(2, 2);
	theirs->rails[1].network = ours->rails[1].network = 2;
	start_stream(ours, theirs, BULK);
	start_stream(theirs, ours, BULK);
	sim_run_for(RY_SECOND);
	sim_cut(&ours->rails[0], (struct sim_outage){ true, true, .barrier = SIM_DROPS });
	sim_run_for(4 * RY_SECOND);
	/* It returns just after one end's probe was lost, when probes are at their rarest. */
	prober = sim_hosts[_i];
	has_probed = false;
	sim_net.on_post = note_probe;
	for (uint64_t began = sim.now; !has_probed; sim_pass(RY_MS / 10))
		ck_assert_uint_lt(sim.now - began, RY_SECOND);
	sim_pass(sim_net.longest_delay);
	sim_mend(&ours->rails[0]);
	for (uint64_t began = sim.now; !ours->rails_back && !theirs->rails_back; sim_step())
		ck_assert_uint_lt(sim.now - began, 2 * RY_SECOND);
	sim_run_for(120 * RY_MS);
	ck_assert(ours->rails_back && theirs->rails_back);
	end_intact();
}
END_TEST

static struct sim_flow *pause_sender(bool tcp)
{
	make_world(tcp);
	add_hosts(1, 1);
	struct sim_flow *flow = start_stream(theirs, ours, BULK);
	theirs->state = SIM_STOPPED;
	return flow;
}

START_TEST(a_pause_has_no_limit_while_the_host_answers)
{
	pause_sender(_i);
	sim_run_for(25 * MINUTE);
	sim_require_no_errors();
	ck_assert(ours->warnings == 1 && ours->pauses == 1);
	theirs->state = SIM_RUNNING;
	sim_run_until_flowing();
	end_intact();
}
END_TEST

/* Whether or not the NIC has acknowledged some before. */
START_TEST(a_nic_that_only_holds_probes_gets_ten_minutes)
{
	struct sim_flow *flow = pause_sender(false);
	sim_run_for(_i * 2 * MINUTE);
	sim_net.silent_when_closed = true;
	sim_kill(theirs);
	sim_run_for(10 * MINUTE);
	ck_assert_int_eq(flow->receiver.error, 0);
	sim_run_for(MINUTE);
	ck_assert_int_eq(flow->receiver.error, -EREMOTEIO);
	sim_end_job();
}
END_TEST

/* Whatever listens at its address may be something else. */
START_TEST(a_peer_that_has_never_answered_gets_ten_minutes)
{
	make_world(_i);
	add_hosts(1, 1);
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(ours, theirs, 4, BULK, BULK);
	theirs->state = SIM_STOPPED;
	sim_run_for(9 * MINUTE);
	ck_assert_int_eq(flow->sender.error, 0);
	sim_run_for(2 * MINUTE);
	ck_assert_int_eq(flow->sender.error, -EREMOTEIO);
	sim_end_job();
}
END_TEST

/* The peer's acknowledgements go to the old address, so the window stays full until it has
 * the new. */
START_TEST(a_control_endpoint_is_replaced_though_the_window_is_full)
{
	make_world(_i);
	add_hosts(1, 1);
	ours->config.settings.batch = 0;
	sim_start_engines();
	for (int i = 0; i < SIM_MAX_FLOWS; i++)
		sim_add_stream(ours, theirs, 8, EAGER, EAGER);
	sim_run_until_flowing();
	ours->slow_calls = RY_SECOND;
	theirs->state = SIM_STOPPED;
	sim_run_for(RY_SECOND / 2);
	sim_break_control_endpoint(&ours->rails[0]);
	sim_run_for(RY_SECOND / 2);
	theirs->state = SIM_RUNNING;
	sim_run_until_flowing();
	ck_assert_uint_eq(ours->replacements, 1);
	end_intact();
}
END_TEST

START_TEST(packets_held_for_a_replaced_endpoint_are_sent_to_the_new_one)
{
	make_world(false);
	sim_net.silent_when_closed = sim_net.acks_need_receives = true;
	sim_traits.max_inject = 16;
	sim_traits.max_receives = 2;
	add_hosts(1, 1);
	start_stream(theirs, ours, EAGER);
	ours->slow_calls = RY_SECOND;
	sim_break_control_endpoint(&ours->rails[0]);
	sim_run_until_flowing();
	ck_assert_uint_eq(ours->replacements, 1);
	end_intact();
}
END_TEST

static uint64_t probed_pairs[SIM_MAX_FLOWS + 1];

static void note_probed_pair(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)length;
	const struct ry_header *header = packet;
	if (header && header->flags & RY_HEADER_PROBE)
		probed_pairs[sim_host_of(from)->index] |=
			RY_BIT(sim_rail_of(from)->index * RY_MAX_RAILS + sim_rail_of(to)->index);
}

/* Each communicator would want most of the process's budget for probes. */
START_TEST(every_path_gets_its_turn_at_a_spent_budget)
{
	make_world(false);
	sim_net.address_length = 8;
	for (unsigned i = 0; i < SIM_MAX_FLOWS + 1; i++) {
		struct sim_host *host = sim_add_host(RY_MAX_RAILS);
		for (unsigned rail = 0; rail < RY_MAX_RAILS; rail++)
			host->rails[rail].network = rail + 1;
	}
	for (unsigned i = 1; i < sim_host_count; i++)
		sim_hosts[i]->config.process = &theirs->process;
	for (unsigned i = 1; i < sim_host_count; i++)
		start_stream(sim_hosts[i], ours, BULK);
	for (unsigned rail = 0; rail < RY_MAX_RAILS; rail++)
		sim_cut(&ours->rails[rail],
			(struct sim_outage){ true, true, .barrier = SIM_DROPS });
	sim_run_for(3 * RY_SECOND);
	sim_net.on_post = note_probed_pair;
	sim_run_for(2 * RY_SECOND);
	for (unsigned i = 1; i < sim_host_count; i++)
		ck_assert_uint_eq(probed_pairs[i], UINT64_MAX);
	sim_mend(&ours->rails[RY_MAX_RAILS - 1]);
	end_intact();
}
END_TEST

static void send_while_stopped(const struct sim_flow *flow)
{
	const struct sim_side *side = &flow->sender;
	struct ry_request *request;
	sim_caller = side->host;
	ck_assert(!ry_send(side->comm, side->memory, 0, 1, side->region, &request) && request);
}

/* As under a debugger: it sends between two stops, and takes nothing in. */
START_TEST(a_paused_peer_that_runs_for_a_moment_is_still_paused)
{
	make_world(true);
	add_hosts(1, 1);
	ours->config.settings.batch = theirs->config.settings.batch = 0;
	struct sim_flow *back = start_stream(theirs, ours, EAGER);
	start_stream(ours, theirs, EAGER);
	back->next_send = UINT64_MAX;
	sim_run_for(100 * RY_MS);
	theirs->state = SIM_STOPPED;
	send_while_stopped(back); /* with the last of its acknowledgements */
	sim_run_for(_i ? MINUTE : 29 * RY_SECOND);
	send_while_stopped(back);
	sim_run_for(5 * RY_SECOND);
	sim_require_no_errors();
	sim_kill(theirs);
	sim_run(false);
	sim_end_job();
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("outages");
	TCase *tests = tcase_create("outages");
	tcase_set_timeout(tests, 60); /* Some simulate many minutes. */
	tcase_add_loop_test(tests, rails_that_fail_in_opposite_directions_hang_nothing, 0, 40);
	tcase_add_loop_test(tests, a_kill_is_noticed_though_the_first_guess_at_paths_was_wrong, 0,
			    4);
	tcase_add_loop_test(tests, a_kill_is_noticed_beside_paths_that_lead_nowhere, 0, 3);
	tcase_add_loop_test(tests, refusals_at_the_end_of_an_outage_are_no_kill, 0, 2);
	tcase_add_loop_test(tests, an_endpoint_that_is_replaced_during_an_outage_is_no_kill, 0, 8);
	tcase_add_loop_test(tests, a_nic_with_several_paths_gets_one_warning, 0, 2);
	tcase_add_loop_test(tests, lanes_that_cannot_reopen_wait_for_their_nic_or_the_standby, 0,
			    2);
	tcase_add_loop_test(tests, a_nic_that_cannot_read_from_itself_gets_the_timeout, 0, 2);
	tcase_add_loop_test(tests, a_receiver_that_exits_tells_a_sender_whose_completions_are_lost,
			    0, 2);
	tcase_add_loop_test(tests, an_engine_starts_without_a_nic_that_opens_nothing, 0, 4);
	tcase_add_loop_test(tests, a_rail_whose_queue_keeps_filling_earns_patience_for_a_while, 0,
			    2);
	tcase_add_test(tests, a_pause_of_the_receiver_resets_no_loopback_read);
	tcase_add_test(tests, probes_stuck_on_abandoned_paths_leave_room_for_others);
	tcase_add_loop_test(tests, both_ends_take_a_rail_back_together, 0, 2);
	tcase_add_loop_test(tests, a_pause_has_no_limit_while_the_host_answers, 0, 2);
	tcase_add_loop_test(tests, a_nic_that_only_holds_probes_gets_ten_minutes, 0, 2);
	tcase_add_loop_test(tests, a_peer_that_has_never_answered_gets_ten_minutes, 0, 2);
	tcase_add_loop_test(tests, a_control_endpoint_is_replaced_though_the_window_is_full, 0, 2);
	tcase_add_test(tests, packets_held_for_a_replaced_endpoint_are_sent_to_the_new_one);
	tcase_add_test(tests, every_path_gets_its_turn_at_a_spent_budget);
	tcase_add_loop_test(tests, a_paused_peer_that_runs_for_a_moment_is_still_paused, 0, 2);
	tcase_add_test(tests, a_slow_connection_to_self_resets_no_lane);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
