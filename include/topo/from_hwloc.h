/* from_hwloc.h: converts hwloc's topology into a machine. Private to this layer.
 * Errors: 0, or -errno with the cause in `why`. */
#pragma once

#include "topo/machine.h"

#include <hwloc.h>

/* Starts a topology that keeps what the conversion reads. */
int ry_hwloc_init(hwloc_topology_t *topology, char *why, size_t size);

/* `sysfs` is where the same machine's is mounted, or NULL. A failure leaves the machine empty. */
int ry_machine_from_hwloc(struct ry_machine *machine, hwloc_topology_t topology, const char *sysfs,
			  char *why, size_t size);
