/* What a job script sees: names, variables, and a start that fails. The NICs are emulated. */
#include "config.h"
#include "nccl/fusing.h"
#include "rigs/plugin/cases.h"
#include "rigs/strict/provider/counters.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FALLS_BACK "NCCL will now fall back"

/* `variables` is "NAME=value NAME=value". */
static ry_nccl_result start_with(const char *variables, void **context)
{
	char copy[300], *rest = copy;
	(void)snprintf(copy, sizeof(copy), "STRICT_PROVIDER=efa STRICT_RAILS=3 %s", variables);
	while (rest && *rest) {
		char *value = strsep(&rest, " "), *name = strsep(&value, "=");
		ry_set(name, value);
	}
	ry_load(RY_NET_ABI_NEWEST);
	return ry_net_init(&ry_plugin, context, 1, ry_keep_log);
}

static const char *const names[][2] = {
	{ "Libfabric", "Libfabric" }, { "ofi", "OFI" },	    { "AWS Libfabric", "AWS Libfabric" },
	{ "railyard", "Railyard" },   { "IB", "Railyard" }, { "Socket", "Railyard" },
};

START_TEST(every_table_answers_to_the_names_of_aws_ofi_nccl)
{
	ry_set("NCCL_NET", names[_i][0]);
	for (int abi = RY_NET_ABI_OLDEST; abi <= RY_NET_ABI_NEWEST; abi++) {
		ry_load(abi);
		ck_assert_str_eq(ry_plugin.table.name, names[_i][1]);
	}
}
END_TEST

/* NCCL 2.28 has forgotten the plugin's name by its second load. */
START_TEST(the_default_name_leads_here_only_once_nccl_has_chosen_the_plugin)
{
	void *context = NULL;
	bool chosen = !start_with(_i ? "" : "RAILYARD_REQUIRE=cxi", &context);
	ck_assert_int_eq(chosen, _i);
	void *table = dlsym(ry_plugin.library, "ncclNetPlugin_v11");
	ry_communicator_close(context);
	ry_unload();
	for (int round = 0; round < 2; round++) {
		void *again = dlopen("libnccl-net.so", RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
		ck_assert_ptr_eq(again ? dlsym(again, "ncclNetPlugin_v11") : NULL,
				 chosen ? table : NULL);
		ck_assert(!again || !dlclose(again));
	}
}
END_TEST

static const struct {
	const char *variables, *warning;
} failures[] = {
	{ "RAILYARD_EAGER=x RAILYARD_BULK=y",
	  "EAGER cannot be 'x'.*BULK cannot be 'y'.*" FALLS_BACK },
	{ "RAILYARD_REQUIRE=provider=cxi",
	  "asks for provider cxi, but .* is efa.*fi_info -p cxi.*" FALLS_BACK },
	{ "RAILYARD_REQUIRE=efa,rails=4",
	  "asks for 4 rails, but provider efa has 3 .*link.*" FALLS_BACK },
	{ "RAILYARD_REQUIRE=rails=3 RAILYARD_RAILS=^rdmap1s0",
	  "has 2 \\(rdmap0s0-rdm rdmap2s0-rdm\\)" },
	{ "RAILYARD_REQUIRE=gpudirect", "asks for gpudirect.*" FALLS_BACK },
	{ "STRICT_PROVIDER=cxi STRICT_ADMITS_JOB=0",
	  "open a domain on cxi.*VNI.*launcher.*srun.*" FALLS_BACK },
	{ "RAILYARD_RAILS=mlx5",
	  "no NIC matches RAILYARD_RAILS=mlx5. Provider efa has rdmap0s0-rdm, .*" FALLS_BACK },
	{ "RAILYARD_RAILS=mlx5 NCCL_NET=Railyard",
	  "NCCL_NET forbids that, so the communicator fails" },
	{ "RAILYARD_RAILS=mlx5 OFI_NCCL_PROTOCOL=RDMA", FALLS_BACK },
#ifdef HAVE_CUDA
	{ "STRICT_PROVIDER=cxi STRICT_GPU=dmabuf TEST_GPU=both OFI_NCCL_DISABLE_DMABUF=1 RAILYARD_REQUIRE=gpudirect",
	  "only through dma-buf.*" FALLS_BACK },
#endif
};

START_TEST(a_failed_start_gives_one_warning)
{
	void *context = NULL;
	ck_assert_int_ne(start_with(failures[_i].variables, &context), RY_NCCL_SUCCESS);
	ry_expect_logged(RY_LOGGED_WARN, failures[_i].warning);
	RY_EXPECT(ry_logged(RY_LOGGED_WARN, ".") == 1, "there are several warnings");
	ck_assert_int_eq(ry_device_count(), 0);
	ck_assert_uint_eq(strict_counted(STRICT_closed_endpoints),
			  strict_counted(STRICT_endpoints));
	ry_communicator_close(context);
}
END_TEST

static const struct {
	const char *variables, *logged;
} successes[] = {
	{ "RAILYARD_REQUIRE=provider=efa,rails=3",
	  "rails rdmap0s0-rdm rdmap1s0-rdm rdmap2s0-rdm," },
	{ "RAILYARD_RAILS==rdmap2s0,rdmap0s0-rdm",
	  "device 0 is rdmap0s0-rdm .* standby rdmap2s0-rdm$" },
	{ "RAILYARD_RAILS=auto NCCL_IB_HCA=mlx5", "rails rdmap0s0-rdm rdmap1s0-rdm rdmap2s0-rdm," },
	{ "OFI_NCCL_NIC_DUP_CONNS=3", "lanes per rail up to 3" },
#ifdef HAVE_CUDA
	{ "STRICT_PROVIDER=cxi STRICT_GPU=both TEST_GPU=both RAILYARD_DMABUF=no",
	  "memory host cuda$" },
#endif
};

START_TEST(variables_take_effect_in_silence)
{
	void *context = NULL;
	RY_OK(start_with(successes[_i].variables, &context));
	ry_expect_logged(RY_LOGGED_INFO, successes[_i].logged);
	RY_EXPECT(!ry_logged(RY_LOGGED_WARN, "."), "the plugin warned");
	ry_communicator_close(context);
}
END_TEST

START_TEST(ignored_variables_are_listed_once_in_a_process)
{
	void *context = NULL;
	RY_OK(start_with("OFI_NCCL_PROTOCOL=RDMA OFI_NCCL_NET_LATENCY=75.0 OFI_NCCL_CQ_SIZE=1",
			 &context));
	ck_assert_float_eq(ry_first_device().latency_us, 75);
	ry_communicator_close(context);
	ry_communicator_close(ry_communicator_open());
	ry_expect_logged(RY_LOGGED_WARN, "ignoring .*: OFI_NCCL_PROTOCOL, OFI_NCCL_CQ_SIZE\\.");
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 1);
	ck_assert_int_eq(ry_logged(RY_LOGGED_INFO, "NET_LATENCY as RAILYARD_LATENCY=75 us"), 1);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ every_table_answers_to_the_names_of_aws_ofi_nccl, RY_COUNT(names) },
		{ the_default_name_leads_here_only_once_nccl_has_chosen_the_plugin, 2 },
		{ a_failed_start_gives_one_warning, RY_COUNT(failures) },
		{ variables_take_effect_in_silence, RY_COUNT(successes) },
		{ ignored_variables_are_listed_once_in_a_process, 1 },
	};
	return ry_run_strict_cases("drop-in", cases, RY_COUNT(cases));
}
