/* rma_calls.h: setting up and ending one-sided groups for NCCL. Threads: any. */
#pragma once

#include "nccl/rma.h"
#include "nccl/stand_in.h"

/* NCCL's group, and also each of its sets of contexts: they all share one order. */
struct ry_nccl_group {
	struct ry_rma_group *rma;
	struct ry_engine *engine;
	bool is_staged;
	struct ry_stand_in stand_in;
};

ry_nccl_result ry_nccl_gin_init(void **context, uint64_t communicator_id, ry_nccl_logger logger);
ry_nccl_result ry_nccl_rma_init(void **context, uint64_t communicator_id, ry_nccl_logger logger);
ry_nccl_result ry_nccl_rma_properties(int device, struct ry_nccl_properties_v12 *properties);
ry_nccl_result ry_nccl_rma_listen(void *context, int device, void *handle, void **listener);
ry_nccl_result ry_nccl_rma_connect(void *context, void *handles[], int ranks, int rank,
				   void *listener, void **group);
ry_nccl_result ry_nccl_rma_close_listen(void *listener);
ry_nccl_result ry_nccl_rma_close(void *group);

/* `memory` comes with the kind that it has if NCCL's `type` says GPU. */
ry_nccl_result ry_nccl_rma_register(struct ry_nccl_group *group, int type, struct ry_memory memory,
				    uint64_t flags, void **window);
ry_nccl_result ry_nccl_rma_deregister(void *group, void *window);
