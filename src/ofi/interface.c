#include "ofi/interface.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdint.h>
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

static const uint8_t *host_bytes(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET ? (const uint8_t *)&address->v4.sin_addr
						 : address->v6.sin6_addr.s6_addr;
}

static size_t host_length(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

bool ry_ip_same_host(const union ry_ip_address *a, const union ry_ip_address *b)
{
	return a->any.sa_family == b->any.sa_family &&
	       !memcmp(host_bytes(a), host_bytes(b), host_length(a));
}

int ry_interface_find(const char *name, const struct sockaddr *address, struct ry_interface *out)
{
	struct ifaddrs *all;
	if (getifaddrs(&all))
		return -errno;
	*out = (struct ry_interface){ .address = ry_ip_from(address) };
	out->address.v4.sin_port = 0; /* IPv6 has it in the same place. */
	for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
		union ry_ip_address candidate = ry_ip_from(each->ifa_addr);
		if (strcmp(each->ifa_name, name) != 0 ||
		    !ry_ip_same_host(&candidate, &out->address))
			continue;
		out->mask = ry_ip_from(each->ifa_netmask);
		out->index = if_nametoindex(name);
	}
	freeifaddrs(all);
	return 0;
}

bool ry_interface_has_neighbour(const struct ry_interface *interface,
				const union ry_ip_address *address)
{
	if (address->any.sa_family != interface->mask.any.sa_family)
		return false;
	const uint8_t *own = host_bytes(&interface->address), *other = host_bytes(address);
	const uint8_t *mask = host_bytes(&interface->mask);
	for (size_t i = 0; i < host_length(address); i++)
		if ((own[i] ^ other[i]) & mask[i])
			return false;
	return true;
}
