#include "cli/topo/gather.h"

#include "base/log.h"
#include "base/settings.h"
#include "topo/catalog.h"
#include "topo/nccl_file.h"
#include "topo/platform.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Takes over the machine and the NICs, which may be NULL for want of memory. */
static int finish(struct ry_topo_report *report, struct ry_machine *machine,
		  struct ry_topo_nic *nics, unsigned count)
{
	int error = nics ? ry_layout_make(&report->layout, machine, nics, count) : -ENOMEM;
	ry_machine_free(machine);
	free(nics);
	if (!error)
		ry_topo_examine(report);
	if (!error && !report->out_of_memory)
		return 0;
	RY_WARN("out of memory");
	return -ENOMEM;
}

static int discover(struct ry_nic_list *list, const char *provider)
{
	struct ry_settings settings;
	struct ry_platform platform;
	if (provider && setenv("FI_PROVIDER", provider, 1)) {
		RY_WARN("cannot set FI_PROVIDER: %m");
		return -ENOMEM;
	}
	int error = ry_settings_read(&settings, environ);
	if (error)
		return error;
	ry_platform_read(&platform, "/sys");
	error = ry_platform_prepare(&platform);
	return error ? error : ry_nics_discover(list);
}

int ry_topo_gather_host(struct ry_topo_gathered *gathered, const char *provider)
{
	const struct ry_nic_list *list = &gathered->list;
	struct ry_topo_report *report = &gathered->report;
	int error = discover(&gathered->list, provider);
	if (error)
		return error;
	ry_host_read(&gathered->host);
	report->source = gathered->host.name;
	report->provider = list->nics[0].provider;
	report->users_file = ry_nccl_file_of_user();

	struct ry_machine machine;
	char why[200];
	if (ry_machine_probe(&machine, why, sizeof(why)))
		ry_topo_warn(
			report, "no-topology", RY_NO_PART,
			"This host's topology cannot be read, so each NIC is a device of its own: %s.",
			why);
	struct ry_topo_nic *nics = calloc(list->count, sizeof(*nics));
	for (unsigned i = 0; nics && i < list->count; i++) {
		const struct ry_nic *nic = &list->nics[i];
		nics[i] = (struct ry_topo_nic){ nic->name, nic->pci_path,   nic->guid,
						nic->port, nic->speed_mbps, RY_NO_PART };
	}
	error = finish(report, &machine, nics, list->count);
	for (unsigned i = 0; i < report->layout.device_count; i++) {
		struct ry_topo_device *device = &report->layout.devices[i];
		if (device->numa_node < 0)
			device->numa_node = list->nics[device->rails[0]].numa_node;
	}
	return error;
}

static const char *first_with_nics(struct ry_machine *machine, struct ry_topo_nic *nics)
{
	for (const char *const *provider = ry_catalog_providers; *provider; provider++)
		if (ry_catalog_find(machine, *provider, nics))
			return *provider;
	return NULL;
}

static unsigned keep_wanted(struct ry_topo_nic *nics, unsigned count, const char *provider)
{
	unsigned kept = 0;
	for (unsigned i = 0; i < count; i++)
		if (ry_nic_is_wanted(nics[i].name, !strcmp(provider, "verbs")))
			nics[kept++] = nics[i];
	return kept;
}

static unsigned find_nics(struct ry_topo_report *report, struct ry_machine *machine,
			  struct ry_topo_nic *nics)
{
	const char *present = first_with_nics(machine, nics);
	if (!report->provider)
		report->provider = present ? present : "verbs";
	unsigned found = ry_catalog_find(machine, report->provider, nics);
	unsigned count = keep_wanted(nics, found, report->provider);
	if (found && !count)
		ry_topo_warn(report, "no-nics", RY_NO_PART,
			     "RAILYARD_RAILS or NCCL_IB_HCA leaves out every NIC, %s among them.",
			     nics[0].name);
	else if (present && !count)
		ry_topo_warn(report, "no-nics", RY_NO_PART,
			     "The file has no NIC for %s; try --provider %s.", report->provider,
			     present);
	else if (!count)
		ry_topo_warn(
			report, "no-nics", RY_NO_PART,
			"The file has no NIC for efa, cxi or verbs. If the machine has, export it with `lstopo --whole-io`.");
	return count;
}

int ry_topo_gather_file(struct ry_topo_gathered *gathered, const char *path, const char *provider)
{
	struct ry_topo_report *report = &gathered->report;
	const char *name = strcmp(path, "-") ? path : "the standard input";
	struct ry_machine machine;
	char why[200];
	int error = ry_machine_import(&machine, path, why, sizeof(why));
	if (error) {
		RY_WARN("cannot read %s: %s", name, why);
		return error;
	}
	report->source = basename(name);
	report->provider = provider;
	report->imported = true;
	struct ry_topo_nic *nics = calloc(machine.count, sizeof(*nics));
	return finish(report, &machine, nics, nics ? find_nics(report, &machine, nics) : 0);
}

void ry_topo_gathered_free(struct ry_topo_gathered *gathered)
{
	ry_layout_free(&gathered->report.layout);
	free(gathered->report.warnings);
	ry_nics_free(&gathered->list);
}
