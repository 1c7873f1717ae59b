/* Which network NCCL would take. It opens each name in NCCL_NET_PLUGIN, or else libnccl-net.so,
 * and takes the first net plugin whose name NCCL_NET allows; its own IB and Socket come last. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "cli/doctor/doctor.h"

#define DEFAULT_LIBRARY "libnccl-net.so"
#define LIBRARIES_MAX 14
#define NAME_BYTES 255

struct plugin_search {
	const char *listed, *net; /* NCCL_NET_PLUGIN and NCCL_NET; NULL if unset */
	char problems[RY_FINDING_TEXT_BYTES - 200];
	bool railyard_is_barred; /* It loads, but NCCL_NET names another. */
	/* What was taken: */
	const char *name, *file;
	bool is_railyard;
};

#define ADD_PROBLEM(search, ...) \
	ry_text_add((search)->problems, sizeof((search)->problems), "; ", __VA_ARGS__)

/* The path from which the loader takes the file, or NULL. */
static const char *try_file(struct plugin_search *search, const char *file, bool is_last_resort)
{
	void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	struct link_map *loaded;
	if (library && dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0)
		return loaded->l_name;
	const char *error = dlerror();
	if (!strstr(error, file) || !strstr(error, "No such file or directory"))
		ADD_PROBLEM(search, "%s does not load (%s)", file, error);
	else if (is_last_resort)
		ADD_PROBLEM(search, "%s %s", file,
			    strchr(file, '/') ? "does not exist" : "is not on the loader's path");
	return NULL;
}

/* The name as it is; then, unless it is a path or a library's name, as a suffix. */
static const char *open_as_nccl_does(struct plugin_search *search, const char *kind,
				     const char *name)
{
	size_t length = strlen(name);
	bool is_file = strchr(name, '/') ||
		       (strncmp(name, "lib", 3) == 0 && strcmp(name + length - 3, ".so") == 0);
	const char *path = try_file(search, name, is_file);
	if (path || is_file)
		return path;
	return try_file(search, ry_path("libnccl-%s-%.238s.so", kind, name).text, true);
}

/* The loader knows it by its soname, whatever the file is called. A wheel can hold no symbolic
 * links, so its other names are empty libraries that link the plugin. */
static bool is_or_links_railyard(void *library)
{
	const char *table = "ncclNetPlugin_v6";
	void *railyard = dlopen(RY_OWN_LIBRARY, RTLD_NOW | RTLD_NOLOAD);
	return railyard && dlsym(railyard, table) == dlsym(library, table);
}

static bool takes(struct plugin_search *search, const char *name)
{
	const char *path = open_as_nccl_does(search, "net", name);
	if (!path)
		return false;
	struct ry_net_plugin plugin;
	char error[RY_NET_ERROR_BYTES];
	if (ry_net_load(&plugin, path, RY_NET_ABI_HIGHEST_FOUND, error)) {
		ADD_PROBLEM(search, "%s is no net plugin", path);
		return false;
	}
	bool is_railyard = is_or_links_railyard(plugin.library);
	const char *own_name = plugin.table.name ? plugin.table.name : "";
	if (search->net && strcasecmp(search->net, own_name) != 0) {
		ADD_PROBLEM(search, "%s is %s, which NCCL_NET=%s rules out", path, own_name,
			    search->net);
		search->railyard_is_barred |= is_railyard;
		return false;
	}
	search->name = own_name;
	search->file = path;
	search->is_railyard = is_railyard;
	return true;
}

static void go_through_list(struct plugin_search *search)
{
	const char *list = search->listed ? search->listed : DEFAULT_LIBRARY;
	if (!search->listed)
		ADD_PROBLEM(search, "NCCL_NET_PLUGIN is not set");
	if (strcasecmp(list, "none") == 0 || !list[strspn(list, ",")]) {
		ADD_PROBLEM(search, "NCCL_NET_PLUGIN=%s turns plugins off", list);
		return;
	}
	for (int tried = 0; *(list += strspn(list, ",")) && tried < LIBRARIES_MAX;) {
		char name[NAME_BYTES];
		int length = (int)strcspn(list, ",");
		bool fits = snprintf(name, sizeof(name), "%.*s", length, list) < NAME_BYTES;
		list += length;
		tried += fits;
		if (!fits)
			ADD_PROBLEM(search, "NCCL ignores a name of %d characters", length);
		else if (takes(search, name))
			return;
	}
}

static void advise(const struct ry_doctor *doctor, const struct plugin_search *search)
{
	if (search->railyard_is_barred) {
		ry_advise("export NCCL_NET=Railyard");
		return;
	}
	char *slash = strrchr(doctor->library, '/');
	bool is_on_path = dlopen(RY_OWN_LIBRARY, RTLD_NOW | RTLD_LOCAL);
	if (is_on_path || !slash) {
		ry_advise("%sexport NCCL_NET_PLUGIN=railyard NCCL_NET=Railyard",
			  is_on_path ? "" : "Put " RY_OWN_LIBRARY " on LD_LIBRARY_PATH; then ");
		return;
	}
	ry_advise(
		"export NCCL_NET_PLUGIN=railyard NCCL_NET=Railyard LD_LIBRARY_PATH=\"%.*s:$LD_LIBRARY_PATH\"",
		(int)(slash - doctor->library), doctor->library);
}

static void report_railyard(struct ry_doctor *doctor, const struct plugin_search *search)
{
	char path[PATH_MAX];
	struct link_map *loaded;
	if (dlinfo(dlopen(RY_OWN_LIBRARY, RTLD_NOW | RTLD_NOLOAD), RTLD_DI_LINKMAP, &loaded) ||
	    !realpath(loaded->l_name, path))
		RY_PRINT(path, "%s", search->file);
	ry_report(RY_FINE, "NCCL would load Railyard from %s", search->file);
	if (*doctor->library && strcmp(path, doctor->library) != 0)
		ry_report(RY_NOTE, "that is the one tested here, though this program came with %s",
			  doctor->library);
	memcpy(doctor->library, path, sizeof(path));
}

static void report_other(struct ry_doctor *doctor, const struct plugin_search *search)
{
	const char *net = search->net, *problems = search->problems,
		   *provider = getenv("FI_PROVIDER");
	/* With no NCCL_NET_PLUGIN, this is likely a shell in which no job is meant to start. */
	bool misses_requirement = search->listed && (doctor->requirements ||
						     (!search->name && provider && *provider));
	enum ry_severity severity = misses_requirement ? RY_FAILURE : RY_WARNING;
	if (search->name)
		ry_report(severity, "NCCL would load %s from %s, not Railyard", search->name,
			  search->file);
	else if (net && strcasecmp(net, "IB") != 0 && strcasecmp(net, "Socket") != 0)
		ry_report(RY_FAILURE, "NCCL would find no network called '%s' (NCCL_NET): %s", net,
			  problems);
	else
		ry_report(severity, "NCCL would use its own transports, not Railyard: %s",
			  problems);
	advise(doctor, search);
}

static void check_tuner(void)
{
	const char *name = getenv("NCCL_TUNER_PLUGIN");
	if (!name || !*name || strcasecmp(name, "none") == 0)
		return;
	struct plugin_search search = { 0 };
	const char *path = open_as_nccl_does(&search, "tuner", name);
	if (path) {
		ry_report(RY_FINE, "NCCL would load the tuner from %s", path);
		return;
	}
	ry_report(RY_WARNING, "NCCL would not load the tuner that NCCL_TUNER_PLUGIN names: %s",
		  search.problems);
	ry_advise("Put its folder on LD_LIBRARY_PATH, or unset that variable.");
}

void ry_check_plugin(struct ry_doctor *doctor)
{
	const char *own = ry_net_own_library();
	RY_PRINT(doctor->library, "%s", own ? own : "");
	struct plugin_search search = { .listed = getenv("NCCL_NET_PLUGIN"),
					.net = getenv("NCCL_NET") };
	go_through_list(&search);
	if (search.is_railyard)
		report_railyard(doctor, &search);
	else
		report_other(doctor, &search);
	check_tuner();
}
