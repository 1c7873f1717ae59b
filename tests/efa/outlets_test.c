/* Sends after an outage, on a NIC that is short of queue pairs. Run it under with-efa. */
#include "base/system.h"
#include "efa/outage.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define RECEIVES 8

static struct rig rig;
static struct ry_mr sending, receiving;
static struct buffer {
	struct ry_op op;
	uint64_t number;
} sent, received[RECEIVES];

static void await_outages(const char *line)
{
	set_outages(line);
	ry_sleep(20 * RY_MS); /* until the device has read it */
}

static void start(const char *queue_pairs)
{
	setenv("EFA_QUEUE_PAIRS", queue_pairs, 1);
	setenv("EFA_GIVE_UP_MS", "10", 1);
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
	ck_assert_int_eq(ry_nics_discover(&rig.list), 0);
	rig.nic = rig.list.nics;
	rig_capture_warnings();
	rig_pair(&rig, RY_ROLE_CONTROL, false);
	struct ry_memory source = { .start = &sent, .length = sizeof(sent) };
	struct ry_memory sink = { .start = received, .length = sizeof(received) };
	ck_assert(!ry_endpoint_register(rig.from.endpoint, &source, 1, &sending));
	ck_assert(!ry_endpoint_register(rig.to.endpoint, &sink, 2, &receiving));
	for (struct buffer *each = received; each < received + RECEIVES; each++)
		RIG_POST(&rig,
			 ry_endpoint_receive(rig.to.endpoint, &each->number, sizeof(each->number),
					     receiving.descriptor, &each->op));
}

/* Returns the error of its completion. */
static int send_next(void)
{
	sent.number++;
	rig.from.event_count = 0;
	RIG_POST(&rig, ry_endpoint_send(rig.from.endpoint, &sent.number, sizeof(sent.number),
					sending.descriptor, rig.target, &sent.op));
	rig_poll_until(&rig, 1, 0);
	return rig.from.events[0].error;
}

static void expect_delivery(void)
{
	unsigned count = rig.to.event_count;
	ck_assert_int_eq(send_next(), 0);
	rig_poll_until(&rig, 1, count + 1);
	ck_assert_uint_eq(received[count].number, sent.number);
}

static void lose_a_send(void)
{
	await_outages("0 both\n");
	ck_assert_int_ne(send_next(), 0);
	await_outages("");
}

START_TEST(one_spare_queue_pair_serves_for_outage_after_outage)
{
	start("3");
	for (int i = 0; i < 3; i++) {
		expect_delivery();
		lose_a_send();
	}
	expect_delivery();
	ck_assert_uint_eq(rig_warning_count(), 0);
	rig_close(&rig);
}
END_TEST

/* If the NIC's acknowledgements showed, the peer would be waited for as one that is paused. */
START_TEST(with_none_sends_fail_and_a_warning_says_why)
{
	start("2");
	expect_delivery();
	lose_a_send();
	for (int i = 0; i < 3; i++)
		ck_assert_int_eq(send_next(), EIO);
	ck_assert_uint_eq(rig.to.event_count, 1);
	rig_expect_one_warning("needs after an outage");
	rig_close(&rig);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("outlets");
	TCase *tests = tcase_create("outlets");
	tcase_set_timeout(tests, 60);
	tcase_add_test(tests, one_spare_queue_pair_serves_for_outage_after_outage);
	tcase_add_test(tests, with_none_sends_fail_and_a_warning_says_why);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
