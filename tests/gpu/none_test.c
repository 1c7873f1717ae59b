/* The gpu layer of a build without CUDA. */
#include "gpu/copier.h"
#include "gpu/gpu.h"
#include "rigs/support/suite.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

/* -ENODEV is not worth a warning; a driver in the process that the build cannot use is. */
START_TEST(it_says_how_to_get_cuda_and_whether_that_matters)
{
	struct ry_gpu_sample sample;
	char reason[RY_GPU_REASON_MAX];
	ck_assert(!_i || dlopen(FAKE_DRIVER, RTLD_NOW));
	ck_assert_int_eq(ry_gpu_sample_open(&sample, true, reason), _i ? -ENOSYS : -ENODEV);
	ck_assert_ptr_nonnull(strstr(reason, "--with-cuda"));
	ck_assert_int_eq(ry_copier_prove(0, reason), _i ? -ENOSYS : -ENODEV);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("a build without CUDA");
	TCase *tests = tcase_create("stand-in");
	tcase_add_loop_test(tests, it_says_how_to_get_cuda_and_whether_that_matters, 0, 2);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
