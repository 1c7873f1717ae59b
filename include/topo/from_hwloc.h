/* from_hwloc.h: converts hwloc's topology into a machine. Private to this layer.
 * Errors: as in topo/machine.h. */
#pragma once

#include "topo/machine.h"

#include <hwloc.h>

/* Starts a topology that keeps what the conversion reads. */
const char *ry_hwloc_init(hwloc_topology_t *topology);

/* `sysfs` is where the same machine's is mounted, or NULL. A failure leaves the machine empty. */
const char *ry_machine_from_hwloc(struct ry_machine *machine, hwloc_topology_t topology,
				  const char *sysfs);
