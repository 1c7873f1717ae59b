/* init, finalize and unload: what the plugin says, and what it holds at each stage. */
#include <malloc.h>
#include <stdlib.h>

#include "config.h"
#include "rigs/plugin/cases.h"
#include "rigs/support/leaks.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define ROUNDS 30

static const int new_and_old_abi[] = { RY_NET_ABI_NEWEST, 10 };

START_TEST(one_line_at_start_gives_version_provider_rails_lanes_and_memory)
{
	ry_set("RAILYARD_LANES", "3");
	struct ry_pair pair = ry_pair_open(new_and_old_abi[_i], LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	const char *const lines[] = {
		PACKAGE_VERSION ", provider (net|tcp) .*rails lo, lanes[^,]* 3, .*memory host$",
		"using .*/libfabric",
		"platform ",
		"no GPUDirect ",
	};
	ck_assert_int_eq(ry_logged(RY_LOGGED_ANY, "."), RY_COUNT(lines));
	for (int i = 0; i < RY_COUNT(lines); i++)
		RY_EXPECT(ry_logged(RY_LOGGED_INFO, lines[i]) == 1, "no one line says %s",
			  lines[i]);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(settings_are_read_again_only_after_the_last_user_has_gone)
{
	ry_set("RAILYARD_LANES", "3");
	ry_load(RY_NET_ABI_NEWEST);
	void *first = ry_communicator_open();
	ry_set("RAILYARD_LANES", "2");
	void *second = ry_communicator_open();
	ry_communicator_close(first);
	first = ry_communicator_open();
	ck_assert_int_eq(ry_logged(RY_LOGGED_INFO, PACKAGE_VERSION), 1);

	ry_communicator_close(first);
	ry_communicator_close(second);
	ry_communicator_close(ry_communicator_open());
	ck_assert_int_eq(ry_logged(RY_LOGGED_INFO, "lanes[^,]* 2"), 1);
}
END_TEST

static const struct {
	const char *variable, *value;
} bad_starts[] = {
	{ "RAILYARD_EAGER", "plenty" },
	{ "RAILYARD_LANES", "0" },
	{ "NCCL_SOCKET_IFNAME", "=nowhere0" },
	{ "RAILYARD_BULK", "%s%n\x1b[2J" },
};

START_TEST(a_failed_init_names_the_variable_and_may_be_finalized_and_retried)
{
	int abi = new_and_old_abi[ry_choose(&_i, 2)];
	struct ry_holdings before = ry_holdings_now();
	ry_load(abi);
	ry_set(bad_starts[_i].variable, bad_starts[_i].value);
	void *context = NULL;
	ry_nccl_result result = ry_net_init(&ry_plugin, &context, 1, ry_keep_log);
	ck_assert(result != RY_NCCL_SUCCESS && result != RY_NCCL_IN_PROGRESS);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, bad_starts[_i].variable), 1);
	ck_assert_int_eq(ry_logged(RY_LOGGED_ANY, "[[:cntrl:]]"), 0);
	RY_OK(ry_net_finalize(&ry_plugin, context));
	ry_unload();
	ry_expect_holdings(before);

	ck_assert(!unsetenv(bad_starts[_i].variable));
	struct ry_pair pair = ry_pair_open(abi, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ry_expect_holdings(before);
}
END_TEST

START_TEST(a_misspelt_setting_draws_a_warning_with_the_real_name)
{
	ry_set("RAILYARD_EAGRE", "1K");
	ry_load(RY_NET_ABI_NEWEST);
	ry_communicator_close(ry_communicator_open());
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "RAILYARD_EAGRE.*RAILYARD_EAGER"), 1);
}
END_TEST

START_TEST(a_communicator_that_never_connects_opens_no_socket_or_thread)
{
	struct ry_holdings before = ry_holdings_now();
	ry_load(new_and_old_abi[_i]);
	void *context = ry_communicator_open();
	struct ry_nccl_properties_v12 device;
	RY_OK(ry_net_properties(&ry_plugin, 0, &device));
	ry_expect_holdings(before);

	char handle[RY_NCCL_HANDLE_BYTES];
	void *listener = ry_listener_open(context, 0, handle);
	ck_assert_int_gt(ry_holdings_now().descriptors, before.descriptors);
	RY_OK(ry_plugin.table.close_listen(listener));
	ry_communicator_close(context);
	ry_expect_holdings(before);
}
END_TEST

static void play_rounds(int abi, struct ry_holdings holdings)
{
	for (int round = 0; round < ROUNDS / 2; round++) {
		struct ry_pair pair = ry_pair_open(abi, LINK_BYTES);
		ry_transfer_each_kind(&pair.link);
		ry_pair_close(&pair);
		ry_expect_holdings(holdings);
	}
}

/* The allocator's caches fill during the first half, and still wander by a few KiB in the second;
 * AddressSanitizer is the exact judge, at exit. Sanitizers hide the totals used here. */
START_TEST(thirty_rounds_leak_no_memory_descriptor_or_thread)
{
	(void)mallopt(M_ARENA_MAX, 1);
	ry_set("RAILYARD_WORKERS", "2");
	ry_set("RAILYARD_LANES", "1");
	struct ry_holdings before = ry_holdings_now();
	play_rounds(new_and_old_abi[_i], before);
	size_t heap = ry_heap_bytes(), mapped = ry_mapped_bytes();
	play_rounds(new_and_old_abi[_i], before);

	size_t allowed = ROUNDS / 2 * (ry_libfabric_leaks() ? 12 * RY_KIB : RY_KIB);
	RY_EXPECT(RY_SANITIZED || ry_heap_bytes() <= heap + allowed, "the heap grew by %zu bytes",
		  ry_heap_bytes() - heap);
	RY_EXPECT(RY_SANITIZED || ry_mapped_bytes() <= mapped, "mapped memory grew by %zu bytes",
		  ry_mapped_bytes() - mapped);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

/* One spinning thread would take all of the time, or its share on a busy machine. */
START_TEST(idle_threads_sleep)
{
	const double idle_seconds = 0.6;
	ry_set("RAILYARD_WORKERS", "2");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	struct ry_parcel awaited = ry_nth(0, RY_LARGE);
	void *receive = _i ? ry_post(&pair.link.receiver, awaited) : NULL;
	ry_nap(0.1);

	double start = ry_cpu_seconds();
	ry_nap(idle_seconds);
	double used = ry_cpu_seconds() - start;
	RY_EXPECT(used < idle_seconds / 5, "%.3f s of CPU in %.1f idle seconds", used,
		  idle_seconds);

	receive = receive ? receive : ry_post(&pair.link.receiver, awaited);
	ry_finish_both(&pair.link, awaited, ry_post(&pair.link.sender, awaited), receive);
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ one_line_at_start_gives_version_provider_rails_lanes_and_memory, 2 },
		{ settings_are_read_again_only_after_the_last_user_has_gone, 1 },
		{ a_failed_init_names_the_variable_and_may_be_finalized_and_retried,
		  2 * RY_COUNT(bad_starts) },
		{ a_misspelt_setting_draws_a_warning_with_the_real_name, 1 },
		{ a_communicator_that_never_connects_opens_no_socket_or_thread, 2 },
		{ thirty_rounds_leak_no_memory_descriptor_or_thread, 2 },
		{ idle_threads_sleep, 2 },
	};
	return ry_run_cases("lifecycle", cases, RY_COUNT(cases));
}
