/* The kernel's clock, random numbers and memory. */
#include "base/system.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>

#define CACHE_LINE 64

uint64_t ry_now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * RY_SECOND + (uint64_t)time.tv_nsec;
}

void ry_sleep(uint64_t nanoseconds)
{
	struct timespec time = { (time_t)(nanoseconds / RY_SECOND),
				 (long)(nanoseconds % RY_SECOND) };
	nanosleep(&time, NULL);
}

uint64_t ry_random(void)
{
	uint64_t value = ry_now(); /* Where a sandbox forbids the call, no two are alike even so. */
	(void)!getrandom(&value, sizeof(value), 0);
	return value ? value : 1;
}

void *ry_allocate(size_t bytes)
{
	void *memory;
	if (posix_memalign(&memory, CACHE_LINE, bytes))
		return NULL;
	return memset(memory, 0, bytes);
}

void *ry_map_pages(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (pages == MAP_FAILED)
		return NULL;
	/* A huge page would make 2 MiB resident at the first touch. */
	madvise(pages, bytes, MADV_NOHUGEPAGE);
	return pages;
}

void ry_unmap_pages(void *pages, size_t bytes)
{
	if (pages)
		munmap(pages, bytes);
}
