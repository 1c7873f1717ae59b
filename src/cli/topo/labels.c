/* Walks the rows of the tree, and words their labels. */
#include "cli/topo/report.h"

#include "base/numbers.h"
#include "cli/output.h"
#include "topo/nccl_file.h"

#include <stdarg.h>
#include <string.h>

void ry_label_add(struct ry_label *label, const char *format, ...)
{
	size_t used = strlen(label->text);
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(label->text + used, sizeof(label->text) - used, format, arguments);
	va_end(arguments);
	ry_make_plain(label->text);
}

static bool holds_nic(const struct ry_layout *layout, int part)
{
	for (unsigned i = 0; i < layout->nic_count; i++)
		if (ry_part_is_within(&layout->machine, layout->nics[i].part, part))
			return true;
	return false;
}

/* The cursor counts through pairs of a part and a NIC; a part's own row is its first pair. */
bool ry_topo_next_row(const struct ry_layout *layout, int parent, unsigned *cursor,
		      struct ry_topo_row *row)
{
	const struct ry_machine *machine = &layout->machine;
	unsigned width = layout->nic_count + 1;
	while (*cursor < (parent == RY_NO_PART ? 1 : machine->count) * width) {
		int part = parent == RY_NO_PART ? RY_NO_PART : (int)(*cursor / width);
		int nic = (int)(*cursor % width) - 1;
		*row = (struct ry_topo_row){ part, nic };
		++*cursor;
		if (part != RY_NO_PART && machine->parts[part].parent != parent)
			*cursor += width - 1;
		else if (nic != RY_NO_NIC
				 ? layout->nics[nic].part == part
				 : part != RY_NO_PART &&
					   machine->parts[part].kind != RY_PART_ADAPTER &&
					   (ry_part_gpus(machine, part) || holds_nic(layout, part)))
			return true;
	}
	return false;
}

unsigned ry_topo_device_of(const struct ry_layout *layout, int nic, unsigned *rail)
{
	for (unsigned device = 0;; device++) {
		for (unsigned i = 0; i < layout->devices[device].rail_count; i++) {
			if (layout->devices[device].rails[i] != (unsigned)nic)
				continue;
			if (rail)
				*rail = i;
			return device;
		}
	}
}

struct ry_label ry_label_speed(unsigned mbps)
{
	struct ry_label label = { "" };
	if (mbps < 1000)
		ry_label_add(&label, "%u Mbit/s", mbps);
	else if (mbps < 10000)
		ry_label_add(&label, "%.2g Gbit/s", mbps / 1000.0);
	else
		ry_label_add(&label, "%.0f Gbit/s", mbps / 1000.0);
	return label;
}

struct ry_label ry_label_link(const struct ry_part *part)
{
	struct ry_label label = { "" };
	if (part->link.mbps)
		ry_label_add(&label, "PCIe %s", ry_label_speed(part->link.mbps).text);
	if (part->link.mbps && part->link.lanes)
		ry_label_add(&label, " x%u", part->link.lanes);
	return label;
}

struct ry_label ry_label_gpus(uint64_t gpus)
{
	struct ry_label label = { "" };
	RY_EACH_BIT (gpu, gpus) {
		bool follows = gpus << 1 & RY_BIT(gpu);
		bool continues = gpus >> 1 & RY_BIT(gpu);
		if (!follows)
			ry_label_add(&label, "%s%u", *label.text ? "," : "", (unsigned)gpu);
		else if (!continues)
			ry_label_add(&label, "-%u", (unsigned)gpu);
	}
	if (!gpus)
		ry_label_add(&label, "none");
	return label;
}

struct ry_label ry_label_row(const struct ry_layout *layout, struct ry_topo_row row)
{
	static const char *const nouns[] = {
		[RY_PART_MACHINE] = "machine", [RY_PART_SOCKET] = "socket",
		[RY_PART_NUMA] = "NUMA node",  [RY_PART_HOST_BRIDGE] = "host bridge",
		[RY_PART_SWITCH] = "switch",   [RY_PART_GPU] = "GPU",
		[RY_PART_ADAPTER] = "NIC",
	};
	struct ry_label label = { "" };
	if (row.nic != RY_NO_NIC) {
		ry_label_add(&label, "NIC %s", layout->nics[row.nic].name);
		return label;
	}
	const struct ry_part *part = &layout->machine.parts[row.part];
	ry_label_add(&label, "%s", nouns[part->kind]);
	if (part->kind == RY_PART_GPU) /* by PCI address, as nvidia-smi numbers them */
		ry_label_add(&label, " %d",
			     __builtin_ctzll(ry_part_gpus(&layout->machine, row.part)));
	else if (part->kind < RY_PART_HOST_BRIDGE && part->id < 0)
		ry_label_add(&label, " unknown");
	else if (part->kind < RY_PART_HOST_BRIDGE)
		ry_label_add(&label, " %d", (int)part->id);
	return label;
}

struct ry_label ry_label_address(const struct ry_layout *layout, struct ry_topo_row row)
{
	struct ry_label label = { "" };
	if (row.part == RY_NO_PART) {
		const char *path = layout->nics[row.nic].pci_path;
		const char *slash = path ? strrchr(path, '/') : NULL;
		ry_label_add(&label, "%s", slash ? slash + 1 : "");
		return label;
	}
	const struct ry_part *part = &layout->machine.parts[row.part];
	if (part->kind == RY_PART_HOST_BRIDGE)
		ry_label_add(&label, "%04x:%02x", (unsigned)(part->id >> 16),
			     (unsigned)(part->id >> 8 & 0xff));
	else
		ry_label_add(&label, "%s", part->address);
	return label;
}

static void add_count(struct ry_label *label, unsigned count, const char *noun, const char *end)
{
	ry_label_add(label, "%u %s%s%s", count, noun, count == 1 ? "" : "s", end);
}

struct ry_label ry_label_summary(const struct ry_topo_report *report)
{
	struct ry_label label = { "" };
	ry_label_add(&label, "%.200s, provider %s: ", report->source, report->provider);
	add_count(&label, report->layout.machine.gpu_count, "GPU", ", ");
	add_count(&label, report->layout.nic_count, "NIC", ", ");
	add_count(&label, report->layout.device_count, "device", "");
	return label;
}

struct ry_label ry_label_nccl_file(const struct ry_topo_report *report)
{
	struct ry_label label = { "" };
	const char *reason = ry_nccl_file_reason(&report->layout);
	if (report->users_file)
		ry_label_add(&label, "NCCL keeps the topology file that it was given, \"%.200s\".",
			     report->users_file);
	else if (reason && report->software)
		ry_label_add(
			&label,
			"NCCL gets no topology file on this provider, although %s. To try one, save --nccl-xml and name it in NCCL_TOPO_FILE.",
			reason);
	else if (reason)
		ry_label_add(&label, "NCCL gets a topology file, because %s.", reason);
	else
		ry_label_add(&label, "NCCL needs no topology file.");
	return label;
}
