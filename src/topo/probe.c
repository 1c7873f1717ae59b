/* Reads the machine that we run on. */
#include "base/environment.h"
#include "base/file.h"
#include "base/numbers.h"
#include "topo/survey.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* hwloc maps all of its plugins, and with them X11, OpenCL and the GPU vendors' libraries. */
#define UNWANTED_PLUGINS \
	"hwloc_cuda,hwloc_gl,hwloc_levelzero,hwloc_nvml,hwloc_opencl,hwloc_pci,hwloc_rsmi," \
	"hwloc_xml_libxml"

#define MOST_LANES 32
#define MOST_GIGATRANSFERS 256

static long read_number(const char *folder, const char *file, long otherwise)
{
	char line[64];
	char *end = line;
	long number = ry_read_line(line, sizeof(line), "%s/%s", folder, file)
			      ? strtol(line, &end, 10)
			      : 0;
	return end == line ? otherwise : number;
}

/* A link that is not there has 0 or 255 lanes, and the speed "Unknown". */
static unsigned read_up_to(const char *folder, const char *file, long most)
{
	long number = read_number(folder, file, 0);
	return number > 0 && number <= most ? (unsigned)number : 0;
}

/* From the likes of "16.0 GT/s PCIe". The first two generations send 10 bits for 8. */
static unsigned read_lane_mbps(const char *folder, const char *file)
{
	unsigned gigatransfers = read_up_to(folder, file, MOST_GIGATRANSFERS);
	if (gigatransfers == 2)
		return 2000;
	return gigatransfers == 5 ? 4000 : gigatransfers * 1000 * 128 / 130;
}

static unsigned limit_by_port(unsigned own, unsigned port)
{
	return port ? (unsigned)ry_min(own, port) : own;
}

void ry_survey_sysfs(struct ry_part *part, const char *sysfs)
{
	char folder[PATH_MAX];
	if (snprintf(folder, sizeof(folder), "%s/bus/pci/devices/%s", sysfs, part->address) >=
	    PATH_MAX)
		return;

	/* hwloc puts a whole bus on one node, but a virtual bus may span several. */
	long node = read_number(folder, "numa_node", -1);
	if (node >= 0 && node <= INT_MAX)
		part->numa_node = (int)node;

	struct ry_pci_link *link = &part->link;
	link->lanes = read_up_to(folder, "current_link_width", MOST_LANES);
	link->mbps = link->lanes * read_lane_mbps(folder, "current_link_speed");
	link->most_lanes = limit_by_port(read_up_to(folder, "max_link_width", MOST_LANES),
					 read_up_to(folder, "../max_link_width", MOST_LANES));
	link->most_mbps =
		link->most_lanes * limit_by_port(read_lane_mbps(folder, "max_link_speed"),
						 read_lane_mbps(folder, "../max_link_speed"));
}

static int prepare_lightly(hwloc_topology_t *topology, char *why, size_t size)
{
	bool ours = !ry_environment_default("HWLOC_PLUGINS_BLACKLIST", UNWANTED_PLUGINS);
	int error = ry_survey_prepare(topology, why, size);
	if (ours)
		(void)ry_environment_default("HWLOC_PLUGINS_BLACKLIST", NULL);
	if (error)
		return error;
	/* Without OS devices, a GPU plugin that the application has loaded starts no driver. */
	(void)hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_OS_DEVICE,
					     HWLOC_TYPE_FILTER_KEEP_NONE);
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
	int error = prepare_lightly(&topology, why, size);
	if (error)
		return error;

	/* These two variables of hwloc's put another machine in place of this one. */
	const char *root = getenv("HWLOC_FSROOT");
	bool exported = getenv("HWLOC_XMLFILE") && !root;
	char sysfs[PATH_MAX];
	(void)snprintf(sysfs, sizeof(sysfs), "%s/sys", root ? root : "");
	errno = 0;
	if (hwloc_topology_load(topology)) {
		error = errno ? -errno : -EIO;
		(void)snprintf(why, size, "hwloc failed%s: %s", exported ? " on HWLOC_XMLFILE" : "",
			       strerror(-error));
	} else {
		error = ry_survey(machine, topology, exported ? NULL : sysfs, why, size);
	}
	hwloc_topology_destroy(topology);
	return error;
}
