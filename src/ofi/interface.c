#include "ofi/interface.h"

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
