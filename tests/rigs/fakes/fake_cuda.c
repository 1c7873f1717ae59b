/* A stand-in for libcuda.so.1 with two "GPUs" in host memory, where all work is done at once. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "rigs/fakes/fake_stream.h"

#define DEVICES 2

static _Thread_local CUcontext current;
static atomic_int captures;

static void *at(CUdeviceptr address)
{
	return (void *)(uintptr_t)address;
}

static struct fake_stream *inside(void *stream_or_event)
{
	return stream_or_event;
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

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
	(void)dev;
	*pi = 132;
	return attrib == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? CUDA_SUCCESS
								  : CUDA_ERROR_INVALID_VALUE;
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
	struct fake_stream *object = flags == wanted ? calloc(1, sizeof(*object)) : NULL;
	if (object)
		object->context = current;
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
	return inside(hEvent)->context == inside(hStream)->context ? CUDA_SUCCESS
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
	return inside(hStream)->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : use(hStream);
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

CUresult cuCtxSynchronize(void)
{
	return captures ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : use(current);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
	if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL || inside(hStream)->capture)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	captures++;
	inside(hStream)->capture = calloc(1, sizeof(struct fake_graph));
	return use(inside(hStream)->capture);
}

/* A graph without branches has one node here. */
CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
	struct fake_graph *graph = inside(hStream)->capture;
	inside(hStream)->capture = NULL;
	captures--;
	graph->references = 1;
	*phGraph = (CUgraph)graph;
	return use(graph->node_count == 1 ? graph : NULL);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
				     unsigned long long flags)
{
	((struct fake_graph *)hGraph)->references++;
	*phGraphExec = (CUgraphExec)hGraph;
	return use(flags ? NULL : hGraph);
}

CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream)
{
	((struct fake_graph *)hGraphExec)->uploaded = 1;
	return use(hStream);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
	struct fake_graph *graph = (struct fake_graph *)hGraphExec;
	graph->nodes[0].run(graph->nodes[0].work);
	return use(graph->uploaded && !captures ? hStream : NULL);
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
	struct fake_graph *graph = (struct fake_graph *)hGraph;
	if (--graph->references)
		return CUDA_SUCCESS;
	graph->nodes[0].release(graph->nodes[0].work);
	return release(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
	return cuGraphDestroy((CUgraph)hGraphExec);
}
