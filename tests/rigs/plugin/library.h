/* library.h: the built plugin, loaded as NCCL loads it. */
#pragma once

#include "rigs/plugin/expect.h"

/* What NCCL leaves in an output before the call. */
#define RY_STALE_POINTER ((void *)&ry_plugin)
#define RY_STALE_INT 0x5a5a5a5a

extern struct ry_net_plugin ry_plugin;

/* The path of a file of the build tree. */
const char *ry_built(const char *file, char path[PATH_MAX]);

/* Unless the caller chose interfaces, the plugin gets only lo. */
void ry_load(int abi);
void ry_unload(void);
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
/* Tests until the request is done or has failed. */
ry_nccl_result ry_outcome(void *request, int *sizes);

struct ry_nccl_properties_v12 ry_first_device(void);
/* The device that makeVDevice makes of the first few; device 0 itself for a count of 1. */
int ry_fuse_first(int count);

/* As NCCL does: GPU memory goes as a dma-buf if the device takes one, closed straight after. */
ry_nccl_result ry_try_region(void *comm, void *data, size_t size, void **region);
ry_nccl_result ry_try_dmabuf(void *comm, void *data, size_t size, void **region);
/* The same, for a registration that must not fail. */
void *ry_region_open(void *comm, void *data, size_t size);

/* NULL means "flushed already". The second waits. */
void *ry_start_flush(void *comm, int count, void **data, int *sizes, void **regions);
ry_nccl_result ry_flush_and_wait(void *comm, int count, void **data, int *sizes, void **regions);
