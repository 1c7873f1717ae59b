/* describe.h: turns an fi_info into what the engine and NCCL are told about its NIC. */
#pragma once

#include "ofi/nic.h"

#include <rdma/fabric.h>

/* Fills all but `fabric`. What the fi_info leaves out comes from the tree at `sysfs`, "/sys"
 * outside tests. `version` is that of the library. The guid differs from those in `earlier`. */
void ry_nic_describe(struct ry_nic *nic, const struct fi_info *info, uint32_t version,
		     const char *sysfs, const struct ry_nic_list *earlier);

/* The adapter's port that the fi_info stands for, from 1. */
unsigned ry_info_port(const struct fi_info *info, const char *sysfs);
