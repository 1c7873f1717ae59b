/* Loads this host's tree of parts, and answers queries on any tree. */
#include "topo/machine.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/numbers.h"
#include "topo/from_hwloc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* hwloc maps all of its plugins, and with them X11, OpenCL and the GPU vendors' libraries. */
#define UNWANTED_PLUGINS \
	"hwloc_cuda,hwloc_gl,hwloc_levelzero,hwloc_nvml,hwloc_opencl,hwloc_pci,hwloc_rsmi," \
	"hwloc_xml_libxml"

const char *ry_machine_probe(struct ry_machine *machine)
{
	*machine = (struct ry_machine){ 0 };
	hwloc_topology_t topology;
	bool ours = !ry_environment_default("HWLOC_PLUGINS_BLACKLIST", UNWANTED_PLUGINS);
	const char *failure = ry_hwloc_init(&topology);
	if (ours)
		(void)ry_environment_default("HWLOC_PLUGINS_BLACKLIST", NULL);
	if (failure)
		return failure;
	(void)hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
	(void)hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_NONE);
#if HWLOC_API_VERSION >= 0x00020100
	/* This one moves the calling thread to each CPU in turn. */
	(void)hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					    "x86");
#endif

	/* These two variables of hwloc's put another machine in place of this one. */
	const char *root = getenv("HWLOC_FSROOT");
	bool exported = getenv("HWLOC_XMLFILE") && !root;
	struct ry_file_path sysfs = ry_path("%s/sys", root ? root : "");
	/* Without OS devices, a GPU plugin that the application has loaded starts no driver. */
	if (!exported)
		(void)hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE,
						     HWLOC_TYPE_FILTER_KEEP_NONE);
	static char why[200];
	errno = EIO; /* hwloc does not always set it. */
	if (hwloc_topology_load(topology)) {
		(void)snprintf(why, sizeof(why), "hwloc failed%s: %m",
			       exported ? " on HWLOC_XMLFILE" : "");
		failure = why;
	} else {
		failure = ry_machine_from_hwloc(machine, topology, exported ? NULL : sysfs.text);
	}
	hwloc_topology_destroy(topology);
	return failure;
}

void ry_machine_free(struct ry_machine *machine)
{
	free(machine->parts);
	*machine = (struct ry_machine){ 0 };
}

const char *ry_pci_text(int64_t address, char text[RY_PCI_TEXT_MAX])
{
	(void)snprintf(text, RY_PCI_TEXT_MAX, "%04x:%02x:%02x.%x", (unsigned)(address >> 16),
		       (unsigned)(address >> 8 & 0xff), (unsigned)(address >> 3 & 0x1f),
		       (unsigned)(address & 7));
	return text;
}

int ry_machine_find_adapter(const struct ry_machine *machine, const char *pci_path)
{
	if (!pci_path)
		return RY_NO_PART;
	const char *slash = strrchr(pci_path, '/');
	for (unsigned i = 0; i < machine->count; i++)
		if (machine->parts[i].kind == RY_PART_ADAPTER &&
		    !strcasecmp(slash ? slash + 1 : pci_path, machine->parts[i].address))
			return (int)i;
	return RY_NO_PART;
}

bool ry_part_is_within(const struct ry_machine *machine, int part, int top)
{
	return top != RY_NO_PART && ry_parts_meet(machine, part, top) == top;
}

uint64_t ry_part_gpus(const struct ry_machine *machine, int part)
{
	uint64_t gpus = 0;
	for (unsigned gpu = 0; gpu < machine->gpu_count; gpu++)
		if (ry_part_is_within(machine, machine->gpus[gpu], part))
			gpus |= RY_BIT(gpu);
	return gpus;
}

int ry_parts_meet(const struct ry_machine *machine, int a, int b)
{
	if (a == RY_NO_PART || b == RY_NO_PART)
		return RY_NO_PART;
	while (a != b) {
		int *later = a > b ? &a : &b;
		*later = machine->parts[*later].parent;
	}
	return a;
}
