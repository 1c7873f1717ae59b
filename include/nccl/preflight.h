/* preflight.h: checks of the host and the user's variables that decide whether the plugin starts.
 * The command shares them, so as to give the same findings. `sysfs` is where that is mounted.
 * A finding gives the cause and a remedy, and is empty if there is none. */
#pragma once

#include "base/text.h"
#include "ofi/nic.h"
#include "topo/layout.h"

/* Ends the name of a device whose NIC NCCL's own transport knows too. */
#define RY_RDMA_NAME_SUFFIX "-rdm"

/* The spelling of NCCL_NET's value if it is one of the plugin's names, and else NULL. */
const char *ry_requested_name(void);

/* NCCL's own InfiniBand and RoCE transport would work here, and nobody has asked for the plugin.
 * It then declines to start. */
struct ry_words ry_find_reason_to_defer(const char *sysfs);

/* The user has set NCCL_IB_* variables that this provider should follow but cannot. */
struct ry_words ry_find_ignored_ib_variables(const char *provider);

/* ry_layout_discover, for a list whose strings the layout then borrows. */
int ry_lay_out_nics(const struct ry_nic_list *list, struct ry_layout *layout);

/* RAILYARD_REQUIRE's provider or rails are lacking. The list is not empty. */
struct ry_words ry_find_unmet_requirement(uint64_t requirements, const struct ry_nic_list *list);

/* RDMA and Slingshot NICs in sysfs that are neither in the list nor left out by the user. */
struct ry_words ry_find_unoffered_nics(const struct ry_nic_list *list, const char *sysfs);
