/* calls.h: the plugin's functions in the newest ABI's form. Older ABIs adapt to these.
 * A context stands for one NCCL communicator. It is NULL before v11, which has no finalize.
 * Threads: any. */
#pragma once

#include "engine/engine.h"
#include "nccl/net.h"

ry_nccl_result ry_to_nccl(int error);
ry_nccl_result ry_nccl_missing(const char *call, const char *argument); /* Warns. */

ry_nccl_result ry_nccl_init(void **context, uint64_t communicator_id, int traffic_class,
			    ry_nccl_logger logger);
/* If it may be shared, what it has open is closed only once no younger communicator lives. */
ry_nccl_result ry_nccl_finalize(void *context, bool may_be_shared);

ry_nccl_result ry_nccl_devices(int *count);
ry_nccl_result ry_nccl_physical_devices(int *count); /* The fused ones follow them. */
struct ry_nccl_properties_v11 ry_properties_v11(const struct ry_nccl_properties_v12 *newest);
ry_nccl_result ry_nccl_properties(int device, struct ry_nccl_properties_v12 *properties);
ry_nccl_result ry_nccl_fuse(const int *members, int member_count, int *device);

ry_nccl_result ry_nccl_listen(void *context, int device, void *handle, void **listener);
/* `traffic_class` counts only without a context. */
ry_nccl_result ry_nccl_connect(void *context, int device, int traffic_class, void *handle,
			       void **comm);
ry_nccl_result ry_nccl_accept(void *listener, void **comm);
ry_nccl_result ry_nccl_close_comm(void *comm);
ry_nccl_result ry_nccl_close_listen(void *listener);

/* A context for the one-sided operations of a communicator, which needs no finalize. Returns the
 * NICs, or NULL unless the net table is in use. NCCL takes one refusal for all communicators. */
const struct ry_nic_list *ry_nccl_sibling_context(uint64_t communicator_id, void **context,
						  struct ry_settings *settings);
/* Its engine, to be given back with ry_engine_cache_put. */
int ry_nccl_one_sided_engine(void *context, int device, struct ry_engine **out);

ry_nccl_result ry_nccl_isend(void *comm, void *data, size_t size, int tag, void *region,
			     void *profile, void **request);
ry_nccl_result ry_nccl_irecv(void *comm, int count, void **data, size_t *sizes, int *tags,
			     void **regions, void **profiles, void **request);
ry_nccl_result ry_nccl_test(void *request, int *done, int *sizes);

/* Notes what the NICs can register, before any comm exists. Returns that for the start line. */
const char *ry_memory_adopt(const struct ry_nic_list *list);
struct ry_memory ry_dmabuf_memory(void *data, size_t size, uint64_t offset, int fd);
/* Checks and completes `memory`, which comes with the kind that it has if NCCL's `type` says GPU.
 */
int ry_memory_identify(int type, bool for_nic, struct ry_memory *memory);
bool ry_memory_was_freed(const struct ry_memory *memory);
ry_nccl_result ry_nccl_reg_mr(void *comm, void *data, size_t size, int kind, void **region);
ry_nccl_result ry_nccl_reg_mr_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset,
				     int fd, void **region);
ry_nccl_result ry_nccl_dereg_mr(void *comm, void *region);
ry_nccl_result ry_nccl_iflush(void *comm, int count, void **data, int *sizes, void **regions,
			      void **request);
