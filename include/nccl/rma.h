/* rma.h: our declaration of NCCL's ABI for GPU-initiated networking (GIN) through its host proxy,
 * versions 11 and 13, and for one-sided operations (RMA), version 14. */
#pragma once

#include "nccl/net.h"

#include <stdbool.h>

#define RY_NCCL_DEVICE_GIN_PROXY 2
#define RY_NCCL_SIGNAL_INCREMENT 1
#define RY_NCCL_SIGNAL_ADD 2
#define RY_NCCL_SIGNAL_NEVER_RESET 2 /* a flag of a registration */

struct ry_nccl_gin_config;
struct ry_nccl_rma_config;

/* All versions begin alike. As in net.h, an older signature is named after its first version. */
struct ry_nccl_rma_setup {
	const char *name;
	ry_nccl_result (*init)(void **context, uint64_t communicator_id, ry_nccl_logger logger);
	ry_nccl_result (*devices)(int *count);
	union {
		ry_nccl_result (*get_properties_v11)(int device,
						     struct ry_nccl_properties_v11 *out);
		ry_nccl_result (*get_properties)(int device, struct ry_nccl_properties_v12 *out);
	};
	ry_nccl_result (*listen)(void *context, int device, void *handle, void **listener);
	ry_nccl_result (*connect)(void *context, void *handles[], int ranks, int rank,
				  void *listener, void **group);
	union {
		ry_nccl_result (*create_context_v13)(void *group, struct ry_nccl_gin_config *config,
						     void **contexts,
						     struct ry_nccl_device_handle **device_handle);
		ry_nccl_result (*create_context)(void *group, struct ry_nccl_rma_config *config,
						 void **contexts);
	};
	union {
		ry_nccl_result (*reg_mr_v11)(void *group, void *data, size_t size, int kind,
					     uint64_t flags, void **window, void **device_window);
		ry_nccl_result (*reg_mr)(void *group, void *data, size_t size, int kind,
					 uint64_t flags, void **window);
	};
	union {
		ry_nccl_result (*reg_mr_dmabuf_v11)(void *group, void *data, size_t size, int kind,
						    uint64_t offset, int fd, uint64_t flags,
						    void **window, void **device_window);
		ry_nccl_result (*reg_mr_dmabuf)(void *group, void *data, size_t size, int kind,
						uint64_t offset, int fd, uint64_t flags,
						void **window);
	};
	ry_nccl_result (*dereg_mr)(void *group, void *window);
	ry_nccl_result (*destroy_context)(void *contexts);
	ry_nccl_result (*close_group)(void *group);
	ry_nccl_result (*close_listen)(void *listener);
};

/* And they end alike. */
struct ry_nccl_rma_polling {
	ry_nccl_result (*test)(void *group, void *request, int *done);
	ry_nccl_result (*progress)(void *contexts); /* In version 11, it takes the group. */
	ry_nccl_result (*query_last_error)(void *contexts, bool *has_error);
	ry_nccl_result (*finalize)(void *context);
};

struct ry_nccl_gin_v11 {
	struct ry_nccl_rma_setup setup;
	ry_nccl_result (*put)(void *group, uint64_t from, void *source, size_t size, uint64_t to,
			      void *target, uint32_t rank, void **request);
	ry_nccl_result (*put_signal)(void *group, uint64_t from, void *source, size_t size,
				     uint64_t to, void *target, uint32_t rank,
				     uint64_t signal_offset, void *signal_window, uint64_t value,
				     uint32_t op, void **request);
	struct ry_nccl_rma_polling polling;
};

/* GIN version 13 and RMA version 14. */
struct ry_nccl_rma {
	struct ry_nccl_rma_setup setup;
	ry_nccl_result (*put)(void *contexts, int context, uint64_t from, void *source, size_t size,
			      uint64_t to, void *target, uint32_t rank, void **request);
	union {
		ry_nccl_result (*put_signal_v13)(void *contexts, int context, uint64_t from,
						 void *source, size_t size, uint64_t to,
						 void *target, uint32_t rank,
						 uint64_t signal_offset, void *signal_window,
						 uint64_t value, uint32_t op, void **request);
		ry_nccl_result (*put_signal)(void *contexts, int context, uint64_t from,
					     void *source, size_t size, uint64_t to, void *target,
					     uint32_t rank, uint64_t signal_offset,
					     void *signal_window, uint64_t value, uint32_t op,
					     bool is_strong, void **request);
	};
	ry_nccl_result (*get)(void *contexts, int context, uint64_t from, void *remote, size_t size,
			      uint64_t to, void *local, uint32_t rank, void **request);
	ry_nccl_result (*flush)(void *contexts, int context, void *window, uint32_t rank,
				void **request);
	struct ry_nccl_rma_polling polling;
};
