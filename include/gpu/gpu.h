/* gpu.h: the little that we ask of a GPU's driver, which is loaded at run time.
 * Threads: any. Only opening and closing a sample can wait for a running kernel.
 * Errors:  0 or -errno. Nothing here logs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RY_GPU_REASON_MAX 200

/* An entry of `names`, spelt as cuda.h's macros rename it. */
#define RY_CUDA_NAME(call) RY_CUDA_QUOTE(call),
#define RY_CUDA_QUOTE(call) #call

/* Fills `table`, a struct of one function pointer for each of the NULL-terminated `names`. Returns
 * the first name that the library lacks, or NULL. */
const char *ry_bind_calls(void *library, void *table, const char *const names[]);

/* The same for CUDA's driver. Unless `may_load`, it must be in the process already. It is never
 * unloaded. Returns 0, or with a reason -ENODEV if there is no driver and -ENOSYS if it is too old.
 */
int ry_cuda_bind(void *table, const char *const names[], bool may_load,
		 char reason[static RY_GPU_REASON_MAX]);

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

/* The ordinal of the GPU that a sample would take without `may_start`, or -errno and a reason. */
int ry_gpu_current(char reason[static RY_GPU_REASON_MAX]);

struct ry_gpu_address {
	unsigned domain, bus, slot;
};

/* Where on PCI that GPU is. False if there is none. */
bool ry_gpu_in_use(struct ry_gpu_address *address);

struct ry_gpu_place {
	int device;	   /* the ordinal */
	uint64_t identity; /* Changes when other memory takes the address; 0 if that is unknown. */
};

/* -EFAULT unless the first and last page of the range, which is not empty, hold one GPU's own
 * memory. */
int ry_gpu_locate(const void *start, size_t length, struct ry_gpu_place *place);

/* Makes what NICs have written visible to the kernels of this GPU. */
int ry_gpu_flush(int device);
