/* What a bulk stream costs: records, writes and crossings for a message, and addresses. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#define RAILS 4
#define LARGE (512 * RY_KIB)
#define TAG 12345
#define CROSSING (100 * RY_US)
#define STEP (5 * RY_US)

static unsigned records, writes;

static void count_post(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)to;
	if (sim_host_of(from) != sim_hosts[0])
		return;
	writes += !packet;
	for (size_t at = sizeof(struct ry_header); packet && at < length; records++)
		at += ry_padded(((const struct ry_record *)((const char *)packet + at))->length);
}

/* A stream connects, carries messages of that size, and then pauses. */
static struct sim_flow *warm_up(size_t size, bool to_gpu)
{
	sim_net.weightless = true;
	sim_net.latency = CROSSING;
	sim_net.on_post = count_post;
	sim_traits.gpu_memory = sim_traits.self_read = to_gpu;
	sim_add_host(RAILS);
	sim_add_host(RAILS);
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(sim_hosts[0], sim_hosts[1], 2, size, size);
	flow->sender.on_gpu = false;
	flow->receiver.on_gpu = to_gpu;
	sim_warm_up_and_pause(flow, STEP);
	records = writes = 0;
	return flow;
}

static struct ry_request *post_receive(const struct sim_side *to, size_t size)
{
	struct ry_request *request;
	void *data = (void *)((uintptr_t)to->memory | (to->on_gpu ? SIM_GPU_BIT : 0));
	ck_assert(!ry_receive(to->comm, 1, &data, &size, (int[]){ TAG }, (void *[]){ to->region },
			      &request));
	ck_assert_ptr_nonnull(request);
	return request;
}

static struct ry_request *post_send(const struct sim_side *from, size_t size)
{
	struct ry_request *request;
	ck_assert(!ry_send(from->comm, from->memory, size, TAG, from->region, &request));
	ck_assert_ptr_nonnull(request);
	return request;
}

static bool is_done(struct ry_request **request, size_t size)
{
	int done = 0, moved = 0;
	ck_assert(!*request || !ry_test(*request, &done, &moved));
	if (done) {
		ck_assert_uint_eq(moved, size);
		*request = NULL;
	}
	return !*request;
}

/* Returns the crossings until the receive was done. */
static uint64_t finish(struct ry_request *send, struct ry_request *receive, size_t size)
{
	uint64_t began = sim.now, received_at = began;
	for (bool sent = false; !sent || receive; sim_pass(STEP)) {
		ck_assert_uint_lt(sim.now - began, 10 * RY_MS);
		sent = is_done(&send, size);
		if (!is_done(&receive, size))
			received_at = sim.now + STEP;
	}
	return (received_at - began) / CROSSING;
}

static void end_job(struct sim_flow *flow)
{
	sim_net.on_post = NULL;
	flow->next_send = 0;
	sim_finish_intact();
	sim_end_job();
}

static const struct {
	size_t size;
	bool to_gpu, immediate, lengths;
	unsigned records, writes, crossings;
} messages[] = {
	{ 8, true, true, true, 0, 1, 1 },	    { 8 * RY_KIB, true, true, true, 0, 1, 1 },
	{ LARGE, true, true, true, 0, RAILS, 1 },   { LARGE - 1, false, true, true, 0, RAILS, 1 },
	{ 8, false, true, true, 1, 0, 1 },	    /* eager */
	{ LARGE, false, true, false, 1, RAILS, 1 }, /* The RTS goes beside the writes. */
	{ LARGE, false, false, true, 1, RAILS, 3 }, /* A notice follows them. */
};

START_TEST(a_message_whose_receive_was_posted_early_costs_the_least)
{
	size_t size = messages[_i].size;
	sim_make_plain_world();
	sim_traits.immediate = messages[_i].immediate;
	sim_traits.write_lengths = messages[_i].lengths;
	struct sim_flow *flow = warm_up(size, messages[_i].to_gpu);
	struct ry_request *receive = post_receive(&flow->receiver, size);
	ck_assert(!is_done(&receive, size));
	sim_pass(2 * CROSSING);
	ck_assert_uint_eq(finish(post_send(&flow->sender, size), receive, size),
			  messages[_i].crossings);
	ck_assert_uint_eq(records, messages[_i].records);
	ck_assert_uint_eq(writes, messages[_i].writes);
	end_job(flow);
}
END_TEST

/* A tick between the two posts lets the RTS go, which is rare. */
START_TEST(a_send_that_comes_first_seldom_needs_an_rts)
{
	enum {
		MESSAGES = 100
	};
	sim_make_plain_world();
	struct sim_flow *flow = warm_up(LARGE, false);
	for (int i = 0; i < MESSAGES; i++) {
		struct ry_request *send = post_send(&flow->sender, LARGE);
		ck_assert(!is_done(&send, LARGE));
		ck_assert_uint_eq(finish(send, post_receive(&flow->receiver, LARGE), LARGE), 2);
	}
	ck_assert_uint_le(records, MESSAGES / 10);
	end_job(flow);
}
END_TEST

START_TEST(a_write_whose_length_is_lost_fails_its_receive)
{
	sim_make_plain_world();
	struct sim_flow *flow = warm_up(LARGE, false);
	sim_net.loses_lengths = true;
	struct ry_request *receive = post_receive(&flow->receiver, LARGE);
	struct ry_request *send = post_send(&flow->sender, LARGE);
	int done = 0, error = 0;
	for (; !error && !done; sim_pass(STEP)) {
		if (send && !ry_test(send, &done, NULL) && done)
			send = NULL;
		error = ry_test(receive, &done, NULL);
	}
	ck_assert(error && !done);
	sim_flow_abort(flow, &flow->sender);
	sim_flow_abort(flow, &flow->receiver);
	sim_end_job();
}
END_TEST

/* On EFA each further NIC of a peer would cost an address handle, of which a NIC has 65,535. */
START_TEST(a_lane_admits_only_the_writers_that_have_a_path_to_it)
{
	sim_make_plain_world();
	sim_traits.resolves_writers = true;
	struct sim_flow *flow = warm_up(LARGE, false);
	/* On each rail, a control endpoint and an incoming lane know one of the sender's. */
	ck_assert_uint_eq(sim_count_addresses(sim_hosts[1]), (uintmax_t)2 * RAILS);
	end_job(flow);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("direct");
	TCase *tests = tcase_create("direct");
	tcase_add_loop_test(tests, a_message_whose_receive_was_posted_early_costs_the_least, 0,
			    RY_ROWS(messages));
	tcase_add_test(tests, a_send_that_comes_first_seldom_needs_an_rts);
	tcase_add_test(tests, a_lane_admits_only_the_writers_that_have_a_path_to_it);
	tcase_add_test(tests, a_write_whose_length_is_lost_fails_its_receive);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
