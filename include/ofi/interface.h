/* interface.h: IP addresses, and the kernel's interfaces and routes.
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
	unsigned index;	    /* 0 if it was not found */
	bool binds_sockets; /* See subnet.h. */
};

struct ry_kernel_route {
	unsigned interface; /* its index; 0 if there is no route */
	bool local;	    /* The destination is this host. */
};

/* Picks the interface of that name and address from the host's. */
struct ry_interface ry_interface_in(const struct ifaddrs *all, const char *name,
				    const struct sockaddr *address);

/* Whether the address is in its subnet. */
bool ry_interface_has_neighbour(const struct ry_interface *interface,
				const union ry_ip_address *address);

/* Asks the kernel's routing tables; nothing is sent. `from` may be NULL. With an interface, finds a
 * route by that one even if another is preferred. */
struct ry_kernel_route ry_route_find(const union ry_ip_address *from, const union ry_ip_address *to,
				     unsigned interface);
/* The interface that has this address of the host; 0 if none. */
unsigned ry_route_owner(const union ry_ip_address *address);

/* AF_UNSPEC unless it is an IP address. Takes NULL. */
union ry_ip_address ry_ip_from(const struct sockaddr *address);
bool ry_ip_same_host(const union ry_ip_address *a, const union ry_ip_address *b);

/* Port included. IPv6 has it in the same place as IPv4. */
static inline bool ry_ip_equal(const union ry_ip_address *a, const union ry_ip_address *b)
{
	return ry_ip_same_host(a, b) && a->v4.sin_port == b->v4.sin_port;
}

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

static inline void ry_set_socket_option(int socket, int level, int name, int value)
{
	setsockopt(socket, level, name, &value, sizeof(value));
}

/* Closing it then sends a reset, and drops what was not yet sent. */
static inline void ry_make_close_abortive(int socket)
{
	const struct linger none = { .l_onoff = 1 };
	setsockopt(socket, SOL_SOCKET, SO_LINGER, &none, sizeof(none));
}

/* Whether an interface can lead to another host. Most certain first. */
enum ry_uplink {
	RY_UPLINK_PHYSICAL,	 /* a NIC, or a VLAN, bond or bridge on one */
	RY_UPLINK_VETH,		 /* into another namespace: out of a container, or into one */
	RY_UPLINK_DEFAULT_ROUTE, /* any other that carries the default route */
	RY_UPLINK_DUMMY,	 /* holds an address that other interfaces may route to */
	RY_UPLINK_NONE,		 /* host-only bridges, overlays and tunnels */
};

struct ry_netdevs {
	struct ry_netdev *links;
	unsigned count;
	struct ifaddrs *addresses; /* in the kernel's order */
};

/* Leaves empty what cannot be read. */
void ry_netdevs_read(struct ry_netdevs *netdevs);
void ry_netdevs_free(struct ry_netdevs *netdevs);

/* An unknown interface counts as physical. */
enum ry_uplink ry_netdev_uplink(const struct ry_netdevs *netdevs, const char *name);
