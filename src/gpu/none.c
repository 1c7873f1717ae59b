/* gpu.h for a build without CUDA's headers. */
#include "gpu/gpu.h"

#include <errno.h>
#include <stdio.h>

int ry_gpu_current(char reason[static RY_GPU_REASON_MAX])
{
	int error = ry_cuda_bind(NULL, (const char *const[]){ NULL }, false, reason);
	(void)snprintf(reason, RY_GPU_REASON_MAX,
		       "this build is for host memory only; configure it again with --with-cuda");
	return error ? error : -ENOSYS;
}

int ry_gpu_sample_open(struct ry_gpu_sample *sample, bool may_start,
		       char reason[static RY_GPU_REASON_MAX])
{
	(void)sample, (void)may_start;
	return ry_gpu_current(reason);
}

void ry_gpu_sample_close(struct ry_gpu_sample *sample)
{
	(void)sample;
}

bool ry_gpu_in_use(struct ry_gpu_address *address)
{
	(void)address;
	return false;
}

int ry_gpu_locate(const void *start, size_t length, struct ry_gpu_place *place)
{
	(void)start, (void)length, (void)place;
	return -EFAULT;
}

int ry_gpu_flush(int device)
{
	(void)device;
	return -ENODEV;
}
