/* library.h: the built plugin, loaded as NCCL loads it. */
#pragma once

#include "plugin/rig/expect.h"

/* What NCCL leaves in an output before the call. */
#define RY_STALE_POINTER ((void *)&ry_plugin)
#define RY_STALE_INT 0x5a5a5a5a

extern struct ry_net_plugin ry_plugin;

/* libfabric 1.17 loses about 600 bytes for each tcp endpoint and each accepted connection. */
bool ry_libfabric_leaks(void);

/* Unless the caller chose interfaces, the plugin gets only lo. */
void ry_load(int abi);
void ry_set(const char *variable, const char *value);

/* init and finalize, under one lock as in NCCL. */
void *ry_communicator_open(void);
void ry_communicator_close(void *context);

/* One call each, with stale outputs going in. NULL means "ask again". */
void *ry_try_connect(void *context, int device, void *handle);
void *ry_try_accept(void *listener);
void *ry_try_send(void *comm, void *data, size_t size, int tag, void *region);
/* Scribbles on the arrays afterwards, since NCCL's die with the call. */
void *ry_try_receive(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions);

/* One call of test. True once the request is done or has failed. */
bool ry_has_ended(void *request, int *sizes, ry_nccl_result *result);
/* The same, for a request that must not fail. */
bool ry_is_done(void *request, int *sizes);

void *ry_region_open(void *comm, void *data, size_t size);
