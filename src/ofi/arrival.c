#include "ofi/arrival.h"

#include "base/system.h"

#include <fcntl.h>
#include <netpacket/packet.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ECHO_PATIENCE (20 * RY_MS)
#define EXPERIMENTAL_ETHERTYPE 0x88b5

/* IPv6 and the link layer let a host hear itself. IPv4 drops what bears an address of its own. */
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

static int read_digit(const char *name, const char *setting)
{
	char path[128], digit = '0';
	(void)snprintf(path, sizeof(path), "/proc/sys/net/ipv4/conf/%s/%s", name, setting);
	int file = open(path, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return 0;
	ssize_t length = read(file, &digit, 1);
	close(file);
	return length == 1 ? digit - '0' : 0;
}

static int setting_of(const char *name, const char *setting)
{
	int own = read_digit(name, setting), common = read_digit("all", setting);
	return own > common ? own : common;
}

bool ry_is_sibling(const struct ry_interface *interface, const struct ifaddrs *entry)
{
	union ry_ip_address address = ry_ip_from(entry->ifa_addr);
	return entry->ifa_flags & IFF_UP && ry_interface_has_neighbour(interface, &address) &&
	       if_nametoindex(entry->ifa_name) != interface->index;
}

/* By default Linux answers ARP for all of its addresses on every interface. */
static bool answers_for(const struct ry_interface *interface, const char *name,
			const struct ifaddrs *all)
{
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (strcmp(entry->ifa_name, name) != 0 || !ry_is_sibling(interface, entry))
			continue;
		int ignore = setting_of(name, "arp_ignore");
		return ignore != 1 && ignore != 2;
	}
	return false;
}

/* Addresses that entry's interface from ours, on the port or protocol of `own`. */
static bool aim(union link_address *target, const union link_address *own,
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

static bool hears(int probe, uint64_t token)
{
	struct pollfd request = { .fd = probe, .events = POLLIN };
	for (uint64_t deadline = ry_now() + ECHO_PATIENCE; ry_now() < deadline;) {
		uint64_t heard = 0;
		if (poll(&request, 1, ECHO_PATIENCE / RY_MS) > 0 &&
		    recv(probe, &heard, sizeof(heard), MSG_DONTWAIT) > 0 && heard == token)
			return true;
	}
	return false;
}

/* Sends a packet out of the interface to each sibling that would answer for it. */
static enum echo call_siblings(const struct ry_interface *interface, const struct ifaddrs *all,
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
		if (aim(&target, &own, entry, interface->index) &&
		    answers_for(interface, entry->ifa_name, all) &&
		    sendto(probe, &token, sizeof(token), MSG_DONTWAIT, &target.any,
			   sizeof(target)) > 0)
			echo = ECHO_LOST;
	}
	if (echo == ECHO_LOST && hears(probe, token))
		echo = ECHO_HEARD;
	close(probe);
	return echo;
}

/* A sibling's answers do no harm if it never hears the questions. */
static bool has_own_wire(const struct ry_interface *interface, const struct ifaddrs *all)
{
	union link_address frame = { .frame = { .sll_family = AF_PACKET,
						.sll_protocol = htons(EXPERIMENTAL_ETHERTYPE) } };
	enum echo echo = call_siblings(interface, all, frame);
	if (echo == ECHO_UNSENT)
		echo = call_siblings(interface, all,
				     (union link_address){ .v6.sin6_family = AF_INET6 });
	return echo == ECHO_LOST;
}

const char *ry_arrival_obstacle(const struct ry_interface *interface, const struct ifaddrs *all)
{
	if (interface->address.any.sa_family != AF_INET)
		return NULL;
	if (setting_of(interface->name, "rp_filter") == 1)
		return "set net.ipv4.conf.all.rp_filter=2";
	if (setting_of(interface->name, "arp_filter"))
		return "set arp_filter=0 and net.ipv4.conf.all.arp_ignore=1";
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (answers_for(interface, entry->ifa_name, all))
			return has_own_wire(interface, all) ? NULL
							    : "set net.ipv4.conf.all.arp_ignore=1";
	return NULL;
}
