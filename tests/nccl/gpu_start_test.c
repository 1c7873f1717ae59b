/* What the plugin advertises, and says, after its self-test. */
#include "nccl/gpu_emulation.h"

#define HOST RY_NCCL_PTR_HOST
#define CUDA RY_NCCL_PTR_CUDA
#define DMABUF RY_NCCL_PTR_DMABUF

static const struct {
	const char *provider, *gpu_support;
	int kinds;
	const char *said; /* the memory kinds or, where there is only the host's, the reason */
} machines[] = {
	{ "efa-direct", "both", HOST | CUDA | DMABUF, "memory host cuda dma-buf$" },
	{ "efa-direct", "peermem", HOST | CUDA, "memory host cuda$" },
	{ "efa-direct", "dmabuf", HOST | DMABUF, "memory host dma-buf$" },
	{ "efa-direct", "claimed", HOST, "registers neither .* load nvidia-peermem" },
	{ "efa-direct", "none", HOST, "does not offer FI_HMEM; use one built with CUDA" },
	{ "efa-both", "both", HOST | CUDA | DMABUF, "memory host cuda dma-buf$" },
	{ "efa", "claimed", HOST, "would copy with CUDA calls; use" },
	{ "cxi", "both", HOST | CUDA | DMABUF, "memory host cuda dma-buf$" },
	{ "cxi", "claimed", HOST, "registers neither" },
	{ "cxi", "none", HOST, "does not offer FI_HMEM" },
	{ "opx", "both", HOST, "copies GPU memory with CUDA calls" },
};

/* Whatever is advertised must then work. */
START_TEST(only_memory_that_registers_is_advertised)
{
	bool gpu = machines[_i].kinds != HOST;
	ry_emulate(machines[_i].provider, machines[_i].gpu_support);
	if (!gpu)
		ry_set("TEST_GPU", "neither");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	ck_assert_int_eq(ry_first_device().memory_kinds, machines[_i].kinds);
	ry_expect_logged(RY_LOGGED_ANY, machines[_i].said);
	ck_assert_int_eq(ry_logged(RY_LOGGED_ANY, "no GPUDirect .* through host memory"), !gpu);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);

	struct ry_connection link = ry_connection_open(context, context, RY_LINK_BYTES);
	ry_transfer_each_kind(&link);
	ck_assert_int_eq(strict_counted(STRICT_bytes_to_gpu) >= RY_LARGE, gpu);
	ry_connection_close(&link);
	ry_communicator_close(context);
}
END_TEST

START_TEST(requiring_gpudirect_makes_its_lack_an_error)
{
	ry_emulate(machines[_i].provider, machines[_i].gpu_support);
	ry_set("RAILYARD_REQUIRE", "gpudirect");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = NULL;
	ry_nccl_result result = ry_net_init(&ry_plugin, &context, 1, ry_keep_log);
	if (machines[_i].kinds != HOST) {
		RY_OK(result);
		ry_communicator_close(context);
		return;
	}
	ck_assert_int_ne(result, RY_NCCL_SUCCESS);
	ry_expect_logged(RY_LOGGED_WARN, "RAILYARD_REQUIRE");
	ry_expect_logged(RY_LOGGED_WARN, machines[_i].said);
	ck_assert_uint_eq(strict_counted(STRICT_closed_endpoints),
			  strict_counted(STRICT_endpoints));
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ only_memory_that_registers_is_advertised, RY_COUNT(machines) },
		{ requiring_gpudirect_makes_its_lack_an_error, RY_COUNT(machines) },
	};
	return ry_run_gpu_cases("start", cases, RY_COUNT(cases));
}
