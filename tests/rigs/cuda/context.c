/* The fake driver's GPUs, each with a primary context and a second one. */
#include "rigs/cuda/driver.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define GPUS 2
#define STACK_DEPTH 8

static struct CUctx_st {
	atomic_int retained, flushes;
} contexts[2 * GPUS];
static atomic_bool initialized;
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

static CUresult check_device(CUdevice device)
{
	if (!initialized)
		return CUDA_ERROR_NOT_INITIALIZED;
	return device >= 0 && device < GPUS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuInit(unsigned flags)
{
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	initialized = true;
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	*version = 13000;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	*text = error ? "refused by the fake driver" : "no error";
	return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **text)
{
	return cuGetErrorString(error, text);
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	*can = device != peer;
	return check_device(device);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return check_device(ordinal);
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *address)
{
	*device = 0;
	return *address ? check_device(0) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
	*count = GPUS;
	return check_device(0);
}

/* FAKE_CUDA_ORDERS_WRITES=first is for GPU 0 alone, and =everywhere is a GB200's answer. */
static int ordering_of(CUdevice device)
{
	const char *text = getenv("FAKE_CUDA_ORDERS_WRITES");
	if (!text || (device && !strcmp(text, "first")))
		return 0;
	return strcmp(text, "everywhere") ? 100 : 200;
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device)
{
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
		*value = 1;
		break;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
		*value = !getenv("FAKE_CUDA_CANNOT_FLUSH");
		break;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
		*value = ordering_of(device);
		break;
	case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
		*value = 0;
		break;
	case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
		*value = 0x5718; /* No machine has it. */
		break;
	case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
		*value = device + 1;
		break;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
	return check_device(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	CUresult result = check_device(device);
	if (result)
		return result;
	*context = &contexts[device];
	contexts[device].retained++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	if (check_device(device) || contexts[device].retained == 0)
		return CUDA_ERROR_INVALID_CONTEXT;
	contexts[device].retained--;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
	*flags = 0;
	*active = !check_device(device) && contexts[device].retained;
	return check_device(device);
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	*context = depth ? stack[depth - 1] : NULL;
	return check_device(0);
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	if (!context || depth == STACK_DEPTH)
		return CUDA_ERROR_INVALID_VALUE;
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	depth--;
	if (context)
		*context = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	cuCtxPopCurrent_v2(NULL);
	return context ? cuCtxPushCurrent_v2(context) : check_device(0);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device)
{
	(void)flags;
	if (check_device(device))
		return check_device(device);
	if (contexts[GPUS + device].retained)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*context = &contexts[GPUS + device];
	(*context)->retained = 1;
	return cuCtxPushCurrent_v2(*context);
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
	context->retained = 0;
	return CUDA_SUCCESS;
}

int fake_cuda_second_contexts(void)
{
	return contexts[GPUS].retained + contexts[GPUS + 1].retained;
}

bool fake_in_second_context(void)
{
	return depth && stack[depth - 1] >= contexts + GPUS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	if (!initialized)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	*device = (CUdevice)((stack[depth - 1] - contexts) % GPUS);
	return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode)
{
	static _Thread_local int current;
	int before = current;
	current = *mode;
	*mode = before;
	return CUDA_SUCCESS;
}

/* Writes are visible at once here, so all that can go wrong is a missing context. */
CUresult cuFlushGPUDirectRDMAWrites(int target, int scope)
{
	CUdevice device;
	CUresult result = target == 0 && (scope == 100 || scope == 200) ? cuCtxGetDevice(&device)
									: CUDA_ERROR_INVALID_VALUE;
	if (!result)
		contexts[device].flushes++;
	return result;
}

int fake_cuda_flushes(CUdevice device)
{
	return contexts[device].flushes;
}
