/* interface.h: the kernel's network interface behind an endpoint that runs over sockets.
 * Threads: any. */
#pragma once

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

union ry_ip_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct ry_interface {
	char name[IF_NAMESIZE];
	union ry_ip_address address; /* without a port */
	union ry_ip_address mask;
	unsigned index; /* 0 if it was not found */
	bool steered;	/* See steering.h. */
};

/* Picks the interface of that name and address from the host's. */
struct ry_interface ry_interface_in(const struct ifaddrs *all, const char *name,
				    const struct sockaddr *address);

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

static inline const uint8_t *ry_ip_host(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET ? (const uint8_t *)&address->v4.sin_addr
						 : address->v6.sin6_addr.s6_addr;
}

static inline size_t ry_ip_host_length(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}
