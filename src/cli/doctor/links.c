/* What the kernel says of each link, also of those that are not offered because they are down. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/parse.h"
#include "cli/doctor/exam.h"
#include "cli/doctor/heard.h"
#include "ofi/name_list.h"
#include "ofi/steering.h"

#define CHECK_THE_CABLE "Check its cable, its transceiver and the switch's port."

static bool is_ip(const struct sockaddr *address)
{
	return address && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

static const uint8_t *bytes_of(const struct sockaddr *address, int family)
{
	const union ry_socket_address *ip = (const void *)address;
	return family == AF_INET ? (const uint8_t *)&ip->v4.sin_addr : ip->v6.sin6_addr.s6_addr;
}

static void describe_address(struct ry_rail_entry *rail, const struct ifaddrs *entry)
{
	int family = entry->ifa_addr->sa_family, bits = 0;
	const uint8_t *address = bytes_of(entry->ifa_addr, family);
	uint8_t network[sizeof(struct in6_addr)] = { 0 };
	size_t length = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	for (size_t i = 0; entry->ifa_netmask && i < length; i++) {
		uint8_t mask = bytes_of(entry->ifa_netmask, family)[i];
		network[i] = address[i] & mask;
		bits += __builtin_popcount(mask);
	}
	char text[INET6_ADDRSTRLEN] = "";
	inet_ntop(family, address, rail->address, sizeof(rail->address));
	inet_ntop(family, network, text, sizeof(text));
	(void)snprintf(rail->subnet, sizeof(rail->subnet), "%s/%d", text, bits);
}

/* Its first IP address, which is IPv4 if it has any; or NULL. */
static const struct ifaddrs *find_address(const struct ifaddrs *all, const char *name)
{
	while (all && !(is_ip(all->ifa_addr) && strcmp(all->ifa_name, name) == 0))
		all = all->ifa_next;
	return all;
}

static void describe_interface(struct ry_rail_entry *rail)
{
	struct ifaddrs *all;
	if (getifaddrs(&all))
		return;
	const struct ifaddrs *entry = find_address(all, rail->name);
	if (entry) {
		rail->link = entry->ifa_flags & IFF_RUNNING ? RY_LINK_UP : RY_LINK_DOWN;
		describe_address(rail, entry);
	}
	freeifaddrs(all);
}

void ry_describe_link(struct ry_rail_entry *rail, const struct ry_nic *nic)
{
	if (nic->traits.sockets) {
		describe_interface(rail);
		return;
	}
	if (nic->pci_path)
		(void)snprintf(rail->address, sizeof(rail->address), "%s", basename(nic->pci_path));
	/* efa calls the domain of device rdmap0s0 "rdmap0s0-rdm". */
	char state[32];
	if (ry_read_line(state, sizeof(state), "/sys/class/infiniband/%.*s/ports/%u/state",
			 (int)strcspn(nic->name, "-:"), nic->name, nic->port))
		rail->link = strstr(state, "ACTIVE") ? RY_LINK_UP : RY_LINK_DOWN;
}

static bool is_a_rail(const struct ry_inventory *inventory, const char *interface)
{
	size_t length = strlen(interface);
	for (unsigned i = 0; i < inventory->count; i++)
		if (strncmp(inventory->rails[i].name, interface, length) == 0 &&
		    strchr(":", inventory->rails[i].name[length]))
			return true;
	return false;
}

/* The user named it; or named none, and it is a real NIC with an address. */
static bool is_expected(const char *interface, bool has_address)
{
	const char *text = getenv("RAILYARD_RAILS");
	struct ry_name_list rails =
		ry_name_list_parse(text && !ry_is_word(text, "auto") ? text : NULL);
	struct ry_name_list names = ry_name_list_parse(getenv("NCCL_SOCKET_IFNAME"));
	if (!ry_name_list_takes(&rails, interface, RY_ANY_PORT))
		return false;
	if (rails.entries && !rails.excludes)
		return true;
	if (!ry_name_list_takes(&names, interface, RY_ANY_PORT))
		return false;
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "/sys/class/net/%s/device", interface);
	return (names.entries && !names.excludes) || (has_address && access(path, F_OK) == 0);
}

static void report_left_out(struct ry_findings *findings, const struct ifaddrs *link,
			    bool has_address)
{
	const char *name = link->ifa_name;
	if (!(link->ifa_flags & IFF_UP)) {
		ry_find(findings, RY_WARNING, "%s is left out, as it is switched off", name);
		ry_advise(findings, "ip link set %s up", name);
	} else if (!(link->ifa_flags & IFF_RUNNING)) {
		ry_find(findings, RY_WARNING, "%s is left out, as its link is down", name);
		ry_advise(findings, CHECK_THE_CABLE);
	} else if (!has_address) {
		ry_find(findings, RY_WARNING, "%s is left out, as it has no IP address", name);
		ry_advise(findings, "ip address add ADDRESS/BITS dev %s", name);
	}
}

/* The plugin looks at this only when a job first connects. */
static void check_steering(struct ry_exam *exam, const struct ifaddrs *all)
{
	const struct ry_heard *heard = ry_start_hearing();
	for (unsigned i = 0; i < exam->here.count; i++) {
		const struct ifaddrs *entry = find_address(all, exam->here.rails[i].name);
		if (!entry)
			continue;
		struct ry_interface interface =
			ry_interface_in(all, entry->ifa_name, entry->ifa_addr);
		ry_steering_decide(&interface, all);
	}
	for (size_t i = 0; i < heard->count; i++)
		ry_find_logged(&exam->findings, RY_WARNING, heard->lines[i].text,
			       "Give each interface a subnet of its own.");
}

static void check_interfaces(struct ry_exam *exam)
{
	struct ifaddrs *all;
	if (getifaddrs(&all))
		return;
	for (const struct ifaddrs *link = all; link; link = link->ifa_next) {
		if (is_ip(link->ifa_addr) || is_a_rail(&exam->here, link->ifa_name))
			continue;
		bool has_address = find_address(all, link->ifa_name);
		if (is_expected(link->ifa_name, has_address))
			report_left_out(&exam->findings, link, has_address);
	}
	check_steering(exam, all);
	freeifaddrs(all);
}

void ry_check_links(struct ry_exam *exam)
{
	const struct ry_inventory *here = &exam->here;
	struct ry_findings *findings = &exam->findings;
	const struct ry_rail_entry *fastest = NULL;
	bool works[RY_INVENTORY_RAILS_MAX] = { false };
	unsigned working = 0;
	for (unsigned i = 0; i < here->count; i++) {
		works[i] = here->rails[i].link != RY_LINK_DOWN;
		working += works[i];
		if (works[i] && (!fastest || here->rails[i].speed_mbps > fastest->speed_mbps))
			fastest = &here->rails[i];
	}
	for (unsigned i = 0; i < here->count; i++) {
		const struct ry_rail_entry *rail = &here->rails[i];
		if (!works[i]) {
			bool goes_on = ry_device_survives(here, i, works) &&
				       working >= here->demanded_rails;
			ry_find(findings, goes_on ? RY_WARNING : RY_FAILURE,
				"the link of %s is down", rail->name);
			ry_advise(findings, CHECK_THE_CABLE);
		} else if (fastest && rail->speed_mbps < fastest->speed_mbps) {
			ry_find(findings, RY_WARNING,
				"the link of %s runs at %u Mbit/s, and that of %s at %u",
				rail->name, rail->speed_mbps, fastest->name, fastest->speed_mbps);
			ry_advise(findings,
				  CHECK_THE_CABLE
				  " If it is not meant for jobs, set RAILYARD_RAILS=^=%s.",
				  rail->name);
		}
	}
	if (here->uses_sockets)
		check_interfaces(exam);
}
