/* Messages and writes between real endpoints. */
#include "base/system.h"
#include "ofi/internal.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <string.h>

#define MORE_THAN_SOCKETS_HOLD (48 << 20)

static void expect_success(const struct ry_completion *event, const struct ry_op *op,
			   uint32_t value)
{
	ck_assert_ptr_eq(event->op, op);
	ck_assert_int_eq(event->error, 0);
	ck_assert_uint_eq(event->value, value);
}

START_TEST(messages_arrive_with_their_length)
{
	static const size_t lengths[] = { 0, 1, 129, 9001, 16385, 262144 };
	static uint8_t sent[262144];
	static uint8_t received[262144];
	struct rig rig;
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	ck_assert(!rig.nic->traits.local_mr);
	for (unsigned i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		struct ry_op send;
		struct ry_op receive;
		memset(sent, (int)i + 1, sizeof(sent));
		RIG_POST(&rig, ry_endpoint_receive(rig.to.endpoint, received, sizeof(received),
						   NULL, &receive));
		RIG_POST(&rig, ry_endpoint_send(rig.from.endpoint, sent, lengths[i], NULL,
						rig.target, &send));
		rig_poll_until(&rig, i + 1, i + 1);
		expect_success(&rig.from.events[i], &send, 0);
		expect_success(&rig.to.events[i], &receive, (uint32_t)lengths[i]);
		ck_assert(!memcmp(received, sent, lengths[i]));
	}
	rig_close(&rig);
}
END_TEST

START_TEST(inject_copies_at_once_and_never_completes)
{
	static char text[8192] = "hello";
	static char received[8192];
	struct rig rig;
	struct ry_op receive;
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	size_t most = rig.nic->traits.max_inject;
	ck_assert(most >= 16 && most < sizeof(text));
	ck_assert_int_eq(ry_endpoint_inject(rig.from.endpoint, text, most + 1, rig.target),
			 -EMSGSIZE);
	RIG_POST(&rig, ry_endpoint_inject(rig.from.endpoint, text, most, rig.target));
	text[0] = 'j';
	RIG_POST(&rig,
		 ry_endpoint_receive(rig.to.endpoint, received, sizeof(received), NULL, &receive));
	rig_poll_until(&rig, 0, 1);
	rig_poll_a_while(&rig);
	expect_success(&rig.to.events[0], &receive, (uint32_t)most);
	ck_assert_str_eq(received, "hello");
	ck_assert_uint_eq(rig.from.event_count, 0);
	rig_close(&rig);
}
END_TEST

/* rxm is what needs these, and over tcp it keeps the same order as over verbs. */
static void open_as_verbs(struct rig *rig)
{
	rig_discover(rig, RIG_LAYERED_TCP);
	struct ry_traits *traits = &rig->list.nics[0].traits;
	traits->immediate = traits->trailers = traits->connects = traits->self_read = true;
	rig_pair(rig, RY_ROLE_OUT, false);
}

START_TEST(a_trailer_tells_of_its_write_only_once_that_is_there)
{
	struct rig rig;
	struct rig_transfer transfer;
	open_as_verbs(&rig);
	rig_prepare(&rig, &transfer, 100001);
	for (uint32_t i = 0; i < 300; i++) { /* more than it has receives */
		rig.from.event_count = rig.to.event_count = 0;
		transfer.write.immediate = transfer.source[100000] = (uint8_t)i;
		transfer.write.with_immediate = i % 10;
		rig_post_write(&rig, &transfer);
		rig_poll_until(&rig, !transfer.write.with_immediate, transfer.write.with_immediate);
		ck_assert(!memcmp(transfer.destination, transfer.source, transfer.write.length));
		rig_poll_until(&rig, 1, transfer.write.with_immediate);
		expect_success(&rig.from.events[0], &transfer.op, 0);
		if (transfer.write.with_immediate) {
			expect_success(&rig.to.events[0], NULL, (uint8_t)i);
			ck_assert_uint_eq(rig.to.events[0].length, transfer.write.length);
		}
	}
	rig_poll_a_while(&rig);
	ck_assert(rig.from.event_count == 1 && rig.to.event_count == 1);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(a_write_that_is_turned_away_has_no_trailer)
{
	struct rig rig;
	struct rig_transfer transfer;
	open_as_verbs(&rig);
	rig_prepare(&rig, &transfer, 1000);
	transfer.write.key++;
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 0);
	rig_poll_a_while(&rig);
	ck_assert(rig.from.event_count == 1 && rig.from.events[0].error && !rig.to.event_count);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(a_lane_that_reads_from_itself_connects_as_it_opens)
{
	struct rig rig;
	uint64_t self;
	open_as_verbs(&rig);
	ck_assert(
		!ry_endpoint_resolve(rig.to.endpoint, ry_endpoint_address(rig.to.endpoint), &self));
	for (int i = 0; i < 100; i++, ry_sleep(5 * RY_MS))
		rig_poll(&rig);
	ck_assert_int_eq(ry_endpoint_inject(rig.to.endpoint, "", 0, self), 0);
	rig_close(&rig);
}
END_TEST

START_TEST(send_on_sockets_completes_without_the_peer)
{
	struct rig rig;
	struct ry_op send;
	static const char text[1000];
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	RIG_POST(&rig,
		 ry_endpoint_send(rig.from.endpoint, text, sizeof(text), NULL, rig.target, &send));
	while (!rig.from.event_count)
		rig_poll_side(&rig.from);
	expect_success(&rig.from.events[0], &send, 0);
	rig_close(&rig);
}
END_TEST

START_TEST(message_too_long_fails_its_receive_and_stays_inside)
{
	struct rig rig;
	struct ry_op receive;
	char received[32] = "";
	rig_open(&rig, _i, RY_ROLE_CONTROL, false);
	RIG_POST(&rig, ry_endpoint_receive(rig.to.endpoint, received, 8, NULL, &receive));
	RIG_POST(&rig, ry_endpoint_inject(rig.from.endpoint, "0123456789abcdef", 16, rig.target));
	rig_poll_until(&rig, 0, 1);
	ck_assert_ptr_eq(rig.to.events[0].op, &receive);
	ck_assert_msg(rig.to.events[0].error == EMSGSIZE || rig.to.events[0].error == EIO,
		      "error %d", rig.to.events[0].error);
	ck_assert_int_eq(received[8], 0);
	rig_close(&rig);
}
END_TEST

START_TEST(write_completes_only_once_delivered)
{
	struct rig rig;
	struct rig_transfer transfer;
	rig_open(&rig, _i, RY_ROLE_OUT, false);
	rig_prepare(&rig, &transfer, 4096);
	transfer.write.with_immediate = false;
	rig_post_write(&rig, &transfer);
	for (int round = 0; round < 50; round++, ry_sleep(RY_MS))
		rig_poll_side(&rig.from);
	ck_assert_uint_eq(rig.from.event_count, 0);

	rig_poll_until(&rig, 1, 0);
	expect_success(&rig.from.events[0], &transfer.op, 0);
	ck_assert(!memcmp(transfer.destination, transfer.source, 4096));
	rig_poll_a_while(&rig);
	ck_assert_uint_eq(rig.to.event_count, 0);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(immediate_follows_the_bytes_where_it_is_safe)
{
	struct rig rig;
	struct rig_transfer transfer;
	rig_open(&rig, _i, RY_ROLE_OUT, false);
	bool immediate = rig.nic->traits.immediate;
	ck_assert(immediate == (_i != RIG_LAYERED_TCP));
	rig_prepare(&rig, &transfer, (4 << 20) + 3);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, !immediate, immediate);
	ck_assert(!memcmp(transfer.destination, transfer.source, transfer.write.length));
	if (immediate)
		expect_success(&rig.to.events[0], NULL, 0xfedcba98);
	rig_poll_until(&rig, 1, 0);
	expect_success(&rig.from.events[0], &transfer.op, 0);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

static void start_long_write(struct rig *rig, int provider, struct rig_transfer *transfer)
{
	rig_open(rig, provider, RY_ROLE_OUT, false);
	rig_prepare(rig, transfer, MORE_THAN_SOCKETS_HOLD);
	rig_post_write(rig, transfer);
	while (!transfer->destination[0])
		rig_poll(rig);
	ck_assert_uint_eq(transfer->destination[MORE_THAN_SOCKETS_HOLD - 1], 0);
}

START_TEST(closing_the_target_stops_a_write_and_fails_it)
{
	struct rig rig;
	struct rig_transfer transfer;
	start_long_write(&rig, _i, &transfer);
	rig_close_side(&rig.to);
	ck_assert_ptr_null(transfer.destination_mr.handle);
	size_t arrived = strlen((char *)transfer.destination);
	rig_poll_until(&rig, 1, 0);
	ck_assert_ptr_eq(rig.from.events[0].op, &transfer.op);
	ck_assert_int_gt(rig.from.events[0].error, 0);
	ck_assert_uint_eq(strlen((char *)transfer.destination), arrived);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(write_cut_short_is_not_reported_at_the_target)
{
	struct rig rig;
	struct rig_transfer transfer;
	start_long_write(&rig, _i, &transfer);
	rig_close_side(&rig.from);
	rig_poll_a_while(&rig);
	rig_poll_a_while(&rig);
	ck_assert_uint_eq(rig.to.event_count, 0);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(write_before_a_reset_does_not_land_after_it)
{
	struct rig rig;
	struct rig_transfer transfer;
	rig_open(&rig, _i, RY_ROLE_OUT, false);
	rig_prepare(&rig, &transfer, 65536);
	transfer.write.with_immediate = false;
	rig_post_write(&rig, &transfer);
	rig_close_side(&rig.to);
	rig_poll_a_while(&rig);
	ck_assert_uint_eq(transfer.destination[0], 0);
	ck_assert(!rig.from.event_count || rig.from.events[0].error);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

START_TEST(write_with_a_stale_key_fails)
{
	struct rig rig;
	struct rig_transfer transfer;
	rig_open(&rig, _i, RY_ROLE_OUT, false);
	rig_prepare(&rig, &transfer, 4096);
	ry_endpoint_deregister(rig.to.endpoint, &transfer.destination_mr);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 0);
	ck_assert_ptr_eq(rig.from.events[0].op, &transfer.op);
	ck_assert_int_gt(rig.from.events[0].error, 0);
	ck_assert_uint_eq(rig.to.event_count, 0);
	ck_assert_uint_eq(transfer.destination[0], 0);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

/* On tcp, messages stand in for immediates that use up receives: a write behind them arrives only
 * if each of them found one. */
START_TEST(target_replaces_the_receives_that_immediates_use_up)
{
	struct rig rig;
	struct rig_transfer transfer;
	rig_discover(&rig, RIG_NATIVE_TCP);
	rig.nic->fabric->info->mode |= FI_RX_CQ_DATA;
	rig_pair(&rig, RY_ROLE_OUT, false);
	for (int i = 0; i < 1000; i++)
		RIG_POST(&rig, ry_endpoint_inject(rig.from.endpoint, "x", 1, rig.target));
	rig_prepare(&rig, &transfer, 64);
	rig_post_write(&rig, &transfer);
	rig_poll_until(&rig, 1, 1);
	ck_assert_uint_eq(rig.to.event_count, 1);
	expect_success(&rig.to.events[0], NULL, 0xfedcba98);
	rig_close(&rig);
	rig_release(&transfer);
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("ofi transfers");
	TCase *tests = tcase_create("transfers");
	tcase_add_loop_test(tests, messages_arrive_with_their_length, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, inject_copies_at_once_and_never_completes, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, send_on_sockets_completes_without_the_peer, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, message_too_long_fails_its_receive_and_stays_inside, 0,
			    RIG_PROVIDERS);
	tcase_add_loop_test(tests, write_completes_only_once_delivered, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, immediate_follows_the_bytes_where_it_is_safe, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, closing_the_target_stops_a_write_and_fails_it, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, write_cut_short_is_not_reported_at_the_target, 0,
			    RIG_SOCKET_PROVIDERS);
	tcase_add_loop_test(tests, write_before_a_reset_does_not_land_after_it, 0, RIG_PROVIDERS);
	tcase_add_loop_test(tests, write_with_a_stale_key_fails, 0, RIG_SOCKET_PROVIDERS);
	tcase_add_test(tests, target_replaces_the_receives_that_immediates_use_up);
	tcase_add_test(tests, a_trailer_tells_of_its_write_only_once_that_is_there);
	tcase_add_test(tests, a_write_that_is_turned_away_has_no_trailer);
	tcase_add_test(tests, a_lane_that_reads_from_itself_connects_as_it_opens);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
