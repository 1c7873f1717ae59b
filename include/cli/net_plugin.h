/* net_plugin.h: loads any NCCL net plugin, and calls it the same way whatever its ABI version.
 * The calls that are alike in all versions are made through its table.
 * Arguments, outputs and results pass through untouched, so a plugin's faults stay visible.
 * The one exception is a size that an old ABI's `int` cannot hold: RY_NCCL_INVALID_ARGUMENT.
 * Threads: any; nothing here changes after loading. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "nccl/net.h"

#define RY_OWN_LIBRARY "libnccl-net-railyard.so"
#define RY_NET_ABI_OLDEST 6
#define RY_NET_ABI_NEWEST 12
#define RY_NET_ABI_HIGHEST_FOUND 0
#define RY_NET_ERROR_BYTES 1024
#define RY_NET_MAX_GROUP 64

struct ry_net_plugin {
	void *library;
	int abi;
	struct ry_nccl_net table; /* a copy, in which what `abi` lacks is NULL */
};

/* The Railyard library that belongs to the running program, or NULL: in its build tree, in ../lib
 * of an install that was moved, or where it was configured to be installed. For one thread. */
const char *ry_net_own_library(void);

/* `name` is a path, a library's name, or NAME for libnccl-net-NAME.so. 0, or -1 with `error`. */
int ry_net_load(struct ry_net_plugin *plugin, const char *name, int abi,
		char error[RY_NET_ERROR_BYTES]);
/* For a table that is part of this program. */
void ry_net_use_table(struct ry_net_plugin *plugin, const void *table, int abi);

/* NCCL's name for a result, such as "ncclRemoteError". */
const char *ry_net_result_name(ry_nccl_result result);

/* For a caller whose logger shows warnings: the plugin then does not repeat them on stderr. */
void ry_net_show_warnings(void);

/* Before version 11 there are no contexts: init leaves `*context` alone, and finalize does
 * nothing. */
ry_nccl_result ry_net_init(const struct ry_net_plugin *plugin, void **context,
			   uint64_t communicator_id, ry_nccl_logger logger);
ry_nccl_result ry_net_finalize(const struct ry_net_plugin *plugin, void *context);

/* Fields that the ABI lacks get the values that NCCL assumes. A field that the plugin should
 * have written and did not holds bytes of 0xa5. */
ry_nccl_result ry_net_properties(const struct ry_net_plugin *plugin, int device,
				 struct ry_nccl_properties_v12 *properties);

/* How many devices makeVDevice takes; 1 if the plugin has none. */
int ry_net_most_fused(const struct ry_net_plugin *plugin);
/* For no more members than that, and only if that is above 1. */
ry_nccl_result ry_net_fuse(const struct ry_net_plugin *plugin,
			   const struct ry_nccl_members_v12 *members, int *device);

ry_nccl_result ry_net_listen(const struct ry_net_plugin *plugin, void *context, int device,
			     void *handle, void **listener);
ry_nccl_result ry_net_connect(const struct ry_net_plugin *plugin, void *context, int device,
			      void *handle, void **comm);
ry_nccl_result ry_net_accept(const struct ry_net_plugin *plugin, void *listener, void **comm);

ry_nccl_result ry_net_reg_mr(const struct ry_net_plugin *plugin, void *comm, void *data,
			     size_t size, int kind, void **region);

ry_nccl_result ry_net_isend(const struct ry_net_plugin *plugin, void *comm, void *data, size_t size,
			    int tag, void *region, void **request);
/* `count` is at most RY_NET_MAX_GROUP. */
ry_nccl_result ry_net_irecv(const struct ry_net_plugin *plugin, void *comm, int count, void **data,
			    size_t *sizes, int *tags, void **regions, void **request);
