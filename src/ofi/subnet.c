/* Decides whether rails on one subnet need and allow SO_BINDTODEVICE, and applies it. */
#include "ofi/subnet.h"

#include "base/file.h"
#include "base/log.h"
#include "base/system.h"
#include "ofi/sockets.h"

#include <linux/filter.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define ECHO_TIMEOUT (20 * RY_MS)
#define EXPERIMENTAL_ETHERTYPE 0x88b5
#define ARP_SETTINGS "net.ipv4.conf.all.arp_ignore=1 and net.ipv4.conf.all.arp_announce=2"

/* For a packet from one of the host's interfaces to another, which IPv4 would drop on arrival. */
union link_address {
	struct sockaddr any;
	struct sockaddr_in6 v6;
	struct sockaddr_ll frame;
};

enum echo {
	ECHO_UNSENT,
	ECHO_LOST,
	ECHO_HEARD,
};

static long setting_of(const char *name, const char *setting)
{
	long own = ry_read_number(ry_path("/proc/sys/net/ipv4/conf/%s", name).text, setting);
	long common = ry_read_number("/proc/sys/net/ipv4/conf/all", setting);
	return own > common ? own : common;
}

/* Whether the entry is another interface of the host in the same subnet. */
static bool is_sibling(const struct ry_interface *interface, const struct ifaddrs *entry)
{
	union ry_ip_address address = ry_ip_from(entry->ifa_addr);
	return entry->ifa_flags & IFF_UP && ry_interface_has_neighbour(interface, &address) &&
	       if_nametoindex(entry->ifa_name) != interface->index;
}

/* Whether a sibling of that name would give out its own hardware address for our IP address. By
 * default it does so in ARP replies, and in the request for a SYN that leaves by it. */
static bool claims_address(const struct ry_interface *interface, const char *name,
			   const struct ifaddrs *all)
{
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (strcmp(entry->ifa_name, name) != 0 || !is_sibling(interface, entry))
			continue;
		long ignore = setting_of(name, "arp_ignore");
		return (ignore != 1 && ignore != 2) || setting_of(name, "arp_announce") != 2;
	}
	return false;
}

/* Addresses that entry's interface from ours, on the port or protocol of `own`. */
static bool address_to(union link_address *target, const union link_address *own,
		       const struct ifaddrs *entry, unsigned index)
{
	if (!entry->ifa_addr || entry->ifa_addr->sa_family != own->any.sa_family)
		return false;
	if (own->any.sa_family == AF_PACKET) {
		memcpy(&target->frame, entry->ifa_addr, sizeof(target->frame));
		target->frame.sll_protocol = own->frame.sll_protocol;
		target->frame.sll_ifindex = (int)index;
		return true;
	}
	memcpy(&target->v6, entry->ifa_addr, sizeof(target->v6));
	target->v6.sin6_port = own->v6.sin6_port;
	target->v6.sin6_scope_id = index;
	return IN6_IS_ADDR_LINKLOCAL(&target->v6.sin6_addr);
}

static bool receives(int probe, uint64_t token)
{
	struct pollfd request = { .fd = probe, .events = POLLIN };
	for (uint64_t deadline = ry_now() + ECHO_TIMEOUT; ry_now() < deadline;) {
		uint64_t heard = 0;
		if (poll(&request, 1, ECHO_TIMEOUT / RY_MS) > 0 &&
		    recv(probe, &heard, sizeof(heard), MSG_DONTWAIT) > 0 && heard == token)
			return true;
	}
	return false;
}

/* Sends a packet out of the interface to each sibling that claims its address. */
static enum echo ping_siblings(const struct ry_interface *interface, const struct ifaddrs *all,
			       union link_address own)
{
	int probe = socket(own.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (probe < 0)
		return ECHO_UNSENT;
	socklen_t length = sizeof(own);
	bool ready = !bind(probe, &own.any, length) && !getsockname(probe, &own.any, &length);
	uint64_t token = ry_random();
	enum echo echo = ECHO_UNSENT;
	for (const struct ifaddrs *entry = all; ready && entry; entry = entry->ifa_next) {
		union link_address target = { .v6 = { 0 } };
		if (address_to(&target, &own, entry, interface->index) &&
		    claims_address(interface, entry->ifa_name, all) &&
		    sendto(probe, &token, sizeof(token), MSG_DONTWAIT, &target.any,
			   sizeof(target)) > 0)
			echo = ECHO_LOST;
	}
	if (echo == ECHO_LOST && receives(probe, token))
		echo = ECHO_HEARD;
	close(probe);
	return echo;
}

/* A sibling on a separate cable cannot mislead our peers, whatever its ARP settings. */
static bool has_own_wire(const struct ry_interface *interface, const struct ifaddrs *all)
{
	union link_address frame = { .frame = { .sll_family = AF_PACKET,
						.sll_protocol = htons(EXPERIMENTAL_ETHERTYPE) } };
	enum echo echo = ping_siblings(interface, all, frame);
	if (echo == ECHO_UNSENT)
		echo = ping_siblings(interface, all,
				     (union link_address){ .v6.sin6_family = AF_INET6 });
	return echo == ECHO_LOST;
}

/* NULL if packets for the interface's address arrive by it; else the setting to make. */
static const char *arrival_obstacle(const struct ry_interface *interface, const struct ifaddrs *all)
{
	if (interface->address.any.sa_family != AF_INET)
		return NULL;
	if (setting_of(interface->name, "rp_filter") == 1)
		return "set net.ipv4.conf.all.rp_filter=2";
	if (setting_of(interface->name, "arp_filter") > 0)
		return "set arp_filter=0, " ARP_SETTINGS;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (claims_address(interface, entry->ifa_name, all))
			return has_own_wire(interface, all) ? NULL : "set " ARP_SETTINGS;
	return NULL;
}

/* The interface by which packets from that source leave for the subnet; 0 if unknown. */
static unsigned exit_from(const struct ry_interface *subnet, const union ry_ip_address *source)
{
	/* Ask for a neighbouring address that is neither the host's own nor for broadcast. */
	for (uint8_t change = 1; change < 64; change++) {
		union ry_ip_address other = *source;
		uint8_t *last = (uint8_t *)ry_ip_host(&other) + ry_ip_host_length(&other) - 1;
		*last ^= change;
		if (!ry_interface_has_neighbour(subnet, &other))
			break;
		struct ry_kernel_route route = ry_route_find(source, &other, 0);
		if (!route.local)
			return route.interface;
	}
	return 0;
}

static bool is_misrouted(const struct ry_interface *subnet, const union ry_ip_address *source,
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
		if (is_sibling(interface, entry) &&
		    (is_misrouted(interface, &interface->address, interface->index) ||
		     is_misrouted(interface, &sibling, if_nametoindex(entry->ifa_name))))
			return true;
	}
	return false;
}

/* Such an address names its interface, and the kernel binds its sockets. */
static bool is_link_local(const union ry_ip_address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

void ry_subnet_check(struct ry_interface *interface, const struct ifaddrs *all)
{
	if (is_link_local(&interface->address) || !lacks_source_routes(interface, all))
		return;
	const char *obstacle =
		may_bind(interface) ? arrival_obstacle(interface, all) : "use Linux 5.7 or later";
	interface->binds_sockets = !obstacle;
	char exit[IF_NAMESIZE];
	if (obstacle && is_misrouted(interface, &interface->address, interface->index) &&
	    if_indextoname(exit_from(interface, &interface->address), exit))
		RY_WARN("%s shares a subnet with %s, which will carry the traffic of both. To use each, %s.",
			interface->name, exit, obstacle);
}

enum ry_binding ry_subnet_binding(const struct ry_interface *interface,
				  const union ry_ip_address *peer)
{
	if (!interface->binds_sockets)
		return RY_BINDING_NONE;
	struct ry_kernel_route route = ry_route_find(&interface->address, peer, 0);
	if (route.local)
		return !ry_ip_same_host(peer, &interface->address) &&
				       is_misrouted(interface, peer, ry_route_owner(peer))
			       ? RY_BINDING_PEER_ADDRESS
			       : RY_BINDING_NONE;
	/* While its link is down, the interface has no route even to its own subnet. */
	bool needed = route.interface != interface->index &&
		      (ry_interface_has_neighbour(interface, peer) ||
		       ry_route_find(NULL, peer, interface->index).interface == interface->index);
	return needed ? RY_BINDING_DEVICE : RY_BINDING_NONE;
}

void ry_subnet_bind(const struct ry_interface *interface, int socket,
		    const union ry_ip_address *peer, enum ry_binding binding)
{
	union ry_ip_address source = *peer;
	source.v4.sin_port = 0;
	if (binding == RY_BINDING_DEVICE)
		bind_to(interface, socket);
	else if (binding == RY_BINDING_PEER_ADDRESS) /* Allowed while the socket has no port. */
		(void)bind(socket, &source.any, ry_ip_length(&source));
}

/* The kernel prefers the bound listener, so the sink gets only what arrives by other interfaces.
 * SO_REUSEPORT is on just long enough for both to have the port. */
static bool start_sink(int sink, int listener)
{
	struct sock_filter discard = BPF_STMT(BPF_RET | BPF_K, 0);
	const struct sock_fprog filter = { 1, &discard };
	union ry_ip_address address;
	socklen_t length = sizeof(address);
	ry_set_socket_option(listener, SOL_SOCKET, SO_REUSEPORT, 1);
	ry_set_socket_option(sink, SOL_SOCKET, SO_REUSEPORT, 1);
	ry_set_socket_option(sink, SOL_SOCKET, SO_REUSEADDR, 1);
	bool started = !getsockname(listener, &address.any, &length) &&
		       !setsockopt(sink, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) &&
		       !bind(sink, &address.any, length) && !listen(sink, 1);
	ry_set_socket_option(listener, SOL_SOCKET, SO_REUSEPORT, 0);
	ry_set_socket_option(sink, SOL_SOCKET, SO_REUSEPORT, 0);
	return started;
}

int ry_subnet_bind_listener(const struct ry_interface *interface, int listener)
{
	if (!interface->binds_sockets ||
	    !is_misrouted(interface, &interface->address, interface->index))
		return -1;
	int sink = ry_plain_socket_open(interface->address.any.sa_family);
	if (sink < 0 || !bind_to(interface, listener)) {
		ry_plain_socket_close(sink);
		return -1;
	}
	if (!start_sink(sink, listener))
		RY_INFO("connections to %s that start on another interface will be retried",
			interface->name);
	return sink;
}
