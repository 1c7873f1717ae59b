/* Ranks providers, interfaces and addresses, and keeps the best of each. */
#include "ofi/select.h"

#include "ofi/nic.h"
#include "ofi/quirks.h"

#include <string.h>

/* Only interfaces of the best kind present are used. The order is NCCL's, with more steps. */
enum interface_kind {
	KIND_WANTED, /* named by the user, or IP over InfiniBand */
	KIND_PHYSICAL,
	KIND_VETH,
	KIND_DEFAULT_ROUTE,	/* also used beside the two above */
	KIND_ROUTABLE_LOOPBACK, /* lo or a dummy, as on hosts reached by BGP */
	KIND_LINK_LOCAL,
	KIND_HOST_ONLY,
	KIND_DOCKER,
	KIND_LOOPBACK,
	KIND_VM_BRIDGE,
	KIND_REFUSED,
};

/* Best first. */
enum address_kind {
	ADDRESS_IPV4,
	ADDRESS_IPV6,
	ADDRESS_NATIVE,
	ADDRESS_IPV4_LOOPBACK,
	ADDRESS_IPV6_LOOPBACK,
	ADDRESS_IPV4_LINK_LOCAL,
	ADDRESS_IPV6_LINK_LOCAL,
};

static const char *name_of(const struct fi_info *info)
{
	return info->domain_attr->name;
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static bool is_usable(const struct fi_info *info)
{
	if (!info->fabric_attr->prov_name || !name_of(info) ||
	    strlen(name_of(info)) >= RY_NIC_NAME_MAX)
		return false;
	const char *false_nic = ry_quirks_of(info)->false_nic;
	return !false_nic || !strstr(name_of(info), false_nic);
}

const struct fi_info *ry_select_provider(const struct fi_info *infos)
{
	const struct fi_info *best = NULL;
	for (const struct fi_info *info = infos; info; info = info->next)
		if (is_usable(info) &&
		    (!best || ry_quirks_of(info)->rank < ry_quirks_of(best)->rank))
			best = info;
	return best;
}

bool ry_info_is_like(const struct fi_info *info, const struct fi_info *model)
{
	return is_usable(info) && ry_quirks_of(info) == ry_quirks_of(model) &&
	       !strcmp(info->fabric_attr->prov_name, model->fabric_attr->prov_name) &&
	       info->ep_attr->protocol == model->ep_attr->protocol;
}

static int family_of(const struct fi_info *info)
{
	if (info->addr_format == FI_SOCKADDR_IN)
		return AF_INET;
	return info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

static enum address_kind kind_of_address(int family, const void *address)
{
	if (address && family == AF_INET) {
		uint32_t host = ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
		if (host >> 24 == IN_LOOPBACKNET)
			return ADDRESS_IPV4_LOOPBACK;
		return host >> 16 == (169 << 8 | 254) ? ADDRESS_IPV4_LINK_LOCAL : ADDRESS_IPV4;
	}
	if (!address || family != AF_INET6)
		return ADDRESS_NATIVE;
	const struct in6_addr *host = &((const struct sockaddr_in6 *)address)->sin6_addr;
	if (IN6_IS_ADDR_LOOPBACK(host))
		return ADDRESS_IPV6_LOOPBACK;
	return IN6_IS_ADDR_LINKLOCAL(host) ? ADDRESS_IPV6_LINK_LOCAL : ADDRESS_IPV6;
}

static enum address_kind address_kind(const struct fi_info *info)
{
	return kind_of_address(family_of(info), info->src_addr);
}

/* Hosts reached by BGP keep their address on lo, where libfabric does not look. */
void ry_use_routable_loopback(struct fi_info *infos, const struct ifaddrs *addresses)
{
	for (const struct ifaddrs *at = addresses; at; at = at->ifa_next) {
		if (!(at->ifa_flags & IFF_LOOPBACK) || !at->ifa_addr ||
		    kind_of_address(at->ifa_addr->sa_family, at->ifa_addr) > ADDRESS_IPV6)
			continue;
		for (struct fi_info *info = infos; info; info = info->next)
			if (family_of(info) == at->ifa_addr->sa_family &&
			    address_kind(info) > ADDRESS_NATIVE && !strcmp(name_of(info), "lo"))
				memcpy(info->src_addr, at->ifa_addr, info->src_addrlen);
	}
}

/* NCCL takes an interface's first address, and libfabric lists them in another order. */
static bool has_earlier_address(const struct fi_info *a, const struct fi_info *b,
				const struct ifaddrs *addresses)
{
	if (address_kind(a) != address_kind(b) || address_kind(a) == ADDRESS_NATIVE)
		return address_kind(a) < address_kind(b);
	union ry_ip_address ours = ry_ip_from(a->src_addr), theirs = ry_ip_from(b->src_addr);
	for (; addresses; addresses = addresses->ifa_next) {
		union ry_ip_address listed = ry_ip_from(addresses->ifa_addr);
		if (ry_ip_same_host(&listed, &theirs))
			return false;
		if (ry_ip_same_host(&listed, &ours))
			return true;
	}
	return false;
}

/* Docker names the bridges of its further networks "br-" and twelve hex digits. */
static bool is_docker_bridge(const char *name)
{
	return starts_with(name, "docker") ||
	       (starts_with(name, "br-") && strspn(name + 3, "0123456789abcdef") == 12);
}

static bool includes(const struct ry_name_list *list)
{
	return list->entries && !list->excludes;
}

bool ry_filter_takes_device(const struct ry_nic_filter *filter, const char *name, int port,
			    bool verbs)
{
	return ry_name_list_takes(&filter->rails, name, port) &&
	       (!verbs || includes(&filter->rails) ||
		ry_name_list_takes(&filter->hcas, name, port));
}

static enum interface_kind device_kind(const struct fi_info *info,
				       const struct ry_nic_filter *filter)
{
	int port = filter->port_of ? filter->port_of(info) : RY_ANY_PORT;
	bool verbs = starts_with(info->fabric_attr->prov_name, "verbs");
	return ry_filter_takes_device(filter, name_of(info), port, verbs) ? KIND_WANTED
									  : KIND_REFUSED;
}

static enum interface_kind interface_kind(const struct fi_info *info,
					  const struct ry_nic_filter *filter)
{
	if (!ry_quirks_of(info)->ip_interfaces)
		return device_kind(info, filter);
	char name[RY_NIC_NAME_MAX] = "";
	memcpy(name, name_of(info), strcspn(name_of(info), ":"));
	if (!ry_name_list_takes(&filter->rails, name, RY_ANY_PORT) ||
	    (filter->family != AF_UNSPEC && filter->family != family_of(info)) ||
	    (filter->tcp_iface && strcmp(filter->tcp_iface, name_of(info)) != 0))
		return KIND_REFUSED;
	if (includes(&filter->rails))
		return KIND_WANTED;
	if (!ry_name_list_takes(&filter->names, name, RY_ANY_PORT) ||
	    !ry_name_list_takes(&filter->excluded, name, RY_ANY_PORT))
		return KIND_REFUSED;
	if (includes(&filter->names))
		return KIND_WANTED;

	/* "^docker" says what to avoid. It does not ask for loopback as a rail beside eth0. */
	if (!strcmp(name, "lo"))
		return address_kind(info) < ADDRESS_NATIVE ? KIND_ROUTABLE_LOOPBACK : KIND_LOOPBACK;
	if (is_docker_bridge(name))
		return KIND_DOCKER;
	if (starts_with(name, "virbr"))
		return KIND_VM_BRIDGE;
	enum ry_uplink uplink = ry_netdev_uplink(&filter->netdevs, name);
	if (address_kind(info) >= ADDRESS_IPV4_LINK_LOCAL)
		return uplink >= RY_UPLINK_DUMMY ? KIND_VM_BRIDGE : KIND_LINK_LOCAL;
	if (uplink >= RY_UPLINK_DUMMY)
		return uplink == RY_UPLINK_DUMMY ? KIND_ROUTABLE_LOOPBACK : KIND_HOST_ONLY;
	if (!filter->names.entries && starts_with(name, "ib"))
		return KIND_WANTED;
	if (uplink == RY_UPLINK_DEFAULT_ROUTE)
		return KIND_DEFAULT_ROUTE;
	return uplink == RY_UPLINK_VETH ? KIND_VETH : KIND_PHYSICAL;
}

/* "eth0:1" is a further address of eth0. */
static bool same_nic(const struct fi_info *a, const struct fi_info *b)
{
	if (!ry_quirks_of(a)->ip_interfaces)
		return !strcmp(name_of(a), name_of(b));
	size_t length = strcspn(name_of(a), ":");
	return length == strcspn(name_of(b), ":") && !strncmp(name_of(a), name_of(b), length);
}

static void add(struct ry_nic_selection *selection, const struct fi_info *info,
		const struct ifaddrs *addresses)
{
	for (unsigned i = 0; i < selection->count; i++) {
		if (!same_nic(selection->infos[i], info))
			continue;
		if (has_earlier_address(info, selection->infos[i], addresses))
			selection->infos[i] = info;
		return;
	}
	if (selection->count == RY_NICS_MAX)
		return;
	unsigned at = selection->count++;
	for (; at && strverscmp(name_of(selection->infos[at - 1]), name_of(info)) > 0; at--)
		selection->infos[at] = selection->infos[at - 1];
	selection->infos[at] = info;
}

void ry_select_nics(const struct fi_info *first, const struct ry_nic_filter *filter,
		    struct ry_nic_selection *selection)
{
	const struct fi_info *best = first;
	enum interface_kind best_kind = interface_kind(first, filter);
	for (const struct fi_info *info = first; info; info = info->next) {
		if (!ry_info_is_like(info, first))
			continue;
		enum interface_kind kind = interface_kind(info, filter);
		if (kind < best_kind ||
		    (kind == best_kind && address_kind(info) < address_kind(best))) {
			best = info;
			best_kind = kind;
		}
	}

	selection->count = 0;
	if (best_kind == KIND_REFUSED)
		return;
	for (const struct fi_info *info = first; info; info = info->next) {
		if (!ry_info_is_like(info, first) || info->addr_format != best->addr_format)
			continue;
		enum interface_kind kind = interface_kind(info, filter);
		if (kind == best_kind || (kind == KIND_DEFAULT_ROUTE && best_kind != KIND_WANTED))
			add(selection, info, filter->netdevs.addresses);
	}
}
