/* A fake libcudart.so over the fake driver: what a libfabric that was built with CUDA looks up. */
#include "rigs/cuda/driver.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#pragma GCC visibility push(default)
int cudaRuntimeGetVersion(int *version);
int cudaGetDeviceCount(int *count);
int cudaMalloc(void **pointer, size_t bytes);
int cudaFree(void *pointer);
const char *cudaGetErrorString(int error);
int cudaGetDriverEntryPointByVersion(const char *name, void **call, unsigned version,
				     unsigned long long flags, int *status);
#pragma GCC visibility pop

int cudaRuntimeGetVersion(int *version)
{
	return cuDriverGetVersion(version);
}

int cudaGetDeviceCount(int *count)
{
	cuInit(0);
	return cuDeviceGetCount(count);
}

/* A thread without a context gets that of the first GPU. */
int cudaMalloc(void **pointer, size_t bytes)
{
	CUcontext context = NULL;
	if (!cuCtxGetCurrent(&context) && !context && !cuDevicePrimaryCtxRetain(&context, 0))
		cuCtxSetCurrent(context);
	return cuMemAlloc_v2((CUdeviceptr *)pointer, bytes);
}

int cudaFree(void *pointer)
{
	return cuMemFree_v2((uintptr_t)pointer);
}

const char *cudaGetErrorString(int error)
{
	const char *text;
	cuGetErrorString(error, &text);
	return text;
}

FAKE_CUDA_FORBID(cudaDeviceSynchronize)
FAKE_CUDA_FORBID(cudaFreeHost)
FAKE_CUDA_FORBID(cudaGetDevice)
FAKE_CUDA_FORBID(cudaGetErrorName)
FAKE_CUDA_FORBID(cudaHostAlloc)
FAKE_CUDA_FORBID(cudaHostRegister)
FAKE_CUDA_FORBID(cudaHostUnregister)
FAKE_CUDA_FORBID(cudaIpcCloseMemHandle)
FAKE_CUDA_FORBID(cudaIpcGetMemHandle)
FAKE_CUDA_FORBID(cudaIpcOpenMemHandle)
FAKE_CUDA_FORBID(cudaMemcpy)
FAKE_CUDA_FORBID(cudaSetDevice)

static int unsupported(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **call, unsigned version,
				     unsigned long long flags, int *status)
{
	(void)version, (void)flags;
	char second[128];
	(void)snprintf(second, sizeof(second), "%s_v2", name);
	if (!(*call = dlsym(RTLD_DEFAULT, second)) && !(*call = dlsym(RTLD_DEFAULT, name)))
		*call = unsupported;
	*status = 0;
	return CUDA_SUCCESS;
}
