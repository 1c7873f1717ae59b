/* kernels.h: the one-sided patterns, which kernels.cu holds. NCCL's device interface changes with
 * each release, so they are compiled when they are run. Counts and offsets are in elements. */
#ifndef RY_KERNELS_H
#define RY_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RY_POISON UINT32_C(0xdeadbeef)

/* A token is 7,168 values of 16 bits, and goes to 8 of 256 experts. */
#define RY_TOKENS 128
#define RY_TOKEN_ELEMENTS 3584
#define RY_CHOICES 8
#define RY_EXPERT_COUNT 256
/* They differ, so that errors do not cancel, and their sum is odd, so that no bit is lost. */
#define RY_WEIGHT(choice) ((choice) ? 2 * (choice) + 1 : 2)

#define RY_KERNEL_BATCH 128

struct ry_kernel_setup {
	void *nccl_library, *comm, *stream;
	int rank, ranks;
	bool has_gin, puts_from_host;
	uint32_t *input, *output; /* from ncclMemAlloc */
	size_t input_bytes, output_bytes;
};

/* Iteration i reads the input from shifts[i], and writes the output from i * slot. */
struct ry_kernel_batch {
	size_t count, slot;
	unsigned iterations;
	unsigned shifts[RY_KERNEL_BATCH];
};

/* All ranks make the same calls. Each returns NULL, or why it failed. */
struct ry_kernels {
	const char *(*open)(const struct ry_kernel_setup *setup, void **state);
	const char *(*connect)(void *state); /* once all have opened */
	/* In the order of the patterns. These only queue their work. */
	const char *(*run[4])(void *state, const struct ry_kernel_batch *batch);
	const char *(*close)(void *state);
};

#endif
