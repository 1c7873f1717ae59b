/* select.h: which of libfabric's offers become NICs. Pure: no I/O, environment or allocation. */
#pragma once

#include "ofi/name_list.h"

#include <rdma/fabric.h>

#define RY_NICS_MAX 64

/* The user's wishes. */
struct ry_interface_filter {
	/* For providers whose domains are network interfaces: */
	struct ry_name_list names;
	int family; /* AF_INET, AF_INET6 or AF_UNSPEC */
	struct ry_name_list shunned;

	struct ry_name_list adapters; /* for verbs */
	/* For all. A list that includes replaces the three others; one that excludes adds to them.
	 */
	struct ry_name_list rails;
	int (*port_of)(const struct fi_info *offer); /* NULL lets any port match. */
};

struct ry_selection {
	const struct fi_info *offers[RY_NICS_MAX];
	unsigned count;
};

/* Whether the wishes allow a NIC that is no network interface. */
bool ry_filter_takes_device(const struct ry_interface_filter *filter, const char *name, int port,
			    bool verbs);

/* The first offer of the best provider, or NULL if there is no usable offer. */
const struct fi_info *ry_select_provider(const struct fi_info *offers);

/* Whether an offer is for a NIC of the same provider as `model`. */
bool ry_offer_is_like(const struct fi_info *offer, const struct fi_info *model);

/* Picks one offer per NIC, from `first` (as ry_select_provider gave it) on, all with one address
 * format and in order of their names. A filter that takes nothing gives an empty selection, never a
 * worse provider. */
void ry_select_nics(const struct fi_info *first, const struct ry_interface_filter *filter,
		    struct ry_selection *selection);
