/* group.h: ranks of a one-sided group in one process, driven through the plugin's tables.
 * Windows are on the fake driver's first GPU, or in host memory. */
#pragma once

#include "nccl/rma.h"
#include "rigs/plugin/cases.h"

#define RY_TEST_RANKS 3

enum ry_test_table {
	RY_GIN_V11,
	RY_GIN_V13,
	RY_RMA_V14,
	RY_TEST_TABLES,
};

struct ry_test_rank {
	int index;
	void *net_context, *context, *listener, *group, *contexts;
	char handle[RY_NCCL_HANDLE_BYTES];
};

struct ry_test_window {
	unsigned char *memory;
	size_t bytes;
	void *handle;
};

/* The places are in the caller's own windows. A signal needs a window. */
struct ry_test_put {
	uint32_t rank;
	const struct ry_test_window *source, *target, *signals;
	size_t from, to, size, signal;
	uint64_t addend; /* 0 for an increment */
};

extern const struct ry_nccl_rma_setup *ry_setup;
extern const struct ry_nccl_rma_polling *ry_polling;
extern const struct ry_nccl_rma *ry_one_sided; /* NULL for version 11 */

/* With the emulated GDRCopy, unless RAILYARD_GIN is staged or TEST_GDRCOPY is "absent". */
void ry_load_table(enum ry_test_table table);
ry_nccl_result ry_try_rank_init(struct ry_test_rank *rank, int index);

void ry_rank_listen(struct ry_test_rank *rank, int index);
ry_nccl_result ry_try_rank_connect(struct ry_test_rank *rank, void **handles, int count);
void ry_ranks_open(struct ry_test_rank *ranks, int count);
void ry_ranks_close(struct ry_test_rank *ranks, int count);

/* Blank; but all zero with `flags`, which are NCCL's for signals. */
struct ry_test_window ry_window_new(const struct ry_test_rank *rank, bool on_gpu, size_t bytes,
				    uint64_t flags);
ry_nccl_result ry_try_window(const struct ry_test_rank *rank, struct ry_test_window *window,
			     uint64_t flags);
void ry_window_free(const struct ry_test_rank *rank, struct ry_test_window *window);
/* As a kernel would see it. */
uint64_t ry_signal_value(const struct ry_test_window *window, size_t offset);

ry_nccl_result ry_try_put(const struct ry_test_rank *rank, struct ry_test_put put, void **request);
void *ry_put(const struct ry_test_rank *rank, struct ry_test_put put);
/* One pass of each, which must not fail. Returns true, to stand in a condition. */
bool ry_ranks_progress(const struct ry_test_rank *ranks, int count);
/* Clears a request that is done. */
bool ry_is_over(const struct ry_test_rank *rank, void **request);
/* Polls them all until this one fails. */
ry_nccl_result ry_await_error(const struct ry_test_rank *ranks, int count, int index);

int ry_run_one_sided_cases(const char *name, const struct ry_case *cases, int count);
