/* The protocol's decisions: numbering, pairing, credit, cutting, pacing and the number
 * of workers. */
#include "base/system.h"
#include "proto/channel.h"
#include "proto/credit.h"
#include "proto/match.h"
#include "proto/stripe.h"
#include "proto/workers.h"
#include "rigs/support/suite.h"

START_TEST(the_channel_orders_and_acknowledges_across_the_wrap)
{
	struct ry_channel channel = { .acked = UINT32_MAX, .sent = 2, .opened = 3 };
	ck_assert_int_eq(ry_channel_order(&channel, 0), RY_PACKET_NEXT);
	ck_assert_int_eq(ry_channel_order(&channel, UINT32_MAX), RY_PACKET_REPEATED);
	ck_assert_int_eq(ry_channel_order(&channel, RY_CHANNEL_WINDOW - 1), RY_PACKET_EARLY);
	ck_assert_int_eq(ry_channel_order(&channel, RY_CHANNEL_WINDOW), RY_PACKET_STRAY);
	ck_assert_uint_eq(ry_channel_take_ack(&channel, 3), 0); /* never sent */
	ck_assert_uint_eq(ry_channel_take_ack(&channel, 1), 2);
	ck_assert_uint_eq(ry_channel_take_ack(&channel, 0), 0); /* overtaken */
}
END_TEST

START_TEST(resending_backs_off_and_stops_at_the_acknowledgement)
{
	struct ry_channel channel = { .sent = 1, .opened = 1 };
	static const uint64_t expected_ms[] = { 100, 300, 700, 1500, 2300 };
	int resends = 0;
	for (uint64_t ms = 0; ms < 3000; ms++)
		if (ry_channel_resend_due(&channel, RY_SECOND + ms * RY_MS, 0))
			ck_assert_uint_eq(
				ms, resends < RY_ROWS(expected_ms) ? expected_ms[resends++] : 0);
	ck_assert_int_eq(resends, RY_ROWS(expected_ms));
	ry_channel_take_ack(&channel, 1);
	ck_assert(!ry_channel_resend_due(&channel, 60 * RY_SECOND, 0));
}
END_TEST

START_TEST(a_cts_sent_ahead_claims_the_oldest_unread_message_with_its_tag)
{
	static struct ry_history history = { .read = UINT32_MAX - 1, .next = UINT32_MAX - 1 };
	uint32_t position;
	ry_history_add(&history, 5, false); /* The receiver had read this one. */
	ry_history_add(&history, 6, false);
	ry_history_add(&history, 5, true);
	uint32_t crossing = ry_history_add(&history, 5, false);
	ck_assert(ry_history_advance(&history, UINT32_MAX));
	ck_assert(ry_history_claim(&history, 5, &position));
	ck_assert_uint_eq(position, crossing);
	ck_assert(!ry_history_claim(&history, 5, &position));
	ck_assert(!ry_history_advance(&history, UINT32_MAX - 1));
	ck_assert(!ry_history_advance(&history, history.next + 1));
}
END_TEST

START_TEST(a_tag_that_runs_ahead_leaves_credit_for_the_others)
{
	struct ry_credit spent = { 0 };
	unsigned sent = 0;
	for (; ry_credit_allows(&spent, 3, 64 << 10); sent++)
		ry_credit_add(&spent, 3, 64 << 10);
	ck_assert_uint_eq(sent, 16);
	ck_assert(!ry_credit_allows(&spent, 3, 0));
	ck_assert(ry_credit_allows(&spent, 4, 64 << 10));
	ck_assert(!ry_credit_refund(&spent, (uint16_t[RY_TAG_CLASSES]){ [4] = 1 }));
	ck_assert(ry_credit_refund(&spent, (uint16_t[RY_TAG_CLASSES]){ [3] = 32 }));
	ck_assert(ry_credit_allows(&spent, 3, 64 << 10));
}
END_TEST

static void check_cut(uint32_t size, unsigned routes, uint32_t smallest)
{
	uint32_t chunk = ry_chunk_size(size, routes, smallest);
	unsigned count = ry_chunk_count(size, chunk);
	if (!chunk || chunk % 128 || count > RY_MAX_CHUNKS || (count > 1 && chunk < smallest / 2) ||
	    (size >= (uint64_t)routes * smallest && count < routes))
		ck_abort_msg("%u bytes over %u routes gave %u chunks of %u", size, routes, count,
			     chunk);
}

START_TEST(messages_are_cut_at_multiples_of_128_and_use_every_route)
{
	for (unsigned routes = 1; routes <= RY_MAX_LANES; routes++)
		for (int power = 0; power <= 31; power++)
			for (uint64_t size = RY_BIT(power) - 1;
			     size <= ry_min(RY_BIT(power) + 1, INT32_MAX); size++)
				check_cut(size, routes, _i ? 64 << 10 : 4100);
}
END_TEST

static const struct {
	unsigned kib, kib_ahead, gbit, routes;
} spreads[] = {
	{ 512, 0, 100, 4 },    { 512, 511, 400, 4 }, { 512, 512, 400, 2 },    { 512, 1536, 200, 1 },
	{ 512, 3584, 100, 2 }, { 512, 3584, 25, 4 }, { 4096, 28672, 100, 4 }, { 0, 512, 100, 4 },
};

START_TEST(only_a_brief_message_behind_others_takes_fewer_of_four_routes)
{
	ck_assert_uint_eq(ry_routes_needed(spreads[_i].kib * RY_KIB, 4,
					   spreads[_i].kib_ahead * RY_KIB, spreads[_i].gbit * 1000),
			  spreads[_i].routes);
}
END_TEST

START_TEST(a_slow_path_is_forecast_to_finish_later_until_it_has_rested)
{
	struct ry_pace fast, slow;
	ry_pace_init(&fast, 1000);
	ry_pace_init(&slow, 1000);
	uint64_t now = RY_SECOND;
	for (int i = 0; i < 50; i++, now += 10 * RY_MS) {
		ry_pace_start(&fast, 125000, now);
		ry_pace_finish(&fast, 125000, true, now + RY_MS);
		ry_pace_start(&slow, 125000, now);
		ry_pace_finish(&slow, 125000, true, now + 10 * RY_MS);
	}
	ck_assert_double_eq_tol(ry_pace_forecast(&fast, 125000, now), 1e6, 1e4);
	ck_assert_double_eq_tol(ry_pace_forecast(&slow, 125000, now), 1e7, 1e5);
	ck_assert_double_eq(ry_pace_forecast(&slow, 125000, now + RY_SECOND), 0);
}
END_TEST

static const struct {
	struct ry_cpu_budget budget;
	unsigned workers;
} hosts[] = {
	{ { 2, 2, 0, 1, 0 }, 0 },      /* nothing to spare */
	{ { 16, 16, 0, 2, 0 }, 12 },   /* two ranks in this process */
	{ { 16, 16, 0, 6, 0 }, 4 },    /* less than a core for each of them */
	{ { 16, 16, 0, 1, 4 }, 2 },    /* four processes */
	{ { 96, 48, 0, 1, 8 }, 8 },    /* pinned to a socket */
	{ { 96, 6, 0, 1, 8 }, 4 },     /* pinned to cores of its own */
	{ { 192, 192, 24, 1, 8 }, 1 }, /* a container's quota */
	{ { 4, 1, 0, 8, 8 }, 0 },
};

START_TEST(workers_take_only_the_cores_that_the_job_leaves)
{
	ck_assert_uint_eq(ry_affordable_workers(&hosts[_i].budget), hosts[_i].workers);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("decisions");
	TCase *tests = tcase_create("decisions");
	tcase_add_test(tests, the_channel_orders_and_acknowledges_across_the_wrap);
	tcase_add_test(tests, resending_backs_off_and_stops_at_the_acknowledgement);
	tcase_add_test(tests, a_cts_sent_ahead_claims_the_oldest_unread_message_with_its_tag);
	tcase_add_test(tests, a_tag_that_runs_ahead_leaves_credit_for_the_others);
	tcase_add_loop_test(tests, messages_are_cut_at_multiples_of_128_and_use_every_route, 0, 2);
	tcase_add_loop_test(tests, only_a_brief_message_behind_others_takes_fewer_of_four_routes, 0,
			    RY_ROWS(spreads));
	tcase_add_test(tests, a_slow_path_is_forecast_to_finish_later_until_it_has_rested);
	tcase_add_loop_test(tests, workers_take_only_the_cores_that_the_job_leaves, 0,
			    RY_ROWS(hosts));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
