/* How data gets into GPU memory, and becomes visible there: eager copies and flushes. */
#include "nccl/fusing.h"
#include "nccl/gpu_emulation.h"

/* Only a send from host memory can be eager. */
static struct ry_pair host_to_gpu(const char *provider, size_t bytes)
{
	ry_emulate(provider, "both");
	ry_set("TEST_GPU", "receivers");
	return ry_pair_open(RY_NET_ABI_NEWEST, bytes);
}

static void *start_flush(const struct ry_end *end, struct ry_parcel message)
{
	void *data = end->memory + message.offset, *region = end->region;
	int size = (int)message.size;
	return ry_start_flush(end->comm, 1, &data, &size, &region);
}

START_TEST(each_message_is_placed_and_flushed_once)
{
	static const char *const providers[] = { "efa-direct", "efa-both", "efa", "cxi" };
	struct ry_pair pair = host_to_gpu(providers[_i], RY_LINK_BYTES);
	struct ry_parcel early = ry_nth(0, RY_SMALL);
	ry_finish(&pair.link.sender, early, ry_post(&pair.link.sender, early));
	ry_finish(&pair.link.receiver, early, ry_post(&pair.link.receiver, early));
	ry_transfer(&pair.link, ry_nth(0, 0));
	ry_transfer(&pair.link, ry_nth(0, RY_LARGE));
	ck_assert_uint_eq(strict_counted(STRICT_reads_into_gpu), 1);
	ck_assert_uint_eq(strict_counted(STRICT_reads_of_gpu), 2); /* None for the empty one. */
	ck_assert_uint_eq(strict_counted(STRICT_bytes_to_gpu), RY_SMALL + RY_LARGE);
	ck_assert_int_eq(fake_cuda_flushes(RY_RECEIVERS_GPU), 0);
	ry_pair_close(&pair);
	ry_expect_logged(RY_LOGGED_INFO, "2 flushes and 1 eager cop");
}
END_TEST

/* CTS records come in order, so the large message's shows that the small one's is there. */
START_TEST(with_its_cts_in_hand_a_small_message_is_one_write)
{
	static const char *const providers[] = { "efa-direct", "efa-both", "cxi-writedata" };
	ry_set("FI_CXI_ENABLE_WRITEDATA", "1");
	struct ry_pair pair = host_to_gpu(providers[_i], ry_room_for(2, RY_LARGE));
	struct ry_parcel small = ry_nth(0, RY_SMALL), large = ry_nth(1, RY_LARGE);
	large.tag = 1;
	void *receive = ry_post(&pair.link.receiver, small);
	ry_transfer(&pair.link, large);
	uint64_t writes = strict_counted(STRICT_writes);
	ry_finish_both(&pair.link, small, ry_post(&pair.link.sender, small), receive);
	ck_assert_uint_eq(strict_counted(STRICT_writes), writes + 1);
	ck_assert_uint_eq(strict_counted(STRICT_reads_into_gpu), 0);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(where_reads_from_self_never_complete_cuda_flushes_and_nothing_is_eager)
{
	ry_set("STRICT_SELF_READS", "0");
	struct ry_pair pair = host_to_gpu("efa-direct", RY_LINK_BYTES);
	ry_expect_logged(RY_LOGGED_ANY, "from itself failed.*Eager messages are off");
	uint64_t reads = strict_counted(STRICT_reads);
	ry_transfer_each_kind(&pair.link);
	ck_assert_int_eq(fake_cuda_flushes(RY_RECEIVERS_GPU), 2);
	ck_assert_int_eq(fake_cuda_flushes(RY_SENDERS_GPU), 0);

	ry_move_buffer(&pair.link.sender, ry_blank_map_on(RY_SENDERS_GPU, RY_LINK_BYTES));
	ry_transfer_each_kind(&pair.link);
	ck_assert_uint_eq(strict_counted(STRICT_reads), reads);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(every_flush_may_be_in_flight_beside_every_receive)
{
	enum {
		COUNT = RY_NCCL_MAX_REQUESTS
	};
	struct ry_pair pair = host_to_gpu("efa-direct", ry_room_for(2 * COUNT, RY_SMALL));
	const struct ry_connection *link = &pair.link;
	void *flushes[COUNT], *receives[COUNT];
	for (int i = 0; i < COUNT; i++)
		ry_transfer(link, ry_nth(i, RY_SMALL));
	for (int i = 0; i < COUNT; i++) {
		receives[i] = ry_post(&link->receiver, ry_nth(COUNT + i, RY_SMALL));
		ck_assert_ptr_nonnull(flushes[i] =
					      start_flush(&link->receiver, ry_nth(i, RY_SMALL)));
	}
	for (int i = 0; i < COUNT; i++)
		RY_OK(ry_outcome(flushes[i], NULL));
	ck_assert_uint_eq(strict_counted(STRICT_reads_of_gpu), 2 * (uint64_t)COUNT);
	for (int i = 0; i < COUNT; i++) {
		struct ry_parcel message = ry_nth(COUNT + i, RY_SMALL);
		ry_finish_both(link, message, ry_post(&link->sender, message), receives[i]);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_group_that_spans_two_gpus_and_the_host_is_flushed_on_both_gpus)
{
	struct ry_pair pair = host_to_gpu("cxi", RY_LINK_BYTES);
	unsigned char *memories[] = { ry_blank_map(RY_LINK_BYTES),
				      ry_blank_map_on(0, RY_LINK_BYTES),
				      ry_blank_map_on(1, RY_LINK_BYTES) };
	enum {
		COUNT = RY_COUNT(memories)
	};
	void *comm = pair.link.receiver.comm, *data[COUNT], *regions[COUNT], *sends[COUNT];
	struct ry_end ends[COUNT];
	struct ry_parcel messages[COUNT];
	size_t capacities[COUNT];
	int tags[COUNT], sizes[COUNT];
	for (int i = 0; i < COUNT; i++) {
		ends[i] = (struct ry_end){ comm, false, memories[i], RY_LINK_BYTES,
					   ry_region_open(comm, memories[i], RY_LINK_BYTES) };
		messages[i] = ry_nth(i, _i ? 100 * RY_KIB : RY_SMALL);
		messages[i].tag = tags[i] = i;
		data[i] = memories[i] + messages[i].offset;
		regions[i] = ends[i].region;
		capacities[i] = messages[i].size;
		sends[i] = ry_post(&pair.link.sender, messages[i]);
	}
	RY_OK(ry_outcome(ry_try_receive(comm, COUNT, data, capacities, tags, regions), sizes));
	for (int i = 0; i < COUNT; i++) {
		data[i] = memories[i] + messages[i].offset;
		regions[i] = ends[i].region;
	}
	RY_OK(ry_flush_and_wait(comm, COUNT, data, sizes, regions));
	ck_assert_uint_eq(strict_counted(STRICT_reads_of_gpu), 2);
	for (int i = 0; i < COUNT; i++) {
		ry_retire(&ends[i], messages[i], sizes[i]);
		ry_finish(&pair.link.sender, messages[i], sends[i]);
		RY_OK(ry_plugin.table.dereg_mr(comm, ends[i].region));
		ry_blank_unmap(memories[i], RY_LINK_BYTES);
	}
	ry_pair_close(&pair);
}
END_TEST

/* The rails on which the counter has grown since the last call, as bits. */
static unsigned rails_that_counted(enum strict_counter counter)
{
	static uint64_t counts[2][STRICT_COUNTER_COUNT];
	unsigned rails = 0;
	for (unsigned rail = 0; rail < 2; rail++) {
		uint64_t count = strict_counted_on(rail, counter);
		rails |= (unsigned)(count > counts[rail][counter]) << rail;
		counts[rail][counter] = count;
	}
	return rails;
}

/* Receives into one slot, and flushes by the address of another. Returns the rails written to. */
static unsigned flush_by_slot(const struct ry_connection *link, struct ry_parcel message,
			      struct ry_parcel named)
{
	void *receive = ry_post(&link->receiver, message), *send = ry_post(&link->sender, message);
	int size = 0;
	RY_OK(ry_outcome(receive, &size));
	RY_OK(ry_outcome(start_flush(&link->receiver, named), NULL));
	unsigned written = rails_that_counted(STRICT_bytes_to_gpu);
	ck_assert_uint_eq(rails_that_counted(STRICT_reads_of_gpu) & written, written);
	ry_retire(&link->receiver, message, size);
	ry_finish(&link->sender, message, send);
	return written;
}

/* NCCL 2.18 and 2.19 flush so. The slot that they name was last filled over one rail. */
START_TEST(a_flush_by_the_address_of_another_slot_covers_every_rail_written_to)
{
	ry_emulate(_i ? "cxi" : "efa-direct", "both");
	ry_set("STRICT_RAILS", "2");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	int device = ry_fuse_first(2);
	struct ry_connection link = ry_link_between(context, device, device);
	struct ry_parcel small = ry_nth(0, RY_SMALL), large = ry_nth(1, RY_LARGE / 4);
	RY_AWAIT((flush_by_slot(&link, small, small), flush_by_slot(&link, large, small) == 3));
	ry_connection_close(&link);
	ry_communicator_close(context);
}
END_TEST

#define QUEUED 24

/* The buffer is freed at once, so the provider aborts if one of the reads goes on. */
START_TEST(an_abort_ends_copies_and_flushes_in_flight_and_spares_other_comms)
{
	bool by_close = ry_choose(&_i, 2);
	struct ry_pair pair = host_to_gpu(ry_choose(&_i, 2) ? "cxi" : "efa-direct", RY_LINK_BYTES);
	struct ry_connection doomed =
		ry_connection_open(pair.sending, pair.receiving, RY_LINK_BYTES);
	const struct ry_connection *links[] = { &pair.link, &doomed };
	void *receives[2][QUEUED];
	ry_transfer_each_kind(&doomed);
	for (int i = 0; i < 2 * QUEUED; i++) {
		const struct ry_end *sender = &links[i % 2]->sender;
		ry_finish(sender, ry_nth(i / 2, RY_KIB), ry_post(sender, ry_nth(i / 2, RY_KIB)));
	}
	struct ry_parcel last = ry_nth(QUEUED, RY_KIB);
	last.tag = 1;
	ry_transfer(&doomed, last); /* All the others now wait in the unexpected queue. */
	uint64_t closed = strict_counted(STRICT_closed_endpoints);
	for (int i = 0; i < 2 * QUEUED; i++)
		receives[i % 2][i / 2] = ry_post(&links[i % 2]->receiver, ry_nth(i / 2, RY_KIB));
	for (int i = 0; i < QUEUED; i++)
		start_flush(&doomed.receiver, last);

	if (by_close)
		ry_end_close_comm(&doomed.receiver);
	else
		RY_OK(ry_plugin.table.dereg_mr(doomed.receiver.comm, doomed.receiver.region));
	ry_blank_unmap(doomed.receiver.memory, doomed.receiver.bytes);
	ck_assert_uint_gt(strict_counted(STRICT_closed_endpoints), closed);
	for (int i = 0; i < QUEUED; i++)
		ry_finish(&pair.link.receiver, ry_nth(i, RY_KIB), receives[0][i]);
	if (!by_close)
		ry_end_close_comm(&doomed.receiver);
	ry_end_close(&doomed.sender);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ each_message_is_placed_and_flushed_once, 4 },
		{ with_its_cts_in_hand_a_small_message_is_one_write, 3 },
		{ where_reads_from_self_never_complete_cuda_flushes_and_nothing_is_eager, 1 },
		{ every_flush_may_be_in_flight_beside_every_receive, 1 },
		{ a_group_that_spans_two_gpus_and_the_host_is_flushed_on_both_gpus, 2 },
		{ a_flush_by_the_address_of_another_slot_covers_every_rail_written_to, 2 },
		{ an_abort_ends_copies_and_flushes_in_flight_and_spares_other_comms, 4 },
	};
	return ry_run_gpu_cases("arrival", cases, RY_COUNT(cases));
}
