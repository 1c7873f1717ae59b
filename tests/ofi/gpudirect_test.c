/* Emulated GPU memory on emulated hardware. The strict provider ends the process at any breach. */
#include "base/system.h"
#include "rigs/cuda/driver.h"
#include "rigs/ofi/rig.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define BYTES 8192
#define OFFSET 4096
#define GPU 1

static const char *const personalities[] = { "efa", "efa-direct", "efa-direct-rx-cq-data", "cxi" };

static struct rig rig;
static struct rig_transfer host;
static CUdeviceptr allocation;
static int dmabuf_fd;
static struct ry_mr gpu_mr;

static void discover(const char *personality, const char *gpu_support)
{
	CUcontext context;
	setenv("STRICT_PROVIDER", personality, 1);
	setenv("STRICT_GPU", gpu_support, 1);
	unsetenv("FI_PROVIDER");
	ck_assert_int_eq(ry_nics_discover(&rig.list), 0);
	rig.nic = &rig.list.nics[0];
	ck_assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, GPU));
	ck_assert(!cuCtxSetCurrent(context) && !cuMemAlloc_v2(&allocation, OFFSET + BYTES));
	ck_assert(!cuMemGetHandleForAddressRange(&dmabuf_fd, allocation, OFFSET + BYTES,
						 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
}

static void open_lanes(const char *personality, const char *gpu_support)
{
	discover(personality, gpu_support);
	ck_assert_pstr_eq(ry_nic_enable_gpu(&rig.list.nics[0]), NULL);
	rig_pair(&rig, RY_ROLE_OUT, false);
	rig_prepare(&rig, &host, BYTES);
}

static void close_all(void)
{
	rig_close(&rig);
	rig_release(&host);
	cuMemFree_v2(allocation);
	close(dmabuf_fd);
}

static struct ry_memory gpu_memory(enum ry_memory_kind kind)
{
	return (struct ry_memory){ .start = (void *)(allocation + OFFSET),
				   .length = BYTES,
				   .kind = kind,
				   .device = GPU,
				   .dmabuf_fd = dmabuf_fd,
				   .dmabuf_offset = OFFSET };
}

/* From the GPU to the host's destination buffer, both on the incoming lane. */
static struct ry_rma prepare_read(enum ry_memory_kind kind)
{
	struct ry_memory memory = gpu_memory(kind);
	ck_assert(!cuMemcpyHtoD_v2(allocation + OFFSET, host.source, BYTES));
	ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, ry_random(), &gpu_mr), 0);
	struct ry_rma read = {
		.local = host.destination,
		.descriptor = host.destination_mr.descriptor,
		.length = BYTES,
		.remote_address = rig.nic->traits.virtual_addresses ? allocation + OFFSET : 0,
		.key = gpu_mr.key,
	};
	const struct ry_address *own = ry_endpoint_address(rig.to.endpoint);
	ck_assert_int_eq(ry_endpoint_resolve(rig.to.endpoint, own, &read.target), 0);
	return read;
}

static int outcome_of(const struct ry_rma *read)
{
	rig.to.event_count = 0;
	RIG_POST(&rig, ry_endpoint_read(rig.to.endpoint, read, &host.op));
	rig_poll_until(&rig, 0, 1);
	ck_assert_ptr_eq(rig.to.events[0].op, &host.op);
	return rig.to.events[0].error;
}

/* Where only one way works, success shows which way was taken. */
static const struct {
	const char *gpu_support;
	enum ry_memory_kind kind;
} ways[] = {
	{ "peermem", RY_MEMORY_GPU },
	{ "dmabuf", RY_MEMORY_DMABUF },
	{ "peermem", RY_MEMORY_DMABUF },
};

START_TEST(a_lane_reads_its_own_gpu_memory)
{
	open_lanes(personalities[_i / COUNT(ways)], ways[_i % COUNT(ways)].gpu_support);
	rig_capture_warnings();
	struct ry_rma read = prepare_read(ways[_i % COUNT(ways)].kind);
	ck_assert_int_eq(outcome_of(&read), 0);
	ck_assert(!memcmp(host.destination, host.source, BYTES));
	ck_assert_uint_eq(rig_warning_count(), 0);
	close_all();
}
END_TEST

START_TEST(a_failed_read_comes_back_with_its_op)
{
	open_lanes(personalities[_i], "both");
	struct ry_rma read = prepare_read(RY_MEMORY_GPU);
	ry_endpoint_deregister(rig.to.endpoint, &gpu_mr);
	ck_assert_int_gt(outcome_of(&read), 0);
	close_all();
}
END_TEST

START_TEST(gpu_memory_is_refused_where_the_cpu_would_touch_it)
{
	discover("efa", "both");
	if (_i)
		ck_assert_pstr_eq(ry_nic_enable_gpu(&rig.list.nics[0]), NULL);
	rig.to.endpoint = rig_endpoint(&rig, _i ? RY_ROLE_CONTROL : RY_ROLE_IN, false);
	struct ry_memory memory = gpu_memory(RY_MEMORY_DMABUF);
	rig_capture_warnings();
	ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, 1, &gpu_mr), -EOPNOTSUPP);
	rig_expect_one_warning("8192 bytes of GPU memory");
	close_all();
}
END_TEST

START_TEST(a_failed_registration_gives_the_figures_and_leaves_nothing)
{
	static const struct ry_mr none;
	open_lanes("efa-direct", "claimed");
	ck_assert_int_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 32768, 32768 }), 0);
	struct ry_memory memory = gpu_memory(RY_MEMORY_DMABUF);
	for (int attempt = 0; attempt < 2; attempt++) {
		rig_capture_warnings();
		ck_assert_int_eq(ry_endpoint_register(rig.to.endpoint, &memory, 1, &gpu_mr),
				 -EFAULT);
		ck_assert_mem_eq(&gpu_mr, &none, sizeof(none));
		rig_expect_one_warning("cannot register 8192 bytes of GPU memory on rdmap0s0-rdm");
		rig_expect_one_warning(attempt ? "has 8192 bytes registered"
					       : "has 16384 bytes registered");
		rig_expect_one_warning("(ulimit -l) is 32 KiB");
		ry_endpoint_deregister(rig.from.endpoint, &host.source_mr);
	}
	close_all();
}
END_TEST

int main(void)
{
	rig_confine();
	Suite *suite = suite_create("GPU memory on emulated hardware");
	TCase *tests = tcase_create("gpudirect");
	tcase_add_loop_test(tests, a_lane_reads_its_own_gpu_memory, 0,
			    COUNT(personalities) * COUNT(ways));
	tcase_add_loop_test(tests, a_failed_read_comes_back_with_its_op, 0, COUNT(personalities));
	tcase_add_loop_test(tests, gpu_memory_is_refused_where_the_cpu_would_touch_it, 0, 2);
	tcase_add_test(tests, a_failed_registration_gives_the_figures_and_leaves_nothing);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
