/* The rails and how they group into devices, by the plugin's own code. */
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/doctor/exam.h"
#include "cli/doctor/heard.h"
#include "cli/topo/gather.h"

static void take_inventory(struct ry_inventory *inventory, const struct ry_nic_list *list,
			   const struct ry_layout *layout)
{
	const struct ry_nic *first = &list->nics[0];
	memcpy(inventory->provider, first->provider, sizeof(inventory->provider));
	inventory->dialect = first->protocol_id;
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
			ry_describe_link(rail, nic);
		}
	}
	inventory->count = list->count;
}

static bool stays_on_this_host(const struct ry_inventory *inventory)
{
	return strcmp(inventory->provider, "shm") == 0 ||
	       (inventory->count == 1 && strcmp(inventory->rails[0].name, "lo") == 0);
}

static void report_rails(struct ry_findings *findings, const struct ry_inventory *inventory)
{
	char names[RY_FINDING_TEXT_BYTES / 2] = "";
	for (unsigned i = 0; i < inventory->count; i++)
		ry_text_add(names, sizeof(names), ", ", "%s", inventory->rails[i].name);
	ry_find(findings, RY_FINE, "provider %s has %u rail%s: %s", inventory->provider,
		inventory->count, inventory->count == 1 ? "" : "s", names);
	if (!stays_on_this_host(inventory))
		return;
	ry_find(findings, RY_WARNING, "%s reaches no other host", names);
	ry_advise(
		findings,
		"For a job on several hosts, bring up a NIC, and check that FI_PROVIDER, NCCL_SOCKET_IFNAME and RAILYARD_RAILS allow it.");
}

static void report_devices(struct ry_findings *findings, const struct ry_layout *layout)
{
	unsigned striped = 0, with_standby = 0;
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		striped += device->rail_count > 1;
		with_standby += device->standby != RY_NO_NIC;
		if (device->rail_count > 1 || device->standby != RY_NO_NIC)
			continue;
		ry_find(findings, RY_WARNING,
			"%s has no second rail and no standby, so a job stops if that link fails",
			device->name);
		ry_advise(
			findings,
			"Give this host a second NIC, and let NCCL_SOCKET_IFNAME, NCCL_IB_HCA and RAILYARD_RAILS allow both.");
	}
	if (striped + with_standby == layout->device_count)
		ry_find(findings, RY_FINE,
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

void ry_check_rails(struct ry_exam *exam)
{
	struct ry_findings *findings = &exam->findings;
	struct ry_topo_gathered gathered = { 0 };
	const struct ry_topo_report *report = &gathered.report;
	ry_log_use(ry_hear); /* The plugin has said all this already. */
	if (ry_topo_gather_host(&gathered, NULL) || gathered.list.count > RY_INVENTORY_RAILS_MAX) {
		ry_find(findings, RY_FAILURE, "the rails that the plugin found have gone");
		ry_advise(findings, "Look for a link that comes and goes, and run this again.");
	} else {
		take_inventory(&exam->here, &gathered.list, &report->layout);
		report_rails(findings, &exam->here);
		ry_check_links(exam);
		findings->check = "devices";
		report_devices(findings, &report->layout);
		for (unsigned i = 0; i < report->warning_count; i++)
			ry_find_logged(findings, RY_WARNING, report->warnings[i].text,
				       remedy_for(&report->warnings[i]));
	}
	ry_topo_gathered_free(&gathered);
}
