/* tuner.h: NCCL's tuner ABI, versions 2 to 5, for those who set NCCL_TUNER_PLUGIN=railyard.
 * Over tcp, large collectives are bound by the GPU's copies to host memory, and gain from
 * NCCL_MIN_NCHANNELS=4. But each channel's messages cost system calls, so the tuner keeps smaller
 * collectives on one or two. It never picks the algorithm or the protocol. */
#pragma once

#include "nccl/net.h"

/* The table of any version, with members named as in struct ry_nccl_net. */
struct ry_nccl_tuner {
	const char *name;
	union {
		ry_nccl_result (*init_v2)(size_t ranks, size_t hosts, ry_nccl_logger logger,
					  void **context);
		ry_nccl_result (*init)(void **context, uint64_t communicator_id, size_t ranks,
				       size_t hosts, ry_nccl_logger logger, void *nvlink_domains,
				       void *constants);
	};
	union {
		ry_nccl_result (*choose_v2)(void *context, int collective, size_t bytes,
					    int has_collnet, int has_nvls, int operations,
					    int *algorithm, int *protocol, int *channels);
		ry_nccl_result (*choose_v3)(void *context, int collective, size_t bytes,
					    int operations, float **costs, int algorithms,
					    int protocols, int *channels);
		ry_nccl_result (*choose)(void *context, int collective, size_t bytes,
					 int operations, float **costs, int algorithms,
					 int protocols, int registered, int *channels);
	};
	ry_nccl_result (*finalize)(void *context);
};
