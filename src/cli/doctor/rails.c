/* Checks the rails that the plugin's own code finds, their links, and the devices made of them. */
#include <arpa/inet.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "cli/doctor/doctor.h"
#include "cli/topo/report.h"
#include "ofi/name_list.h"
#include "ofi/subnet.h"

#define CHECK_THE_CABLE "Check its cable, its transceiver and the switch's port."

const struct ifaddrs *ry_find_address(const struct ifaddrs *all, const char *name, const char *ip)
{
	for (char text[INET6_ADDRSTRLEN]; all; all = all->ifa_next) {
		union ry_ip_address address = ry_ip_from(all->ifa_addr);
		if (inet_ntop(address.any.sa_family, ry_ip_host(&address), text, sizeof(text)) &&
		    (!name || strcmp(all->ifa_name, name) == 0) && (!*ip || strcmp(ip, text) == 0))
			break;
	}
	return all;
}

static void describe_subnet(struct ry_rail_entry *rail, const struct ifaddrs *entry)
{
	union ry_ip_address address = ry_ip_from(entry->ifa_addr),
			    mask = ry_ip_from(entry->ifa_netmask);
	uint8_t network[sizeof(struct in6_addr)] = { 0 };
	int bits = 0;
	for (size_t i = 0; i < ry_ip_host_length(&address); i++) {
		network[i] = ry_ip_host(&address)[i] & ry_ip_host(&mask)[i];
		bits += __builtin_popcount(ry_ip_host(&mask)[i]);
	}
	char text[INET6_ADDRSTRLEN] = "";
	inet_ntop(address.any.sa_family, network, text, sizeof(text));
	RY_PRINT(rail->subnet, "%s/%d", text, bits);
}

static bool ask_interface(const char *interface, unsigned long question, struct ifreq *request)
{
	RY_PRINT(request->ifr_name, "%s", interface);
	int any = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (any < 0)
		return false;
	int error = ioctl(any, question, request);
	close(any);
	return !error;
}

static unsigned read_mtu(const char *interface)
{
	struct ifreq request = { 0 };
	return ask_interface(interface, SIOCGIFMTU, &request) ? (unsigned)request.ifr_mtu : 0;
}

/* For one that does not, as in many virtual machines, the plugin has assumed a speed. */
static bool tells_its_speed(const char *interface)
{
	struct ethtool_cmd link = { .cmd = ETHTOOL_GSET };
	return ask_interface(interface, SIOCETHTOOL,
			     &(struct ifreq){ .ifr_data = (void *)&link }) &&
	       (int32_t)ethtool_cmd_speed(&link) > 0;
}

static void describe_link(struct ry_rail_entry *rail, const struct ry_nic *nic,
			  const struct ifaddrs *all)
{
	RY_PRINT(rail->address, "%s",
		 !*nic->ip && nic->pci_path ? basename(nic->pci_path) : nic->ip);
	const struct ifaddrs *entry =
		*nic->ip ? ry_find_address(all, nic->traits.sockets ? nic->name : NULL, nic->ip)
			 : NULL;
	rail->mtu = entry ? read_mtu(entry->ifa_name) : 0;
	rail->speed_is_known = !nic->traits.software || (entry && tells_its_speed(entry->ifa_name));
	if (entry && nic->traits.sockets) {
		rail->link = entry->ifa_flags & IFF_RUNNING ? RY_LINK_UP : RY_LINK_DOWN;
		describe_subnet(rail, entry);
	}
	/* efa calls the domain of device rdmap0s0 "rdmap0s0-rdm". */
	char state[32];
	if (!nic->traits.sockets &&
	    ry_read_line(state, sizeof(state), "/sys/class/infiniband/%.*s/ports/%u/state",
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
	struct ry_name_list rails = ry_rails_setting();
	struct ry_name_list names = ry_name_list_parse(getenv("NCCL_SOCKET_IFNAME"));
	if (!ry_name_list_takes(&rails, interface, RY_ANY_PORT))
		return false;
	if (rails.entries && !rails.excludes)
		return true;
	if (!ry_name_list_takes(&names, interface, RY_ANY_PORT))
		return false;
	return (names.entries && !names.excludes) ||
	       (has_address &&
		access(ry_path("/sys/class/net/%s/device", interface).text, F_OK) == 0);
}

static void report_left_out(const struct ifaddrs *link, bool has_address)
{
	const char *name = link->ifa_name;
	if (!(link->ifa_flags & IFF_UP)) {
		ry_report(RY_WARNING, "%s is left out, as it is switched off", name);
		ry_advise("ip link set %s up", name);
	} else if (!(link->ifa_flags & IFF_RUNNING)) {
		ry_report(RY_WARNING, "%s is left out, as its link is down", name);
		ry_advise(CHECK_THE_CABLE);
	} else if (!has_address) {
		ry_report(RY_WARNING, "%s is left out, as it has no IP address", name);
		ry_advise("ip address add ADDRESS/BITS dev %s", name);
	}
}

/* The plugin looks at this only when a job first connects. */
static void check_shared_subnets(struct ry_doctor *doctor, const struct ifaddrs *all)
{
	const struct ry_captured_log *log = ry_capture_log();
	for (unsigned i = 0; i < doctor->here.count; i++) {
		const struct ry_rail_entry *rail = &doctor->here.rails[i];
		const struct ifaddrs *entry = ry_find_address(all, rail->name, rail->address);
		if (!entry)
			continue;
		struct ry_interface interface =
			ry_interface_in(all, entry->ifa_name, entry->ifa_addr);
		ry_subnet_check(&interface, all);
	}
	for (size_t i = 0; i < log->count; i++)
		ry_report_logged(RY_WARNING, log->lines[i].text,
				 "Give each interface a subnet of its own.");
}

static void check_interfaces(struct ry_doctor *doctor, const struct ifaddrs *all)
{
	for (const struct ifaddrs *link = all; link; link = link->ifa_next) {
		if (ry_ip_from(link->ifa_addr).any.sa_family ||
		    is_a_rail(&doctor->here, link->ifa_name))
			continue;
		bool has_address = ry_find_address(all, link->ifa_name, "");
		if (is_expected(link->ifa_name, has_address))
			report_left_out(link, has_address);
	}
	check_shared_subnets(doctor, all);
}

static void check_links(struct ry_doctor *doctor, const struct ifaddrs *all)
{
	const struct ry_inventory *here = &doctor->here;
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
				       working >= here->required_rails;
			ry_report(goes_on ? RY_WARNING : RY_FAILURE, "the link of %s is down",
				  rail->name);
			ry_advise(CHECK_THE_CABLE);
		} else if (fastest && rail->speed_mbps < fastest->speed_mbps) {
			ry_report(RY_WARNING,
				  "the link of %s runs at %u Mbit/s, and that of %s at %u",
				  rail->name, rail->speed_mbps, fastest->name, fastest->speed_mbps);
			ry_advise(CHECK_THE_CABLE
				  " If it is not meant for jobs, set RAILYARD_RAILS=^=%s.",
				  rail->name);
		}
	}
	if (here->uses_sockets)
		check_interfaces(doctor, all);
}

static void take_inventory(struct ry_inventory *inventory, const struct ry_nic_list *list,
			   const struct ry_layout *layout, const struct ifaddrs *all)
{
	const struct ry_machine *machine = &layout->machine;
	const struct ry_nic *first = &list->nics[0];
	memcpy(inventory->provider, first->provider, sizeof(inventory->provider));
	inventory->protocol_id = first->protocol_id;
	inventory->is_software = first->traits.software;
	inventory->uses_sockets = first->traits.sockets;
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		for (unsigned place = 0; place < device->rail_count; place++) {
			const struct ry_nic *nic = &list->nics[device->rails[place]];
			struct ry_rail_entry *rail = &inventory->rails[device->rails[place]];
			memcpy(rail->name, nic->name, sizeof(rail->name));
			memcpy(rail->device, device->name, sizeof(rail->device));
			rail->speed_mbps = nic->speed_mbps;
			rail->standby = device->standby;
			if (device->gpus)
				RY_PRINT(
					rail->gpu, "%s",
					machine->parts[machine->gpus[__builtin_ctzll(device->gpus)]]
						.address);
			describe_link(rail, nic, all);
		}
	}
	inventory->count = list->count;
}

static bool stays_on_this_host(const struct ry_inventory *inventory)
{
	const char *address = inventory->rails[0].address;
	return strcmp(inventory->provider, "shm") == 0 ||
	       (inventory->count == 1 &&
		(strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0));
}

static void report_rails(const struct ry_inventory *inventory)
{
	char names[RY_FINDING_TEXT_BYTES / 2] = "";
	for (unsigned i = 0; i < inventory->count; i++)
		ry_text_add(names, sizeof(names), ", ", "%s", inventory->rails[i].name);
	ry_report(RY_FINE, "provider %s has %u rail%s: %s", inventory->provider, inventory->count,
		  RY_PLURAL(inventory->count), names);
	if (!stays_on_this_host(inventory))
		return;
	ry_report(RY_WARNING, "%s reaches no other host", names);
	ry_advise(
		"For a job on several hosts, bring up a NIC, and check that FI_PROVIDER, NCCL_SOCKET_IFNAME and RAILYARD_RAILS allow it.");
}

static void report_devices(const struct ry_layout *layout)
{
	unsigned striped = 0, with_standby = 0;
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		striped += device->rail_count > 1;
		with_standby += device->standby != RY_NO_NIC;
		if (device->rail_count > 1 || device->standby != RY_NO_NIC)
			continue;
		ry_report(RY_WARNING,
			  "%s has no second rail and no standby, so a job stops if that link fails",
			  device->name);
		ry_advise(
			"Give this host a second NIC, and let NCCL_SOCKET_IFNAME, NCCL_IB_HCA and RAILYARD_RAILS allow both.");
	}
	if (striped + with_standby == layout->device_count)
		ry_report(RY_FINE,
			  "every device can lose a link: %u with several rails, %u with a standby",
			  striped, with_standby);
}

static const char *remedy_for(const struct ry_topo_warning *warning)
{
	if (strcmp(warning->kind, "no-topology") == 0)
		return "Check that /sys is mounted, and unset any HWLOC_* variable.";
	if (strcmp(warning->kind, "unknown-numa") == 0)
		return "Update the firmware, or have the hypervisor show the NUMA nodes.";
	return "See the layout with `railyard topo`; choose other NICs with RAILYARD_RAILS, or move the card.";
}

static void note_model(struct ry_doctor *doctor, const char *name, const struct ry_part *part)
{
	ry_note_fact(doctor, ry_fact_of_text(RY_FACT_MODEL, name,
					     ry_say("%04x:%04x", part->vendor, part->model).text));
}

/* It runs in a child, whose end frees everything. */
void ry_check_rails(struct ry_doctor *doctor)
{
	static struct ry_topo_report report;
	struct ifaddrs *all = NULL;
	ry_capture_log(); /* The plugin has said all this already. */
	if (ry_topo_gather_host(&report, NULL) || report.list.count > RY_INVENTORY_RAILS_MAX) {
		ry_report(RY_FAILURE, "the rails that the plugin found have gone");
		ry_advise("Look for a link that comes and goes, and run this again.");
		return;
	}
	(void)getifaddrs(&all);
	take_inventory(&doctor->here, &report.list, &report.layout, all);
	const struct ry_machine *machine = &report.layout.machine;
	if (report.layout.nics[0].part != RY_NO_PART)
		note_model(doctor, "the first NIC", &machine->parts[report.layout.nics[0].part]);
	if (machine->gpu_count)
		note_model(doctor, "the first GPU", &machine->parts[machine->gpus[0]]);
	report_rails(&doctor->here);
	check_links(doctor, all);
	doctor->findings.check = "devices";
	report_devices(&report.layout);
	for (unsigned i = 0; i < report.warning_count; i++)
		ry_report_logged(RY_WARNING, report.warnings[i].words.text,
				 remedy_for(&report.warnings[i]));
}
