/* Loads the built plugin, and checks the outputs of each call. */
#include "rigs/plugin/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rigs/plugin/gpu.h"
#include "rigs/plugin/log.h"
#include "rigs/plugin/payload.h"
#include "rigs/support/leaks.h"

struct ry_net_plugin ry_plugin;

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;

const char *ry_built(const char *file, char path[PATH_MAX])
{
	const char *build = getenv("TEST_BUILD_DIR");
	RY_EXPECT(build, "set TEST_BUILD_DIR to the folder in which Railyard was built");
	(void)snprintf(path, PATH_MAX, "%s/%s", build, file);
	return path;
}

void ry_unload(void)
{
	if (ry_plugin.library)
		dlclose(ry_plugin.library);
	memset(&ry_plugin, 0, sizeof(ry_plugin));
}

void ry_set(const char *variable, const char *value)
{
	RY_EXPECT(!setenv(variable, value, 1), "cannot set %s", variable);
}

void ry_load(int abi)
{
	if (!getenv("NCCL_SOCKET_IFNAME"))
		ry_set("NCCL_SOCKET_IFNAME", "=lo");
	/* A sanitized library would break other programs, the symbolizer among them. */
	(void)unsetenv("LD_PRELOAD");
	ry_gpu_start();
	char path[PATH_MAX], error[RY_NET_ERROR_BYTES];
	ry_built(".libs/libnccl-net-railyard.so", path);
	RY_EXPECT(!ry_net_load(&ry_plugin, path, abi, error), "%s", error);
}

void *ry_communicator_open(void)
{
	void *context = NULL;
	(void)pthread_mutex_lock(&init_lock);
	/* Ranks of one communicator share its id, so the plugin cannot tell contexts apart
	 * by it. */
	RY_OK(ry_net_init(&ry_plugin, &context, 1, ry_keep_log));
	(void)pthread_mutex_unlock(&init_lock);
	return context;
}

void ry_communicator_close(void *context)
{
	(void)pthread_mutex_lock(&init_lock);
	RY_OK(ry_net_finalize(&ry_plugin, context));
	(void)pthread_mutex_unlock(&init_lock);
}

static void *written(void *output, const char *call)
{
	RY_EXPECT(output != RY_STALE_POINTER, "%s succeeded without writing its output", call);
	return output;
}

void *ry_try_connect(void *context, int device, void *handle)
{
	void *comm = RY_STALE_POINTER;
	RY_OK(ry_net_connect(&ry_plugin, context, device, handle, &comm));
	return written(comm, "connect");
}

void *ry_try_accept(void *listener)
{
	void *comm = RY_STALE_POINTER;
	RY_OK(ry_net_accept(&ry_plugin, listener, &comm));
	return written(comm, "accept");
}

void *ry_try_send(void *comm, void *data, size_t size, int tag, void *region)
{
	void *request = RY_STALE_POINTER;
	RY_OK(ry_net_isend(&ry_plugin, comm, data, size, tag, region, &request));
	return written(request, "isend");
}

void *ry_try_receive(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions)
{
	void *request = RY_STALE_POINTER;
	RY_OK(ry_net_irecv(&ry_plugin, comm, count, data, sizes, tags, regions, &request));
	memset((void *)data, RY_SCRIBBLE, (size_t)count * sizeof(*data));
	memset(sizes, RY_SCRIBBLE, (size_t)count * sizeof(*sizes));
	memset(tags, RY_SCRIBBLE, (size_t)count * sizeof(*tags));
	memset((void *)regions, RY_SCRIBBLE, (size_t)count * sizeof(*regions));
	return written(request, "irecv");
}

bool ry_has_ended(void *request, int *sizes, ry_nccl_result *result)
{
	int done = RY_STALE_INT;
	*result = ry_plugin.table.test(request, &done, sizes);
	RY_EXPECT(*result != RY_NCCL_IN_PROGRESS, "test gave ncclInProgress");
	RY_EXPECT(*result || done == 0 || done == 1, "test left %#x in done", (unsigned)done);
	return *result || done;
}

ry_nccl_result ry_outcome(void *request, int *sizes)
{
	ry_nccl_result result;
	RY_AWAIT(ry_has_ended(request, sizes, &result));
	return result;
}

bool ry_is_done(void *request, int *sizes)
{
	ry_nccl_result result;
	bool ended = ry_has_ended(request, sizes, &result);
	RY_EXPECT(!result, "test gave %s", ry_net_result_name(result));
	return ended;
}

struct ry_nccl_properties_v12 ry_first_device(void)
{
	struct ry_nccl_properties_v12 properties;
	RY_OK(ry_net_properties(&ry_plugin, 0, &properties));
	return properties;
}

int ry_fuse_first(int count)
{
	struct ry_nccl_members_v12 members = { .count = count };
	int device = 0;
	for (int i = 0; i < count; i++)
		members.devices[i] = i;
	if (count > 1)
		RY_OK(ry_net_fuse(&ry_plugin, &members, &device));
	return device;
}

ry_nccl_result ry_try_dmabuf(void *comm, void *data, size_t size, void **region)
{
	size_t offset = 0;
	int fd = ry_gpu_export(data, size, &offset);
	ry_nccl_result result = ry_plugin.table.reg_mr_dmabuf(comm, data, size, RY_NCCL_PTR_CUDA,
							      offset, fd, region);
	RY_EXPECT(!close(fd), "regMrDmaBuf closed the caller's descriptor");
	return result;
}

ry_nccl_result ry_try_region(void *comm, void *data, size_t size, void **region)
{
	if (!ry_is_on_gpu(data))
		return ry_net_reg_mr(&ry_plugin, comm, data, size, RY_NCCL_PTR_HOST, region);
	if (ry_first_device().memory_kinds & RY_NCCL_PTR_DMABUF)
		return ry_try_dmabuf(comm, data, size, region);
	return ry_net_reg_mr(&ry_plugin, comm, data, size, RY_NCCL_PTR_CUDA, region);
}

void *ry_region_open(void *comm, void *data, size_t size)
{
	void *region = RY_STALE_POINTER;
	RY_OK(ry_try_region(comm, data, size, &region));
	return written(region, "regMr");
}

void *ry_start_flush(void *comm, int count, void **data, int *sizes, void **regions)
{
	void *request = RY_STALE_POINTER;
	RY_OK(ry_plugin.table.iflush(comm, count, data, sizes, regions, &request));
	return written(request, "iflush");
}

ry_nccl_result ry_flush_and_wait(void *comm, int count, void **data, int *sizes, void **regions)
{
	void *request = RY_STALE_POINTER;
	ry_nccl_result result = ry_plugin.table.iflush(comm, count, data, sizes, regions, &request);
	return result || !written(request, "iflush") ? result : ry_outcome(request, NULL);
}
