/* The fake driver's memory: the address that it hands out faults, and the bytes live elsewhere. */
#include "rigs/cuda/driver.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct allocation {
	struct allocation *next;
	CUdeviceptr pages, start;
	size_t mapped, bytes;
	char *hidden;
	unsigned long long id;
	CUcontext context;
	CUdevice device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;
static unsigned long long last_id;

static size_t whole_pages(size_t bytes)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	return (bytes + page - 1) / page * page;
}

/* A copy of the allocation whose pages hold the pointer; all zero if there is none. */
static struct allocation holder_of(CUdeviceptr pointer)
{
	pthread_mutex_lock(&lock);
	const struct allocation *at = allocations;
	while (at && pointer - at->pages >= at->mapped)
		at = at->next;
	struct allocation found = at ? *at : (struct allocation){ 0 };
	pthread_mutex_unlock(&lock);
	return found;
}

/* The real driver disowns the rest of an allocation's pages. */
static struct allocation owner_of(CUdeviceptr pointer)
{
	struct allocation holder = holder_of(pointer);
	return pointer - holder.start < holder.bytes ? holder : (struct allocation){ 0 };
}

static CUresult check_context(void)
{
	CUdevice device;
	return cuCtxGetDevice(&device);
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes)
{
	struct allocation made = { .bytes = bytes };
	CUresult result = bytes ? cuCtxGetDevice(&made.device) : CUDA_ERROR_INVALID_VALUE;
	if (result)
		return result;
	cuCtxGetCurrent(&made.context);
	/* The real driver packs small allocations, so they can start in the middle of a page. */
	size_t offset = bytes < (1 << 20) && bytes != whole_pages(bytes) ? 512 : 0;
	size_t size = made.mapped = whole_pages(offset + bytes);
	struct allocation *allocation = malloc(sizeof(*allocation));
	char *pages = allocation
			      ? mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
			      : MAP_FAILED;
	if (pages == MAP_FAILED) {
		free(allocation);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	made.hidden = pages;
	mprotect(made.hidden, size, PROT_READ | PROT_WRITE);
	made.pages = (uintptr_t)pages + size;
	*pointer = made.start = made.pages + offset;
	pthread_mutex_lock(&lock);
	made.id = ++last_id;
	made.next = allocations;
	*allocation = made;
	allocations = allocation;
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
	pthread_mutex_lock(&lock);
	struct allocation **at = &allocations;
	while (*at && (*at)->start != pointer)
		at = &(*at)->next;
	struct allocation *found = *at;
	if (found)
		*at = found->next;
	pthread_mutex_unlock(&lock);
	if (!found)
		return CUDA_ERROR_INVALID_VALUE;
	munmap(found->hidden, 2 * found->mapped);
	free(found);
	return CUDA_SUCCESS;
}

CUresult fake_cuda_remap(CUdeviceptr start)
{
	pthread_mutex_lock(&lock);
	struct allocation *at = allocations;
	while (at && at->start != start)
		at = at->next;
	if (at) {
		at->id = ++last_id;
		memset(at->hidden, 0, at->mapped);
	}
	pthread_mutex_unlock(&lock);
	return at ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void *fake_cuda_bytes(const void *pointer)
{
	struct allocation holder = holder_of((uintptr_t)pointer);
	return holder.id ? holder.hidden + ((uintptr_t)pointer - holder.pages) : NULL;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
	(void)flags;
	if (check_context())
		return check_context();
	*pointer = malloc(bytes);
	return *pointer ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *pointer)
{
	free(pointer);
	return CUDA_SUCCESS;
}

static CUresult describe(const struct allocation *of, int attribute, void *value)
{
	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = of->context;
		break;
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned *)value = of->id ? CU_MEMORYTYPE_DEVICE : 0;
		break;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)value = of->id;
		break;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(bool *)value = false;
		break;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = of->id ? of->device : -2;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(CUdeviceptr *)value = of->start;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = of->bytes;
		break;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr pointer)
{
	struct allocation holder = owner_of(pointer);
	return holder.id ? describe(&holder, attribute, value) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttributes(unsigned count, int *attributes, void **values, CUdeviceptr pointer)
{
	struct allocation holder = owner_of(pointer);
	CUresult result = CUDA_SUCCESS;
	for (unsigned i = 0; i < count && !result; i++)
		result = describe(&holder, attributes[i], values[i]);
	return result;
}

CUresult cuPointerSetAttribute(const void *value, int attribute, CUdeviceptr pointer)
{
	(void)value;
	bool valid = attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && holder_of(pointer).id;
	return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *bytes, CUdeviceptr pointer)
{
	struct allocation holder = owner_of(pointer);
	if (start)
		*start = holder.start;
	if (bytes)
		*bytes = holder.bytes;
	return holder.id ? check_context() : CUDA_ERROR_NOT_FOUND;
}

char *fake_hidden_bytes(CUdeviceptr pointer, size_t bytes)
{
	struct allocation holder = holder_of(pointer);
	size_t offset = pointer - holder.pages;
	bool valid = holder.id && bytes <= holder.mapped - offset && !check_context();
	return valid ? holder.hidden + offset : NULL;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr start, size_t bytes, int type,
				       unsigned long long flags)
{
	(void)flags;
	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || start != whole_pages(start) || !bytes ||
	    bytes != whole_pages(bytes) || !fake_hidden_bytes(start, bytes))
		return CUDA_ERROR_INVALID_VALUE;
	const struct fake_dmabuf label = { FAKE_DMABUF_MAGIC, holder_of(start).id, start, bytes };
	int fd = memfd_create("fake-dmabuf", MFD_CLOEXEC);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (pwrite(fd, &label, sizeof(label), 0) != sizeof(label) || ftruncate(fd, (off_t)bytes)) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*(int *)handle = fd;
	return CUDA_SUCCESS;
}
