/* What the communicators of a process share on a NIC, and what each must keep to itself. */
#include "nccl/gpu_emulation.h"

#include <pthread.h>
#include <string.h>

#define THREADS 3
#define ROUNDS 4

static const char *const providers[] = { "efa-both", "cxi" };

static uint64_t gpu_registrations(void)
{
	return strict_counted(STRICT_dmabuf_registrations) +
	       strict_counted(STRICT_peermem_registrations);
}

START_TEST(further_communicators_open_no_domain)
{
	ry_emulate(providers[_i], "both");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
	uint64_t domains = strict_counted(STRICT_domains);
	uint64_t endpoints = strict_counted(STRICT_endpoints);
	void *context = ry_communicator_open();
	struct ry_connection link = ry_connection_open(context, pair.receiving, RY_LINK_BYTES);
	ck_assert_uint_gt(strict_counted(STRICT_endpoints), endpoints);
	ck_assert_uint_eq(strict_counted(STRICT_domains), domains);
	ry_transfer_each_kind(&link);
	ry_connection_close(&link);
	ry_communicator_close(context);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ck_assert_uint_eq(strict_counted(STRICT_busy_closes), 0);
}
END_TEST

START_TEST(on_cxi_immediates_are_off_unless_asked_for_and_then_no_domain_is_shared)
{
	ry_emulate("cxi-writedata", "both");
	if (_i)
		ry_set("FI_CXI_ENABLE_WRITEDATA", "1");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	ck_assert_int_eq(strict_counted(STRICT_immediates) > 0, _i);
	ck_assert_int_eq(strict_counted(STRICT_domains) == strict_counted(STRICT_endpoints), _i);
	ry_pair_close(&pair);
}
END_TEST

/* The same memory, for the same direction, on another communicator's comm. */
static struct ry_end borrow(const struct ry_end *end, void *comm)
{
	struct ry_end twin = *end;
	twin.comm = comm;
	twin.region = ry_region_open(comm, end->memory, end->bytes);
	return twin;
}

START_TEST(a_gpu_buffer_is_registered_once_for_sending_and_has_keys_of_its_own_for_receiving)
{
	ry_emulate("efa-both", "both");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
	struct ry_connection own = ry_connection_open(pair.receiving, pair.sending, RY_LINK_BYTES);
	uint64_t registrations = gpu_registrations();
	struct ry_connection twin = { .sender = borrow(&pair.link.sender, own.sender.comm) };
	ck_assert_uint_eq(gpu_registrations(), registrations);
	twin.receiver = borrow(&pair.link.receiver, own.receiver.comm);
	ck_assert_uint_eq(gpu_registrations(), registrations + 1);

	RY_OK(ry_plugin.table.dereg_mr(pair.link.sender.comm, pair.link.sender.region));
	ry_transfer_each_kind(&twin);
	pair.link.sender = borrow(&twin.sender, pair.link.sender.comm);
	RY_OK(ry_plugin.table.dereg_mr(twin.sender.comm, twin.sender.region));
	RY_OK(ry_plugin.table.dereg_mr(twin.receiver.comm, twin.receiver.region));
	ry_transfer_each_kind(&pair.link);
	ry_connection_close(&own);
	ry_pair_close(&pair);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);
}
END_TEST

START_TEST(on_cxi_lanes_post_no_message_buffers_and_no_key_comes_back)
{
	ry_emulate("cxi", "both");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ck_assert_uint_eq(strict_counted(STRICT_receiving_endpoints), 2);
	ck_assert_uint_eq(strict_counted(STRICT_recurring_keys), 0);
}
END_TEST

static void *come_abort_and_go(void *common)
{
	for (int round = 0; round < ROUNDS; round++) {
		void *context = ry_communicator_open();
		struct ry_connection link = ry_connection_open(context, context, RY_LINK_BYTES);
		struct ry_end twin = borrow(common, link.sender.comm);
		ry_transfer_each_kind(&link);
		void *receive = ry_post(&link.receiver, ry_nth(0, RY_LARGE));
		ry_post(&link.sender, ry_nth(0, RY_LARGE));
		for (int polls = round; polls && !ry_is_done(receive, NULL); polls--)
			;
		ry_end_close_comm(&link.receiver);
		memset(ry_visible(link.receiver.memory), RY_BLANK, link.receiver.bytes);
		RY_OK(ry_plugin.table.dereg_mr(twin.comm, twin.region));
		ry_nap(0.003);
		ry_end_close(&link.sender);
		ry_blank_expect(link.receiver.memory, link.receiver.bytes, "an aborted buffer");
		ry_blank_unmap(link.receiver.memory, link.receiver.bytes);
		ry_communicator_close(context);
	}
	return NULL;
}

/* The domain opens and closes under them, too. */
START_TEST(threads_share_a_domain_through_aborts)
{
	pthread_t threads[THREADS];
	ry_emulate(providers[_i], "both");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end common = { .memory = ry_blank_map_on(RY_SENDERS_GPU, RY_MIB),
				 .bytes = RY_MIB };
	for (int i = 0; i < THREADS; i++)
		ck_assert(!pthread_create(&threads[i], NULL, come_abort_and_go, &common));
	for (int i = 0; i < THREADS; i++)
		ck_assert(!pthread_join(threads[i], NULL));
	ry_blank_unmap(common.memory, common.bytes);
	ry_communicator_close(context);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ further_communicators_open_no_domain, RY_COUNT(providers) },
		{ a_gpu_buffer_is_registered_once_for_sending_and_has_keys_of_its_own_for_receiving,
		  1 },
		{ on_cxi_immediates_are_off_unless_asked_for_and_then_no_domain_is_shared, 2 },
		{ on_cxi_lanes_post_no_message_buffers_and_no_key_comes_back, 1 },
		{ threads_share_a_domain_through_aborts, RY_COUNT(providers) },
	};
	return ry_run_gpu_cases("sharing", cases, RY_COUNT(cases));
}
