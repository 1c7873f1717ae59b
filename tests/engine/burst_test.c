/* What requests with others ahead of them save, and what that may cost. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#include <stdio.h>

#define RAILS 4
#define MOST 16
#define LARGE (512 * RY_KIB)
#define TAG 12345
#define FAST 100000
#define SLOW 10000
#define LATENCY (15 * RY_US)

static unsigned packets, writes, replies;
static struct ry_request *requests[2 * MOST];

static void count_post(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)to;
	if (sim_host_of(from) == sim_hosts[0])
		++*(packet ? &packets : &writes);
	else
		replies += packet && length > sizeof(struct ry_header);
}

/* A stream connects, lets the engine learn the rails' true speed, and then pauses. */
static struct sim_flow *warm_up(unsigned claimed_mbps, uint64_t batch)
{
	sim_make_plain_world();
	sim_net.weightless = true;
	sim_net.latency = LATENCY;
	sim_net.on_post = count_post;
	for (int i = 0; i < 2; i++) {
		struct sim_host *host = sim_add_host(RAILS);
		host->config.settings.batch = batch;
		for (unsigned rail = 0; rail < RAILS; rail++) {
			host->rails[rail].rate_mbps = FAST;
			host->rails[rail].nic.speed_mbps = claimed_mbps;
		}
	}
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(sim_hosts[0], sim_hosts[1], MOST, LARGE, LARGE);
	sim_warm_up_and_pause(flow, 10 * RY_US);
	packets = writes = 0;
	return flow;
}

static void post(struct sim_flow *flow, unsigned count, size_t size)
{
	struct sim_side *from = &flow->sender, *to = &flow->receiver;
	for (unsigned i = 0; i < count; i++) {
		ck_assert(!ry_receive(to->comm, 1, (void *[]){ to->memory }, &size, (int[]){ TAG },
				      (void *[]){ to->region }, &requests[i]));
		ck_assert(!ry_send(from->comm, from->memory, size, TAG, from->region,
				   &requests[count + i]));
		ck_assert(requests[i] && requests[count + i]);
	}
}

/* Returns how long the requests took, and ends the job. */
static uint64_t finish(struct sim_flow *flow, unsigned count)
{
	uint64_t began = sim.now;
	for (unsigned left = 2 * count; left; sim_pass(RY_US)) {
		ck_assert_uint_lt(sim.now - began, RY_MS);
		for (unsigned i = 0; i < 2 * count; i++) {
			int done = 0;
			ck_assert(!requests[i] || !ry_test(requests[i], &done, NULL));
			left -= done;
			if (done)
				requests[i] = NULL;
		}
	}
	uint64_t time = sim.now - began;
	sim_net.on_post = NULL;
	flow->next_send = 0;
	sim_finish_intact();
	sim_end_job();
	return time;
}

static const struct {
	uint64_t batch;
	unsigned packets;
} batches[] = { { RY_AUTO, 1 }, { false, 8 }, { true, 0 } };

START_TEST(the_batch_setting_decides_which_of_eight_sends_leave_before_a_test)
{
	struct sim_flow *flow = warm_up(FAST, batches[_i].batch);
	post(flow, 8, 8);
	ck_assert_uint_eq(packets, batches[_i].packets);
	finish(flow, 8);
}
END_TEST

static struct ry_request *post_receive(const struct sim_side *to, int tag)
{
	struct ry_request *request;
	ck_assert(!ry_receive(to->comm, 1, (void *[]){ to->memory }, (size_t[]){ LARGE }, &tag,
			      (void *[]){ to->region }, &request));
	return request;
}

/* Sends one message to that receive, polling seldom, as a busy thread does. Returns the polls. */
static unsigned fill(const struct sim_side *from, struct ry_request *receive, int tag)
{
	struct ry_request *send;
	unsigned polls = 0;
	ck_assert(!ry_send(from->comm, from->memory, LARGE, tag, from->region, &send));
	for (int sent = 0, received = 0; !sent || !received; polls++) {
		ck_assert_uint_lt(polls, 100);
		sim_pass(2 * LATENCY);
		ck_assert(sent || !ry_test(send, &sent, NULL));
		ck_assert(received || !ry_test(receive, &received, NULL));
	}
	return polls;
}

static void end_window(struct sim_flow *flow, struct ry_request **window, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		fill(&flow->sender, window[i], TAG);
	finish(flow, 0);
}

START_TEST(cts_records_share_packets_while_the_sender_knows_of_other_buffers)
{
	bool batch = _i;
	struct sim_flow *flow = warm_up(FAST, batch);
	for (unsigned i = 0; i < 2 * MOST; i++) {
		if (i == MOST)
			replies = 0;
		if (i >= 8)
			fill(&flow->sender, requests[i - 8], TAG);
		requests[i] = post_receive(&flow->receiver, TAG);
	}
	ck_assert_msg(batch ? replies <= MOST / 2 : replies >= MOST, "%u packets", replies);
	end_window(flow, &requests[2 * MOST - 8], 8);
}
END_TEST

/* The buffers that the sender knows of are no use to it, since they have another tag. */
START_TEST(a_cts_waits_for_company_for_only_a_few_polls)
{
	struct sim_flow *flow = warm_up(FAST, true);
	for (unsigned i = 0; i < 8; i++)
		requests[i] = post_receive(&flow->receiver, TAG);
	fill(&flow->sender, requests[0], TAG);
	ck_assert_uint_le(fill(&flow->sender, post_receive(&flow->receiver, TAG + 1), TAG + 1), 24);
	end_window(flow, &requests[1], 7);
}
END_TEST

static uint64_t time_burst(unsigned claimed_mbps, unsigned count)
{
	struct sim_flow *flow = warm_up(claimed_mbps, RY_AUTO);
	post(flow, count, LARGE);
	return finish(flow, count);
}

static const unsigned bursts[] = { 1, 2, 4, 5, 8, MOST };

/* Rails that claim to be slow have every message cut in full, and so serve as the yardstick. */
START_TEST(fewer_chunks_delay_a_burst_by_less_than_the_latency)
{
	unsigned count = bursts[_i];
	uint64_t cut_in_full = time_burst(SLOW, count);
	ck_assert_uint_eq(writes, (uintmax_t)count * RAILS);
	uint64_t time = time_burst(FAST, count);
	printf("%u messages: %u writes in %.0f us, and %.0f us if cut in full\n", count, writes,
	       (double)time / RY_US, (double)cut_in_full / RY_US);
	if (count == 1)
		ck_assert(writes == RAILS && time == cut_in_full);
	else
		ck_assert_uint_lt(writes, (uintmax_t)count * RAILS);
	ck_assert_uint_le(time, cut_in_full + LATENCY);
}
END_TEST

int main(void)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("bursts");
	TCase *tests = tcase_create("bursts");
	tcase_add_loop_test(tests,
			    the_batch_setting_decides_which_of_eight_sends_leave_before_a_test, 0,
			    RY_ROWS(batches));
	tcase_add_loop_test(tests, fewer_chunks_delay_a_burst_by_less_than_the_latency, 0,
			    RY_ROWS(bursts));
	tcase_add_loop_test(
		tests, cts_records_share_packets_while_the_sender_knows_of_other_buffers, 0, 2);
	tcase_add_test(tests, a_cts_waits_for_company_for_only_a_few_polls);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
