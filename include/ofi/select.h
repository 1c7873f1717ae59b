/* select.h: which of fi_getinfo's entries become NICs. No I/O, environment or allocation. */
#pragma once

#include "ofi/interface.h"
#include "ofi/name_list.h"

#include <rdma/fabric.h>

#define RY_NICS_MAX 64

struct ry_nic_filter {
	/* RAILYARD_RAILS: replaces the three other lists, unless it only excludes. */
	struct ry_name_list rails;
	struct ry_name_list hcas; /* for verbs */
	/* For providers whose domains are network interfaces: */
	struct ry_name_list names, excluded;
	const char *tcp_iface; /* FI_TCP_IFACE, or NULL */
	int family;	       /* AF_INET, AF_INET6 or AF_UNSPEC */
	struct ry_netdevs netdevs;
	int (*port_of)(const struct fi_info *info); /* NULL lets any port match. */
};

struct ry_nic_selection {
	const struct fi_info *infos[RY_NICS_MAX];
	unsigned count;
};

/* Whether the filter allows a NIC that is no network interface. */
bool ry_filter_takes_device(const struct ry_nic_filter *filter, const char *name, int port,
			    bool verbs);

/* The first entry of the best provider, or NULL if none is usable. */
const struct fi_info *ry_select_provider(const struct fi_info *infos);

/* Whether an entry is for a NIC of the same provider as `model`. */
bool ry_info_is_like(const struct fi_info *info, const struct fi_info *model);

/* Picks one entry per NIC, from `first` (as ry_select_provider gave it) on, all with one address
 * format and in order of their names. A filter that takes nothing gives an empty selection, never a
 * worse provider. */
void ry_select_nics(const struct fi_info *first, const struct ry_nic_filter *filter,
		    struct ry_nic_selection *selection);

/* Moves the entries for lo to its first routable address, if it has one. */
void ry_use_routable_loopback(struct fi_info *infos, const struct ifaddrs *addresses);
