/* fitness.h: whether the NICs that were found are those that the user expects. Nothing here logs,
 * so that the command can give the same findings as the plugin. */
#pragma once

#include "ofi/nic.h"

#define RY_FINDING_MAX 420

/* Whether RAILYARD_REQUIRE's provider or rails are lacking. `finding` then has that, and a remedy.
 * The list is not empty. */
bool ry_demands_are_unmet(uint64_t demands, const struct ry_nic_list *list,
			  char finding[static RY_FINDING_MAX]);

/* Counts the RDMA and Slingshot NICs in the tree at `sysfs` that are neither in the list nor left
 * out by the user. If any, `finding` has their names, the likely cause and a remedy. */
unsigned ry_find_unoffered_nics(const struct ry_nic_list *list, const char *sysfs,
				char finding[static RY_FINDING_MAX]);
