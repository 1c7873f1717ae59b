/* The data path: turns NCCL's transfers into the engine's, and its errors into NCCL's. */
#include "nccl/calls.h"

#include "base/log.h"
#include "base/speed.h"
#include "engine/engine.h"
#include "nccl/profiler.h"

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
