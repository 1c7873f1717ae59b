/* The staged way's copies, on the fake CUDA driver. */
#include "gpu/copier.h"
#include "rigs/cuda/driver.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define TOKEN ((size_t)101)
#define TOKENS 60
#define BYTES (TOKENS * TOKEN)

static const struct {
	const char *variable, *value, *reason;
	int calls; /* for the scattered tokens */
} drivers[] = {
	{ "FAKE_CUDA_UNCHANGED", "1", "", 1 },
	{ "FAKE_CUDA_LACKS_NUMA", "1", "CUDA has no suitable memory for a test of its copies",
	  TOKENS / 2 },
	{ "FAKE_CUDA_TAKES_TURNS", "batches",
	  "copies in a second CUDA context wait for the application's kernels", TOKENS / 2 },
};

static struct ry_copier *copier;
static char *host, *gpu, reason[RY_GPU_REASON_MAX];

static void open_copier(int driver)
{
	CUcontext context;
	CUdeviceptr memory;
	setenv(drivers[driver].variable, drivers[driver].value, 1);
	ck_assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) &&
		  !cuCtxSetCurrent(context));
	ck_assert(!cuMemAlloc_v2(&memory, BYTES));
	gpu = (char *)memory;
	ck_assert_int_eq(ry_copier_prove(0, reason), 0);
	ck_assert_int_eq(ry_copier_open(0, BYTES, &copier, (void **)&host), 0);
	for (size_t i = 0; i < BYTES; i++)
		host[i] = (char)(i % 251 + 1);
}

static void close_copier(void)
{
	ry_copier_close(copier);
	ck_assert_int_eq(fake_cuda_mappings(), 0);
}

static int await(enum ry_copy_direction direction, uint64_t mark)
{
	int passed;
	do
		passed = ry_copier_has_passed(copier, direction, mark);
	while (!passed);
	return passed;
}

/* Neighbours go half the memory apart, so rows can hold two of them and no more. */
static size_t place_of(size_t token)
{
	return (token / 2 + token % 2 * TOKENS / 2) * TOKEN;
}

START_TEST(scattered_uploads_are_one_batch_or_else_pairs)
{
	open_copier(_i);
	RY_SKIP_UNLESS(!strstr(reason, "was built"), reason);
	ck_assert_str_eq(reason, drivers[_i].reason);
	int before = fake_cuda_upload_calls();
	for (size_t i = 0; i < TOKENS; i++)
		ry_copier_copy(copier, RY_UPLOAD, gpu + place_of(i), host + i * TOKEN, TOKEN, true);
	ck_assert_int_eq(await(RY_UPLOAD, ry_copier_mark(copier, RY_UPLOAD)), 1);
	ck_assert_int_eq(fake_cuda_upload_calls() - before, drivers[_i].calls);
	for (size_t i = 0; i < TOKENS; i++)
		ck_assert_mem_eq(fake_cuda_bytes(gpu + place_of(i)), host + i * TOKEN, TOKEN);
	close_copier();
}
END_TEST

START_TEST(a_numa_node_that_fills_later_costs_only_the_batches)
{
	open_copier(0);
	close_copier();
	setenv("FAKE_CUDA_LACKS_NUMA", "1", 1);
	ck_assert_int_eq(ry_copier_open(0, BYTES, &copier, (void **)&host), 0);
	memset(host, 1, TOKEN);
	for (size_t i = 0; i < 2; i++)
		ry_copier_copy(copier, RY_UPLOAD, gpu + place_of(i), host, TOKEN, true);
	ck_assert_int_eq(ry_copier_wait(copier, RY_UPLOAD), 0);
	ck_assert_mem_eq(fake_cuda_bytes(gpu + place_of(1)), host, TOKEN);
	close_copier();
}
END_TEST

START_TEST(of_uploads_that_overlap_the_later_one_stays)
{
	static const size_t places[] = { 300, 1000, 400, 200, 2000, 1000, 899, 900 };
	char expected[BYTES] = { 0 };
	open_copier(_i);
	for (int i = 0; i < RY_ROWS(places); i++) {
		const char *from = host + (size_t)2 * i * TOKEN;
		ry_copier_copy(copier, RY_UPLOAD, gpu + places[i], from, TOKEN, true);
		memcpy(expected + places[i], from, TOKEN);
	}
	ck_assert_int_eq(ry_copier_wait(copier, RY_UPLOAD), 0);
	ck_assert_mem_eq(fake_cuda_bytes(gpu), expected, BYTES);
	close_copier();
}
END_TEST

START_TEST(a_mark_passes_with_its_own_copies_and_no_later_ones)
{
	uint64_t marks[2];
	open_copier(_i);
	memset(fake_cuda_bytes(gpu), 0, BYTES);
	for (size_t i = 0; i < 2; i++) {
		ry_copier_copy(copier, RY_DOWNLOAD, host + i * TOKEN, gpu, TOKEN, false);
		marks[i] = ry_copier_mark(copier, RY_DOWNLOAD);
	}
	ck_assert_int_eq(await(RY_UPLOAD, ry_copier_mark(copier, RY_UPLOAD)), 1);
	for (size_t i = 0; i < 2; i++) {
		ck_assert(host[i * TOKEN]);
		ck_assert_int_eq(await(RY_DOWNLOAD, marks[i]), 1);
		ck_assert_mem_eq(host + i * TOKEN, fake_cuda_bytes(gpu), TOKEN);
	}
	close_copier();
}
END_TEST

START_TEST(a_copy_that_faults_later_ends_the_wait_for_its_mark)
{
	open_copier(0);
	ry_copier_copy(copier, RY_DOWNLOAD, host, gpu, TOKEN, false);
	uint64_t mark = ry_copier_mark(copier, RY_DOWNLOAD);
	fake_cuda_fault();
	ck_assert_int_eq(await(RY_DOWNLOAD, mark), -EIO);
	close_copier();
}
END_TEST

START_TEST(no_store_follows_a_copy_that_was_refused)
{
	open_copier(_i);
	ry_copier_copy(copier, RY_UPLOAD, gpu + TOKEN, host, 2, false);
	ry_copier_copy(copier, RY_UPLOAD, gpu + BYTES - 1, host, BYTES, false);
	ry_copier_store(copier, gpu, 1, sizeof(uint64_t));
	ck_assert_int_eq(await(RY_UPLOAD, ry_copier_mark(copier, RY_UPLOAD)), -EIO);
	close_copier();
	ck_assert_uint_eq(*(uint64_t *)fake_cuda_bytes(gpu), 0);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("copies beside a kernel");
	TCase *tests = tcase_create("copier");
	tcase_add_loop_test(tests, scattered_uploads_are_one_batch_or_else_pairs, 0,
			    RY_ROWS(drivers));
	tcase_add_test(tests, a_numa_node_that_fills_later_costs_only_the_batches);
	tcase_add_loop_test(tests, of_uploads_that_overlap_the_later_one_stays, 0, 2);
	tcase_add_loop_test(tests, a_mark_passes_with_its_own_copies_and_no_later_ones, 0, 2);
	tcase_add_test(tests, a_copy_that_faults_later_ends_the_wait_for_its_mark);
	tcase_add_loop_test(tests, no_store_follows_a_copy_that_was_refused, 0, 2);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
