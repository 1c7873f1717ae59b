/* isend, irecv, iflush and test on a healthy connection. */
#include <sys/mman.h>

#include "rigs/plugin/cases.h"

#define MAX_RECEIVES RY_NCCL_MAX_REQUESTS
#define MAX_SENDS (8 * RY_NCCL_MAX_REQUESTS)
#define OPTIONAL_COMPLETION ((void *)1)

static const size_t small_or_large[] = { RY_SMALL, RY_LARGE };

/* Only one end is ever polled. The other is done, or has posted and is busy elsewhere. */
START_TEST(a_request_finishes_while_the_other_end_makes_no_calls)
{
	struct ry_parcel message = ry_nth(0, small_or_large[ry_choose(&_i, 2)]);
	ry_set("RAILYARD_WORKERS", ry_choose(&_i, 2) ? "2" : "0");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(1, RY_LARGE));
	const struct ry_end *ends[] = { &pair.link.sender, &pair.link.receiver };
	for (message.serial = 0; message.serial < 8; message.serial++) {
		int posts_first = message.serial & 1, polled = message.serial >> 1 & 1;
		void *requests[2];
		requests[posts_first] = ry_post(ends[posts_first], message);
		requests[!posts_first] = ry_post(ends[!posts_first], message);
		ry_finish(ends[polled], message, requests[polled]);
		ry_finish(ends[!polled], message, requests[!polled]);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_small_send_is_done_at_once_and_a_large_one_waits_for_its_receive)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(2, RY_LARGE));
	struct ry_parcel small = ry_nth(0, RY_SMALL), large = ry_nth(1, RY_LARGE);
	ry_finish(&pair.link.sender, small, ry_post(&pair.link.sender, small));
	void *send = ry_post(&pair.link.sender, large);
	ry_expect_pending(send);

	ry_finish(&pair.link.receiver, small, ry_post(&pair.link.receiver, small));
	ry_expect_pending(send);
	ry_finish_both(&pair.link, large, send, ry_post(&pair.link.receiver, large));
	ry_pair_close(&pair);
}
END_TEST

START_TEST(an_empty_message_takes_one_receive_and_touches_no_memory)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_MIB);
	const struct ry_end *sender = &pair.link.sender, *receiver = &pair.link.receiver;
	ck_assert(!mprotect(sender->memory, RY_MIB, PROT_NONE));
	ck_assert(!mprotect(receiver->memory, RY_MIB, PROT_NONE));
	const size_t capacities[] = { 0, 1, RY_MIB / 2 };
	for (int i = 0; i < RY_COUNT(capacities); i++) {
		void *receive = ry_post(receiver, ry_nth(0, capacities[i]));
		ry_expect_pending(receive);
		int sent = RY_STALE_INT, received = RY_STALE_INT;
		RY_OK(ry_outcome(ry_post(sender, ry_nth(0, 0)), &sent));
		RY_OK(ry_outcome(receive, &received));
		ck_assert_int_eq(sent, 0);
		ck_assert_int_eq(received, 0);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(an_empty_message_needs_no_buffer)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	void *data = NULL, *region = NULL;
	size_t capacity = 0;
	int tag = 0, size = RY_STALE_INT;
	void *receive = ry_try_receive(pair.link.receiver.comm, 1, &data, &capacity, &tag, &region);
	void *send = ry_try_send(pair.link.sender.comm, NULL, 0, 0, NULL);
	ck_assert(send && receive);
	RY_OK(ry_outcome(send, NULL));
	RY_OK(ry_outcome(receive, &size));
	ck_assert_int_eq(size, 0);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(the_optional_completion_marker_still_gets_a_real_request)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	struct ry_end *receiver = &pair.link.receiver;
	struct ry_parcel message = ry_nth(0, RY_SMALL);
	void *data = receiver->memory + message.offset, *request = OPTIONAL_COMPLETION;
	RY_OK(ry_net_irecv(&ry_plugin, receiver->comm, 1, &data, &message.size, &message.tag,
			   &receiver->region, &request));
	ck_assert(request && request != OPTIONAL_COMPLETION);
	ry_finish_both(&pair.link, message, ry_post(&pair.link.sender, message), request);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_full_comm_declines_with_a_null_request_and_recovers)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	const struct ry_end *full = _i ? &pair.link.sender : &pair.link.receiver;
	const struct ry_end *other = _i ? &pair.link.receiver : &pair.link.sender;
	int limit = _i ? MAX_SENDS : MAX_RECEIVES;
	struct ry_parcel message = ry_nth(0, 0);
	void *requests[MAX_SENDS];
	for (int i = 0; i < limit; i++)
		RY_EXPECT((requests[i] = ry_try_post(full, message)), "post %d was declined",
			  i + 1);
	ck_assert_ptr_null(ry_try_post(full, message));

	for (int i = 0; i < 2 * limit; i++) {
		void *answer = ry_post(other, message);
		ry_finish(full, message, requests[i % limit]);
		ry_finish(other, message, answer);
		if (i < limit)
			requests[i] = ry_post(full, message);
	}
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

/* The oldest receive waits for tag 1, which is sent only after the later message is through. */
START_TEST(later_requests_move_while_only_the_oldest_is_tested)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(2, RY_LARGE));
	const struct ry_end *sender = &pair.link.sender, *receiver = &pair.link.receiver;
	struct ry_parcel oldest = ry_nth(0, RY_SMALL), later = ry_nth(1, RY_LARGE);
	oldest.tag = 1;
	void *oldest_receive = ry_post(receiver, oldest), *later_receive = ry_post(receiver, later);
	void *send = ry_post(sender, later);
	RY_AWAIT((RY_EXPECT(!ry_is_done(oldest_receive, NULL), "a receive took another tag"),
		  ry_try_finish(sender, later, &send)));

	ry_finish_both(&pair.link, oldest, ry_post(sender, oldest), oldest_receive);
	ry_finish(receiver, later, later_receive);
	ry_pair_close(&pair);
}
END_TEST

/* Sends until one has to wait, which is then `*waiting`. Returns how many were done before it. */
static int flood(const struct ry_end *sender, struct ry_parcel message, void **waiting)
{
	for (message.serial = 0;; message.serial++) {
		RY_EXPECT(message.serial < 1000000, "a sender with no receiver is never held back");
		*waiting = ry_post(sender, message);
		double start = ry_seconds();
		RY_AWAIT(ry_try_finish(sender, message, waiting) || ry_seconds() - start > 0.1);
		if (*waiting)
			return message.serial;
	}
}

/* tcp would queue without bound, and stop the whole socket once the receiver had no buffers. */
START_TEST(unreceived_sends_are_bounded_and_hold_up_no_other_tag_or_comm)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(2, RY_LARGE));
	struct ry_connection other =
		ry_connection_open(pair.sending, pair.receiving, ry_room_for(1, RY_LARGE));
	struct ry_parcel message = { ry_nth(1, RY_LARGE).offset, _i ? 3 * RY_KIB : 0, 5, 0 };
	void *waiting = NULL;
	int sent = flood(&pair.link.sender, message, &waiting);
	ck_assert_int_gt(sent, 0);
	ck_assert_uint_le((size_t)sent * message.size, 4 * RY_MIB);

	ry_transfer_each_kind(&other);
	ry_transfer_each_kind(&pair.link);
	for (message.serial = 0; message.serial < sent; message.serial++)
		ry_finish(&pair.link.receiver, message, ry_post(&pair.link.receiver, message));
	ry_finish_both(&pair.link, message, waiting, ry_post(&pair.link.receiver, message));
	ry_connection_close(&other);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(flush_succeeds_and_leaves_the_data_alone)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	struct ry_end *receiver = &pair.link.receiver;
	struct ry_parcel message = ry_nth(0, RY_SMALL);
	void *send = ry_post(&pair.link.sender, message);
	int size = 0;
	RY_OK(ry_outcome(ry_post(receiver, message), &size));

	void *data = receiver->memory + message.offset, *flush = RY_STALE_POINTER;
	RY_OK(ry_plugin.table.iflush(receiver->comm, 1, &data, &size, &receiver->region, &flush));
	ck_assert_ptr_ne(flush, RY_STALE_POINTER);
	if (flush)
		RY_OK(ry_outcome(flush, NULL));
	ry_retire(receiver, message, size);
	ry_finish(&pair.link.sender, message, send);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_message_of_one_gibibyte_arrives)
{
	struct ry_parcel message = ry_nth(0, 1024 * RY_MIB);
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(1, message.size));
	ry_transfer(&pair.link, message);
	ry_pair_close(&pair);
}
END_TEST

/* A chunk's index has few bits on the wire. */
START_TEST(a_message_of_many_small_chunks_arrives)
{
	ry_set("RAILYARD_CHUNK", "4K");
	struct ry_parcel message = ry_nth(0, 65537 * 4 * RY_KIB + 1);
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(1, message.size));
	ry_transfer(&pair.link, message);
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_request_finishes_while_the_other_end_makes_no_calls, 4 },
		{ a_small_send_is_done_at_once_and_a_large_one_waits_for_its_receive, 1 },
		{ an_empty_message_takes_one_receive_and_touches_no_memory, 1 },
		{ an_empty_message_needs_no_buffer, 1 },
		{ the_optional_completion_marker_still_gets_a_real_request, 1 },
		{ a_full_comm_declines_with_a_null_request_and_recovers, 2 },
		{ later_requests_move_while_only_the_oldest_is_tested, 1 },
		{ unreceived_sends_are_bounded_and_hold_up_no_other_tag_or_comm, 2 },
		{ flush_succeeds_and_leaves_the_data_alone, 1 },
		{ a_message_of_one_gibibyte_arrives, 1 },
		{ a_message_of_many_small_chunks_arrives, 1 },
	};
	return ry_run_cases("requests", cases, RY_COUNT(cases));
}
