#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/net_plugin.h"

#define OWN_LIBRARY "libnccl-net-railyard.so"

static bool own_library_is_in(const char *folder, const char *below, char path[PATH_MAX])
{
	char candidate[PATH_MAX];
	int length = snprintf(candidate, sizeof(candidate), "%s/%s" OWN_LIBRARY, folder, below);
	return length < PATH_MAX && realpath(candidate, path);
}

bool ry_net_find_own_library(char path[PATH_MAX])
{
	static const char *const places[] = { ".libs/", "", (RY_LIBDIR_FROM_BINDIR "/"), "../lib/",
					      "../lib64/" };
	char folder[PATH_MAX];
	if (realpath("/proc/self/exe", folder)) {
		*strrchr(folder, '/') = '\0';
		for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++)
			if (own_library_is_in(folder, places[i], path))
				return true;
	}
	return own_library_is_in(RY_LIBDIR, "", path);
}

static void *open_library(const char *name, char error[RY_NET_ERROR_BYTES])
{
	const int flags = RTLD_NOW | RTLD_LOCAL;
	bool is_path = strchr(name, '/');
	bool is_file_name = strstr(name, ".so");
	char spelling[PATH_MAX];
	if (is_path || (is_file_name && access(name, F_OK)))
		(void)snprintf(spelling, sizeof(spelling), "%s", name);
	else if (is_file_name) /* The loader would not look in the current folder. */
		(void)snprintf(spelling, sizeof(spelling), "./%s", name);
	else
		(void)snprintf(spelling, sizeof(spelling), "libnccl-net-%s.so", name);

	void *library = dlopen(spelling, flags);
	if (!library)
		(void)snprintf(error, RY_NET_ERROR_BYTES, "cannot load plugin '%s': %s", name,
			       dlerror());
	return library;
}

int ry_net_load(struct ry_net_plugin *plugin, const char *name, int abi,
		char error[RY_NET_ERROR_BYTES])
{
	void *library = open_library(name, error);
	if (!library)
		return -1;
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
	if (abi == RY_NET_ABI_HIGHEST_FOUND)
		(void)snprintf(
			error, RY_NET_ERROR_BYTES,
			"'%s' is not an NCCL net plugin: it exports none of ncclNetPlugin_v%d to _v%d",
			name, RY_NET_ABI_OLDEST, RY_NET_ABI_NEWEST);
	else
		(void)snprintf(error, RY_NET_ERROR_BYTES, "'%s' does not export ncclNetPlugin_v%d",
			       name, abi);
	return -1;
}

void ry_net_use_table(struct ry_net_plugin *plugin, const void *table, int abi)
{
	static const size_t bytes[] = {
		[6] = sizeof(struct ry_nccl_net_v6),   [7] = sizeof(struct ry_nccl_net_v7),
		[8] = sizeof(struct ry_nccl_net_v8),   [9] = sizeof(struct ry_nccl_net_v9),
		[10] = sizeof(struct ry_nccl_net_v10), [11] = sizeof(struct ry_nccl_net_v11),
		[12] = sizeof(struct ry_nccl_net_v12),
	};
	memset(plugin, 0, sizeof(*plugin));
	memcpy(&plugin->table, table, bytes[abi]);
	plugin->abi = abi;
	plugin->name = plugin->table.v6.name;
}

void ry_net_unload(struct ry_net_plugin *plugin)
{
	if (plugin->library)
		dlclose(plugin->library);
	memset(plugin, 0, sizeof(*plugin));
}
