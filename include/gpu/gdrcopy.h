/* gdrcopy.h: lets the CPU read and write GPU memory through NVIDIA's GDRCopy, which is loaded at
 * run time. No access waits for a kernel.
 * Threads: any. Errors: 0 or -errno. Nothing here logs. */
#pragma once

#include "gpu/gpu.h"

struct ry_gpu_mapping {
	unsigned long handle;
	char *pages; /* NULL if there is none */
	size_t bytes;
	size_t lead; /* from its first page to the memory's start */
};

/* Loads the library and opens its driver, for good. */
int ry_gdrcopy_start(char reason[static RY_GPU_REASON_MAX]);

int ry_gpu_map(void *start, size_t length, struct ry_gpu_mapping *mapping);
void ry_gpu_unmap(struct ry_gpu_mapping *mapping); /* Takes one that is all zero. */

/* An aligned word is read or written whole. */
int ry_mapping_read(const struct ry_gpu_mapping *mapping, size_t offset, void *to, size_t length);
int ry_mapping_write(const struct ry_gpu_mapping *mapping, size_t offset, const void *from,
		     size_t length);
