/* Single episodes, such as deadlines and lingering, which a simulated clock makes exact. */
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <string.h>

#define TIMEOUT (30 * RY_SECOND)

static struct ry_engine *ours, *theirs;
static const int communicators[2];
static char memory[100000];

struct comm_pair {
	struct ry_comm *sender, *receiver;
};

static struct ry_engine *add_engine(void)
{
	struct sim_host *host = sim_add_random_host(sim_between(1, 3));
	sim_set_timeout(host, TIMEOUT / RY_SECOND); /* The default spares a paused peer. */
	ck_assert(!sim_start_engine(host));
	return host->engine;
}

static void make_two_engines(uint64_t seed)
{
	sim_make_world(seed);
	ours = add_engine();
	theirs = add_engine();
}

static struct comm_pair join(struct ry_engine *from, struct ry_engine *to, const void *owner)
{
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct comm_pair pair = { 0 };
	SIM_REQUIRE(!ry_listen(to, owner, handle, &listener));
	for (; !pair.sender; ry_sleep(RY_MS))
		SIM_REQUIRE(!ry_connect(from, owner, handle, &pair.sender));
	SIM_REQUIRE(!ry_accept(listener, &pair.receiver) && pair.receiver);
	ry_listener_close(listener);
	return pair;
}

static int outcome(struct ry_request *request)
{
	int done = 0, error = 0;
	for (uint64_t began = sim.now; !error && !done; ry_sleep(RY_MS)) {
		SIM_REQUIRE(request && sim.now - began < 2 * TIMEOUT);
		error = ry_test(request, &done, NULL);
	}
	return error;
}

static struct ry_request *post_send(struct ry_comm *comm, size_t size, struct ry_region *region)
{
	struct ry_request *request;
	SIM_REQUIRE(!ry_send(comm, memory, size, 0, region, &request));
	return request;
}

static struct ry_request *post_receive(struct ry_comm *comm, size_t size, void *region)
{
	struct ry_request *request;
	SIM_REQUIRE(
		!ry_receive(comm, 1, (void *[]){ memory }, &size, (int[]){ 0 }, &region, &request));
	return request;
}

static struct ry_region *register_memory(struct ry_comm *comm)
{
	struct ry_region *region;
	SIM_REQUIRE(!ry_register(
		comm, &(struct ry_memory){ .start = memory, .length = sizeof(memory) }, &region));
	return region;
}

START_TEST(requests_that_are_tested_in_turn_share_a_poll)
{
	enum {
		REQUESTS = 4,
		SWEEPS = 50
	};
	make_two_engines(_i);
	struct comm_pair pair = join(theirs, ours, NULL);
	struct ry_request *requests[REQUESTS];
	for (int i = 0; i < REQUESTS; i++)
		requests[i] = post_receive(pair.receiver, 0, NULL);
	uint64_t polls[2];
	for (int shared = 0, done; shared < 2; shared++) {
		polls[shared] = sim_hosts[0]->polls;
		for (int i = 0; i < REQUESTS * SWEEPS; i++)
			ck_assert(!ry_test(requests[shared ? i % REQUESTS : 0], &done, NULL) &&
				  !done);
		polls[shared] = sim_hosts[0]->polls - polls[shared];
	}
	ck_assert(polls[1] >= SWEEPS && polls[1] < polls[0] / 2);
}
END_TEST

START_TEST(a_pending_receive_fails_at_the_timeout)
{
	make_two_engines(_i);
	struct comm_pair pair = join(theirs, ours, NULL);
	sim_pass(TIMEOUT);
	sim_hosts[1]->state = SIM_STOPPED;
	uint64_t began = sim.now;
	ck_assert_int_eq(outcome(post_receive(pair.receiver, 0, NULL)), -EREMOTEIO);
	ck_assert(sim.now - began >= TIMEOUT && sim.now - began < TIMEOUT + RY_SECOND);
	sim_end_world();
}
END_TEST

START_TEST(a_send_that_keeps_being_declined_fails_too)
{
	make_two_engines(_i);
	struct comm_pair pair = join(ours, theirs, NULL);
	sim_hosts[1]->state = SIM_STOPPED;
	int error = 0;
	for (uint64_t began = sim.now; !error; ry_sleep(RY_MS)) {
		struct ry_request *request;
		SIM_REQUIRE(sim.now - began < TIMEOUT + RY_SECOND);
		error = ry_send(pair.sender, NULL, 0, 0, NULL, &request);
		if (request) {
			error = outcome(request);
			began = sim.now; /* The wait begins with the first that is declined. */
		}
	}
	ck_assert_int_eq(error, -EREMOTEIO);
	sim_end_world();
}
END_TEST

START_TEST(a_peer_that_stops_while_nothing_waits_for_it_may_return)
{
	make_two_engines(_i);
	struct comm_pair pair = join(ours, theirs, NULL);
	sim_hosts[1]->state = SIM_STOPPED;
	ck_assert_int_eq(outcome(post_send(pair.sender, 0, NULL)), 0);
	sim_pass(2 * TIMEOUT + RY_SECOND);
	sim_hosts[1]->state = SIM_RUNNING;
	ck_assert_int_eq(outcome(post_send(pair.sender, 0, NULL)), 0);
	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(outcome(post_receive(pair.receiver, 0, NULL)), 0);
	sim_end_world();
}
END_TEST

static size_t longest_passing;

/* NOLINTNEXTLINE(readability-non-const-parameter): the hook's type */
static size_t lose_longer_packets(uint64_t to, char *packet, size_t length, size_t room)
{
	(void)to, (void)packet, (void)room;
	return length > longest_passing ? 1 : length;
}

/* Behind too small an MTU, a large packet blocks its connection until that is reset. */
START_TEST(a_late_ack_of_a_small_packet_gives_a_blocked_large_one_no_more_time)
{
	sim_make_plain_world();
	sim_net.tcp = sim_traits.sockets = true;
	for (int i = 0; i < 2; i++)
		sim_set_timeout(sim_add_host(1), 3);
	sim_start_engines();
	struct comm_pair out = join(sim_hosts[0]->engine, sim_hosts[1]->engine, NULL);
	struct comm_pair in = join(sim_hosts[1]->engine, sim_hosts[0]->engine, NULL);
	struct ry_region *region = register_memory(out.sender);
	struct ry_request *receive = post_receive(in.receiver, 0, NULL);
	sim_net.tamper = lose_longer_packets;
	ck_assert(!outcome(post_send(out.sender, 100, region)));
	ck_assert(!outcome(post_send(out.sender, 4000, region)));
	sim_pass(2300 * RY_MS);
	for (int resets = 0; resets < 2; resets++) {
		longest_passing = 1500;
		sim_pass(300 * RY_MS);
		longest_passing = 0;
		sim_pass(RY_SECOND);
	}
	sim_caller = sim_hosts[0];
	ck_assert_int_eq(ry_test(receive, &(int){ 0 }, NULL), -EREMOTEIO);
	ck_assert_msg(strstr(sim_hosts[0]->last_warning, "MTU"), "%s", sim_hosts[0]->last_warning);
	sim_end_world();
}
END_TEST

START_TEST(a_job_that_is_suspended_as_a_whole_carries_on)
{
	make_two_engines(_i);
	struct comm_pair pair = join(theirs, ours, NULL);
	struct ry_request *receive = post_receive(pair.receiver, 0, NULL);
	sim_pass(RY_SECOND);
	sim.now += 10 * TIMEOUT;
	sim_pass(RY_SECOND);
	post_send(pair.sender, 0, NULL);
	ck_assert_int_eq(outcome(receive), 0);
	sim_end_world();
}
END_TEST

static const struct {
	bool aborts, in_another_communicator, exits_with_a_receive;
	uint64_t linger;
} endings[] = {
	{ .linger = 2 * RY_SECOND },
	{ .aborts = true, .linger = 50 * RY_MS },
	{ .aborts = true, .in_another_communicator = true, .linger = 2 * RY_SECOND },
	{ .exits_with_a_receive = true, .linger = 2 * RY_SECOND },
};

START_TEST(only_its_own_abort_cuts_a_communicators_linger_short)
{
	make_two_engines(1);
	struct comm_pair out = join(ours, theirs, &communicators[0]);
	struct comm_pair in =
		join(theirs, ours, &communicators[endings[_i].in_another_communicator]);
	sim_hosts[1]->state = SIM_STOPPED;
	ck_assert_int_eq(outcome(post_send(out.sender, 0, NULL)), 0);
	if (endings[_i].aborts || endings[_i].exits_with_a_receive)
		post_receive(in.receiver, 0, NULL);
	if (endings[_i].aborts)
		ry_comm_close(in.receiver);
	uint64_t began = sim.now;
	sim_close_engine(sim_hosts[0]);
	ck_assert_uint_eq((sim.now - began) / RY_MS, endings[_i].linger / RY_MS);
	sim_end_world();
}
END_TEST

START_TEST(a_hundred_aborts_in_a_row_share_their_resets)
{
	make_two_engines(_i);
	struct comm_pair pairs[100];
	for (int i = 0; i < RY_ROWS(pairs); i++) {
		pairs[i] = join(theirs, ours, NULL);
		struct ry_region *region = register_memory(pairs[i].receiver);
		struct ry_request *first = post_receive(pairs[i].receiver, sizeof(memory), region);
		post_receive(pairs[i].receiver, sizeof(memory), region); /* Its CTS goes ahead. */
		post_send(pairs[i].sender, sizeof(memory), register_memory(pairs[i].sender));
		SIM_REQUIRE(!outcome(first));
	}
	sim_pass(RY_SECOND);
	for (int i = 0; i < RY_ROWS(pairs); i++, sim_pass(RY_MS))
		ry_comm_close(pairs[i].receiver);
	struct ry_counters counters;
	ry_engine_counters(ours, &counters);
	ck_assert(counters.resets >= 1 && counters.resets <= 3);
	sim_end_world();
}
END_TEST

START_TEST(a_connect_given_up_in_mid_air_fails_the_receiver)
{
	make_two_engines(_i);
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *comm;
	sim_net.refusal = 0;
	ck_assert(!ry_listen(theirs, NULL, handle, &listener));
	ck_assert(!ry_connect(ours, &communicators[0], handle, &comm) && !comm);
	ry_engine_evict(ours, &communicators[0]);
	sim_pass(RY_SECOND);
	ck_assert(!ry_accept(listener, &comm) && comm);
	ck_assert_int_eq(outcome(post_receive(comm, 0, NULL)), -EREMOTEIO);
	sim_end_world();
}
END_TEST

static struct ry_request *receive_on_gpu(struct ry_comm *comm)
{
	char *on_gpu = (char *)((uintptr_t)memory | SIM_GPU_BIT);
	struct ry_memory range = { .start = on_gpu,
				   .length = sizeof(memory),
				   .kind = RY_MEMORY_GPU };
	struct ry_region *region;
	struct ry_request *receive;
	ck_assert(!ry_register(comm, &range, &region));
	ck_assert(!ry_receive(comm, 1, (void *[]){ on_gpu }, &range.length, (int[]){ 0 },
			      (void *[]){ region }, &receive));
	return receive;
}

START_TEST(a_read_that_is_only_refused_needs_no_reset)
{
	sim_make_plain_world();
	sim_traits.gpu_memory = sim_traits.self_read = true;
	ck_assert(!sim_start_engine(sim_add_host(1)));
	struct comm_pair pair = join(sim_hosts[0]->engine, sim_hosts[0]->engine, NULL);
	ck_assert_int_eq(outcome(post_send(pair.sender, 8, register_memory(pair.sender))), 0);
	sim_pass(RY_SECOND);
	sim_net.refusal = 1000;
	struct ry_request *receive = receive_on_gpu(pair.receiver);
	sim_pass(RY_SECOND / 2);
	sim_net.refusal = 0;
	ck_assert_int_eq(outcome(receive), 0);
	struct ry_counters counters;
	ry_engine_counters(sim_hosts[0]->engine, &counters);
	ck_assert_uint_eq(counters.eager_copies_to_gpu, 1);
	ck_assert_uint_eq(counters.resets, 0);
	sim_end_world();
}
END_TEST

START_TEST(a_notice_that_nccl_does_not_expect_is_followed_by_a_flush)
{
	sim_make_plain_world();
	sim_traits.gpu_memory = sim_traits.self_read = true;
	for (int i = 0; i < 2; i++) {
		sim_traits.immediate = i == 0 || _i == 0;
		ck_assert(!sim_start_engine(sim_add_host(1)));
	}
	struct comm_pair pair = join(sim_hosts[1]->engine, sim_hosts[0]->engine, NULL);
	struct ry_request *receive = receive_on_gpu(pair.receiver);
	post_send(pair.sender, sizeof(memory), register_memory(pair.sender));
	ck_assert_int_eq(outcome(receive), 0);
	struct ry_counters counters;
	ry_engine_counters(sim_hosts[0]->engine, &counters);
	ck_assert_uint_eq(counters.flushes, _i);
	sim_end_world();
}
END_TEST

START_TEST(each_allocation_may_fail_in_turn)
{
	long failures = 0;
	for (bool failed = true; failed; failures++) {
		sim_make_world(_i);
		sim_add_storm();
		sim.allocations_until_failure = failures;
		int error = 0;
		for (int i = 0; i < 2 && !error; i++)
			error = sim_start_engine(sim_add_random_host(1 + _i % 2));
		for (int i = 0; i < 2 && !error; i++)
			sim_add_flow(12, 14000);
		sim_run(false);
		failed = sim.allocation_failed;
		for (unsigned i = 0; i < sim_flow_count && !failed; i++)
			sim_require_intact(&sim_flows[i]);
		sim_end_job();
	}
	ck_assert_int_gt(failures, 30);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("episodes");
	TCase *tests = tcase_create("episodes");
	tcase_add_loop_test(tests, requests_that_are_tested_in_turn_share_a_poll, 1, 3);
	tcase_add_loop_test(tests, a_pending_receive_fails_at_the_timeout, 1, 3);
	tcase_add_loop_test(tests, a_send_that_keeps_being_declined_fails_too, 1, 5);
	tcase_add_loop_test(tests, a_peer_that_stops_while_nothing_waits_for_it_may_return, 1, 3);
	tcase_add_test(tests, a_late_ack_of_a_small_packet_gives_a_blocked_large_one_no_more_time);
	tcase_add_loop_test(tests, a_job_that_is_suspended_as_a_whole_carries_on, 1, 3);
	tcase_add_loop_test(tests, only_its_own_abort_cuts_a_communicators_linger_short, 0,
			    RY_ROWS(endings));
	tcase_add_loop_test(tests, a_hundred_aborts_in_a_row_share_their_resets, 1, 3);
	tcase_add_loop_test(tests, a_connect_given_up_in_mid_air_fails_the_receiver, 1, 3);
	tcase_add_loop_test(tests, a_notice_that_nccl_does_not_expect_is_followed_by_a_flush, 0, 2);
	tcase_add_test(tests, a_read_that_is_only_refused_needs_no_reset);
	tcase_add_loop_test(tests, each_allocation_may_fail_in_turn, 1, 5);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
