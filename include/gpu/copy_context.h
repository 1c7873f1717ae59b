/* copy_context.h: the CUDA context in which the copiers of one GPU work, and the driver's calls. */
#pragma once

#include "gpu/copier.h"

#include <cuda.h>

#define RY_BUILT_FOR_BATCHES (CUDA_VERSION >= 12080)

/* cuda.h declares only the newest, whose arguments differ between releases. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);

/* clang-format off */
#define RY_COPY_CALLS(X) \
	X(cuCtxCreate_v2) X(cuCtxDestroy_v2) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) \
	X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease_v2) X(cuGetErrorString) \
	X(cuThreadExchangeStreamCaptureMode) X(cuMemAlloc_v2) X(cuMemFree_v2) X(cuMemHostAlloc) \
	X(cuMemFreeHost) X(cuStreamCreate) X(cuStreamDestroy_v2) X(cuStreamSynchronize) \
	X(cuStreamQuery) X(cuDeviceGetAttribute) X(cuMemCreate) X(cuMemRelease) X(cuMemMap) \
	X(cuMemUnmap) X(cuMemSetAccess) X(cuMemAddressReserve) X(cuMemAddressFree) \
	X(cuMemcpyDtoHAsync_v2) X(cuMemcpy2DAsync_v2) X(cuStreamWriteValue64_v2) \
	X(cuStreamWriteValue32_v2) X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) \
	X(cuLaunchKernel)
/* clang-format on */

#define RY_COPY_POINTER(name) __typeof__(name) *(name);
extern struct ry_copy_calls {
	RY_COPY_CALLS(RY_COPY_POINTER)
} ry_cu;

/* cuMemcpyBatchAsync_v2, or NULL before CUDA 13. */
extern CUresult (*ry_cu_batch)(CUdeviceptr *to, CUdeviceptr *from, size_t *lengths, size_t count,
			       void *attributes, size_t *first_with_each, size_t attribute_count,
			       CUstream stream);

/* Makes a context current until the matching leave. In any capture mode but the relaxed one, our
 * calls would spoil a graph that another thread is capturing. */
static inline CUstreamCaptureMode ry_context_enter(CUcontext context)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	ry_cu.cuThreadExchangeStreamCaptureMode(&mode);
	ry_cu.cuCtxPushCurrent_v2(context);
	return mode;
}

static inline void ry_context_leave(CUstreamCaptureMode mode)
{
	CUcontext context;
	ry_cu.cuCtxPopCurrent_v2(&context);
	ry_cu.cuThreadExchangeStreamCaptureMode(&mode);
}

struct ry_pinned {
	void *start;
	size_t to_alias; /* how much further on its second mapping is, or 0 */
};

/* These need a current context. Close it after a failure too. */
CUresult ry_pinned_open(int device, size_t bytes, bool with_alias, struct ry_pinned *pinned);
void ry_pinned_close(const struct ry_pinned *pinned);

struct ry_copy_method {
	int device;
	CUcontext context;
	bool batches_uploads;
};

int ry_copier_open_for(const struct ry_copy_method *method, size_t bytes, struct ry_copier **out,
		       void **memory);
