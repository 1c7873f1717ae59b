/* The fake driver's virtual memory. A mapping faults until the host is given access to it. */
#include "rigs/cuda/driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

struct mapping {
	struct mapping *next;
	CUdeviceptr start;
	size_t bytes;
	char *hidden;
	bool is_for_host;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mapping *mappings;
static atomic_int count_in_use;

int fake_cuda_mappings(void)
{
	return count_in_use;
}

CUresult cuMemCreate(unsigned long long *pages, size_t bytes, const void *properties,
		     unsigned long long flags)
{
	if (!properties || flags || bytes % (2 << 20) || getenv("FAKE_CUDA_LACKS_NUMA"))
		return CUDA_ERROR_INVALID_VALUE;
	int fd = memfd_create("fake-pages", MFD_CLOEXEC);
	*pages = fd;
	return fd < 0 || ftruncate(fd, (off_t)bytes) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemRelease(unsigned long long pages)
{
	return close((int)pages) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t bytes, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	(void)alignment, (void)hint, (void)flags;
	void *range = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (range == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*start = (uintptr_t)range;
	count_in_use++;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes)
{
	count_in_use--;
	return munmap((void *)start, bytes) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, unsigned long long pages,
		  unsigned long long flags)
{
	if (offset || flags ||
	    mmap((void *)start, bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, (int)pages, 0) ==
		    MAP_FAILED)
		return CUDA_ERROR_INVALID_VALUE;
	struct mapping *made = malloc(sizeof(*made));
	char *hidden = mmap(NULL, bytes, PROT_READ, MAP_SHARED, (int)pages, 0);
	if (!made || hidden == MAP_FAILED)
		abort();
	pthread_mutex_lock(&lock);
	*made = (struct mapping){ mappings, start, bytes, .hidden = hidden };
	mappings = made;
	pthread_mutex_unlock(&lock);
	count_in_use++;
	return CUDA_SUCCESS;
}

/* With the lock held. */
static struct mapping **find(CUdeviceptr pointer)
{
	struct mapping **at = &mappings;
	while (*at && pointer - (*at)->start >= (*at)->bytes)
		at = &(*at)->next;
	return at;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t bytes)
{
	pthread_mutex_lock(&lock);
	struct mapping **at = find(start), *found = *at && (*at)->bytes == bytes ? *at : NULL;
	if (found)
		*at = found->next;
	pthread_mutex_unlock(&lock);
	if (!found)
		return CUDA_ERROR_INVALID_VALUE;
	mprotect((void *)start, bytes, PROT_NONE);
	munmap(found->hidden, bytes);
	free(found);
	count_in_use--;
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc *users, size_t count)
{
	pthread_mutex_lock(&lock);
	struct mapping *found = *find(start);
	for (size_t i = 0; found && i < count; i++)
		found->is_for_host |= users[i].type == CU_MEM_LOCATION_TYPE_HOST_NUMA;
	if (found && found->is_for_host)
		mprotect((void *)start, bytes, PROT_READ | PROT_WRITE);
	pthread_mutex_unlock(&lock);
	return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

char *fake_aliased_bytes(CUdeviceptr pointer)
{
	pthread_mutex_lock(&lock);
	const struct mapping *found = *find(pointer);
	char *bytes =
		found && !found->is_for_host ? found->hidden + (pointer - found->start) : NULL;
	pthread_mutex_unlock(&lock);
	return bytes;
}
