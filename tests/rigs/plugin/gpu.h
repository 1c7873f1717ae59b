/* gpu.h: buffers on the two GPUs of the fake CUDA driver, which only the strict provider can reach.
 * With TEST_GPU=senders, receivers or both, those ends of every link keep their buffers there.
 * With TEST_GPU=neither, the process merely uses the GPUs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Different, so that every link shows a wrong ordinal. */
#define RY_SENDERS_GPU 0
#define RY_RECEIVERS_GPU 1

/* Must come before the plugin's init, as CUDA does in a job. Does nothing without TEST_GPU. */
void ry_gpu_start(void);
bool ry_gpu_is_for(bool senders);

/* These leave the thread's context as they found it. */
unsigned char *ry_gpu_allocate(int gpu, size_t size);
void ry_gpu_free(unsigned char *data);
/* A dma-buf of the pages that hold the range. `offset` is where in it the range starts. */
int ry_gpu_export(const unsigned char *data, size_t size, size_t *offset);

bool ry_is_on_gpu(const void *data);
/* Where the test may read and write a buffer: for host memory, the pointer itself. */
unsigned char *ry_visible(const void *data);
