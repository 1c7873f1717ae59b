/* gpu.h: the emulated NIC's way into GPU memory, through whichever libcuda.so.1 the process finds:
 * NVIDIA's, or the fake one in ../cuda. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct strict_gpu_buffer {
	const void *start;
	int ordinal;
	unsigned long long id;
};

/* Until this is called, no memory is the GPU's. It allocates all that copies will need, which may
 * wait for running kernels; so call it at start-up, before a kernel can be waiting for a copy. */
void strict_gpu_open_driver(void);

/* False unless the range begins and ends in pages of GPU memory. */
bool strict_gpu_find(const char *start, size_t length, struct strict_gpu_buffer *buffer);
/* The host memory behind such a range, if the driver is the fake one; or NULL. */
void *strict_gpu_backing(const char *start, size_t length);
/* Whether it is GPU memory that the CPU cannot read. */
bool strict_gpu_only(const void *pointer);

/* Breaches unless the descriptor can be a dma-buf that starts at base and has that many bytes. */
void strict_gpu_check_dmabuf(int fd, const void *base, size_t bytes);

/* These move at most STRICT_MAX_PAYLOAD bytes, and return once the bytes are in place. */
void strict_gpu_store(const struct strict_gpu_buffer *buffer, void *memory, const void *from,
		      size_t length);
void strict_gpu_load(const struct strict_gpu_buffer *buffer, void *to, const void *memory,
		     size_t length);
