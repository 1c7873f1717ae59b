/* gpu.h on NVIDIA's driver. */
#include "gpu/gpu.h"

#include "base/numbers.h"

#include <cuda.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

/* One of the GPU's large pages, so that it is aligned as a dma-buf must be. */
#define SAMPLE_BYTES (2 << 20)
#define ALLOCATION_ALIGNMENT 256

/* Each under the name of one version, so that drivers and headers of any age agree on it. */
/* clang-format off */
#define CALLS(X) \
	X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetAttribute) \
	X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease_v2) \
	X(cuCtxGetDevice) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) \
	X(cuThreadExchangeStreamCaptureMode) X(cuMemAlloc_v2) X(cuMemFree_v2) \
	X(cuMemGetHandleForAddressRange) X(cuPointerGetAttributes) X(cuFlushGPUDirectRDMAWrites)
/* clang-format on */

#define POINTER_TO(name) __typeof__(name) *(name);
static struct {
	CALLS(POINTER_TO)
} cuda;
static atomic_bool loaded;

static int load(bool may_load, char reason[static RY_GPU_REASON_MAX])
{
	static const char *const names[] = { CALLS(RY_CUDA_NAME) NULL };
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&lock);
	int error = loaded ? 0 : ry_cuda_bind(&cuda, names, may_load, reason);
	loaded = !error;
	pthread_mutex_unlock(&lock);
	return error;
}

static int current_device(void)
{
	CUdevice device;
	return cuda.cuCtxGetDevice(&device) ? -1 : device;
}

static int device_in_use(void)
{
	int count;
	if (cuda.cuDeviceGetCount(&count))
		return -1;
	for (int ordinal = 0; ordinal < count; ordinal++) {
		CUdevice device;
		unsigned flags;
		int active;
		if (!cuda.cuDeviceGet(&device, ordinal) &&
		    !cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) && active)
			return ordinal;
	}
	return -1;
}

/* Gives the thread a context on the device, unless it has one. */
static CUresult enter(int device, bool *retained)
{
	*retained = false;
	if (current_device() == device)
		return CUDA_SUCCESS;
	CUcontext context;
	CUresult result = cuda.cuDevicePrimaryCtxRetain(&context, device);
	if (result)
		return result;
	result = cuda.cuCtxPushCurrent_v2(context);
	if (result)
		cuda.cuDevicePrimaryCtxRelease_v2(device);
	*retained = !result;
	return result;
}

static void leave(int device, bool retained)
{
	CUcontext context;
	if (!retained)
		return;
	cuda.cuCtxPopCurrent_v2(&context);
	cuda.cuDevicePrimaryCtxRelease_v2(device);
}

static int attribute_of(int device, CUdevice_attribute attribute)
{
	int value;
	return cuda.cuDeviceGetAttribute(&value, attribute, device) ? 0 : value;
}

/* In any other mode, allocating would spoil a graph that another thread is capturing. */
static CUstreamCaptureMode swap_capture_mode(CUstreamCaptureMode mode)
{
	cuda.cuThreadExchangeStreamCaptureMode(&mode);
	return mode;
}

static CUresult allocate(struct ry_gpu_sample *sample)
{
	CUdeviceptr start;
	CUstreamCaptureMode mode = swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
	CUresult result = cuda.cuMemAlloc_v2(&start, SAMPLE_BYTES);
	if (!result) {
		sample->start = (void *)start;
		sample->length = SAMPLE_BYTES;
		if (!attribute_of(sample->device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) ||
		    cuda.cuMemGetHandleForAddressRange(&sample->dmabuf_fd, start, SAMPLE_BYTES,
						       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0))
			sample->dmabuf_fd = -1;
	}
	swap_capture_mode(mode);
	return result;
}

static int explain(const char *step, CUresult result, char reason[static RY_GPU_REASON_MAX])
{
	const char *text = NULL;
	cuda.cuGetErrorString(result, &text);
	(void)snprintf(reason, RY_GPU_REASON_MAX, "CUDA cannot %s: %s (error %d)", step,
		       text ? text : "unknown error", result);
	return -EIO;
}

/* Returns the ordinal or -errno. Initialising CUDA would bar a forked child from using it. */
static int choose_device(bool may_start, char reason[static RY_GPU_REASON_MAX])
{
	int device = current_device();
	if (device < 0)
		device = device_in_use();
	if (device >= 0)
		return device;
	if (!may_start) {
		(void)snprintf(reason, RY_GPU_REASON_MAX, "this process uses no GPU");
		return -ENODEV;
	}
	CUresult result = cuda.cuInit(0);
	return result ? explain("start", result, reason) : 0;
}

int ry_gpu_current(char reason[static RY_GPU_REASON_MAX])
{
	int error = load(false, reason);
	return error ? error : choose_device(false, reason);
}

bool ry_gpu_in_use(struct ry_gpu_address *address)
{
	char reason[RY_GPU_REASON_MAX];
	int device = ry_gpu_current(reason);
	if (device >= 0)
		*address = (struct ry_gpu_address){
			(unsigned)attribute_of(device, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
			(unsigned)attribute_of(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
			(unsigned)attribute_of(device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID),
		};
	return device >= 0;
}

/* A process may use any of its GPUs later, so only what holds for all of them counts. */
static void read_ordering(struct ry_gpu_sample *sample)
{
	int count = 0;
	sample->can_flush = sample->orders_writes = !cuda.cuDeviceGetCount(&count);
	for (int gpu = 0; gpu < count; gpu++) {
		if (!attribute_of(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED))
			continue;
		int order = attribute_of(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
		int ways =
			attribute_of(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
		sample->orders_writes &= order >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
		/* A GB200 claims full order and ignores the flush, although its PCIe and C2C paths
		 * can overtake each other. */
		sample->can_flush &= (ways & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) &&
				     order < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES;
	}
}

int ry_gpu_sample_open(struct ry_gpu_sample *sample, bool may_start,
		       char reason[static RY_GPU_REASON_MAX])
{
	int error = load(may_start, reason);
	int device = error ? error : choose_device(may_start, reason);
	if (device < 0)
		return device;
	if (!attribute_of(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)) {
		(void)snprintf(reason, RY_GPU_REASON_MAX, "GPU %d does not support it", device);
		return -EOPNOTSUPP;
	}
	*sample = (struct ry_gpu_sample){ .device = device, .dmabuf_fd = -1 };
	read_ordering(sample);
	CUresult result = enter(device, &sample->retained);
	if (!result)
		result = allocate(sample);
	if (!result)
		return 0;
	ry_gpu_sample_close(sample);
	return explain("allocate 2 MiB for a test", result, reason);
}

void ry_gpu_sample_close(struct ry_gpu_sample *sample)
{
	if (sample->dmabuf_fd >= 0)
		close(sample->dmabuf_fd);
	if (sample->start) {
		CUstreamCaptureMode mode = swap_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
		cuda.cuMemFree_v2((CUdeviceptr)sample->start);
		swap_capture_mode(mode);
	}
	leave(sample->device, sample->retained);
	*sample = (struct ry_gpu_sample){ .dmabuf_fd = -1 };
}

/* Needs no context. Managed memory moves, so no NIC can pin it. */
static bool locate_byte(uintptr_t address, struct ry_gpu_place *place)
{
	unsigned type = 0, managed = 0;
	CUpointer_attribute names[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_IS_MANAGED,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					CU_POINTER_ATTRIBUTE_BUFFER_ID };
	void *values[] = { &type, &managed, &place->device, &place->identity };
	return !cuda.cuPointerGetAttributes(sizeof(names) / sizeof(*names), names, values,
					    address) &&
	       type == CU_MEMORYTYPE_DEVICE && !managed;
}

/* NCCL rounds a buffer out to pages, but CUDA knows only the bytes that were allocated. So this
 * takes the first allocation in the part of [from, end) that shares a page with `from`. */
static bool locate_in_page(uintptr_t from, uintptr_t end, struct ry_gpu_place *place)
{
	uintptr_t page_end = (from | (uintptr_t)(getpagesize() - 1)) + 1;
	for (; from < end && from < page_end; from = (from | (ALLOCATION_ALIGNMENT - 1)) + 1)
		if (locate_byte(from, place))
			return true;
	return false;
}

int ry_gpu_locate(const void *start, size_t length, struct ry_gpu_place *place)
{
	struct ry_gpu_place first = { 0 }, last = { 0 };
	uintptr_t from = (uintptr_t)start, end = from + length;
	uintptr_t last_page = (end - 1) & -(uintptr_t)getpagesize();
	if (!loaded || end <= from || !locate_in_page(from, end, &first) ||
	    !locate_in_page(ry_max(from, last_page), end, &last) || first.device != last.device)
		return -EFAULT;
	/* Between two allocations, others could be remapped unseen. */
	*place = (struct ry_gpu_place){ first.device,
					first.identity == last.identity ? first.identity : 0 };
	return 0;
}

int ry_gpu_flush(int device)
{
	bool retained;
	if (!loaded || enter(device, &retained))
		return -ENODEV;
	CUresult result =
		cuda.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
						CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
	leave(device, retained);
	return result ? -EIO : 0;
}
