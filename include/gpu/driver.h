/* driver.h: the calls into CUDA's driver, for this layer's files only. */
#pragma once

#include "gpu/gpu.h"

#include <cuda.h>

/* Each under the name of one version, so that drivers and headers of any age agree on it. */
/* clang-format off */
#define RY_CUDA_CALLS(X) \
	X(cuInit) \
	X(cuGetErrorString) \
	X(cuDeviceGet) \
	X(cuDeviceGetCount) \
	X(cuDeviceGetAttribute) \
	X(cuDevicePrimaryCtxGetState) \
	X(cuDevicePrimaryCtxRetain) \
	X(cuDevicePrimaryCtxRelease_v2) \
	X(cuCtxGetDevice) \
	X(cuCtxPushCurrent_v2) \
	X(cuCtxPopCurrent_v2) \
	X(cuThreadExchangeStreamCaptureMode) \
	X(cuMemAlloc_v2) \
	X(cuMemFree_v2) \
	X(cuMemGetHandleForAddressRange) \
	X(cuPointerGetAttributes) \
	X(cuFlushGPUDirectRDMAWrites)
/* clang-format on */

#define RY_CUDA_POINTER(name) __typeof__(name) *(name);
struct ry_cuda {
	RY_CUDA_CALLS(RY_CUDA_POINTER)
};

/* Finds the driver in the process, or loads it if `may_load`. Returns 0, or with a reason -ENODEV
 * if it is not there and -ENOSYS if it is too old. It is never unloaded. */
int ry_cuda_load(bool may_load, char reason[static RY_GPU_REASON_MAX]);

/* NULL until it was loaded. */
const struct ry_cuda *ry_cuda(void);
