/* Loads an NCCL net plugin, and adapts each call to its ABI version. */
#include "cli/net_plugin.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REFUSE(...) ((void)snprintf(error, RY_NET_ERROR_BYTES, __VA_ARGS__), -1)

const char *ry_net_own_library(void)
{
	static const char *const places[] = { ".libs", ".", RY_LIBDIR_FROM_BINDIR, "../lib",
					      "../lib64" };
	static char path[PATH_MAX];
	char program[PATH_MAX], file[PATH_MAX];
	const char *folder = realpath("/proc/self/exe", program) ? dirname(program) : NULL;
	for (size_t i = 0; folder && i < sizeof(places) / sizeof(*places); i++)
		if (snprintf(file, PATH_MAX, "%s/%s/" RY_OWN_LIBRARY, folder, places[i]) <
			    PATH_MAX &&
		    realpath(file, path))
			return path;
	return realpath(RY_LIBDIR "/" RY_OWN_LIBRARY, path);
}

static void *open_library(const char *name)
{
	char file[PATH_MAX];
	bool is_path = strchr(name, '/'), is_suffix = !is_path && !strstr(name, ".so");
	/* The loader would not look in the current folder. */
	const char *folder = is_path || access(name, F_OK) ? "" : "./";
	if (is_suffix)
		(void)snprintf(file, sizeof(file), "libnccl-net-%s.so", name);
	else
		(void)snprintf(file, sizeof(file), "%s%s", folder, name);
	return dlopen(file, RTLD_NOW | RTLD_LOCAL);
}

int ry_net_load(struct ry_net_plugin *plugin, const char *name, int abi,
		char error[RY_NET_ERROR_BYTES])
{
	void *library = open_library(name);
	if (!library)
		return REFUSE("cannot load plugin '%s': %s", name, dlerror());
	for (int version = RY_NET_ABI_NEWEST; version >= RY_NET_ABI_OLDEST; version--) {
		char symbol[32];
		(void)snprintf(symbol, sizeof(symbol), "ncclNetPlugin_v%d", version);
		const void *table = dlsym(library, symbol);
		if (table && (abi == RY_NET_ABI_HIGHEST_FOUND || abi == version)) {
			ry_net_use_table(plugin, table, version);
			plugin->library = library;
			return 0;
		}
	}
	dlclose(library);
	if (abi != RY_NET_ABI_HIGHEST_FOUND)
		return REFUSE("'%s' does not export ncclNetPlugin_v%d", name, abi);
	return REFUSE(
		"'%s' is not an NCCL net plugin: it exports none of ncclNetPlugin_v%d to _v%d",
		name, RY_NET_ABI_OLDEST, RY_NET_ABI_NEWEST);
}

void ry_net_use_table(struct ry_net_plugin *plugin, const void *table, int abi)
{
	*plugin = (struct ry_net_plugin){ .abi = abi };
	memcpy(&plugin->table, table, ry_nccl_net_bytes(abi));
}

#define UNWRITTEN 0xa5
#define ASSUMED_MAX_BYTES ((size_t)1 << 30)
#define TRAFFIC_CLASS_UNSET (-1)
#define MEMBERS(version) \
	((int)(sizeof((struct ry_nccl_members_##version){ 0 }.devices) / sizeof(int)))

const char *ry_net_result_name(ry_nccl_result result)
{
	static const char *const names[] = {
		"ncclSuccess",	     "ncclUnhandledCudaError", "ncclSystemError",
		"ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
		"ncclRemoteError",   "ncclInProgress",	       "ncclTimeout",
	};
	return (size_t)result < sizeof(names) / sizeof(*names) ? names[result]
							       : "an unknown result";
}

/* What NCCL passes when no profiler is loaded. */
static ry_nccl_result no_profiler(void **event, int type, void *parent, int64_t plugin_id,
				  void *details)
{
	(void)event, (void)type, (void)parent, (void)plugin_id, (void)details;
	return RY_NCCL_SUCCESS;
}

void ry_net_show_warnings(void)
{
	(void)setenv("NCCL_DEBUG", "WARN", 0);
}

ry_nccl_result ry_net_init(const struct ry_net_plugin *plugin, void **context,
			   uint64_t communicator_id, ry_nccl_logger logger)
{
	struct ry_nccl_config config = { TRAFFIC_CLASS_UNSET };
	if (plugin->abi >= 11)
		return plugin->table.init(context, communicator_id, &config, logger, no_profiler);
	if (plugin->abi == 10)
		return plugin->table.init_v10(logger, no_profiler);
	return plugin->table.init_v6(logger);
}

ry_nccl_result ry_net_finalize(const struct ry_net_plugin *plugin, void *context)
{
	return plugin->abi >= 11 ? plugin->table.finalize(context) : RY_NCCL_SUCCESS;
}

/* Each of these copies what a version added to the one before it. */
#define WIDEN_V6(to, from) \
	((to)->name = (from).name, (to)->pci_path = (from).pci_path, (to)->guid = (from).guid, \
	 (to)->memory_kinds = (from).memory_kinds, (to)->speed_mbps = (from).speed_mbps, \
	 (to)->port = (from).port, (to)->latency_us = (from).latency_us, \
	 (to)->max_comms = (from).max_comms, (to)->max_receives = (from).max_receives)
#define WIDEN_DEVICE(to, from) \
	((to)->device_type = (from).device_type, (to)->device_version = (from).device_version)
#define WIDEN_V7(to, from) (WIDEN_V6(to, (from).v6), WIDEN_DEVICE(to, from))
#define WIDEN_V8(to, from) \
	(WIDEN_V6(to, from), WIDEN_DEVICE(to, from), \
	 (to)->registration_is_global = (from).registration_is_global)
#define WIDEN_V9(to, from) \
	(WIDEN_V8(to, from), (to)->force_flush = (from).force_flush, \
	 memcpy(&(to)->members, &(from).members, sizeof((from).members)), \
	 (to)->max_p2p_bytes = (from).max_p2p_bytes, \
	 (to)->max_collective_bytes = (from).max_collective_bytes)
#define WIDEN_V11(to, from) \
	(WIDEN_V9(to, (from).v9), (to)->max_multi_request = (from).max_multi_request)

/* The struct is exactly the version's size, so that a sanitizer sees a write past its end. */
#define DEFINE_PROPERTIES(version, WIDEN) \
	static ry_nccl_result properties_##version(const struct ry_net_plugin *plugin, int device, \
						   struct ry_nccl_properties_v12 *wide) \
	{ \
		struct ry_nccl_properties_##version narrow; \
		memset(&narrow, UNWRITTEN, sizeof(narrow)); \
		ry_nccl_result result = plugin->table.get_properties_##version(device, &narrow); \
		WIDEN(wide, narrow); \
		return result; \
	}
DEFINE_PROPERTIES(v6, WIDEN_V6)
DEFINE_PROPERTIES(v7, WIDEN_V7)
DEFINE_PROPERTIES(v8, WIDEN_V8)
DEFINE_PROPERTIES(v9, WIDEN_V9)
DEFINE_PROPERTIES(v11, WIDEN_V11)

ry_nccl_result ry_net_properties(const struct ry_net_plugin *plugin, int device,
				 struct ry_nccl_properties_v12 *properties)
{
	*properties = (struct ry_nccl_properties_v12){
		.members = { 1, { device } },
		.max_p2p_bytes = ASSUMED_MAX_BYTES,
		.max_collective_bytes = ASSUMED_MAX_BYTES,
		.max_multi_request = 1,
		.rail_id = RY_NCCL_ID_UNDEFINED,
		.plane_id = RY_NCCL_ID_UNDEFINED,
	};
	switch (plugin->abi) {
	case 6:
		return properties_v6(plugin, device, properties);
	case 7:
		return properties_v7(plugin, device, properties);
	case 8:
		return properties_v8(plugin, device, properties);
	case 9:
	case 10:
		return properties_v9(plugin, device, properties);
	case 11:
		return properties_v11(plugin, device, properties);
	default:
		memset(properties, UNWRITTEN, sizeof(*properties));
		return plugin->table.get_properties(device, properties);
	}
}

int ry_net_most_fused(const struct ry_net_plugin *plugin)
{
	if (!plugin->table.fuse_v9)
		return 1;
	return plugin->abi >= 12 ? MEMBERS(v12) : MEMBERS(v9);
}

ry_nccl_result ry_net_fuse(const struct ry_net_plugin *plugin,
			   const struct ry_nccl_members_v12 *members, int *device)
{
	struct ry_nccl_members_v12 wide = *members;
	if (plugin->abi >= 12)
		return plugin->table.fuse(device, &wide);
	struct ry_nccl_members_v9 narrow;
	memcpy(&narrow, &wide, sizeof(narrow));
	return plugin->table.fuse_v9(device, &narrow);
}

ry_nccl_result ry_net_listen(const struct ry_net_plugin *plugin, void *context, int device,
			     void *handle, void **listener)
{
	if (plugin->abi >= 11)
		return plugin->table.listen(context, device, handle, listener);
	return plugin->table.listen_v6(device, handle, listener);
}

ry_nccl_result ry_net_connect(const struct ry_net_plugin *plugin, void *context, int device,
			      void *handle, void **comm)
{
	struct ry_nccl_config config = { TRAFFIC_CLASS_UNSET };
	struct ry_nccl_device_handle *device_comm = NULL;
	if (plugin->abi >= 11)
		return plugin->table.connect(context, device, handle, comm, &device_comm);
	if (plugin->abi == 10)
		return plugin->table.connect_v10(device, &config, handle, comm, &device_comm);
	if (plugin->abi >= 7)
		return plugin->table.connect_v7(device, handle, comm, &device_comm);
	return plugin->table.connect_v6(device, handle, comm);
}

ry_nccl_result ry_net_accept(const struct ry_net_plugin *plugin, void *listener, void **comm)
{
	struct ry_nccl_device_handle *device_comm = NULL;
	if (plugin->abi >= 7)
		return plugin->table.accept(listener, comm, &device_comm);
	return plugin->table.accept_v6(listener, comm);
}

ry_nccl_result ry_net_reg_mr(const struct ry_net_plugin *plugin, void *comm, void *data,
			     size_t size, int kind, void **region)
{
	if (plugin->abi >= 8)
		return plugin->table.reg_mr(comm, data, size, kind, region);
	if (size > INT_MAX)
		return RY_NCCL_INVALID_ARGUMENT;
	return plugin->table.reg_mr_v6(comm, data, (int)size, kind, region);
}

ry_nccl_result ry_net_isend(const struct ry_net_plugin *plugin, void *comm, void *data, size_t size,
			    int tag, void *region, void **request)
{
	if (plugin->abi >= 10)
		return plugin->table.isend(comm, data, size, tag, region, NULL, request);
	if (plugin->abi == 9)
		return plugin->table.isend_v9(comm, data, size, tag, region, request);
	if (size > INT_MAX)
		return RY_NCCL_INVALID_ARGUMENT;
	return plugin->table.isend_v6(comm, data, (int)size, tag, region, request);
}

ry_nccl_result ry_net_irecv(const struct ry_net_plugin *plugin, void *comm, int count, void **data,
			    size_t *sizes, int *tags, void **regions, void **request)
{
	static void *no_profiles[RY_NET_MAX_GROUP];
	if (count > RY_NET_MAX_GROUP)
		return RY_NCCL_INVALID_ARGUMENT;
	if (plugin->abi >= 10)
		return plugin->table.irecv(comm, count, data, sizes, tags, regions, no_profiles,
					   request);
	if (plugin->abi == 9)
		return plugin->table.irecv_v9(comm, count, data, sizes, tags, regions, request);

	int narrow_sizes[RY_NET_MAX_GROUP];
	for (int i = 0; i < count; i++) {
		if (sizes[i] > INT_MAX)
			return RY_NCCL_INVALID_ARGUMENT;
		narrow_sizes[i] = (int)sizes[i];
	}
	return plugin->table.irecv_v6(comm, count, data, narrow_sizes, tags, regions, request);
}
