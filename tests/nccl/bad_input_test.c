/* Bad input gets a clear error and harms nothing. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "proto/wire.h"
#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(2, RY_LARGE)

static void expect_one_warning(const char *pattern)
{
	RY_EXPECT(ry_logged(RY_LOGGED_WARN, pattern) == 1, "no single warning matches %s", pattern);
	ry_logged_clear();
}

static const struct {
	size_t sent, capacity;
} oversize[] = {
	{ 101, 100 },	      /* eager */
	{ 777, 0 },	      /* into nothing */
	{ RY_LARGE, 100 },    /* bulk, where eager was expected */
	{ RY_LARGE, 1000001 } /* bulk */
};

static void expect_both_sizes_logged(size_t sent, size_t capacity)
{
	char pattern[128];
	(void)snprintf(pattern, sizeof(pattern), "\\<%zu\\>.*\\<%zu\\>|\\<%zu\\>.*\\<%zu\\>", sent,
		       capacity, capacity, sent);
	RY_EXPECT(ry_logged(RY_LOGGED_WARN, pattern), "no warning gives both %zu and %zu", sent,
		  capacity);
}

static void overflow_a_receive(const struct ry_pair *pair, int variant)
{
	int kind = ry_choose(&variant, RY_COUNT(oversize));
	bool receive_first = ry_choose(&variant, 2), after_bulk = ry_choose(&variant, 2);
	struct ry_parcel sent = ry_nth(0, oversize[kind].sent);
	struct ry_parcel room = ry_nth(0, oversize[kind].capacity);
	struct ry_connection link = ry_connection_open(pair->sending, pair->receiving, LINK_BYTES);
	for (int i = 0; after_bulk && i < 4; i++) /* The receiver then sends its CTS ahead. */
		ry_transfer(&link, ry_nth(0, RY_LARGE));

	void *receive = receive_first ? ry_post(&link.receiver, room) : NULL;
	if (receive)
		ry_expect_pending(receive);
	void *send = ry_post(&link.sender, sent);
	ry_nccl_result result = RY_NCCL_SUCCESS;
	if (!receive) {
		ry_nap(0.02);
		void *data = link.receiver.memory + room.offset;
		result = ry_net_irecv(&ry_plugin, link.receiver.comm, 1, &data, &room.size,
				      &room.tag, &link.receiver.region, &receive);
	}
	RY_EXPECT_RESULT(result ? result : ry_outcome(receive, NULL), RY_NCCL_INVALID_USAGE);
	expect_both_sizes_logged(sent.size, room.size);

	result = ry_outcome(send, NULL);
	RY_EXPECT(result || sent.size < RY_LARGE, "a large send that never arrived was done");
	size_t room_end = room.offset + room.size;
	ry_blank_expect(link.receiver.memory, room.offset, "the memory before the receive");
	ry_blank_expect(link.receiver.memory + room_end, LINK_BYTES - room_end,
			"the memory after the receive");
	ry_connection_close(&link);
	ry_logged_clear();
}

START_TEST(a_send_larger_than_its_receive_fails_there_and_writes_nothing_past_it)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	for (int kind = 0; kind < RY_COUNT(oversize); kind++) {
		overflow_a_receive(&pair, _i * RY_COUNT(oversize) + kind);
		ry_transfer_each_kind(&pair.link);
	}
	ry_pair_close(&pair);
}
END_TEST

/* NCCL tests nothing else, so the job would hang otherwise. */
START_TEST(the_oldest_request_reports_the_error_of_a_later_one)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_parcel never_sent = ry_nth(0, RY_SMALL), later = ry_nth(1, RY_SMALL);
	never_sent.tag = 1;
	void *oldest = ry_post(&pair.link.receiver, never_sent);
	ry_post(&pair.link.receiver, later);
	later.size++;
	ry_post(&pair.link.sender, later);
	RY_EXPECT_RESULT(ry_outcome(oldest, NULL), RY_NCCL_INVALID_USAGE);
	/* Some releases go on polling after an error. */
	RY_EXPECT_RESULT(ry_outcome(oldest, NULL), RY_NCCL_INVALID_USAGE);
	ry_pair_close(&pair);
}
END_TEST

static void expect_handle_refused(void *context, void *handle, const char *pattern)
{
	void *comm = NULL;
	RY_EXPECT_RESULT(ry_net_connect(&ry_plugin, context, 0, handle, &comm),
			 RY_NCCL_INVALID_USAGE);
	ck_assert_ptr_null(comm);
	expect_one_warning(pattern);
}

START_TEST(a_handle_of_another_plugin_or_version_is_refused_at_once)
{
	RY_NEEDS_PRIVATE_NETWORK();
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	unsigned char handle[RY_NCCL_HANDLE_BYTES] = { 0 }, genuine[RY_NCCL_HANDLE_BYTES];
	expect_handle_refused(pair.sending, handle, "plugin|Railyard.*Railyard");

	const unsigned char nccl_socket[] = { 2, 0, 0x9c, 0x40, 127, 0, 0, 1 }; /* a sockaddr_in */
	memcpy(handle, nccl_socket, sizeof(nccl_socket));
	expect_handle_refused(pair.sending, handle, "plugin|Railyard.*Railyard");

	void *listener = ry_listener_open(pair.receiving, 0, genuine);
	const unsigned char versions[] = { 0, RY_WIRE_VERSION - 1, RY_WIRE_VERSION + 1, 255 };
	for (int i = 0; i < RY_COUNT(versions); i++) {
		memcpy(handle, genuine, sizeof(handle));
		handle[4] = versions[i];
		expect_handle_refused(pair.sending, handle, "version");
	}
	struct ry_connection link =
		ry_connection_join(pair.sending, 0, genuine, listener, LINK_BYTES);
	ry_transfer_each_kind(&link);
	ry_connection_close(&link);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_handle_that_is_ours_only_in_name_fails)
{
	RY_NEEDS_PRIVATE_NETWORK();
	ry_set("RAILYARD_PEER_TIMEOUT", "1");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	unsigned char handle[RY_NCCL_HANDLE_BYTES] = { 'R', 'Y', 'R', 'D', RY_WIRE_VERSION };
	memset(handle + 5, _i ? 0xff : 0, sizeof(handle) - 5);
	ck_assert_int_ne(ry_connect_failure(pair.sending, handle), RY_NCCL_IN_PROGRESS);
	expect_one_warning(".");
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_bad_device_index_is_refused_by_number)
{
	struct ry_pair pair = ry_pair_open(_i ? RY_NET_ABI_OLDEST : RY_NET_ABI_NEWEST, LINK_BYTES);
	char genuine[RY_NCCL_HANDLE_BYTES], handle[RY_NCCL_HANDLE_BYTES], number[16];
	void *listener = ry_listener_open(pair.receiving, 0, genuine), *object = NULL;
	const int indices[] = { -1, 1, 128, INT_MAX, INT_MIN };
	for (int i = 0; i < RY_COUNT(indices); i++) {
		(void)snprintf(number, sizeof(number), " %d\\>", indices[i]);
		struct ry_nccl_properties_v12 device;
		RY_EXPECT_RESULT(ry_net_properties(&ry_plugin, indices[i], &device),
				 RY_NCCL_INVALID_ARGUMENT);
		expect_one_warning(number);
		RY_EXPECT_RESULT(
			ry_net_listen(&ry_plugin, pair.sending, indices[i], handle, &object),
			RY_NCCL_INVALID_ARGUMENT);
		expect_one_warning(number);
		RY_EXPECT_RESULT(
			ry_net_connect(&ry_plugin, pair.sending, indices[i], genuine, &object),
			RY_NCCL_INVALID_ARGUMENT);
		expect_one_warning(number);
		ck_assert_ptr_null(object);
	}
	RY_OK(ry_plugin.table.close_listen(listener));
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

/* NCCL tears down a connection whose set-up failed as if it had succeeded. */
START_TEST(closes_and_deregistration_take_null)
{
	struct ry_pair pair = ry_pair_open(_i ? RY_NET_ABI_OLDEST : RY_NET_ABI_NEWEST, LINK_BYTES);
	RY_OK(ry_plugin.table.close_send(NULL));
	RY_OK(ry_plugin.table.close_recv(NULL));
	RY_OK(ry_plugin.table.close_listen(NULL));
	RY_OK(ry_plugin.table.dereg_mr(NULL, NULL));
	RY_OK(ry_plugin.table.dereg_mr(pair.link.sender.comm, NULL));
	RY_OK(ry_plugin.table.dereg_mr(pair.link.receiver.comm, NULL));
	RY_OK(ry_net_finalize(&ry_plugin, NULL));
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

static void expect_post_refused(const struct ry_end *end, void *data, size_t size, void *region)
{
	void *request = RY_STALE_POINTER;
	int tag = 0;
	RY_EXPECT_RESULT(
		end->sends ? ry_net_isend(&ry_plugin, end->comm, data, size, tag, region, &request)
			   : ry_net_irecv(&ry_plugin, end->comm, 1, &data, &size, &tag, &region,
					  &request),
		RY_NCCL_INVALID_ARGUMENT);
	ck_assert_ptr_null(request);
	expect_one_warning(".");
}

START_TEST(a_buffer_outside_its_registration_is_refused)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	const struct ry_end *end = _i ? &pair.link.sender : &pair.link.receiver;
	expect_post_refused(end, end->memory - 1, 8, end->region);
	expect_post_refused(end, end->memory + end->bytes - 7, 8, end->region);
	expect_post_refused(end, end->memory, end->bytes + 1, end->region);
	expect_post_refused(end, end->memory + 8, SIZE_MAX - 3, end->region);
	expect_post_refused(end, end->memory, RY_LARGE, NULL);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

/* A user buffer can exceed 2 GiB, but test could not report such a message's size. */
START_TEST(a_registration_may_exceed_int_max_but_a_message_may_not)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	size_t bytes = 4096 * RY_MIB + RY_MIB;
	struct ry_end vast = pair.link.sender;
	vast.memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	ck_assert_ptr_ne(vast.memory, MAP_FAILED);
	vast.region = ry_region_open(vast.comm, vast.memory, bytes);
	expect_post_refused(&vast, vast.memory, (size_t)INT_MAX + 1, vast.region);
	expect_post_refused(&vast, vast.memory, 4096 * RY_MIB + 8, vast.region);

	vast.memory += bytes - RY_KIB;
	ry_transfer(&(struct ry_connection){ vast, pair.link.receiver }, ry_nth(0, RY_SMALL));
	RY_OK(ry_plugin.table.dereg_mr(vast.comm, vast.region));
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_group_of_none_or_more_than_eight_is_refused)
{
	struct ry_pair pair = ry_pair_open(_i ? RY_NET_ABI_OLDEST : RY_NET_ABI_NEWEST, LINK_BYTES);
	const struct ry_end *end = &pair.link.receiver;
	void *data[RY_NET_MAX_GROUP], *regions[RY_NET_MAX_GROUP];
	size_t sizes[RY_NET_MAX_GROUP];
	int tags[RY_NET_MAX_GROUP];
	for (int i = 0; i < RY_NET_MAX_GROUP; i++) {
		data[i] = end->memory + i;
		regions[i] = end->region;
		sizes[i] = 1;
		tags[i] = i;
	}
	const int counts[] = { -1, 0, 9, RY_NET_MAX_GROUP };
	for (int i = 0; i < RY_COUNT(counts); i++) {
		void *request = NULL;
		RY_EXPECT_RESULT(ry_net_irecv(&ry_plugin, end->comm, counts[i], data, sizes, tags,
					      regions, &request),
				 RY_NCCL_INVALID_ARGUMENT);
		ck_assert_ptr_null(request);
		expect_one_warning(".");
	}
	/* A group with one bad member posts none of the others. */
	sizes[1] = end->bytes;
	void *request = NULL;
	RY_EXPECT_RESULT(
		ry_net_irecv(&ry_plugin, end->comm, 2, data, sizes, tags, regions, &request),
		RY_NCCL_INVALID_ARGUMENT);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_send_larger_than_its_receive_fails_there_and_writes_nothing_past_it, 4 },
		{ the_oldest_request_reports_the_error_of_a_later_one, 1 },
		{ a_handle_of_another_plugin_or_version_is_refused_at_once, 1 },
		{ a_handle_that_is_ours_only_in_name_fails, 2 },
		{ a_bad_device_index_is_refused_by_number, 2 },
		{ closes_and_deregistration_take_null, 2 },
		{ a_buffer_outside_its_registration_is_refused, 2 },
		{ a_registration_may_exceed_int_max_but_a_message_may_not, 1 },
		{ a_group_of_none_or_more_than_eight_is_refused, 2 },
	};
	return ry_run_cases("bad input", cases, RY_COUNT(cases));
}
