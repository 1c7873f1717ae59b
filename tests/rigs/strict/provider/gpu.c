/* Finds the CUDA driver, and copies to and from GPU memory through it. */
#include "rigs/strict/provider/gpu.h"

#include "rigs/cuda/driver.h"
#include "rigs/strict/provider/report.h"
#include "rigs/strict/provider/wire.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_GPUS 16
#define ALLOCATION_ALIGNMENT 256

#define DRIVER_CALLS(X) \
	X(cuInit) \
	X(cuDeviceGetCount) \
	X(cuDeviceGet) \
	X(cuDevicePrimaryCtxRetain) \
	X(cuCtxPushCurrent_v2) \
	X(cuCtxPopCurrent_v2) \
	X(cuThreadExchangeStreamCaptureMode) \
	X(cuPointerGetAttributes) \
	X(cuMemHostAlloc) \
	X(cuStreamCreate) \
	X(cuStreamSynchronize) \
	X(cuMemcpyHtoDAsync_v2) \
	X(cuMemcpyDtoHAsync_v2)

#define POINTER_TO(name) __typeof__(name) *(name);
static struct {
	DRIVER_CALLS(POINTER_TO)
	POINTER_TO(fake_cuda_bytes)
} driver;
static atomic_bool loaded;

/* Never released: freeing pinned memory waits for running kernels. */
static struct copier {
	pthread_mutex_t lock;
	CUcontext context;
	CUstream stream;
	void *pinned;
} copiers[MAX_GPUS];

static void require(CUresult result, const char *call)
{
	if (result != CUDA_SUCCESS)
		strict_fail("%s failed with CUDA error %d", call, result);
}
#define CALL(name, ...) require(driver.name(__VA_ARGS__), #name)

/* Borrows the calling thread. Relaxed mode keeps our calls from spoiling, or being refused by, a
 * graph capture in any thread. Returns the mode to restore. */
static int enter(struct copier *copier)
{
	int mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	CALL(cuCtxPushCurrent_v2, copier->context);
	CALL(cuThreadExchangeStreamCaptureMode, &mode);
	return mode;
}

static void leave(int mode)
{
	CUcontext ours;
	CALL(cuThreadExchangeStreamCaptureMode, &mode);
	CALL(cuCtxPopCurrent_v2, &ours);
}

static void prepare(struct copier *copier, int ordinal)
{
	CUdevice device;
	pthread_mutex_init(&copier->lock, NULL);
	CALL(cuDeviceGet, &device, ordinal);
	CALL(cuDevicePrimaryCtxRetain, &copier->context, device);
	int mode = enter(copier);
	CALL(cuStreamCreate, &copier->stream, CU_STREAM_NON_BLOCKING);
	CALL(cuMemHostAlloc, &copier->pinned, STRICT_MAX_PAYLOAD, CU_MEMHOSTALLOC_PORTABLE);
	leave(mode);
}

static void *driver_call(void *library, const char *name)
{
	void *function = dlsym(library, name);
	if (!function)
		strict_fail("libcuda.so.1 lacks %s", name);
	return function;
}

static void load_driver(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	if (!library)
		strict_fail("STRICT_GPU needs a CUDA driver: %s", dlerror());
#define LOOK_UP(name) driver.name = driver_call(library, #name);
	DRIVER_CALLS(LOOK_UP)
	driver.fake_cuda_bytes = dlsym(library, "fake_cuda_bytes");
	CALL(cuInit, 0);
	int count = 0;
	CALL(cuDeviceGetCount, &count);
	if (count > MAX_GPUS)
		strict_fail("%d GPUs are visible, and only %d are provided for", count, MAX_GPUS);
	for (int ordinal = 0; ordinal < count; ordinal++)
		prepare(&copiers[ordinal], ordinal);
	loaded = true;
}

void strict_gpu_open_driver(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load_driver);
}

/* This query needs no context, and succeeds for memory that CUDA does not know. */
static bool query(const void *pointer, struct strict_gpu_buffer *buffer)
{
	unsigned type = 0;
	*buffer = (struct strict_gpu_buffer){ .start = pointer };
	int names[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
			CU_POINTER_ATTRIBUTE_BUFFER_ID };
	void *values[] = { &type, &buffer->ordinal, &buffer->id };
	return loaded &&
	       driver.cuPointerGetAttributes(3, names, values, (uintptr_t)pointer) ==
		       CUDA_SUCCESS &&
	       type == CU_MEMORYTYPE_DEVICE;
}

/* Registrations are rounded to pages, which an allocation may fill only in part. */
static bool query_page(const char *pointer, struct strict_gpu_buffer *buffer)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	const char *first = pointer - (uintptr_t)pointer % page;
	bool found = query(pointer, buffer);
	for (size_t offset = 0; !found && offset < page; offset += ALLOCATION_ALIGNMENT)
		found = query(first + offset, buffer);
	return found;
}

/* The middle is least likely to belong to a neighbouring allocation. */
bool strict_gpu_find(const char *start, size_t length, struct strict_gpu_buffer *buffer)
{
	return length && query_page(start, buffer) && query_page(start + length - 1, buffer) &&
	       query_page(start + length / 2, buffer);
}

void *strict_gpu_backing(const char *start, size_t length)
{
	char *first = driver.fake_cuda_bytes ? driver.fake_cuda_bytes(start) : NULL;
	return first && driver.fake_cuda_bytes(start + length - 1) == first + length - 1 ? first
											 : NULL;
}

/* The driver's word is not enough: it may call managed and cuMemCreate'd host memory
 * the device's. */
bool strict_gpu_only(const void *pointer)
{
	struct strict_gpu_buffer buffer;
	int ends[2];
	if (!query(pointer, &buffer) || pipe2(ends, O_CLOEXEC))
		return false;
	bool faults = syscall(SYS_write, ends[1], pointer, 1) < 0 && errno == EFAULT;
	close(ends[0]);
	close(ends[1]);
	return faults;
}

void strict_gpu_check_dmabuf(int fd, const void *base, size_t bytes)
{
	if (fcntl(fd, F_GETFD) < 0)
		strict_breach("dmabuf-fd", "descriptor %d is not open", fd);
	if ((uintptr_t)base % (uintptr_t)sysconf(_SC_PAGESIZE))
		strict_breach("dmabuf-range", "base_addr %p is not the start of a page", base);
	/* Only the fake driver's dma-bufs can be read, and they say what they stand for. */
	struct fake_dmabuf label;
	struct strict_gpu_buffer buffer;
	if (pread(fd, &label, sizeof(label), 0) != sizeof(label) ||
	    label.magic != FAKE_DMABUF_MAGIC)
		return;
	if (label.start != (uintptr_t)base || bytes > label.bytes)
		strict_breach("dmabuf-range", "the dma-buf holds %zu bytes at %#llx, not %zu at %p",
			      label.bytes, label.start, bytes, base);
	if (!query_page(base, &buffer) || buffer.id != label.buffer_id)
		strict_breach("gpu-stale", "the dma-buf belongs to memory that has been freed");
}

/* A real NIC would go on using the pages that were registered, and not the ones now
 * mapped there. */
static struct copier *lock_copier(const struct strict_gpu_buffer *buffer)
{
	struct strict_gpu_buffer now;
	if (!query(buffer->start, &now) || now.id != buffer->id)
		strict_breach("gpu-stale", "the GPU memory at %p was freed after it was registered",
			      buffer->start);
	pthread_mutex_lock(&copiers[buffer->ordinal].lock);
	return &copiers[buffer->ordinal];
}

void strict_gpu_store(const struct strict_gpu_buffer *buffer, void *memory, const void *from,
		      size_t length)
{
	if (!length)
		return;
	struct copier *copier = lock_copier(buffer);
	memcpy(copier->pinned, from, length);
	int mode = enter(copier);
	CALL(cuMemcpyHtoDAsync_v2, (uintptr_t)memory, copier->pinned, length, copier->stream);
	CALL(cuStreamSynchronize, copier->stream);
	leave(mode);
	pthread_mutex_unlock(&copier->lock);
}

void strict_gpu_load(const struct strict_gpu_buffer *buffer, void *to, const void *memory,
		     size_t length)
{
	if (!length)
		return;
	struct copier *copier = lock_copier(buffer);
	int mode = enter(copier);
	CALL(cuMemcpyDtoHAsync_v2, copier->pinned, (uintptr_t)memory, length, copier->stream);
	CALL(cuStreamSynchronize, copier->stream);
	leave(mode);
	memcpy(to, copier->pinned, length);
	pthread_mutex_unlock(&copier->lock);
}
