/* A stand-in for libcuda.so.1 with two "GPUs" in host memory, where all work is done at once. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#define DEVICES 2

static _Thread_local CUcontext current;

static void *at(CUdeviceptr address)
{
	return (void *)(uintptr_t)address;
}

static CUresult use(const void *object)
{
	return current && object ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult release(void *object)
{
	CUresult result = use(object);
	free(object);
	return result;
}

static CUresult copy(void *to, const void *from, size_t bytes, CUstream stream)
{
	memcpy(to, from, bytes);
	return use(stream);
}

CUresult cuInit(unsigned Flags)
{
	return Flags || getenv("FAKE_CUDA_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
	*pStr = error == CUDA_ERROR_NO_DEVICE ? "no device" : "invalid value";
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
	*count = DEVICES;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
	(void)snprintf(name, (size_t)len, "fake GPU %d", dev);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
	static uint64_t contexts[DEVICES];
	*pctx = (CUcontext)&contexts[dev];
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
	current = ctx;
	return use(ctx);
}

/* Streams and events remember their context, since CUDA refuses to record across two. */
static void *create_in_context(unsigned flags, unsigned wanted)
{
	CUcontext *object = flags == wanted ? (CUcontext *)malloc(sizeof(CUcontext)) : NULL;
	if (object)
		*object = current;
	return object;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
	*phStream = create_in_context(Flags, CU_STREAM_NON_BLOCKING);
	return use(*phStream);
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
	*phEvent = create_in_context(Flags, CU_EVENT_DISABLE_TIMING);
	return use(*phEvent);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
	return *(CUcontext *)hEvent == *(CUcontext *)hStream ? CUDA_SUCCESS
							     : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventQuery(CUevent hEvent)
{
	return use(hEvent);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
	return use(hEvent && !Flags ? hStream : NULL);
}

CUresult cuStreamSynchronize(CUstream hStream)
{
	return use(hStream);
}

CUresult cuStreamDestroy(CUstream hStream)
{
	return release(hStream);
}

CUresult cuEventDestroy(CUevent hEvent)
{
	return release(hEvent);
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
	*dptr = (uintptr_t)malloc(bytesize);
	return use(at(*dptr));
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
	*pp = malloc(bytesize);
	return use(*pp);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
	return release(at(dptr));
}

CUresult cuMemFreeHost(void *p)
{
	return release(p);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream)
{
	for (size_t i = 0; i < N; i++)
		((unsigned *)at(dstDevice))[i] = ui;
	return use(hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
			   CUstream hStream)
{
	return copy(at(dstDevice), at(srcDevice), ByteCount, hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
	return copy(dstHost, at(srcDevice), ByteCount, hStream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
			   CUstream hStream)
{
	return copy(at(dstDevice), srcHost, ByteCount, hStream);
}
