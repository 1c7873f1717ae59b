/* plugin.h: the plugin's life and its devices, in the newest ABI's terms.
 * Threads: any. Errors: 0 or -errno, as in engine.h. */
#pragma once

#include "engine/engine.h"
#include "nccl/net.h"

/* For the tables that NCCL looks up; everything else is hidden. */
#define RY_EXPORTED __attribute__((visibility("default")))

/* One NCCL communicator, from ABI v11. Calls from older ABIs pass NULL instead. */
struct ry_context;

/* `context` is NULL for the older ABIs, which have no finalize. */
int ry_plugin_init(struct ry_context **context, uint64_t communicator_id, int traffic_class,
		   ry_nccl_logger logger);
/* If it may be shared, what it has open is closed only once no younger communicator lives. */
void ry_plugin_finalize(struct ry_context *context, bool may_be_shared);

int ry_plugin_device_count(void);
int ry_plugin_properties(int device, struct ry_nccl_properties_v12 *properties);
int ry_plugin_fuse(const int *members, int member_count, int *device);

/* Whom the engine books listeners and comms to. */
const void *ry_plugin_owner(const struct ry_context *context);

/* The engine for this caller and device, to be given back with ry_engine_cache_put. `traffic_class`
 * counts only without a context. */
int ry_plugin_engine(struct ry_context *context, int device, int traffic_class,
		     struct ry_engine **out);
