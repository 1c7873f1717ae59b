/* interface.h: the kernel's network interface behind an endpoint that runs over sockets.
 * Threads: any. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

union ry_ip_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct ry_interface {
	union ry_ip_address address; /* without a port; AF_UNSPEC if there is no interface */
	union ry_ip_address mask;
	unsigned index;
};

/* Finds the interface of that name and address. Returns 0 or -errno. */
int ry_interface_find(const char *name, const struct sockaddr *address, struct ry_interface *out);

/* Whether the address is in its subnet. */
bool ry_interface_has_neighbour(const struct ry_interface *interface,
				const union ry_ip_address *address);

/* AF_UNSPEC unless it is an IP address. Takes NULL. */
union ry_ip_address ry_ip_from(const struct sockaddr *address);
bool ry_ip_same_host(const union ry_ip_address *a, const union ry_ip_address *b);

static inline socklen_t ry_ip_length(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}
