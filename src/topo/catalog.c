/* Recognises fabric NICs by their PCI ids, and names them as libfabric would. */
#include "topo/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VENDOR_CRAY 0x17db
#define VENDOR_HPE 0x1590
#define VENDOR_MELLANOX 0x15b3
#define USUAL_GBPS 100

const char *const ry_catalog_providers[] = { "efa", "cxi", "verbs", NULL };

static const struct model {
	const char *provider;
	uint16_t vendor, first, last;
	unsigned gbps;
} models[] = {
	{ "efa", RY_VENDOR_AMAZON, 0xefa0, 0xefa1, 100 },
	{ "efa", RY_VENDOR_AMAZON, 0xefa2, 0xefa2, 200 },
	{ "efa", RY_VENDOR_AMAZON, 0xefa3, 0xefaf, 400 },
	{ "cxi", VENDOR_CRAY, 0x0501, 0x0501, 200 },
	{ "cxi", VENDOR_HPE, 0x0371, 0x0371, 400 },
	/* The first row that fits counts. */
	{ "verbs", VENDOR_MELLANOX, 0x1003, 0x1012, 56 },  /* ConnectX-3, Connect-IB */
	{ "verbs", VENDOR_MELLANOX, 0x1015, 0x1016, 25 },  /* ConnectX-4 Lx */
	{ "verbs", VENDOR_MELLANOX, 0x101b, 0x101c, 200 }, /* ConnectX-6 */
	{ "verbs", VENDOR_MELLANOX, 0x101f, 0x101f, 25 },  /* ConnectX-6 Lx */
	{ "verbs", VENDOR_MELLANOX, 0x1021, 0x1021, 400 }, /* ConnectX-7 */
	{ "verbs", VENDOR_MELLANOX, 0x1023, 0x1023, 800 }, /* ConnectX-8 */
	{ "verbs", VENDOR_MELLANOX, 0xa2dc, 0xa2dc, 400 }, /* BlueField-3 */
	{ "verbs", VENDOR_MELLANOX, 0x0000, 0xffff, USUAL_GBPS },
};

static const struct model *model_of(const struct ry_part *part)
{
	for (const struct model *model = models; model < models + sizeof(models) / sizeof(*models);
	     model++)
		if (part->vendor == model->vendor && part->model >= model->first &&
		    part->model <= model->last)
			return model;
	return NULL;
}

static bool belongs_to(const struct ry_part *part, const char *provider, bool by_model)
{
	if (part->kind != RY_PART_ADAPTER)
		return false;
	const struct model *model = model_of(part);
	if (by_model)
		return model && !strcmp(model->provider, provider);
	return !model && part->rdma && !strcmp(provider, "verbs");
}

/* Slingshot's driver numbers its NICs in the order of their addresses, and hwloc shows only their
 * Ethernet side. Any other NIC without an RDMA device goes by its address. */
static void name_nic(struct ry_machine *machine, struct ry_part *part, const char *provider)
{
	if (!strcmp(provider, "cxi")) {
		unsigned number = 0;
		for (unsigned i = 0; i < machine->count; i++)
			number += belongs_to(&machine->parts[i], provider, true) &&
				  machine->parts[i].id < part->id;
		(void)snprintf(part->name, sizeof(part->name), "cxi%u", number);
	} else if (!part->rdma || !*part->name) {
		(void)snprintf(part->name, sizeof(part->name), "%s", part->address);
	} else if (!strcmp(provider, "efa") && !strstr(part->name, "-rdm")) {
		size_t length = strlen(part->name);
		(void)snprintf(part->name + length, sizeof(part->name) - length, "-rdm");
	}
}

static int compare_names(const void *left, const void *right)
{
	const struct ry_topo_nic *a = left;
	const struct ry_topo_nic *b = right;
	int order = strverscmp(a->name, b->name);
	return order ? order : strcmp(a->pci_path, b->pci_path);
}

static unsigned find(struct ry_machine *machine, const char *provider, bool by_model,
		     struct ry_topo_nic *nics)
{
	unsigned count = 0;
	for (struct ry_part *part = machine->parts; part < machine->parts + machine->count;
	     part++) {
		if (!belongs_to(part, provider, by_model))
			continue;
		name_nic(machine, part, provider);
		nics[count++] = (struct ry_topo_nic){
			.name = part->name,
			.pci_path = part->address,
			.guid = part->guid,
			.port = 1,
			.speed_mbps = 1000 * (by_model ? model_of(part)->gbps : USUAL_GBPS),
		};
	}
	qsort(nics, count, sizeof(*nics), compare_names);
	return count;
}

unsigned ry_catalog_find(struct ry_machine *machine, const char *provider, struct ry_topo_nic *nics)
{
	/* Beside a known fabric, other RDMA devices are for storage or management. */
	unsigned count = find(machine, provider, true, nics);
	return count ? count : find(machine, provider, false, nics);
}
