/* Fused devices and standbys, on the strict provider's emulated NICs. */
#include "nccl/fusing.h"
#include "rigs/plugin/cases.h"
#include "rigs/strict/provider/counters.h"

#include <string.h>

#define FIRST_ABI 9
#define VERSIONS (RY_NET_ABI_NEWEST - FIRST_ABI + 1)
#define GROUP(...) \
	((struct ry_nccl_members_v12){ RY_COUNT(((int[]){ __VA_ARGS__ })), { __VA_ARGS__ } })

static void *start(int abi, const char *rails)
{
	ry_set("STRICT_PROVIDER", "efa");
	ry_set("STRICT_RAILS", rails);
	ry_load(abi);
	return ry_communicator_open();
}

static bool has_written(unsigned rail)
{
	return strict_counted_on(rail, STRICT_writes);
}

START_TEST(a_fused_device_is_appended_and_sums_its_members)
{
	void *context = start(FIRST_ABI + _i, "3");
	ck_assert_int_eq(ry_device_count(), 3);
	ck_assert_int_eq(ry_fuse(GROUP(0, 2)), 3);
	ck_assert_int_eq(ry_fuse(GROUP(1)), 4);
	ck_assert_int_eq(ry_fuse(GROUP(0, 2)), 3);
	ck_assert_int_eq(ry_device_count(), 5);

	struct ry_nccl_properties_v12 first = ry_properties_of(0), pair = ry_properties_of(3);
	ck_assert_str_eq(pair.name, first.name); /* These NICs are on no PCI bus. */
	ry_expect_logged(RY_LOGGED_INFO, "device 3 is rdmap0s0-rdm\\+rdmap2s0-rdm$");
	ck_assert_int_eq(pair.speed_mbps, first.speed_mbps + ry_properties_of(2).speed_mbps);
	ck_assert(pair.guid == first.guid && pair.memory_kinds == first.memory_kinds);
	ck_assert(pair.members.count == 2 && pair.members.devices[1] == 2);
	ck_assert(first.members.count == 1 && first.members.devices[0] == 0);

	struct ry_nccl_properties_v12 alone = ry_properties_of(4);
	ck_assert_str_eq(alone.name, ry_properties_of(1).name);
	ck_assert_int_eq(alone.speed_mbps, ry_properties_of(1).speed_mbps);
	ck_assert(alone.members.count == 1 && alone.members.devices[0] == 1);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
	ry_communicator_close(context);
}
END_TEST

START_TEST(only_the_members_carry_data)
{
	void *context = start(RY_NET_ABI_NEWEST, "3");
	uint64_t from_the_self_test = strict_counted_on(0, STRICT_writes);
	int device = _i ? ry_fuse(GROUP(1, 2)) : ry_fuse(GROUP(1));
	struct ry_connection link = ry_link_between(context, device, device);
	RY_AWAIT((ry_transfer_each_kind(&link), has_written(1) && has_written(2) == _i));
	ck_assert_uint_eq(strict_counted_on(0, STRICT_writes), from_the_self_test);
	ry_connection_close(&link);
	ry_communicator_close(context);
}
END_TEST

START_TEST(eight_rails_talk_to_one)
{
	void *context = start(RY_NET_ABI_NEWEST, "9");
	int wide = ry_fuse(GROUP(0, 1, 2, 3, 4, 5, 6, 7));
	struct ry_connection link = ry_link_between(context, _i ? wide : 8, _i ? 8 : wide);
	ry_transfer_each_kind(&link);
	ry_connection_close(&link);
	ry_communicator_close(context);
}
END_TEST

static const struct {
	int abi;
	struct ry_nccl_members_v12 members;
	const char *warning;
} bad_groups[] = {
	{ 12, { 0 }, "cannot fuse 0 devices" },
	{ 12, { 9, { 0 } }, "cannot fuse 9 devices.*1 to 8" },
	{ 11, { 5, { 0 } }, "cannot fuse 5 devices.*1 to 4" },
	{ 12, { 2, { 0, -1 } }, "cannot fuse device -1" },
	{ 12, { 2, { 0, 2 } }, "cannot fuse device 2: .* 2 physical" },
	{ 9, { 2, { 1, 1 } }, "device 1 with itself" },
};

START_TEST(a_bad_group_is_refused_and_changes_nothing)
{
	void *context = start(bad_groups[_i].abi, "2");
	int device = ry_fuse(GROUP(0, 1));
	RY_EXPECT_RESULT(ry_try_fuse(bad_groups[_i].members, &device), RY_NCCL_INVALID_ARGUMENT);
	ck_assert_int_eq(device, 2);
	ck_assert_int_eq(ry_device_count(), 3);
	ry_expect_logged(RY_LOGGED_WARN, bad_groups[_i].warning);
	ry_communicator_close(context);
}
END_TEST

START_TEST(devices_stop_at_the_limit_of_nccl)
{
	void *context = start(RY_NET_ABI_NEWEST, "16");
	int device = 0, refusals = 0;
	for (int a = 0; a < 16; a++)
		for (int b = a + 1; b < 16; b++)
			refusals += ry_try_fuse(GROUP(a, b), &device) != RY_NCCL_SUCCESS;
	ck_assert_int_eq(ry_device_count(), 128);
	ck_assert_int_eq(refusals, 16 + 120 - 128);
	ry_communicator_close(context);
}
END_TEST

/* An NCCL that has unloaded the plugin counts again. One that kept it goes on as before. */
START_TEST(fused_devices_last_as_long_as_nccl_remembers_them)
{
	void *context = start(11, "2");
	int device = ry_fuse(GROUP(0, 1));
	const char *name = ry_properties_of(device).name;
	void *second = ry_communicator_open();
	ck_assert_int_eq(ry_device_count(), 3);
	ry_communicator_close(second);
	ry_communicator_close(context);

	context = ry_communicator_open();
	if (_i) {
		ck_assert_ptr_eq(ry_properties_of(device).name, name);
		struct ry_connection link = ry_link_between(context, device, device);
		ry_transfer_each_kind(&link);
		ry_connection_close(&link);
	}
	ck_assert_int_eq(ry_device_count(), 2 + _i);
	ck_assert_str_eq(name, "rdmap0s0-rdm");
	ry_communicator_close(context);
}
END_TEST

/* An abort leaves its listeners open, and with them an engine, as NCCL 2.25 unloads the plugin. */
START_TEST(a_reload_forgets_fused_devices_even_while_an_engine_lives)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	start(9, "4");
	void *abandoned = ry_listener_open(NULL, ry_fuse(GROUP(0, 1)), handle);
	ry_communicator_open();
	ck_assert_int_eq(ry_device_count(), 4);
	ck_assert_int_eq(ry_fuse(GROUP(2, 3)), 4);
	struct ry_connection link = ry_link_between(NULL, 4, 4);
	ry_transfer_each_kind(&link);
	ck_assert(!has_written(1) && (has_written(2) || has_written(3)));
	ry_connection_close(&link);
	RY_OK(ry_plugin.table.close_listen(abandoned));
}
END_TEST

/* Each of these devices has an engine on NIC 0, as a rail or as a standby. */
START_TEST(overlapping_devices_share_the_endpoints_of_a_nic)
{
	enum {
		COMMUNICATORS = 12,
		BUDGET = 64,
		ENDPOINTS_PER_ENGINE = 3
	};
	void *contexts[COMMUNICATORS] = { start(RY_NET_ABI_NEWEST, "2") };
	int count = ry_fuse(GROUP(0, 1)) + 1;
	for (int i = 0; i < COMMUNICATORS; i++) {
		contexts[i] = i ? ry_communicator_open() : contexts[0];
		for (int device = 0; device < count; device++) {
			char handle[RY_NCCL_HANDLE_BYTES];
			RY_OK(ry_plugin.table.close_listen(
				ry_listener_open(contexts[i], device, handle)));
		}
	}
	for (int i = 0; i < COMMUNICATORS; i++)
		ry_communicator_close(contexts[i]);
	ck_assert_int_eq(ry_logged(RY_LOGGED_INFO, "closing an engine"),
			 BUDGET / ENDPOINTS_PER_ENGINE);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_fused_device_is_appended_and_sums_its_members, VERSIONS },
		{ only_the_members_carry_data, 2 },
		{ eight_rails_talk_to_one, 2 },
		{ a_bad_group_is_refused_and_changes_nothing, RY_COUNT(bad_groups) },
		{ devices_stop_at_the_limit_of_nccl, 1 },
		{ fused_devices_last_as_long_as_nccl_remembers_them, 2 },
		{ a_reload_forgets_fused_devices_even_while_an_engine_lives, 1 },
		{ overlapping_devices_share_the_endpoints_of_a_nic, 1 },
	};
	return ry_run_strict_cases("fusing", cases, RY_COUNT(cases));
}
