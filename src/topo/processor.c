#include "topo/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* From the first package, or from the machine if that has it instead; otherwise "". */
static const char *find_info(hwloc_topology_t topology, const char *name)
{
	hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
	const char *value = package ? hwloc_obj_get_info_by_name(package, name) : NULL;
	if (!value)
		value = hwloc_obj_get_info_by_name(hwloc_get_root_obj(topology), name);
	return value ? value : "";
}

struct ry_processor ry_survey_processor(hwloc_topology_t topology)
{
	const char *architecture = find_info(topology, "Architecture");
	if (!strcmp(architecture, "aarch64"))
		return (struct ry_processor){ .architecture = "arm64" };
	if (!strncmp(architecture, "ppc64", strlen("ppc64")))
		return (struct ry_processor){ .architecture = "ppc64" };

	const char *vendor = find_info(topology, "CPUVendor");
	if (strcmp(architecture, "x86_64") != 0 || !*vendor || vendor[strspn(vendor, LETTERS)])
		return (struct ry_processor){ 0 };
	struct ry_processor processor = {
		.architecture = "x86_64",
		.family = (uint16_t)strtoul(find_info(topology, "CPUFamilyNumber"), NULL, 10),
		.model = (uint16_t)strtoul(find_info(topology, "CPUModelNumber"), NULL, 10),
	};
	(void)snprintf(processor.vendor, sizeof(processor.vendor), "%s", vendor);
	return processor;
}
