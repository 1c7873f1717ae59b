/* The exported tables, and an adapter for each signature that differs from the newest. */
#include "base/log.h"
#include "nccl/calls.h"
#include "nccl/memory.h"
#include "nccl/plugin.h"
#include "nccl/preflight.h"
#include "nccl/profiler.h"
#include "nccl/start.h"

static ry_nccl_result init_v9(ry_nccl_logger logger)
{
	return ry_to_nccl(ry_plugin_init(NULL, 0, -1, logger));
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
	return ry_to_nccl(ry_plugin_init((struct ry_context **)context, communicator_id,
					 config ? config->traffic_class : -1, logger));
}

/* Each version's properties are those of the one before, and some more. */
#define FIELDS_V6(from) \
	.name = (from).name, .pci_path = (from).pci_path, .guid = (from).guid, \
	.memory_kinds = (from).memory_kinds, .speed_mbps = (from).speed_mbps, .port = (from).port, \
	.latency_us = (from).latency_us, .max_comms = (from).max_comms, \
	.max_receives = (from).max_receives
#define FIELDS_V7(from) \
	FIELDS_V6(from), .device_type = (from).device_type, .device_version = (from).device_version
#define FIELDS_V8(from) FIELDS_V7(from), .registration_is_global = (from).registration_is_global
#define FIELDS_V9(from) \
	FIELDS_V8(from), .force_flush = (from).force_flush, \
			 .members = narrow_members(&(from).members), \
			 .max_p2p_bytes = (from).max_p2p_bytes, \
			 .max_collective_bytes = (from).max_collective_bytes
#define FIELDS_V11(from) FIELDS_V9(from), .max_multi_request = (from).max_multi_request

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
		int error = ry_plugin_properties(device, &newest); \
		if (!error) \
			*properties = (struct ry_nccl_properties_v##version){ FIELDS_V##version( \
				newest) }; \
		return ry_to_nccl(error); \
	}

DEFINE_PROPERTIES(6)
DEFINE_PROPERTIES(7)
DEFINE_PROPERTIES(8)
DEFINE_PROPERTIES(9)
DEFINE_PROPERTIES(11)

static ry_nccl_result properties_v12(int device, struct ry_nccl_properties_v12 *properties)
{
	return ry_to_nccl(ry_plugin_properties(device, properties));
}

static ry_nccl_result fuse(int *device, const int *members, int count, int most)
{
	if (!device || !members)
		return ry_nccl_missing("makeVDevice", device ? "list of devices" : "result");
	if (count >= 1 && count <= most)
		return ry_to_nccl(ry_plugin_fuse(members, count, device));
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

#define UNCHANGED_MEMBERS \
	.name = "Railyard", .devices = ry_nccl_devices, .reg_mr_dmabuf = ry_nccl_reg_mr_dmabuf, \
	.dereg_mr = ry_nccl_dereg_mr, .iflush = ry_nccl_iflush, .test = ry_nccl_test, \
	.close_send = ry_nccl_close_comm, .close_recv = ry_nccl_close_comm, \
	.close_listen = ry_nccl_close_listen

RY_EXPORTED struct ry_nccl_net_v6 ncclNetPlugin_v6 = {
	UNCHANGED_MEMBERS,   .init = init_v6,	    .get_properties = properties_v6,
	.listen = listen_v6, .connect = connect_v6, .accept = ry_nccl_accept,
	.reg_mr = reg_mr_v6, .isend = isend_v6,	    .irecv = irecv_v6,
};

RY_EXPORTED struct ry_nccl_net_v7 ncclNetPlugin_v7 = {
	UNCHANGED_MEMBERS,   .init = init_v6,	    .get_properties = properties_v7,
	.listen = listen_v6, .connect = connect_v7, .accept = accept_v7,
	.reg_mr = reg_mr_v6, .isend = isend_v6,	    .irecv = irecv_v6,
};

RY_EXPORTED struct ry_nccl_net_v8 ncclNetPlugin_v8 = {
	UNCHANGED_MEMBERS,	  .init = init_v6,	 .get_properties = properties_v8,
	.listen = listen_v6,	  .connect = connect_v7, .accept = accept_v7,
	.reg_mr = ry_nccl_reg_mr, .isend = isend_v6,	 .irecv = irecv_v6,
};

RY_EXPORTED struct ry_nccl_net_v9 ncclNetPlugin_v9 = {
	UNCHANGED_MEMBERS,
	.init = init_v9,
	.get_properties = properties_v9,
	.listen = listen_v6,
	.connect = connect_v7,
	.accept = accept_v7,
	.reg_mr = ry_nccl_reg_mr,
	.isend = isend_v9,
	.irecv = irecv_v9,
	.make_virtual_device = fuse_v9,
};

RY_EXPORTED struct ry_nccl_net_v10 ncclNetPlugin_v10 = {
	UNCHANGED_MEMBERS,
	.init = init_v10,
	.get_properties = properties_v9,
	.listen = listen_v6,
	.connect = connect_v10,
	.accept = accept_v7,
	.reg_mr = ry_nccl_reg_mr,
	.isend = ry_nccl_isend,
	.irecv = ry_nccl_irecv,
	.make_virtual_device = fuse_v9,
};

RY_EXPORTED struct ry_nccl_net_v11 ncclNetPlugin_v11 = {
	UNCHANGED_MEMBERS,
	.init = init_v11,
	.get_properties = properties_v11,
	.listen = ry_nccl_listen,
	.connect = connect_v11,
	.accept = accept_v7,
	.reg_mr = ry_nccl_reg_mr,
	.isend = ry_nccl_isend,
	.irecv = ry_nccl_irecv,
	.make_virtual_device = fuse_v9,
	.finalize = ry_nccl_finalize_v11,
};

RY_EXPORTED struct ry_nccl_net_v12 ncclNetPlugin_v12 = {
	UNCHANGED_MEMBERS,
	.init = init_v11,
	.get_properties = properties_v12,
	.listen = ry_nccl_listen,
	.connect = connect_v11,
	.accept = accept_v7,
	.reg_mr = ry_nccl_reg_mr,
	.isend = ry_nccl_isend,
	.irecv = ry_nccl_irecv,
	.make_virtual_device = fuse_v12,
	.finalize = ry_nccl_finalize,
};

/* NCCL passes over a plugin whose name is not NCCL_NET. */
__attribute__((constructor)) static void answer_to_requested_name(void)
{
	const char *name = ry_requested_name();
	if (name)
		ncclNetPlugin_v6.name = ncclNetPlugin_v7.name = ncclNetPlugin_v8.name =
			ncclNetPlugin_v9.name = ncclNetPlugin_v10.name = ncclNetPlugin_v11.name =
				ncclNetPlugin_v12.name = name;
}
