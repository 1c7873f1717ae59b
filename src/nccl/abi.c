/* The exported tables, and an adapter for each signature that differs from the newest. */
#include "base/log.h"
#include "engine/engine.h"
#include "nccl/calls.h"
#include "nccl/preflight.h"
#include "nccl/profiler.h"
#include "nccl/start.h"

static ry_nccl_result init_v9(ry_nccl_logger logger)
{
	return ry_nccl_init(NULL, 0, -1, logger);
}

static ry_nccl_result init_v6(ry_nccl_logger logger)
{
	ry_start_without_flush_property();
	return init_v9(logger);
}

static ry_nccl_result init_v10(ry_nccl_logger logger, ry_nccl_profiler profiler)
{
	ry_profiler_use(profiler);
	return init_v9(logger);
}

static ry_nccl_result init_v11(void **context, uint64_t communicator_id,
			       struct ry_nccl_config *config, ry_nccl_logger logger,
			       ry_nccl_profiler profiler)
{
	ry_profiler_use(profiler);
	return ry_nccl_init(context, communicator_id, config ? config->traffic_class : -1, logger);
}

/* Those that are left out are 0 for every device of ours. */
#define FIELDS_V6(from) \
	.name = (from).name, .pci_path = (from).pci_path, .guid = (from).guid, \
	.memory_kinds = (from).memory_kinds, .speed_mbps = (from).speed_mbps, .port = (from).port, \
	.latency_us = (from).latency_us, .max_comms = (from).max_comms, \
	.max_receives = (from).max_receives
#define FIELDS_V7(from) .v6 = { FIELDS_V6(from) }
#define FIELDS_V8(from) FIELDS_V6(from)
#define FIELDS_V9(from) \
	FIELDS_V6(from), .force_flush = (from).force_flush, \
			 .members = narrow_members(&(from).members), \
			 .max_p2p_bytes = (from).max_p2p_bytes, \
			 .max_collective_bytes = (from).max_collective_bytes
#define FIELDS_V11(from) .v9 = { FIELDS_V9(from) }, .max_multi_request = (from).max_multi_request

static struct ry_nccl_members_v9 narrow_members(const struct ry_nccl_members_v12 *members)
{
	struct ry_nccl_members_v9 narrow = { 0 };
	for (; narrow.count < members->count && narrow.count < 4; narrow.count++)
		narrow.devices[narrow.count] = members->devices[narrow.count];
	return narrow;
}

#define DEFINE_PROPERTIES(version) \
	static ry_nccl_result properties_v##version( \
		int device, struct ry_nccl_properties_v##version *properties) \
	{ \
		struct ry_nccl_properties_v12 newest; \
		ry_nccl_result result = ry_nccl_properties(device, &newest); \
		if (!result) \
			*properties = (struct ry_nccl_properties_v##version){ FIELDS_V##version( \
				newest) }; \
		return result; \
	}

DEFINE_PROPERTIES(6)
DEFINE_PROPERTIES(7)
DEFINE_PROPERTIES(8)
DEFINE_PROPERTIES(9)
DEFINE_PROPERTIES(11)

struct ry_nccl_properties_v11 ry_properties_v11(const struct ry_nccl_properties_v12 *newest)
{
	return (struct ry_nccl_properties_v11){ FIELDS_V11(*newest) };
}

static ry_nccl_result fuse(int *device, const int *members, int count, int most)
{
	if (!device || !members)
		return ry_nccl_missing("makeVDevice", device ? "list of devices" : "result");
	if (count >= 1 && count <= most)
		return ry_nccl_fuse(members, count, device);
	RY_WARN("cannot fuse %d devices: this NCCL's groups have 1 to %d.", count, most);
	return RY_NCCL_INVALID_ARGUMENT;
}

static ry_nccl_result fuse_v9(int *device, struct ry_nccl_members_v9 *members)
{
	return members ? fuse(device, members->devices, members->count, 4)
		       : fuse(device, NULL, 0, 0);
}

static ry_nccl_result fuse_v12(int *device, struct ry_nccl_members_v12 *members)
{
	return members ? fuse(device, members->devices, members->count, 8)
		       : fuse(device, NULL, 0, 0);
}

static ry_nccl_result listen_v6(int device, void *handle, void **listener)
{
	return ry_nccl_listen(NULL, device, handle, listener);
}

static ry_nccl_result connect_v6(int device, void *handle, void **comm)
{
	return ry_nccl_connect(NULL, device, -1, handle, comm);
}

static ry_nccl_result connect_v7(int device, void *handle, void **comm,
				 struct ry_nccl_device_handle **device_comm)
{
	(void)device_comm;
	return connect_v6(device, handle, comm);
}

static ry_nccl_result connect_v10(int device, struct ry_nccl_config *config, void *handle,
				  void **comm, struct ry_nccl_device_handle **device_comm)
{
	(void)device_comm;
	return ry_nccl_connect(NULL, device, config ? config->traffic_class : -1, handle, comm);
}

static ry_nccl_result connect_v11(void *context, int device, void *handle, void **comm,
				  struct ry_nccl_device_handle **device_comm)
{
	(void)device_comm;
	return ry_nccl_connect(context, device, -1, handle, comm);
}

static ry_nccl_result accept_v7(void *listener, void **comm,
				struct ry_nccl_device_handle **device_comm)
{
	(void)device_comm;
	return ry_nccl_accept(listener, comm);
}

static ry_nccl_result negative_size(int size, void **result)
{
	RY_WARN("a size of %d bytes is not possible; this NCCL passes sizes as int.", size);
	*result = NULL;
	return RY_NCCL_INVALID_ARGUMENT;
}

static ry_nccl_result reg_mr_v6(void *comm, void *data, int size, int kind, void **region)
{
	return size < 0 ? negative_size(size, region)
			: ry_nccl_reg_mr(comm, data, (size_t)size, kind, region);
}

static ry_nccl_result isend_v6(void *comm, void *data, int size, int tag, void *region,
			       void **request)
{
	return size < 0 ? negative_size(size, request)
			: ry_nccl_isend(comm, data, (size_t)size, tag, region, NULL, request);
}

static ry_nccl_result isend_v9(void *comm, void *data, size_t size, int tag, void *region,
			       void **request)
{
	return ry_nccl_isend(comm, data, size, tag, region, NULL, request);
}

static ry_nccl_result irecv_v6(void *comm, int count, void **data, int *sizes, int *tags,
			       void **regions, void **request)
{
	size_t wide_sizes[RY_MAX_GROUP] = { 0 };
	for (int i = 0; i < count && i < RY_MAX_GROUP; i++) {
		if (sizes[i] < 0)
			return negative_size(sizes[i], request);
		wide_sizes[i] = (size_t)sizes[i];
	}
	return ry_nccl_irecv(comm, count, data, wide_sizes, tags, regions, NULL, request);
}

static ry_nccl_result irecv_v9(void *comm, int count, void **data, size_t *sizes, int *tags,
			       void **regions, void **request)
{
	return ry_nccl_irecv(comm, count, data, sizes, tags, regions, NULL, request);
}

static ry_nccl_result finalize_v11(void *context)
{
	return ry_nccl_finalize(context, true);
}

static ry_nccl_result finalize_v12(void *context)
{
	return ry_nccl_finalize(context, false);
}

RY_EXPORTED struct ry_nccl_net ncclNetPlugin_v6, ncclNetPlugin_v7, ncclNetPlugin_v8,
	ncclNetPlugin_v9, ncclNetPlugin_v10, ncclNetPlugin_v11, ncclNetPlugin_v12;

/* Each table is the one before, with what its version changed. */
__attribute__((constructor)) static void fill_tables(void)
{
	struct ry_nccl_net table = {
		/* NCCL passes over a plugin whose name is not NCCL_NET. */
		.name = ry_requested_name() ? ry_requested_name() : "Railyard",
		.init_v6 = init_v6,
		.devices = ry_nccl_devices,
		.get_properties_v6 = properties_v6,
		.listen_v6 = listen_v6,
		.connect_v6 = connect_v6,
		.accept_v6 = ry_nccl_accept,
		.reg_mr_v6 = reg_mr_v6,
		.reg_mr_dmabuf = ry_nccl_reg_mr_dmabuf,
		.dereg_mr = ry_nccl_dereg_mr,
		.isend_v6 = isend_v6,
		.irecv_v6 = irecv_v6,
		.iflush = ry_nccl_iflush,
		.test = ry_nccl_test,
		.close_send = ry_nccl_close_comm,
		.close_recv = ry_nccl_close_comm,
		.close_listen = ry_nccl_close_listen,
	};
	ncclNetPlugin_v6 = table;

	table.get_properties_v7 = properties_v7;
	table.connect_v7 = connect_v7;
	table.accept = accept_v7;
	ncclNetPlugin_v7 = table;

	table.get_properties_v8 = properties_v8;
	table.reg_mr = ry_nccl_reg_mr;
	ncclNetPlugin_v8 = table;

	table.init_v6 = init_v9;
	table.get_properties_v9 = properties_v9;
	table.isend_v9 = isend_v9;
	table.irecv_v9 = irecv_v9;
	table.fuse_v9 = fuse_v9;
	ncclNetPlugin_v9 = table;

	table.init_v10 = init_v10;
	table.connect_v10 = connect_v10;
	table.isend = ry_nccl_isend;
	table.irecv = ry_nccl_irecv;
	ncclNetPlugin_v10 = table;

	table.init = init_v11;
	table.get_properties_v11 = properties_v11;
	table.listen = ry_nccl_listen;
	table.connect = connect_v11;
	table.finalize = finalize_v11;
	ncclNetPlugin_v11 = table;

	table.get_properties = ry_nccl_properties;
	table.fuse = fuse_v12;
	table.finalize = finalize_v12;
	ncclNetPlugin_v12 = table;
}
