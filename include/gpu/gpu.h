/* gpu.h: the little that the plugin asks of a GPU's driver, which is loaded at run time.
 * Threads: any. Only opening and closing a sample can wait for a running kernel.
 * Errors:  0 or -errno. Nothing here logs. */
#pragma once

#include "gpu/driver.h"

#include <stddef.h>
#include <stdint.h>

/* A small allocation to try registrations with, and what the process's GPUs can do. */
struct ry_gpu_sample {
	void *start;
	size_t length;
	int device;
	int dmabuf_fd;	    /* -1 if the driver exports none */
	bool can_flush;	    /* ry_gpu_flush works. */
	bool orders_writes; /* Kernels see a NIC's finished writes without a flush. */
	bool retained;	    /* private to this layer */
};

/* Takes the calling thread's GPU, or else one that the process uses. Where it uses none, takes the
 * first if `may_start`, and otherwise returns -ENODEV: a context costs hundreds of megabytes.
 * On failure, `reason` says why. The same thread must close the sample. */
int ry_gpu_sample_open(struct ry_gpu_sample *sample, bool may_start,
		       char reason[static RY_GPU_REASON_MAX]);
void ry_gpu_sample_close(struct ry_gpu_sample *sample);

struct ry_gpu_place {
	int device;	   /* the ordinal */
	uint64_t identity; /* Changes when other memory takes the address; 0 if that is unknown. */
};

/* -EFAULT unless the first and last page of the range, which is not empty, hold one GPU's own
 * memory. */
int ry_gpu_locate(const void *start, size_t length, struct ry_gpu_place *place);

/* Makes what NICs have written visible to the kernels of this GPU. */
int ry_gpu_flush(int device);
