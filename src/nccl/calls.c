#include "nccl/calls.h"

#include "base/log.h"
#include "nccl/plugin.h"
#include "nccl/tenancy.h"

#include <errno.h>

ry_nccl_result ry_to_nccl(int error)
{
	if (!error)
		return RY_NCCL_SUCCESS;
	switch (-error) {
	case EDOM:
		return RY_NCCL_INVALID_ARGUMENT;
	case EPROTO:
		return RY_NCCL_INVALID_USAGE;
	case EREMOTEIO:
		return RY_NCCL_REMOTE_ERROR;
	default:
		return RY_NCCL_SYSTEM_ERROR;
	}
}

ry_nccl_result ry_nccl_missing(const char *call, const char *argument)
{
	RY_WARN("%s was called without a %s.", call, argument);
	return RY_NCCL_INVALID_ARGUMENT;
}

ry_nccl_result ry_nccl_devices(int *count)
{
	*count = ry_plugin_device_count();
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_listen(void *context, int device, void *handle, void **listener)
{
	*listener = NULL;
	if (!handle)
		return ry_nccl_missing("listen", "handle");
	struct ry_engine *engine;
	int error = ry_plugin_engine(context, device, -1, &engine);
	if (error)
		return ry_to_nccl(error);
	error = ry_listen(engine, ry_plugin_owner(context), handle,
			  (struct ry_listener **)listener);
	ry_tenancy_exit(engine);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_connect(void *context, int device, int traffic_class, void *handle,
			       void **comm)
{
	*comm = NULL;
	if (!handle)
		return ry_nccl_missing("connect", "handle");
	struct ry_engine *engine;
	int error = ry_plugin_engine(context, device, traffic_class, &engine);
	if (error)
		return ry_to_nccl(error);
	error = ry_connect(engine, ry_plugin_owner(context), handle, (struct ry_comm **)comm);
	ry_tenancy_exit(engine);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_accept(void *listener, void **comm)
{
	*comm = NULL;
	if (!listener)
		return ry_nccl_missing("accept", "listener");
	return ry_to_nccl(ry_accept(listener, (struct ry_comm **)comm));
}

ry_nccl_result ry_nccl_isend(void *comm, void *data, size_t size, int tag, void *region,
			     void *profile, void **request)
{
	(void)profile;
	*request = NULL;
	if (!comm)
		return ry_nccl_missing("isend", "comm");
	return ry_to_nccl(ry_send(comm, data, size, tag, region, (struct ry_request **)request));
}

ry_nccl_result ry_nccl_irecv(void *comm, int count, void **data, size_t *sizes, int *tags,
			     void **regions, void **profiles, void **request)
{
	(void)profiles;
	*request = NULL;
	if (!comm)
		return ry_nccl_missing("irecv", "comm");
	return ry_to_nccl(
		ry_receive(comm, count, data, sizes, tags, regions, (struct ry_request **)request));
}

ry_nccl_result ry_nccl_test(void *request, int *done, int *sizes)
{
	*done = 0;
	if (!request)
		return ry_nccl_missing("test", "request");
	return ry_to_nccl(ry_test(request, done, sizes));
}

ry_nccl_result ry_nccl_close_comm(void *comm)
{
	if (comm) {
		struct ry_engine *engine = ry_comm_engine(comm);
		ry_tenancy_reenter(engine);
		ry_comm_close(comm);
		ry_tenancy_exit(engine);
	}
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_close_listen(void *listener)
{
	if (listener) {
		struct ry_engine *engine = ry_listener_engine(listener);
		ry_tenancy_reenter(engine);
		ry_listener_close(listener);
		ry_tenancy_exit(engine);
	}
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_finalize(void *context)
{
	ry_plugin_finalize(context);
	return RY_NCCL_SUCCESS;
}
