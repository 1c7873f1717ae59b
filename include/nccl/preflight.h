/* fitness.h: where the NICs are, and whether they are those that the user expects. The command
 * shares these with the plugin, so as to give the same findings. */
#pragma once

#include "ofi/nic.h"
#include "topo/layout.h"

#define RY_FINDING_MAX 420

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
