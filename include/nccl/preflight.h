/* preflight.h: checks of the host and the user's variables that decide whether the plugin starts.
 * The command shares them, so as to give the same findings. `sysfs` is where that is mounted. */
#pragma once

#include "ofi/nic.h"
#include "topo/layout.h"

#define RY_FINDING_MAX 600

/* Ends the name of a device whose NIC NCCL's own transport knows too. */
#define RY_RDMA_NAME_SUFFIX "-rdm"

/* The spelling of NCCL_NET's value if it is one of the plugin's names, and else NULL. */
const char *ry_requested_name(void);

/* Whether NCCL's own InfiniBand and RoCE transport would work here, and nobody has asked for the
 * plugin. It then declines to start, and `finding` says so and how to ask. */
bool ry_defers_to_nccl(const char *sysfs, char finding[static RY_FINDING_MAX]);

/* Whether the user has set NCCL_IB_* variables that this provider should follow but cannot. */
bool ry_find_ignored_ib_variables(const char *provider, char finding[static RY_FINDING_MAX]);

/* ry_layout_discover, for a list whose strings the layout then borrows. */
int ry_lay_out_nics(const struct ry_nic_list *list, struct ry_layout *layout);

/* Whether RAILYARD_REQUIRE's provider or rails are lacking. `finding` then has that, and a remedy.
 * The list is not empty. */
bool ry_requirements_are_unmet(uint64_t requirements, const struct ry_nic_list *list,
			       char finding[static RY_FINDING_MAX]);

/* Counts the RDMA and Slingshot NICs in the tree at `sysfs` that are neither in the list nor left
 * out by the user. If any, `finding` has their names, the likely cause and a remedy. */
unsigned ry_find_unoffered_nics(const struct ry_nic_list *list, const char *sysfs,
				char finding[static RY_FINDING_MAX]);
