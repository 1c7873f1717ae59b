/* Registering GPU memory. The strict provider aborts at a wrong ordinal, a closed descriptor, and
 * any use of pages that have been replaced. */
#include <string.h>
#include <unistd.h>

#include "nccl/gpu_emulation.h"

static const char *const ways[] = { "peermem", "dmabuf" };

static struct ry_pair pair_for(int *variant)
{
	const char *way = ways[ry_choose(variant, RY_COUNT(ways))];
	ry_emulate(ry_choose(variant, 2) ? "cxi" : "efa-direct", way);
	return ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
}

static uint64_t gpu_registrations(void)
{
	return strict_counted(STRICT_peermem_registrations) +
	       strict_counted(STRICT_dmabuf_registrations);
}

static void release(const struct ry_end *end)
{
	RY_OK(ry_plugin.table.dereg_mr(end->comm, end->region));
}

START_TEST(every_abi_registers_by_both_calls)
{
	ry_emulate("efa-direct", "both");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_OLDEST + _i, RY_LINK_BYTES);
	uint64_t dmabufs = strict_counted(STRICT_dmabuf_registrations);
	uint64_t peers = strict_counted(STRICT_peermem_registrations);
	ck_assert_uint_eq(dmabufs, peers + 2);
	struct ry_end *end = &pair.link.receiver;
	ry_transfer_each_kind(&pair.link);
	release(end);
	RY_OK(ry_net_reg_mr(&ry_plugin, end->comm, end->memory, end->bytes, RY_NCCL_PTR_CUDA,
			    &end->region));
	ry_transfer_each_kind(&pair.link);
	ck_assert_uint_eq(strict_counted(STRICT_peermem_registrations), peers + 1);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(the_ordinal_is_the_buffers_and_not_the_threads)
{
	struct ry_pair pair = pair_for(&_i);
	for (int gpu = 0; gpu < 2; gpu++) {
		CUcontext other, current;
		ck_assert(!cuDevicePrimaryCtxRetain(&other, !gpu) && !cuCtxSetCurrent(other));
		ry_move_buffer(&pair.link.sender, ry_blank_map_on(gpu, RY_LINK_BYTES));
		ry_move_buffer(&pair.link.receiver, ry_blank_map_on(gpu, RY_LINK_BYTES));
		ry_transfer_each_kind(&pair.link);
		ck_assert(!cuCtxGetCurrent(&current));
		ck_assert_ptr_eq(current, other);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_range_may_start_inside_a_page_of_its_dmabuf)
{
	ry_emulate(_i ? "cxi" : "efa-direct", "dmabuf");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, 2 * RY_LINK_BYTES);
	struct ry_connection part = pair.link;
	part.sender.region =
		ry_region_open(part.sender.comm, part.sender.memory += 4097, RY_LINK_BYTES);
	part.receiver.region =
		ry_region_open(part.receiver.comm, part.receiver.memory += 300, RY_LINK_BYTES);
	ry_transfer_each_kind(&part);
	release(&part.sender);
	release(&part.receiver);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(an_allocation_that_nccl_rounded_out_to_pages_is_registered)
{
	struct ry_pair pair = pair_for(&_i);
	struct ry_end *ends[] = { &pair.link.sender, &pair.link.receiver };
	uintptr_t page = (uintptr_t)getpagesize();
	for (int i = 0; i < 2; i++) {
		release(ends[i]);
		ry_blank_unmap(ends[i]->memory, ends[i]->bytes);
		ends[i]->bytes += 1000000;
		ends[i]->memory = ry_blank_map_on(i, ends[i]->bytes);
		uintptr_t start = (uintptr_t)ends[i]->memory & -page;
		uintptr_t end = ((uintptr_t)ends[i]->memory + ends[i]->bytes + page - 1) & -page;
		ends[i]->region = ry_region_open(ends[i]->comm, (void *)start, end - start);
	}
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_range_that_is_held_is_not_registered_again)
{
	struct ry_pair pair = pair_for(&_i);
	struct ry_end first = pair.link.receiver, *second = &pair.link.receiver;
	uint64_t registrations = gpu_registrations();
	int descriptors = ry_holdings_now().descriptors;
	second->region = ry_region_open(first.comm, first.memory, first.bytes);
	ck_assert_uint_eq(gpu_registrations(), registrations);
	ck_assert_int_eq(ry_holdings_now().descriptors, descriptors);
	release(&first);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

static void replace_pages(struct ry_end *end)
{
	release(end);
	ck_assert(!fake_cuda_remap((uintptr_t)end->memory));
	memset(ry_visible(end->memory), RY_BLANK, end->bytes);
	end->region = ry_region_open(end->comm, end->memory, end->bytes);
}

START_TEST(new_pages_at_an_old_address_are_never_served_stale)
{
	bool old_is_held = ry_choose(&_i, 2);
	struct ry_pair pair = pair_for(&_i);
	struct ry_connection other = ry_connection_open(pair.sending, pair.receiving, RY_KIB),
			     old = other;
	if (old_is_held) {
		old.sender.region =
			ry_region_open(old.sender.comm, pair.link.sender.memory, RY_LINK_BYTES);
		old.receiver.region =
			ry_region_open(old.receiver.comm, pair.link.receiver.memory, RY_LINK_BYTES);
	}
	for (int i = 0; i < 3; i++) {
		ry_transfer_each_kind(&pair.link);
		replace_pages(&pair.link.sender);
		replace_pages(&pair.link.receiver);
	}
	if (old_is_held) {
		release(&old.sender);
		release(&old.receiver);
	}
	ry_transfer_each_kind(&pair.link);
	ry_connection_close(&other);
	ry_pair_close(&pair);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);
}
END_TEST

/* The self-test's 2 MiB pass as a dma-buf, so the refusal comes when NCCL could not bear it. */
START_TEST(a_refused_dmabuf_falls_back_to_peer_memory)
{
	ry_emulate(_i ? "cxi" : "efa-direct", "both");
	ry_set("STRICT_DMABUF_LIMIT", "2097152");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, 3 * RY_MIB);
	ck_assert(ry_first_device().memory_kinds & RY_NCCL_PTR_DMABUF);
	ck_assert_uint_eq(strict_counted(STRICT_refused_registrations), 2);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

START_TEST(a_refused_registration_is_explained_and_keeps_no_descriptor)
{
	ry_emulate("efa-direct", "dmabuf");
	ry_set("STRICT_DMABUF_LIMIT", "2097152");
	struct ry_holdings before = ry_holdings_now();
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
	unsigned char *vast = ry_blank_map_on(0, 3 * RY_MIB);
	uint64_t registered = strict_counted(STRICT_registered_bytes);
	void *region = NULL, *comm = _i ? pair.link.sender.comm : pair.link.receiver.comm;
	ck_assert_int_ne(ry_try_region(comm, vast, 3 * RY_MIB, &region), RY_NCCL_SUCCESS);
	ry_expect_logged(RY_LOGGED_WARN,
			 "3145728 bytes of GPU memory .* bytes registered.*ulimit -l");
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), registered);
	ry_blank_unmap(vast, 3 * RY_MIB);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ry_expect_holdings(before);
}
END_TEST

START_TEST(host_memory_is_refused_as_gpu_memory)
{
	ry_emulate("efa-direct", "both");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_LINK_BYTES);
	char host[RY_KIB] = { 0 };
	void *region = NULL;
	RY_EXPECT_RESULT(ry_net_reg_mr(&ry_plugin, pair.link.sender.comm, host, sizeof(host),
				       RY_NCCL_PTR_CUDA, &region),
			 RY_NCCL_INVALID_ARGUMENT);
	ry_expect_logged(RY_LOGGED_WARN, "as GPU memory");
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ every_abi_registers_by_both_calls, RY_NET_ABI_NEWEST - RY_NET_ABI_OLDEST + 1 },
		{ the_ordinal_is_the_buffers_and_not_the_threads, 2 },
		{ a_range_may_start_inside_a_page_of_its_dmabuf, 2 },
		{ an_allocation_that_nccl_rounded_out_to_pages_is_registered, 4 },
		{ a_range_that_is_held_is_not_registered_again, 2 },
		{ new_pages_at_an_old_address_are_never_served_stale, 8 },
		{ a_refused_dmabuf_falls_back_to_peer_memory, 2 },
		{ a_refused_registration_is_explained_and_keeps_no_descriptor, 2 },
		{ host_memory_is_refused_as_gpu_memory, 1 },
	};
	return ry_run_gpu_cases("gpu memory", cases, RY_COUNT(cases));
}
