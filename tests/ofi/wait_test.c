/* Sleeping on an endpoint. Here a side is polled only when its descriptor says so, which turns a
 * missed wake-up into a failure. */
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#define NEVER_MS 10000
#define RESTLESS_ROUNDS 100000

static void work(struct rig_side *side)
{
	int rounds = 0;
	do {
		if (++rounds == RESTLESS_ROUNDS)
			ck_abort_msg("never allowed to sleep");
		rig_poll_side(side);
	} while (!ry_endpoint_may_sleep(side->endpoint));
}

/* Returns whether anybody woke. */
static bool sleep_then_work(struct rig *rig, int milliseconds)
{
	struct rig_side *sides[] = { &rig->from, &rig->to };
	struct pollfd waits[2];
	for (int i = 0; i < 2; i++)
		waits[i] = (struct pollfd){ .fd = sides[i]->endpoint
							  ? ry_endpoint_wait_fd(sides[i]->endpoint)
							  : -1,
					    .events = POLLIN };
	int woken = poll(waits, 2, milliseconds);
	for (int i = 0; i < 2; i++)
		if (waits[i].revents)
			work(sides[i]);
	return woken > 0;
}

static void await(struct rig *rig, unsigned from_events, unsigned to_events)
{
	work(&rig->from);
	while (rig->from.event_count < from_events || rig->to.event_count < to_events)
		if (!sleep_then_work(rig, NEVER_MS))
			ck_abort_msg("missed a wake-up");
}

static void expect_quiet(struct rig *rig)
{
	for (int round = 0; sleep_then_work(rig, 20); round++)
		ck_assert_msg(round < 100, "a descriptor stays readable with nothing to do");
}

/* A refused post is tried again on a timer. The connection it waits for needs both sides awake. */
#define POST_BETWEEN_SLEEPS(rig, post) \
	do { \
		int result_; \
		while ((result_ = (post)) == -EAGAIN) \
			sleep_then_work(rig, 1); \
		ck_assert_int_eq(result_, 0); \
	} while (0)

static void open_asleep(struct rig *rig, int provider, enum ry_role role)
{
	rig_open(rig, provider, role, true);
	ck_assert_int_ge(ry_endpoint_wait_fd(rig->from.endpoint), 0);
	work(&rig->from);
	work(&rig->to);
	expect_quiet(rig);
}

START_TEST(connections_writes_and_acks_wake_the_sleeper)
{
	/* The last is more than a socket holds, so the writer has to wait for room. */
	static const size_t lengths[] = { 1, 4096, 32 << 20 };
	struct rig rig;
	open_asleep(&rig, _i, RY_ROLE_OUT);
	for (unsigned i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		struct rig_transfer transfer;
		rig_prepare(&rig, &transfer, lengths[i]);
		POST_BETWEEN_SLEEPS(
			&rig, ry_endpoint_write(rig.from.endpoint, &transfer.write, &transfer.op));
		await(&rig, i + 1, transfer.write.with_immediate ? i + 1 : 0);
		ck_assert_int_eq(rig.from.events[i].error, 0);
		ck_assert(!memcmp(transfer.destination, transfer.source, lengths[i]));
		expect_quiet(&rig);
		ry_endpoint_deregister(rig.to.endpoint, &transfer.destination_mr);
		rig_release(&transfer);
	}
	rig_close(&rig);
}
END_TEST

START_TEST(burst_beyond_one_poll_is_not_slept_on)
{
	enum {
		BURST = 2 * RY_POLL_MAX + 3
	};
	struct rig rig;
	struct ry_op receives[BURST];
	char received[BURST];
	open_asleep(&rig, _i, RY_ROLE_CONTROL);
	for (int i = 0; i < BURST; i++)
		ck_assert_int_eq(
			ry_endpoint_receive(rig.to.endpoint, &received[i], 1, NULL, &receives[i]),
			0);
	for (int i = 0; i < BURST; i++)
		POST_BETWEEN_SLEEPS(&rig,
				    ry_endpoint_inject(rig.from.endpoint, "x", 1, rig.target));
	await(&rig, 0, BURST);
	expect_quiet(&rig);
	rig_close(&rig);
}
END_TEST

START_TEST(completion_made_by_a_post_is_not_slept_on)
{
	struct rig rig;
	struct ry_op receive;
	char received = 0;
	open_asleep(&rig, _i, RY_ROLE_CONTROL);
	POST_BETWEEN_SLEEPS(&rig, ry_endpoint_inject(rig.from.endpoint, "x", 1, rig.target));
	ck_assert(sleep_then_work(&rig, NEVER_MS));
	ck_assert_int_eq(ry_endpoint_receive(rig.to.endpoint, &received, 1, NULL, &receive), 0);
	if (!ry_endpoint_may_sleep(rig.to.endpoint))
		work(&rig.to);
	await(&rig, 0, 1);
	ck_assert_int_eq(received, 'x');
	expect_quiet(&rig);
	rig_close(&rig);
}
END_TEST

START_TEST(lost_peer_wakes_the_writer_and_then_lets_it_sleep)
{
	struct rig rig;
	struct rig_transfer transfer;
	open_asleep(&rig, _i, RY_ROLE_OUT);
	rig_prepare(&rig, &transfer, 4096);
	POST_BETWEEN_SLEEPS(&rig,
			    ry_endpoint_write(rig.from.endpoint, &transfer.write, &transfer.op));
	work(&rig.from);
	rig_close_side(&rig.to);
	while (!rig.from.event_count)
		ck_assert(sleep_then_work(&rig, NEVER_MS));
	ck_assert_int_gt(rig.from.events[0].error, 0);
	expect_quiet(&rig);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(no_descriptor_unless_wanted_and_offered)
{
	struct rig rig;
	rig_open(&rig, _i, RY_ROLE_CONTROL, _i == RIG_SHM);
	ck_assert_int_eq(ry_endpoint_wait_fd(rig.from.endpoint), -1);
	ck_assert(ry_endpoint_may_sleep(rig.from.endpoint));
	rig_close(&rig);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("ofi waits");
	TCase *tests = tcase_create("waits");
	tcase_add_loop_test(tests, connections_writes_and_acks_wake_the_sleeper, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, burst_beyond_one_poll_is_not_slept_on, 0, RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, completion_made_by_a_post_is_not_slept_on, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, lost_peer_wakes_the_writer_and_then_lets_it_sleep, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, no_descriptor_unless_wanted_and_offered, 0, RIG_PROVIDERS);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
