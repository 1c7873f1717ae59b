/* survey.h: turns what hwloc has loaded into a machine. Private to this layer. */
#pragma once

#include "topo/machine.h"

#include <hwloc.h>

/* Starts a topology that keeps what a survey reads. Returns 0, or -errno with the cause in `why`.
 */
int ry_survey_prepare(hwloc_topology_t *topology, char *why, size_t size);

/* `sysfs` is where the same machine's is mounted, or NULL. Results are as for ry_machine_probe. */
int ry_survey(struct ry_machine *machine, hwloc_topology_t topology, const char *sysfs, char *why,
	      size_t size);

struct ry_processor ry_survey_processor(hwloc_topology_t topology);

/* Adds what only sysfs knows of a PCI function: its link's limits, and its own NUMA node. */
void ry_survey_sysfs(struct ry_part *part, const char *sysfs);
