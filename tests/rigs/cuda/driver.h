/* driver.h: the part of CUDA's driver interface that the fake libcuda.so.1 has. The names, types
 * and values are those of NVIDIA's, so that the tests build without its headers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

typedef int CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;

struct fake_2d_side {
	size_t x, y;
	int memory_type;
	const void *host;
	CUdeviceptr device;
	void *array;
	size_t pitch;
};

typedef struct {
	struct fake_2d_side from, to;
	size_t width, height;
} CUDA_MEMCPY2D;

typedef struct {
	int type, id, flags;
} CUmemAccessDesc;

enum {
	CUDA_SUCCESS = 0,
	CUDA_ERROR_INVALID_VALUE = 1,
	CUDA_ERROR_OUT_OF_MEMORY = 2,
	CUDA_ERROR_NOT_INITIALIZED = 3,
	CUDA_ERROR_INVALID_DEVICE = 101,
	CUDA_ERROR_INVALID_CONTEXT = 201,
	CUDA_ERROR_NOT_FOUND = 500,
	CUDA_ERROR_NOT_READY = 600,
	CUDA_ERROR_ILLEGAL_ADDRESS = 700,
	CUDA_ERROR_NOT_SUPPORTED = 801,

	CU_DEVICE_ATTRIBUTE_PCI_BUS_ID = 33,
	CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID = 34,
	CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID = 50,
	CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED = 116,
	CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 117,
	CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
	CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124,

	CU_POINTER_ATTRIBUTE_CONTEXT = 1,
	CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
	CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
	CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
	CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
	CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
	CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,

	CU_MEMORYTYPE_DEVICE = 2,
	CU_MEM_LOCATION_TYPE_HOST_NUMA = 3,
	CU_MEMHOSTALLOC_PORTABLE = 1,
	CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
	CU_STREAM_NON_BLOCKING = 1,
	CU_STREAM_CAPTURE_MODE_RELAXED = 2,
};

#pragma GCC visibility push(default)
CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorString(CUresult error, const char **text);
CUresult cuGetErrorName(CUresult error, const char **text);
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *address);
CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device);
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active);
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuCtxDestroy_v2(CUcontext context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext *context);
CUresult cuCtxGetDevice(CUdevice *device);
CUresult cuThreadExchangeStreamCaptureMode(int *mode);
CUresult cuFlushGPUDirectRDMAWrites(int target, int scope);

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes);
CUresult cuMemFree_v2(CUdeviceptr pointer);
CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags);
CUresult cuMemFreeHost(void *pointer);
CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr pointer);
CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values,
				CUdeviceptr pointer);
CUresult cuPointerSetAttribute(const void *value, int attribute, CUdeviceptr pointer);
CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr pointer);
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr start, size_t bytes, int type,
				       unsigned long long flags);
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes);
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes);

/* Virtual memory, only of the host. FAKE_CUDA_LACKS_NUMA refuses it, as some containers do. */
CUresult cuMemCreate(unsigned long long *pages, size_t bytes, const void *properties,
		     unsigned long long flags);
CUresult cuMemRelease(unsigned long long pages);
CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags);
CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes);
CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, unsigned long long pages,
		  unsigned long long flags);
CUresult cuMemUnmap(CUdeviceptr start, size_t bytes);
CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc *users,
			size_t count);

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamDestroy_v2(CUstream stream);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream);
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream);

/* These work only in a second context, where nothing can wait for the application's kernels. */
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream);
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *lengths, size_t count,
			       void *attributes, size_t *first_with_each, size_t attribute_count,
			       CUstream stream);
CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr to, unsigned long long value,
				 unsigned flags);
CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr to, unsigned value, unsigned flags);
CUresult cuStreamQuery(CUstream stream);

/* Every kernel is the plugin's waiting one. Small uploads of one row wait beside it if the CPU can
 * read their source. So do all batches of uploads with FAKE_CUDA_TAKES_TURNS=batches, and with any
 * other value all copies. */
CUresult cuModuleLoadData(void **module, const void *text);
CUresult cuModuleUnload(void *module);
CUresult cuModuleGetFunction(void **function, void *module, const char *name);
CUresult cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
			unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
			CUstream stream, void **arguments, void **extra);

/* Only the fake driver has these. */
int fake_cuda_second_contexts(void);
/* What a kernel would see at a GPU pointer, or NULL for any other pointer. */
void *fake_cuda_bytes(const void *pointer);
/* Puts new, zeroed pages under an allocation's addresses, as cuMemUnmap and cuMemMap would. */
CUresult fake_cuda_remap(CUdeviceptr start);
/* The calls of cuFlushGPUDirectRDMAWrites so far. */
int fake_cuda_flushes(CUdevice device);
/* The calls so far that have queued uploads. */
int fake_cuda_upload_calls(void);
/* Mappings of virtual memory, and reserved ranges. */
int fake_cuda_mappings(void);
/* From now on no stream does anything more, and each says that it has failed. */
void fake_cuda_fault(void);
#pragma GCC visibility pop

/* NULL unless the whole range is in one allocation, and the thread has a context. */
char *fake_hidden_bytes(CUdeviceptr pointer, size_t bytes);
/* Where the CPU finds the bytes of a mapping that only GPUs may use; NULL for any other pointer. */
char *fake_aliased_bytes(CUdeviceptr pointer);
bool fake_in_second_context(void);

/* A call that libfabric looks up, and must never make for us: most could wait for a kernel. */
#define FAKE_CUDA_FORBID(name) \
	__attribute__((visibility("default"))) void name(void); \
	void name(void) \
	{ \
		(void)fputs("fake CUDA: " #name " is forbidden\n", stderr); \
		abort(); \
	}

/* What a read of one of the fake driver's dma-bufs yields. */
#define FAKE_DMABUF_MAGIC 0x66616b6562756621ULL
struct fake_dmabuf {
	unsigned long long magic, buffer_id;
	CUdeviceptr start;
	size_t bytes;
};
