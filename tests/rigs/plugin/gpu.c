/* Allocates and exports memory with the fake CUDA driver. */
#include "rigs/plugin/gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rigs/cuda/driver.h"
#include "rigs/plugin/library.h"

#define GPUS 2

#define FAKE_CALLS(X) \
	X(cuInit) \
	X(cuDevicePrimaryCtxRetain) \
	X(cuCtxPushCurrent_v2) \
	X(cuCtxPopCurrent_v2) \
	X(cuMemAlloc_v2) \
	X(cuMemFree_v2) \
	X(cuPointerGetAttribute) \
	X(cuMemGetHandleForAddressRange) \
	X(fake_cuda_bytes)

#define FIELD(name) __typeof__(name) *(name);
static struct {
	FAKE_CALLS(FIELD)
} fake;
#define CUDA(name, ...) RY_EXPECT(fake.name(__VA_ARGS__) == CUDA_SUCCESS, #name " failed")

static bool for_senders, for_receivers;
static CUcontext contexts[GPUS];

static void *fake_call(void *library, const char *name)
{
	void *call = library ? dlsym(library, name) : NULL;
	RY_EXPECT(call, "%s", dlerror());
	return call;
}

/* Once it is loaded, whoever asks for libcuda.so.1 gets it too. */
static void start(void)
{
	const char *ends = getenv("TEST_GPU");
	if (!ends || !*ends)
		return;
	for_senders = !strcmp(ends, "senders") || !strcmp(ends, "both");
	for_receivers = !strcmp(ends, "receivers") || !strcmp(ends, "both");
	RY_EXPECT(for_senders || for_receivers || !strcmp(ends, "neither"),
		  "TEST_GPU must be senders, receivers, both or neither");

	char path[PATH_MAX];
	void *library = dlopen(ry_built("tests/rigs/cuda/.libs/libcuda.so.1", path), RTLD_NOW);
#define FIND(name) fake.name = fake_call(library, #name);
	FAKE_CALLS(FIND)
	CUDA(cuInit, 0);
	for (int gpu = 0; gpu < GPUS; gpu++)
		CUDA(cuDevicePrimaryCtxRetain, &contexts[gpu], gpu);
}

void ry_gpu_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	(void)pthread_once(&once, start);
}

bool ry_gpu_is_for(bool senders)
{
	return senders ? for_senders : for_receivers;
}

unsigned char *ry_gpu_allocate(int gpu, size_t size)
{
	CUdeviceptr start = 0;
	CUDA(cuCtxPushCurrent_v2, contexts[gpu]);
	CUDA(cuMemAlloc_v2, &start, size);
	CUDA(cuCtxPopCurrent_v2, NULL);
	return (unsigned char *)(uintptr_t)start;
}

void ry_gpu_free(unsigned char *data)
{
	CUDA(cuMemFree_v2, (uintptr_t)data);
}

int ry_gpu_export(const unsigned char *data, size_t size, size_t *offset)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	*offset = (uintptr_t)data % page;
	size_t whole = (*offset + size + page - 1) / page * page;
	CUcontext context = NULL;
	int fd = -1;
	CUDA(cuPointerGetAttribute, (void *)&context, CU_POINTER_ATTRIBUTE_CONTEXT,
	     (uintptr_t)data + size / 2);
	CUDA(cuCtxPushCurrent_v2, context);
	CUDA(cuMemGetHandleForAddressRange, &fd, (uintptr_t)data - *offset, whole,
	     CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	CUDA(cuCtxPopCurrent_v2, NULL);
	return fd;
}

bool ry_is_on_gpu(const void *data)
{
	return ry_visible(data) != data;
}

unsigned char *ry_visible(const void *data)
{
	void *bytes = fake.fake_cuda_bytes ? fake.fake_cuda_bytes(data) : NULL;
	return bytes ? bytes : (void *)data;
}
