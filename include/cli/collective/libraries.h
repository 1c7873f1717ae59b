/* libraries.h: the CUDA driver and NCCL, loaded at run time and never unloaded.
 * A failure ends the program. */
#pragma once

#include <cuda.h>
#include <limits.h>
#include <nccl.h>

#include "cli/collective/kernels.h"

/* cuda.h renames some of these to their current version, here and at each call alike. */
/* clang-format off */
#define RY_CUDA_CALLS(X) \
	X(cuCtxSetCurrent) X(cuCtxSynchronize) X(cuDeviceGet) X(cuDeviceGetCount) \
	X(cuDeviceGetAttribute) X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) X(cuEventCreate) \
	X(cuEventDestroy) X(cuEventQuery) X(cuEventRecord) X(cuGetErrorString) X(cuGraphDestroy) \
	X(cuGraphExecDestroy) X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphUpload) \
	X(cuInit) X(cuMemAlloc) X(cuMemAllocHost) X(cuMemFree) X(cuMemFreeHost) \
	X(cuMemcpyDtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyHtoDAsync) X(cuMemsetD32Async) \
	X(cuStreamBeginCapture) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamEndCapture) \
	X(cuStreamSynchronize) X(cuStreamWaitEvent)

#define RY_NCCL_CALLS(X) \
	X(ncclAllGather) X(ncclAllReduce) X(ncclCommDeregister) X(ncclCommDestroy) \
	X(ncclCommGetAsyncError) X(ncclCommInitRank) X(ncclCommRegister) X(ncclCommSplit) \
	X(ncclGetErrorString) X(ncclGetUniqueId) X(ncclGetVersion) X(ncclGroupEnd) \
	X(ncclGroupStart) X(ncclMemAlloc) X(ncclMemFree) X(ncclRecv) X(ncclSend)
/* clang-format on */

#define RY_POINTER_TO(function) __typeof__(function) *(function);

struct ry_bench_cuda {
	RY_CUDA_CALLS(RY_POINTER_TO)
};

struct ry_nccl {
	RY_NCCL_CALLS(RY_POINTER_TO)
};

/* Also initialises the driver, and so fails where there is no GPU. */
void ry_cuda_load(struct ry_bench_cuda *cuda);
const char *ry_cuda_error(const struct ry_bench_cuda *cuda, CUresult error);

/* `wanted` is a library or its folder; with NULL, searches the loader's path and Python's. */
void ry_nccl_find(const char *wanted, char path[PATH_MAX], char version[32]);

/* A descriptor that children inherit, and that the loader takes for a distinct library.
 * The copy is in memory, and goes with the last process that holds it. */
int ry_copy_library(const char *path);

const struct ry_kernels *ry_kernels_load(const char *path);

/* Returns the library's handle. */
void *ry_nccl_load(const char *path, struct ry_nccl *nccl);
