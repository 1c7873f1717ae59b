/* Reads the interfaces by rtnetlink: sysfs cannot tell a veth from a dummy, and may show another
 * namespace. */
#include "base/numbers.h"
#include "ofi/interface.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DUMP_BYTES 32768

struct ry_netdev {
	char name[IF_NAMESIZE], kind[16], mac[ETH_ALEN];
	int index, master;
	int lower;	    /* a VLAN's parent, or a veth's peer */
	bool lower_is_away; /* in another namespace */
	bool default_route;
};

static void copy_attribute(struct ifinfomsg *link, int type, void *value, size_t size)
{
	int left = (int)IFLA_PAYLOAD((struct nlmsghdr *)link - 1);
	for (struct rtattr *at = IFLA_RTA(link); RTA_OK(at, left); at = RTA_NEXT(at, left)) {
		if ((at->rta_type & NLA_TYPE_MASK) != type)
			continue;
		/* The kernel puts a link's kind first in its nest. */
		struct rtattr *found = type == IFLA_LINKINFO && RTA_PAYLOAD(at) ? RTA_DATA(at) : at;
		if (type != IFLA_LINKINFO || found->rta_type == IFLA_INFO_KIND)
			memcpy(value, RTA_DATA(found), ry_min(RTA_PAYLOAD(found), size));
	}
}

static bool add_link(struct ry_netdevs *netdevs, struct ifinfomsg *message)
{
	struct ry_netdev *links = reallocarray(netdevs->links, netdevs->count + 1, sizeof(*links));
	if (!links)
		return false;
	netdevs->links = links;
	struct ry_netdev *link = &links[netdevs->count++];
	*link = (struct ry_netdev){ .index = message->ifi_index };
	int namespace = INT_MIN;
	copy_attribute(message, IFLA_IFNAME, link->name, sizeof(link->name) - 1);
	copy_attribute(message, IFLA_LINKINFO, link->kind, sizeof(link->kind) - 1);
	copy_attribute(message, IFLA_ADDRESS, link->mac, sizeof(link->mac));
	copy_attribute(message, IFLA_MASTER, &link->master, sizeof(link->master));
	copy_attribute(message, IFLA_LINK, &link->lower, sizeof(link->lower));
	copy_attribute(message, IFLA_LINK_NETNSID, &namespace, sizeof(namespace));
	link->lower_is_away = namespace != INT_MIN;
	return true;
}

static void dump_links(struct ry_netdevs *netdevs, int netlink, struct nlmsghdr *buffer)
{
	*buffer = (struct nlmsghdr){ .nlmsg_len = NLMSG_LENGTH(sizeof(struct ifinfomsg)),
				     .nlmsg_type = RTM_GETLINK,
				     .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP };
	if (send(netlink, buffer, buffer->nlmsg_len, 0) < 0)
		return;
	for (ssize_t left; (left = TEMP_FAILURE_RETRY(recv(netlink, buffer, DUMP_BYTES, 0))) > 0;)
		for (struct nlmsghdr *at = buffer; NLMSG_OK(at, left); at = NLMSG_NEXT(at, left))
			if (at->nlmsg_type != RTM_NEWLINK || !add_link(netdevs, NLMSG_DATA(at)))
				return;
}

static struct ry_netdev *find(const struct ry_netdevs *netdevs, const char *name)
{
	for (unsigned i = 0; i < netdevs->count; i++)
		if (!strcmp(netdevs->links[i].name, name))
			return &netdevs->links[i];
	return NULL;
}

/* Default routes are listed first, which spares reading a router's whole table. */
static void mark_default_routes(struct ry_netdevs *netdevs)
{
	FILE *table = fopen("/proc/thread-self/net/route", "re");
	if (!table)
		return;
	char name[IF_NAMESIZE], destination[16];
	(void)!fscanf(table, "%*[^\n]");
	while (fscanf(table, "%15s %15s%*[^\n]", name, destination) == 2 &&
	       !strcmp(destination, "00000000"))
		if (find(netdevs, name))
			find(netdevs, name)->default_route = true;
	(void)fclose(table);
}

void ry_netdevs_read(struct ry_netdevs *netdevs)
{
	*netdevs = (struct ry_netdevs){ 0 };
	struct nlmsghdr *buffer = calloc(1, DUMP_BYTES);
	int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	if (buffer && netlink >= 0)
		dump_links(netdevs, netlink, buffer);
	if (netlink >= 0)
		close(netlink);
	free(buffer);
	mark_default_routes(netdevs);
	if (getifaddrs(&netdevs->addresses))
		netdevs->addresses = NULL;
}

void ry_netdevs_free(struct ry_netdevs *netdevs)
{
	free(netdevs->links);
	if (netdevs->addresses)
		freeifaddrs(netdevs->addresses);
}

static bool is_kind(const struct ry_netdev *link, const char *kinds)
{
	return !fnmatch(kinds, link->kind, FNM_EXTMATCH);
}

/* The kernel allows no cycle among stacked interfaces. */
static enum ry_uplink uplink_of(const struct ry_netdevs *netdevs, const struct ry_netdev *link)
{
	bool has_parent = is_kind(link, "@(vlan|macvlan|ipvlan|macsec)");
	bool is_veth = is_kind(link, "@(veth|netkit)");
	if (!*link->kind || is_kind(link, "@(ipoib|dsa)") || (has_parent && link->lower_is_away))
		return RY_UPLINK_PHYSICAL;
	enum ry_uplink best = is_veth && link->lower_is_away ? RY_UPLINK_VETH : RY_UPLINK_NONE;
	for (unsigned i = 0; i < netdevs->count; i++) {
		const struct ry_netdev *other = &netdevs->links[i];
		/* A veth on a bridge leads to a guest. */
		if (other->index == link->master && is_kind(other, "@(bridge|openvswitch)") &&
		    is_veth)
			return RY_UPLINK_NONE;
		/* Open vSwitch does not show its ports, but takes the address of a physical one. */
		if (!*other->kind && !memcmp(other->mac, link->mac, ETH_ALEN) &&
		    is_kind(link, "openvswitch"))
			return RY_UPLINK_PHYSICAL;
		if (has_parent
			    ? other->index == link->lower
			    : other->master == link->index && is_kind(link, "@(bridge|bond|team)"))
			best = (enum ry_uplink)ry_min(best, uplink_of(netdevs, other));
	}
	return best;
}

enum ry_uplink ry_netdev_uplink(const struct ry_netdevs *netdevs, const char *name)
{
	const struct ry_netdev *link = find(netdevs, name);
	if (!link)
		return RY_UPLINK_PHYSICAL;
	enum ry_uplink uplink = is_kind(link, "dummy") ? RY_UPLINK_DUMMY : uplink_of(netdevs, link);
	return uplink != RY_UPLINK_PHYSICAL && link->default_route ? RY_UPLINK_DEFAULT_ROUTE
								   : uplink;
}
