/* When one-sided operations are on, and what they leave behind. */
#include "nccl/gpu_emulation.h"
#include "rma/group.h"

#include <dlfcn.h>

static struct ry_test_rank ranks[2];

static const struct {
	const char *way, *variable, *value;
	enum ry_logged_level level;
	const char *line;
} obstacles[] = {
	{ "auto", "STRICT_GPU", "none", RY_LOGGED_INFO,
	  "off: .* has no GPUDirect. RAILYARD_GIN=staged" },
	{ "auto", "TEST_GDRCOPY", "absent", RY_LOGGED_INFO,
	  "off: GDRCopy .* not installed. RAILYARD_GIN" },
	{ "auto", "FAKE_GDRCOPY_LACKS_DRIVER", "1", RY_LOGGED_INFO, "off: .*/dev/gdrdrv" },
	{ "off", "TEST_GDRCOPY", "present", RY_LOGGED_INFO, "off: RAILYARD_GIN says so" },
	{ "direct", "TEST_GDRCOPY", "absent", RY_LOGGED_WARN,
	  "although RAILYARD_GIN asks for it: GDRCopy" },
	{ "staged", "FAKE_CUDA_TAKES_TURNS", "1", RY_LOGGED_WARN,
	  "wait for the application's kernels" },
};

START_TEST(where_no_way_works_init_declines_and_says_so_once)
{
	ry_emulate("cxi", "both");
	ry_set("RAILYARD_GIN", obstacles[_i].way);
	ry_set(obstacles[_i].variable, obstacles[_i].value);
	ry_load_table(_i % RY_TEST_TABLES);
	for (int i = 0; i < 2; i++)
		RY_EXPECT_RESULT(ry_try_rank_init(&ranks[i], i), RY_NCCL_INVALID_USAGE);
	ry_expect_logged(obstacles[_i].level, obstacles[_i].line);
	ck_assert_int_eq(ry_logged(RY_LOGGED_ANY, "GPU-initiated"), 1);
	ck_assert_int_eq(fake_cuda_second_contexts(), 0);
}
END_TEST

START_TEST(a_process_on_another_network_gets_none_but_a_split_communicator_does)
{
	ry_emulate("cxi", "both");
	ry_load_table(RY_RMA_V14);
	RY_EXPECT_RESULT(ry_setup->init(&ranks->context, 1, ry_keep_log), RY_NCCL_INVALID_USAGE);
	RY_OK(ry_try_rank_init(ranks, 0));
	RY_OK(ry_setup->init(&ranks->context, 2, ry_keep_log));
}
END_TEST

START_TEST(its_devices_are_the_physical_ones_of_the_net_table)
{
	ry_emulate("cxi", _i ? "none" : "both");
	ry_set("RAILYARD_GIN", _i ? "staged" : "auto");
	ry_set("STRICT_RAILS", "2");
	ry_load_table(_i ? RY_RMA_V14 : RY_GIN_V11);
	RY_OK(ry_try_rank_init(ranks, 0));
	ry_expect_logged(RY_LOGGED_INFO,
			 _i ? "networking is on: staged" : "networking is on: direct");
	int physical, count;
	RY_OK(ry_plugin.table.devices(&physical));
	ry_fuse_first(physical);
	RY_OK(ry_setup->devices(&count));
	ck_assert_int_eq(count, physical);
	struct ry_nccl_properties_v12 net = ry_first_device(), newest;
	struct ry_nccl_properties_v11 oldest;
	RY_OK(_i ? ry_setup->get_properties(0, &newest) : ry_setup->get_properties_v11(0, &oldest));
	ck_assert_str_eq(_i ? newest.name : oldest.v9.name, net.name);
	ck_assert_int_eq(_i ? newest.device_type : oldest.v9.device_type, RY_NCCL_DEVICE_GIN_PROXY);
	ck_assert_int_eq(net.device_type, 0);
	ck_assert_int_eq(_i ? newest.memory_kinds : oldest.v9.memory_kinds, net.memory_kinds);
}
END_TEST

START_TEST(a_gpu_without_batches_is_named_once)
{
	ry_emulate("cxi", "none");
	ry_set("RAILYARD_GIN", "staged");
	ry_set("FAKE_CUDA_LACKS_NUMA", "1");
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, 2);
	ck_assert_int_eq(ry_logged(RY_LOGGED_INFO, "GPU 0 are copied without batches: ."), 1);
	ry_ranks_close(ranks, 2);
}
END_TEST

static void open_and_close(void)
{
	ry_ranks_open(ranks, 2);
	for (int i = 0; i < 2; i++)
		ry_window_new(&ranks[i], true, RY_MIB, RY_NCCL_SIGNAL_NEVER_RESET);
	ry_ranks_close(ranks, 2);
	ry_rank_listen(ranks, 0);
	RY_OK(ry_setup->close_listen(ranks->listener));
	ry_communicator_close(ranks->net_context);
}

START_TEST(groups_leave_nothing_behind_but_one_second_context)
{
	ry_emulate("cxi", "both");
	ry_set("RAILYARD_GIN", _i ? "staged" : "auto");
	ry_load_table(RY_RMA_V14);
	open_and_close();
	struct ry_holdings before = ry_holdings_now();
	open_and_close();
	ry_expect_holdings(before);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);
	ck_assert_int_eq(fake_cuda_second_contexts(), _i);
	void *gdrcopy = dlopen("libgdrapi.so.2", RTLD_NOW | RTLD_NOLOAD);
	ck_assert(_i ? !gdrcopy : !((int (*)(void))dlsym(gdrcopy, "fake_gdrcopy_pins"))());
}
END_TEST

START_TEST(a_window_that_gdrcopy_refuses_is_an_error_that_names_the_other_way)
{
	ry_emulate("cxi", "both");
	ry_set("FAKE_GDRCOPY_REFUSES", "1");
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, 1);
	struct ry_test_window window = { ry_blank_map_on(0, RY_MIB), .bytes = RY_MIB };
	RY_EXPECT_RESULT(ry_try_window(ranks, &window, 0), RY_NCCL_SYSTEM_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, "GDRCopy cannot map .* RAILYARD_GIN=staged");
	ry_ranks_close(ranks, 1);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ where_no_way_works_init_declines_and_says_so_once, RY_COUNT(obstacles) },
		{ a_process_on_another_network_gets_none_but_a_split_communicator_does, 1 },
		{ its_devices_are_the_physical_ones_of_the_net_table, 2 },
		{ a_gpu_without_batches_is_named_once, 1 },
		{ groups_leave_nothing_behind_but_one_second_context, 2 },
		{ a_window_that_gdrcopy_refuses_is_an_error_that_names_the_other_way, 1 },
	};
	return ry_run_gpu_cases("one-sided start", cases, RY_COUNT(cases));
}
