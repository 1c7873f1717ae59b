/* arrange.h: makes the physical devices of a list of tested NICs, by this host's topology.
 * Threads: as for base/environment.h. */
#pragma once

#include "nccl/device.h"

/* Fills up to one device for each NIC, and sets the defaults that tell NCCL of the layout. A NIC
 * loses any trait that another rail of its device lacks. Returns the count, or -ENOMEM after a
 * warning. */
int ry_arrange(struct ry_nic_list *list, struct ry_device *devices);
