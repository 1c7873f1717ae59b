/* IP addresses, interfaces, and route lookups by rtnetlink. */
#include "ofi/interface.h"

#include "ofi/netlink.h"

#include <linux/rtnetlink.h>
#include <string.h>

union ry_ip_address ry_ip_from(const struct sockaddr *address)
{
	union ry_ip_address ip = { .v6 = { 0 } };
	if (address && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
		ip.any.sa_family = address->sa_family;
		memcpy(&ip, address, ry_ip_length(&ip));
	}
	return ip;
}

bool ry_ip_same_host(const union ry_ip_address *a, const union ry_ip_address *b)
{
	return a->any.sa_family == b->any.sa_family &&
	       !memcmp(ry_ip_host(a), ry_ip_host(b), ry_ip_host_length(a));
}

struct ry_interface ry_interface_in(const struct ifaddrs *all, const char *name,
				    const struct sockaddr *address)
{
	struct ry_interface interface = { .address = ry_ip_from(address) };
	interface.address.v4.sin_port = 0; /* IPv6 has it in the same place. */
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		union ry_ip_address candidate = ry_ip_from(entry->ifa_addr);
		if (strcmp(entry->ifa_name, name) != 0 ||
		    !ry_ip_same_host(&candidate, &interface.address))
			continue;
		interface.mask = ry_ip_from(entry->ifa_netmask);
		interface.index = if_nametoindex(name);
		if_indextoname(interface.index, interface.name); /* An alias has another. */
	}
	return interface;
}

bool ry_interface_has_neighbour(const struct ry_interface *interface,
				const union ry_ip_address *address)
{
	if (!interface->index || address->any.sa_family != interface->mask.any.sa_family)
		return false;
	const uint8_t *own = ry_ip_host(&interface->address), *other = ry_ip_host(address);
	const uint8_t *mask = ry_ip_host(&interface->mask);
	for (size_t i = 0; i < ry_ip_host_length(address); i++)
		if ((own[i] ^ other[i]) & mask[i])
			return false;
	return true;
}

struct route_query {
	struct nlmsghdr header;
	struct rtmsg route;
	char attributes[1024];
};

static void add(struct route_query *message, unsigned short type, const void *value, size_t length)
{
	struct rtattr attribute = { (unsigned short)RTA_LENGTH(length), type };
	char *end = (char *)message + message->header.nlmsg_len;
	memcpy(end, &attribute, sizeof(attribute));
	memcpy(end + RTA_LENGTH(0), value, length);
	message->header.nlmsg_len += RTA_SPACE(length);
}

struct ry_kernel_route ry_route_find(const union ry_ip_address *from, const union ry_ip_address *to,
				     unsigned interface)
{
	unsigned char bits = (unsigned char)(8 * ry_ip_host_length(to));
	struct route_query message = {
		.header = { NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE,
			    .nlmsg_flags = NLM_F_REQUEST },
		.route = { .rtm_family = (unsigned char)to->any.sa_family, .rtm_dst_len = bits },
	};
	add(&message, RTA_DST, ry_ip_host(to), ry_ip_host_length(to));
	if (from) {
		message.route.rtm_src_len = bits;
		add(&message, RTA_SRC, ry_ip_host(from), ry_ip_host_length(from));
	} else { /* or the kernel would take any address to be on the interface's link */
		message.route.rtm_flags = RTM_F_FIB_MATCH;
	}
	if (interface)
		add(&message, RTA_OIF, &interface, sizeof(interface));

	struct ry_kernel_route route = { 0 };
	if (!ry_netlink_ask(NETLINK_ROUTE, &message.header, sizeof(message), RTM_NEWROUTE))
		return route;
	route.local = message.route.rtm_type == RTN_LOCAL;
	const void *index = ry_netlink_attribute(&message.header, sizeof(message.route), RTA_OIF);
	if (index)
		memcpy(&route.interface, index, sizeof(route.interface));
	return route;
}

unsigned ry_route_owner(const union ry_ip_address *address)
{
	struct ry_kernel_route route = ry_route_find(NULL, address, 0);
	return route.local ? route.interface : 0;
}
