#include "ofi/steering.h"

#include "base/log.h"
#include "ofi/arrival.h"
#include "ofi/route.h"

#include <string.h>
#include <unistd.h>

/* The interface by which packets from that source leave for the subnet; 0 if unknown. */
static unsigned exit_from(const struct ry_interface *subnet, const union ry_ip_address *source)
{
	/* Some nearby addresses are the host's own, or for broadcast. */
	for (uint8_t change = 1; change < 64; change++) {
		union ry_ip_address other = *source;
		uint8_t *last = (uint8_t *)ry_ip_host(&other) + ry_ip_host_length(&other) - 1;
		*last ^= change;
		if (!ry_interface_has_neighbour(subnet, &other))
			break;
		struct ry_route route = ry_route_find(source, &other);
		if (!route.local)
			return route.interface;
	}
	return 0;
}

static bool goes_astray(const struct ry_interface *subnet, const union ry_ip_address *source,
			unsigned owner)
{
	unsigned exit = exit_from(subnet, source);
	return exit && exit != owner;
}

static bool bind_to(const struct ry_interface *interface, int socket)
{
	return !setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, interface->name,
			   (socklen_t)strlen(interface->name));
}

static bool may_bind(const struct ry_interface *interface)
{
	int trial = socket(interface->address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (trial < 0)
		return true;
	bool allowed = bind_to(interface, trial);
	close(trial);
	return allowed;
}

/* The first interface counts too: once it has been down, its route comes last. */
static bool lacks_source_routes(const struct ry_interface *interface, const struct ifaddrs *all)
{
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		union ry_ip_address sibling = ry_ip_from(entry->ifa_addr);
		if (ry_is_sibling(interface, entry) &&
		    (goes_astray(interface, &interface->address, interface->index) ||
		     goes_astray(interface, &sibling, if_nametoindex(entry->ifa_name))))
			return true;
	}
	return false;
}

/* Such an address names its interface, and the kernel binds its sockets. */
static bool is_link_local(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

void ry_steering_decide(struct ry_interface *interface, const struct ifaddrs *all)
{
	if (is_link_local(&interface->address) || !lacks_source_routes(interface, all))
		return;
	const char *obstacle = may_bind(interface) ? ry_arrival_obstacle(interface, all)
						   : "use Linux 5.7 or later";
	interface->steered = !obstacle;
	char exit[IF_NAMESIZE];
	if (obstacle && goes_astray(interface, &interface->address, interface->index) &&
	    if_indextoname(exit_from(interface, &interface->address), exit))
		RY_WARN("%s shares a subnet with %s, which will carry the traffic of both. To use each, %s.",
			interface->name, exit, obstacle);
}

/* A bound listener can answer this host only at its own address, so we call from there. A socket
 * that has no port yet may be given another address. */
static void call_within_host(const struct ry_interface *interface, int socket,
			     const union ry_ip_address *peer)
{
	union ry_ip_address source = *peer;
	source.v4.sin_port = 0; /* IPv6 has it in the same place. */
	if (!ry_ip_same_host(peer, &interface->address) &&
	    goes_astray(interface, peer, ry_route_owner(peer)))
		(void)bind(socket, &source.any, ry_ip_length(&source));
}

bool ry_steer_connection(const struct ry_interface *interface, int socket,
			 const union ry_ip_address *peer)
{
	if (!interface->steered)
		return false;
	struct ry_route route = ry_route_find(&interface->address, peer);
	if (route.local) {
		call_within_host(interface, socket, peer);
		return false;
	}
	/* While its link is down, the interface has no route even to its own subnet. */
	return route.interface != interface->index &&
	       (ry_interface_has_neighbour(interface, peer) ||
		ry_route_exists(peer, interface->index)) &&
	       bind_to(interface, socket);
}

void ry_steer_listener(const struct ry_interface *interface, int socket)
{
	if (interface->steered && goes_astray(interface, &interface->address, interface->index))
		bind_to(interface, socket);
}
