/* Makes the topology report of this host or of a file. */
#include "cli/topo/report.h"

#include "nccl/platform.h"
#include "nccl/preflight.h"
#include "topo/nccl_file.h"

#include <stdlib.h>
#include <string.h>

/* The plugin does without the machine when no NIC is on PCI, but the GPUs belong in the picture. */
static int add_machine(struct ry_topo_report *report)
{
	struct ry_machine machine;
	const char *why = ry_machine_probe(&machine);
	if (why) {
		ry_topo_warn(
			report, "no-topology", RY_NO_PART,
			ry_say("This host's topology cannot be read, so each NIC is a device of its own: %s.",
			       why));
		return 0;
	}
	struct ry_layout bare = report->layout;
	int error = ry_layout_make(&report->layout, &machine, bare.nics, bare.nic_count);
	ry_layout_free(&bare);
	return error;
}

int ry_topo_gather_host(struct ry_topo_report *report, const char *provider)
{
	const struct ry_nic_list *list = &report->list;
	if (provider && setenv("FI_PROVIDER", provider, 1))
		RY_DIE("cannot set FI_PROVIDER: %m");
	struct ry_platform platform;
	ry_platform_read(&platform, "/sys");
	int error = ry_settings_read(&report->settings, environ);
	if (error || (error = ry_platform_prepare(&platform)) ||
	    (error = ry_nics_discover(&report->list)))
		return error;
	ry_host_read(&report->host);
	report->source = report->host.name;
	report->provider = list->nics[0].provider;
	report->software = list->nics[0].traits.software;
	report->users_file = ry_nccl_file_of_user();

	if (ry_lay_out_nics(list, &report->layout) ||
	    (!report->layout.machine.count && add_machine(report)))
		RY_DIE("out of memory");
	for (unsigned i = 0; i < report->layout.device_count; i++) {
		struct ry_topo_device *device = &report->layout.devices[i];
		if (device->numa_node < 0)
			device->numa_node = list->nics[device->rails[0]].numa_node;
	}
	ry_topo_examine(report);
	return 0;
}

static void add_finding(struct ry_topo_report *report, const char *kind, const char *start,
			struct ry_words finding)
{
	if (*finding.text)
		ry_topo_warn(report, kind, RY_NO_PART, ry_say("%s%s", start, finding.text));
}

void ry_topo_preflight(struct ry_topo_report *report)
{
	const char *fatal = "The plugin would not start: ";
	add_finding(report, "defers-to-nccl", fatal, ry_find_reason_to_defer("/sys"));
	add_finding(report, "unoffered-nics", "", ry_find_unoffered_nics(&report->list, "/sys"));
	add_finding(report, "unmet-requirement", fatal,
		    ry_find_unmet_requirement(report->settings.require, &report->list));
}

static void check_rails(struct ry_topo_report *report, const struct ry_topo_nic *nics,
			unsigned count)
{
	struct ry_name_entry entry;
	for (struct ry_name_list rest = ry_rails_setting(); ry_name_list_pop(&rest, &entry);) {
		unsigned i = 0;
		while (i < count && !ry_name_entry_matches(&entry, nics[i].name, RY_ANY_PORT))
			i++;
		if (i == count)
			ry_topo_warn(report, "unmatched-rail", RY_NO_PART,
				     ry_say("\"%.*s\" in RAILYARD_RAILS matches no NIC.",
					    entry.length, entry.text));
	}
}

static unsigned find_nics(struct ry_topo_report *report, struct ry_machine *machine,
			  struct ry_topo_nic *nics)
{
	const char *present = NULL; /* the best provider that has any */
	for (const char *const *known = ry_catalog_providers; *known && !present; known++)
		present = ry_catalog_find(machine, *known, nics) ? *known : NULL;
	if (!report->provider)
		report->provider = present ? present : "verbs";
	unsigned found = ry_catalog_find(machine, report->provider, nics);
	check_rails(report, nics, found);
	unsigned count = 0;
	for (unsigned i = 0; i < found; i++)
		if (ry_nic_is_wanted(nics[i].name, !strcmp(report->provider, "verbs")))
			nics[count++] = nics[i];
	if (found && !count)
		ry_topo_warn(
			report, "no-nics", RY_NO_PART,
			ry_say("RAILYARD_RAILS, NCCL_IB_HCA or NCCL_IB_DISABLE leaves out every NIC, %s among them.",
			       nics[0].name));
	else if (present && !count)
		ry_topo_warn(report, "no-nics", RY_NO_PART,
			     ry_say("The file has no NIC for %s; try --provider %s.",
				    report->provider, present));
	else if (!count)
		ry_topo_warn(
			report, "no-nics", RY_NO_PART,
			ry_say("The file has no NIC for efa, cxi or verbs. If the machine has, export it with `lstopo --whole-io`."));
	return count;
}

void ry_topo_gather_file(struct ry_topo_report *report, const char *path, const char *provider)
{
	const char *name = strcmp(path, "-") ? path : "the standard input";
	struct ry_machine machine;
	const char *why = ry_machine_import(&machine, path);
	if (why)
		RY_DIE("cannot read %s: %s", name, why);
	report->source = basename(name);
	report->provider = provider;
	report->imported = true;
	struct ry_topo_nic *nics = ry_resize(NULL, machine.count, sizeof(*nics));
	if (ry_layout_make(&report->layout, &machine, nics, find_nics(report, &machine, nics)))
		RY_DIE("out of memory");
	free(nics);
	ry_topo_examine(report);
}
