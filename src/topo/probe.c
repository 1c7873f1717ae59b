/* Reads the machine that we run on. */
#include "base/environment.h"
#include "topo/from_hwloc.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* hwloc maps all of its plugins, and with them X11, OpenCL and the GPU vendors' libraries. */
#define UNWANTED_PLUGINS \
	"hwloc_cuda,hwloc_gl,hwloc_levelzero,hwloc_nvml,hwloc_opencl,hwloc_pci,hwloc_rsmi," \
	"hwloc_xml_libxml"

static int init_without_side_effects(hwloc_topology_t *topology, char *why, size_t size)
{
	bool ours = !ry_environment_default("HWLOC_PLUGINS_BLACKLIST", UNWANTED_PLUGINS);
	int error = ry_hwloc_init(topology, why, size);
	if (ours)
		(void)ry_environment_default("HWLOC_PLUGINS_BLACKLIST", NULL);
	if (error)
		return error;
	(void)hwloc_topology_set_cache_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_NONE);
	(void)hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_CORE,
					     HWLOC_TYPE_FILTER_KEEP_NONE);
#if HWLOC_API_VERSION >= 0x00020100
	/* This one moves the calling thread to each CPU in turn. */
	(void)hwloc_topology_set_components(*topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					    "x86");
#endif
	return 0;
}

int ry_machine_probe(struct ry_machine *machine, char *why, size_t size)
{
	*machine = (struct ry_machine){ 0 };
	hwloc_topology_t topology;
	int error = init_without_side_effects(&topology, why, size);
	if (error)
		return error;

	/* These two variables of hwloc's put another machine in place of this one. */
	const char *root = getenv("HWLOC_FSROOT");
	bool exported = getenv("HWLOC_XMLFILE") && !root;
	char sysfs[PATH_MAX];
	(void)snprintf(sysfs, sizeof(sysfs), "%s/sys", root ? root : "");
	/* Without OS devices, a GPU plugin that the application has loaded starts no driver. */
	if (!exported)
		(void)hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE,
						     HWLOC_TYPE_FILTER_KEEP_NONE);
	errno = 0;
	if (hwloc_topology_load(topology)) {
		error = errno ? -errno : -EIO;
		(void)snprintf(why, size, "hwloc failed%s: %s", exported ? " on HWLOC_XMLFILE" : "",
			       strerror(-error));
	} else {
		error = ry_machine_from_hwloc(machine, topology, exported ? NULL : sysfs, why,
					      size);
	}
	hwloc_topology_destroy(topology);
	return error;
}
