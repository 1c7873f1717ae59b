/* Turns NCCL's calls into the engine's, and its errors into NCCL's. */
#include "nccl/calls.h"

#include "base/log.h"
#include "base/speed.h"
#include "nccl/engine_cache.h"
#include "nccl/plugin.h"
#include "nccl/profiler.h"
#include "stats/stats.h"

#include <errno.h>

RY_COLD static ry_nccl_result failure(int error)
{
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

ry_nccl_result ry_to_nccl(int error)
{
	return error ? failure(error) : RY_NCCL_SUCCESS;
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

/* Whoever connects through NCCL's ABI is a job, which others may want to watch. */
static int enter_engine(void *context, int device, int traffic_class, struct ry_engine **engine)
{
	ry_stats_publish();
	ry_profiler_detect();
	return ry_plugin_engine(context, device, traffic_class, engine);
}

ry_nccl_result ry_nccl_listen(void *context, int device, void *handle, void **listener)
{
	*listener = NULL;
	if (!handle)
		return ry_nccl_missing("listen", "handle");
	struct ry_engine *engine;
	int error = enter_engine(context, device, -1, &engine);
	if (error)
		return ry_to_nccl(error);
	error = ry_listen(engine, ry_plugin_owner(context), handle,
			  (struct ry_listener **)listener);
	ry_engine_cache_put(engine);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_connect(void *context, int device, int traffic_class, void *handle,
			       void **comm)
{
	*comm = NULL;
	if (!handle)
		return ry_nccl_missing("connect", "handle");
	struct ry_engine *engine;
	int error = enter_engine(context, device, traffic_class, &engine);
	if (error)
		return ry_to_nccl(error);
	error = ry_connect(engine, ry_plugin_owner(context), handle, (struct ry_comm **)comm);
	ry_engine_cache_put(engine);
	return ry_to_nccl(error);
}

ry_nccl_result ry_nccl_accept(void *listener, void **comm)
{
	*comm = NULL;
	if (!listener)
		return ry_nccl_missing("accept", "listener");
	return ry_to_nccl(ry_accept(listener, (struct ry_comm **)comm));
}

RY_COLD static ry_nccl_result isend_rarely(void *comm, void *data, size_t size, int tag,
					   void *region, void *profile, void **request)
{
	*request = NULL;
	if (!comm)
		return ry_nccl_missing("isend", "comm");
	struct ry_request *send;
	int error = ry_send(comm, data, size, tag, region, &send);
	*request = ry_profiler_start(send, comm, true, 1, &size, &profile);
	return ry_to_nccl(error);
}

RY_FLATTEN ry_nccl_result ry_nccl_isend(void *comm, void *data, size_t size, int tag, void *region,
					void *profile, void **request)
{
	if (ry_profiled_or_null(comm))
		return isend_rarely(comm, data, size, tag, region, profile, request);
	return ry_to_nccl(ry_send(comm, data, size, tag, region, (struct ry_request **)request));
}

RY_COLD static ry_nccl_result irecv_rarely(void *comm, int count, void **data, size_t *sizes,
					   int *tags, void **regions, void **profiles,
					   void **request)
{
	*request = NULL;
	if (!comm)
		return ry_nccl_missing("irecv", "comm");
	struct ry_request *receive;
	int error = ry_receive(comm, count, data, sizes, tags, regions, &receive);
	*request = ry_profiler_start(receive, comm, false, count, sizes, profiles);
	return ry_to_nccl(error);
}

RY_FLATTEN ry_nccl_result ry_nccl_irecv(void *comm, int count, void **data, size_t *sizes,
					int *tags, void **regions, void **profiles, void **request)
{
	if (ry_profiled_or_null(comm))
		return irecv_rarely(comm, count, data, sizes, tags, regions, profiles, request);
	return ry_to_nccl(
		ry_receive(comm, count, data, sizes, tags, regions, (struct ry_request **)request));
}

RY_COLD static ry_nccl_result test_rarely(void *request, int *done, int *sizes)
{
	*done = 0;
	if (!request)
		return ry_nccl_missing("test", "request");
	return ry_to_nccl(ry_profiler_test(request, done, sizes));
}

RY_FLATTEN ry_nccl_result ry_nccl_test(void *request, int *done, int *sizes)
{
	if (ry_profiled_or_null(request))
		return test_rarely(request, done, sizes);
	return ry_to_nccl(ry_test(request, done, sizes));
}

ry_nccl_result ry_nccl_close_comm(void *comm)
{
	if (comm) {
		struct ry_engine *engine = ry_comm_engine(comm);
		ry_engine_cache_hold(engine);
		ry_profiler_forget(comm);
		ry_comm_close(comm);
		ry_engine_cache_put(engine);
	}
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_close_listen(void *listener)
{
	if (listener) {
		struct ry_engine *engine = ry_listener_engine(listener);
		ry_engine_cache_hold(engine);
		ry_listener_close(listener);
		ry_engine_cache_put(engine);
	}
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_finalize(void *context)
{
	ry_plugin_finalize(context, false);
	return RY_NCCL_SUCCESS;
}

ry_nccl_result ry_nccl_finalize_v11(void *context)
{
	ry_plugin_finalize(context, true);
	return RY_NCCL_SUCCESS;
}
