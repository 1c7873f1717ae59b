/* Writes NCCL's topology file. It gives the shape of the tree, and only those link speeds that NCCL
 * must not take from sysfs. NCCL fills in the rest. Its parser knows no tabs, no entities and no
 * XML declaration, so no name from outside goes into the file. */
#include "topo/nccl_file.h"

#include "base/numbers.h"

#include <errno.h>

/* NCCL holds 256 elements, and adds up to this many for its own GPU and for each device. */
#define MOST_ELEMENTS 256
#define ELEMENTS_FOR_GPU 24
#define ELEMENTS_PER_DEVICE 2

/* NCCL rates a lane at 6 Gbit/s at 8 GT/s, and takes an unknown link for 16 such lanes. */
#define GEN3_LANE_MBPS 7876
#define GEN3_LANE_RATING 6000
#define LANES 16
#define UNKNOWN_LINK_RATING (LANES * GEN3_LANE_RATING)

static unsigned link_mbps(const struct ry_part *part)
{
	return part->link.most_mbps ? part->link.most_mbps : part->link.mbps;
}

/* The Mbit/s that NCCL believes a part's link to carry. */
static uint64_t rating(const struct ry_part *part)
{
	uint64_t gen3_lanes = (link_mbps(part) + GEN3_LANE_MBPS / 2) / GEN3_LANE_MBPS;
	return link_mbps(part) ? ry_max(gen3_lanes, 1) * GEN3_LANE_RATING : UNKNOWN_LINK_RATING;
}

/* What the links of all rails are worth together. The ports of a card share one. */
static uint64_t rating_of_rails(const struct ry_layout *layout, const struct ry_topo_device *device)
{
	const struct ry_part *parts = layout->machine.parts;
	uint64_t sum = 0;
	for (unsigned rail = 0; rail < device->rail_count; rail++) {
		const struct ry_topo_nic *nic = &layout->nics[device->rails[rail]];
		const struct ry_part *part = &parts[nic->part];
		bool counted = false;
		for (unsigned i = 0; i < rail; i++)
			counted |= ry_pci_card(parts[layout->nics[device->rails[i]].part].id) ==
				   ry_pci_card(part->id);
		if (!link_mbps(part))
			sum += nic->speed_mbps;
		else if (!counted)
			sum += rating(part);
	}
	return ry_min(sum, device->speed_mbps);
}

/* NCCL sees a device at its first rail, so the links from there to where the rails meet must seem
 * to carry them all. Returns the Mbit/s to claim for this part's link, or 0 to leave it. */
static uint64_t raised_rating(const struct ry_layout *layout, int part)
{
	const struct ry_machine *machine = &layout->machine;
	if (machine->parts[part].kind < RY_PART_SWITCH)
		return 0;
	uint64_t due = 0;
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		if (ry_part_is_within(machine, layout->nics[device->rails[0]].part, part) &&
		    !ry_part_is_within(machine, ry_device_part(layout, device), part))
			due = ry_max(due, rating_of_rails(layout, device));
	}
	return due > rating(&machine->parts[part]) ? due : 0;
}

static bool is_listed(const struct ry_layout *layout, int part)
{
	for (unsigned i = 0; i < layout->device_count; i++)
		if (ry_part_is_within(&layout->machine,
				      layout->nics[layout->devices[i].rails[0]].part, part))
			return true;
	return ry_part_gpus(&layout->machine, part);
}

/* No hardware has GPUs and NICs on a host bridge without ports. A hypervisor that shows them so,
 * apart from the first bus where it puts everything else, is hiding their switch. */
static bool hides_switch(const struct ry_layout *layout, int bridge)
{
	const struct ry_machine *machine = &layout->machine;
	if (machine->parts[bridge].kind != RY_PART_HOST_BRIDGE || !machine->parts[bridge].id)
		return false;
	bool gpu = false;
	bool nic = false;
	for (unsigned i = 0; i < machine->count; i++) {
		const struct ry_part *part = &machine->parts[i];
		if (part->parent != bridge || part->id >> 8 != machine->parts[bridge].id >> 8)
			continue;
		gpu |= part->kind == RY_PART_GPU;
		nic |= part->kind == RY_PART_ADAPTER && is_listed(layout, (int)i);
	}
	return gpu && nic;
}

const char *ry_nccl_file_reason(const struct ry_layout *layout)
{
	if (layout->machine.numa_supplied)
		return "the hypervisor hides which socket each GPU and NIC is on";
	for (int part = 0; part < (int)layout->machine.count; part++) {
		if (hides_switch(layout, part))
			return "the hypervisor hides the PCIe switches that GPUs and NICs share";
		if (raised_rating(layout, part))
			return "a device of several NICs would be rated by the PCIe link of one";
	}
	return NULL;
}

struct nccl_file_writer {
	const struct ry_layout *layout;
	FILE *stream;
	unsigned invented_switches;
};

/* Older releases of NCCL know nothing faster than 32 GT/s, but all take any width. */
static void write_link(FILE *stream, uint64_t mbps)
{
	unsigned times_gen3 = 1;
	while (times_gen3 < 4 && mbps > times_gen3 * UNKNOWN_LINK_RATING)
		times_gen3 *= 2;
	uint64_t lanes = ry_round_up(ry_divide_up(mbps, times_gen3 * GEN3_LANE_RATING), LANES);
	(void)fprintf(stream, " link_speed=\"%u.0 GT/s PCIe\" link_width=\"%u\"", 8 * times_gen3,
		      (unsigned)lanes);
}

/* A hidden switch's own link is taken to keep up with any one device below it. */
static uint64_t best_nic_rating(const struct ry_layout *layout, int bridge)
{
	uint64_t best = 0;
	for (unsigned i = 0; i < layout->nic_count; i++) {
		int part = layout->nics[i].part;
		if (ry_part_is_within(&layout->machine, part, bridge))
			best = ry_max(best, ry_max(rating(&layout->machine.parts[part]),
						   raised_rating(layout, part)));
	}
	return best;
}

static void write_children(struct nccl_file_writer *writer, int parent, int indent);

static void write_host_bridge(struct nccl_file_writer *writer, int bridge, int indent)
{
	if (!hides_switch(writer->layout, bridge)) {
		write_children(writer, bridge, indent);
		return;
	}
	char address[RY_PCI_TEXT_MAX];
	int64_t unused = ry_pci_address(0xffff, ++writer->invented_switches, 0, 0);
	(void)fprintf(writer->stream, "%*s<pci busid=\"%s\" class=\"0x060400\"", indent, "",
		      ry_pci_text(unused, address));
	write_link(writer->stream, best_nic_rating(writer->layout, bridge));
	(void)fputs(">\n", writer->stream);
	write_children(writer, bridge, indent + 2);
	(void)fprintf(writer->stream, "%*s</pci>\n", indent, "");
}

static void write_pci(struct nccl_file_writer *writer, int index, int indent)
{
	const struct ry_part *part = &writer->layout->machine.parts[index];
	/* NCCL takes only the network class for a NIC. */
	bool odd_class = part->kind == RY_PART_ADAPTER && part->pci_class >> 8 != RY_CLASS_NETWORK;
	(void)fprintf(writer->stream,
		      "%*s<pci busid=\"%s\" class=\"0x%04x00\" vendor=\"0x%04x\" device=\"0x%04x\"",
		      indent, "", part->address,
		      odd_class ? RY_CLASS_NETWORK << 8 : part->pci_class, part->vendor,
		      part->model);
	uint64_t raised = raised_rating(writer->layout, index);
	if (raised)
		write_link(writer->stream, raised);
	(void)fputs(part->kind == RY_PART_SWITCH ? ">\n" : "/>\n", writer->stream);
	if (part->kind == RY_PART_SWITCH) {
		write_children(writer, index, indent + 2);
		(void)fprintf(writer->stream, "%*s</pci>\n", indent, "");
	}
}

static void write_children(struct nccl_file_writer *writer, int parent, int indent)
{
	const struct ry_machine *machine = &writer->layout->machine;
	for (int part = parent + 1; part < (int)machine->count; part++) {
		if (machine->parts[part].parent != parent || !is_listed(writer->layout, part))
			continue;
		if (machine->parts[part].kind == RY_PART_HOST_BRIDGE)
			write_host_bridge(writer, part, indent);
		else
			write_pci(writer, part, indent);
	}
}

static bool is_listed_node(const struct ry_layout *layout, int part, int numa_node)
{
	const struct ry_part *node = &layout->machine.parts[part];
	return node->kind == RY_PART_NUMA && node->numa_node == numa_node &&
	       is_listed(layout, part);
}

/* NCCL fills this in only above its own GPU and PCI NICs. It hangs any other NIC below the first
 * node of the file, and fails if that has no architecture. */
static void write_processor(FILE *stream, const struct ry_processor *processor)
{
	if (processor->architecture)
		(void)fprintf(stream, " arch=\"%s\"", processor->architecture);
	if (*processor->vendor)
		(void)fprintf(stream, " vendor=\"%s\" familyid=\"%u\" modelid=\"%u\"",
			      processor->vendor, processor->family, processor->model);
}

/* Each socket may have a node of unknown number, but NCCL takes every number only once. */
static void write_cpu(struct nccl_file_writer *writer, int first)
{
	const struct ry_machine *machine = &writer->layout->machine;
	int numa_node = machine->parts[first].numa_node;
	for (int part = 0; part < first; part++)
		if (is_listed_node(writer->layout, part, numa_node))
			return;
	(void)fprintf(writer->stream, "  <cpu numaid=\"%d\"", numa_node);
	write_processor(writer->stream, &machine->processor);
	(void)fputs(">\n", writer->stream);
	for (int part = first; part < (int)machine->count; part++)
		if (is_listed_node(writer->layout, part, numa_node))
			write_children(writer, part, 4);
	(void)fputs("  </cpu>\n", writer->stream);
}

static unsigned count_elements(const struct ry_layout *layout)
{
	unsigned count = ELEMENTS_FOR_GPU + ELEMENTS_PER_DEVICE * layout->device_count;
	for (int part = 0; part < (int)layout->machine.count; part++) {
		enum ry_part_kind kind = layout->machine.parts[part].kind;
		if (kind == RY_PART_HOST_BRIDGE)
			count += hides_switch(layout, part);
		else
			count += kind != RY_PART_SOCKET && is_listed(layout, part);
	}
	return count;
}

int ry_nccl_file_write(const struct ry_layout *layout, FILE *stream)
{
	if (count_elements(layout) > MOST_ELEMENTS)
		return -E2BIG;
	struct nccl_file_writer writer = { .layout = layout, .stream = stream };
	(void)fputs("<system version=\"1\">\n", stream);
	for (int part = 0; part < (int)layout->machine.count; part++)
		if (is_listed_node(layout, part, layout->machine.parts[part].numa_node))
			write_cpu(&writer, part);
	(void)fputs("</system>\n", stream);
	return 0;
}
