/* The gpu layer on the fake CUDA driver. */
#include "gpu/gpu.h"
#include "rigs/cuda/driver.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static struct ry_gpu_sample sample;
static char reason[RY_GPU_REASON_MAX];

static bool has_context(int device)
{
	unsigned flags;
	int active;
	return !cuDevicePrimaryCtxGetState(device, &flags, &active) && active;
}

static void use_gpu(int device, bool in_this_thread)
{
	CUcontext context;
	ck_assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, device));
	ck_assert(!in_this_thread || !cuCtxSetCurrent(context));
}

START_TEST(a_process_that_uses_no_gpu_is_left_so)
{
	int count;
	ck_assert(!_i || !cuInit(0));
	ck_assert_int_eq(ry_gpu_sample_open(&sample, false, reason), -ENODEV);
	ck_assert_str_eq(reason, "this process uses no GPU");
	ck_assert(!has_context(0) && !has_context(1));
	ck_assert_int_eq(cuDeviceGetCount(&count), _i ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED);
}
END_TEST

START_TEST(the_sample_is_on_the_gpu_in_use_and_leaves_no_trace)
{
	CUcontext before, after;
	struct ry_gpu_place place;
	use_gpu(1, _i);
	cuCtxGetCurrent(&before);
	ck_assert_int_eq(ry_gpu_sample_open(&sample, true, reason), 0);
	ck_assert(sample.device == 1 && sample.can_flush && !has_context(0));
	ck_assert_int_eq(ry_gpu_locate(sample.start, sample.length, &place), 0);
	ck_assert_int_eq(place.device, 1);
	struct ry_gpu_sample was = sample;
	ck_assert_int_ge(fcntl(was.dmabuf_fd, F_GETFD), 0);

	ry_gpu_sample_close(&sample);
	ck_assert_int_eq(fcntl(was.dmabuf_fd, F_GETFD), -1);
	ck_assert_int_eq(ry_gpu_locate(was.start, 1, &place), -EFAULT);
	ck_assert_int_eq(ry_gpu_flush(1), 0);
	cuCtxGetCurrent(&after);
	ck_assert_ptr_eq(after, before);
	ck_assert(!cuDevicePrimaryCtxRelease_v2(1) && !has_context(1));
}
END_TEST

START_TEST(a_context_made_for_the_sample_ends_with_it)
{
	ck_assert_int_eq(ry_gpu_sample_open(&sample, true, reason), 0);
	ck_assert(has_context(0));
	ry_gpu_sample_close(&sample);
	ck_assert(!has_context(0));
}
END_TEST

START_TEST(only_whole_ranges_of_gpu_memory_are_located)
{
	struct ry_gpu_place first, second;
	use_gpu(0, true);
	ck_assert_int_eq(ry_gpu_sample_open(&sample, false, reason), 0);
	ck_assert_int_eq(ry_gpu_locate(reason, 1, &first), -EFAULT);
	ck_assert_int_eq(ry_gpu_locate(sample.start, sample.length + 1, &first), -EFAULT);
	ck_assert_int_eq(ry_gpu_locate(sample.start, SIZE_MAX, &first), -EFAULT);
	ck_assert_int_eq(ry_gpu_locate(sample.start, sample.length, &first), 0);
	ry_gpu_sample_close(&sample);
	ck_assert_int_eq(ry_gpu_sample_open(&sample, false, reason), 0);
	ck_assert_int_eq(ry_gpu_locate(sample.start, sample.length, &second), 0);
	ck_assert(first.identity && second.identity && first.identity != second.identity);
	ry_gpu_sample_close(&sample);
}
END_TEST

START_TEST(a_range_over_several_allocations_has_no_identity)
{
	struct ry_gpu_place place = { .identity = 1 };
	CUdeviceptr a, b;
	use_gpu(0, true);
	ck_assert(!ry_gpu_sample_open(&sample, false, reason) && !cuMemAlloc_v2(&a, 1 << 20) &&
		  !cuMemAlloc_v2(&b, 1 << 20));
	CUdeviceptr low = a < b ? a : b, high = a < b ? b : a;
	ck_assert_int_eq(ry_gpu_locate((void *)low, high + 1 - low, &place), 0);
	ck_assert_uint_eq(place.identity, 0);
}
END_TEST

static const size_t sizes[] = { 4 << 20, 1, 1000, 4000, 1000000, (4 << 20) + 512, 40000000 };

START_TEST(an_allocation_rounded_out_to_pages_is_located)
{
	struct ry_gpu_place place = { 0 };
	CUdeviceptr start, page = (CUdeviceptr)getpagesize();
	use_gpu(1, true);
	ck_assert(!ry_gpu_sample_open(&sample, false, reason) && !cuMemAlloc_v2(&start, sizes[_i]));
	char *first = (char *)(start & -page);
	char *end = (char *)((start + sizes[_i] + page - 1) & -page);
	ck_assert_int_eq(ry_gpu_locate(end - 1, 1, &place), _i ? -EFAULT : 0);
	ck_assert_int_eq(ry_gpu_locate(first, end - first, &place), 0);
	ck_assert(place.device == 1 && place.identity);
	ck_assert_int_eq(ry_gpu_locate(first - 1, end - first, &place), -EFAULT);
	ck_assert_int_eq(ry_gpu_locate(first, end - first + 1, &place), -EFAULT);
}
END_TEST

static const struct {
	const char *gpus;
	bool orders_writes, can_flush;
} orderings[] = { { "both", true, true }, { "first", false, true }, { "everywhere", true, false } };

START_TEST(order_and_flush_are_trusted_only_if_they_hold_on_every_gpu)
{
	setenv("FAKE_CUDA_ORDERS_WRITES", orderings[_i].gpus, 1);
	ck_assert_int_eq(ry_gpu_sample_open(&sample, true, reason), 0);
	ck_assert_int_eq(sample.orders_writes, orderings[_i].orders_writes);
	ck_assert_int_eq(sample.can_flush, orderings[_i].can_flush);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("the GPU's driver");
	TCase *tests = tcase_create("driver");
	tcase_add_loop_test(tests, a_process_that_uses_no_gpu_is_left_so, 0, 2);
	tcase_add_loop_test(tests, the_sample_is_on_the_gpu_in_use_and_leaves_no_trace, 0, 2);
	tcase_add_test(tests, a_context_made_for_the_sample_ends_with_it);
	tcase_add_test(tests, only_whole_ranges_of_gpu_memory_are_located);
	tcase_add_test(tests, a_range_over_several_allocations_has_no_identity);
	tcase_add_loop_test(tests, an_allocation_rounded_out_to_pages_is_located, 0,
			    RY_ROWS(sizes));
	tcase_add_loop_test(tests, order_and_flush_are_trusted_only_if_they_hold_on_every_gpu, 0,
			    RY_ROWS(orderings));
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
