/* Lists the rows of the tree, and prints the report as text. */
#include <string.h>

#include "base/numbers.h"
#include "cli/topo/report.h"
#include "topo/nccl_file.h"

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

const struct ry_topo_row *ry_topo_row_of_nic(const struct ry_topo_report *report, int nic)
{
	const struct ry_topo_row *row = report->rows;
	while (row->nic != nic)
		row++;
	return row;
}

struct ry_words ry_say_speed(unsigned mbps)
{
	if (mbps < 1000)
		return ry_say("%u Mbit/s", mbps);
	return ry_say(mbps < 10000 ? "%.2g Gbit/s" : "%.0f Gbit/s", mbps / 1000.0);
}

struct ry_words ry_say_gpus(uint64_t gpus)
{
	struct ry_words words = { "" };
	RY_EACH_BIT (gpu, gpus) {
		bool follows = gpus << 1 & RY_BIT(gpu);
		bool continues = gpus >> 1 & RY_BIT(gpu);
		if (!follows)
			words = ry_say("%s%s%d", words.text, *words.text ? "," : "", (int)gpu);
		else if (!continues)
			words = ry_say("%s-%d", words.text, (int)gpu);
	}
	return gpus ? words : ry_say("none");
}

struct ry_words ry_say_summary(const struct ry_topo_report *report)
{
	unsigned gpus = report->layout.machine.gpu_count, nics = report->layout.nic_count,
		 devices = report->layout.device_count;
	return ry_say("%.200s, provider %s: %u GPU%s, %u NIC%s, %u device%s", report->source,
		      report->provider, gpus, RY_PLURAL(gpus), nics, RY_PLURAL(nics), devices,
		      RY_PLURAL(devices));
}

struct ry_words ry_say_nccl_file(const struct ry_topo_report *report)
{
	const char *reason = ry_nccl_file_reason(&report->layout);
	if (report->users_file)
		return ry_say("NCCL keeps the topology file that it was given, \"%.200s\".",
			      report->users_file);
	if (!reason)
		return ry_say("NCCL needs no topology file.");
	if (!report->software)
		return ry_say("NCCL gets a topology file, because %s.", reason);
	return ry_say(
		"NCCL gets no topology file on this provider, although %s. To try one, save --nccl-xml and name it in NCCL_TOPO_FILE.",
		reason);
}

static void describe_gpu(struct ry_topo_row *row, const struct ry_layout *layout)
{
	uint64_t gpu = ry_part_gpus(&layout->machine, row->part);
	row->name = ry_say("GPU %d", __builtin_ctzll(gpu)); /* by PCI address, as in nvidia-smi */
	for (int i = 0; i < (int)layout->device_count; i++) {
		if (!(layout->devices[i].gpus & gpu))
			continue;
		row->grouping = ry_say("%s, %d", row->grouping.text, i);
		if (row->device < 0) {
			row->device = i;
			row->grouping = ry_say("uses device %d", i);
		}
	}
}

static void describe_part(struct ry_topo_row *row, const struct ry_layout *layout)
{
	static const char *const nouns[] = {
		[RY_PART_MACHINE] = "machine", [RY_PART_SOCKET] = "socket",
		[RY_PART_NUMA] = "NUMA node",  [RY_PART_HOST_BRIDGE] = "host bridge",
		[RY_PART_SWITCH] = "switch",   [RY_PART_GPU] = "GPU",
		[RY_PART_ADAPTER] = "NIC",
	};
	const struct ry_part *part = &layout->machine.parts[row->part];
	row->name = ry_say("%s", nouns[part->kind]);
	row->address = ry_say("%s", part->address);
	if (part->kind < RY_PART_HOST_BRIDGE)
		row->name = ry_say(part->id < 0 ? "%s unknown" : "%s %d", row->name.text,
				   (int)part->id);
	if (part->kind == RY_PART_HOST_BRIDGE)
		row->address = ry_say("%04x:%02x", (unsigned)(part->id >> 16),
				      (unsigned)(part->id >> 8 & 0xff));
	if (part->kind == RY_PART_GPU)
		describe_gpu(row, layout);
	if (part->link.mbps)
		row->link = ry_say(part->link.lanes ? "PCIe %s x%u" : "PCIe %s",
				   ry_say_speed(part->link.mbps).text, part->link.lanes);
}

static void describe_nic(struct ry_topo_row *row, const struct ry_layout *layout)
{
	const struct ry_topo_nic *nic = &layout->nics[row->nic];
	unsigned rail;
	row->device = (int)ry_topo_device_of(layout, row->nic, &rail);
	row->name = ry_say("NIC %s", nic->name);
	row->network = ry_say_speed(nic->speed_mbps);
	row->grouping = ry_say("device %d, rail %u", row->device, rail);
	if (row->part == RY_NO_PART && nic->pci_path && strchr(nic->pci_path, '/'))
		row->address = ry_say("%s", basename(nic->pci_path));
}

/* Returns its index. */
static int add_row(struct ry_topo_report *report, int parent, int part, int nic)
{
	report->rows = ry_resize(report->rows, report->row_count + 1, sizeof(*report->rows));
	for (unsigned i = 0; i < report->row_count; i++)
		report->rows[i].is_last &= report->rows[i].parent != parent;
	struct ry_topo_row *row = &report->rows[report->row_count];
	int depth = parent == RY_NO_ROW ? 0 : report->rows[parent].depth + 1;
	*row = (struct ry_topo_row){ part, nic, parent, depth, .is_last = true, .device = -1 };
	row->name = ry_say("outside the PCI tree");
	if (part != RY_NO_PART)
		describe_part(row, &report->layout);
	if (nic != RY_NO_NIC)
		describe_nic(row, &report->layout);
	return (int)report->row_count++;
}

static bool holds_nic(const struct ry_layout *layout, int part)
{
	for (unsigned i = 0; i < layout->nic_count; i++)
		if (ry_part_is_within(&layout->machine, layout->nics[i].part, part))
			return true;
	return false;
}

static void add_parts_below(struct ry_topo_report *report, int above, int parent_row)
{
	const struct ry_layout *layout = &report->layout;
	const struct ry_machine *machine = &layout->machine;
	for (int part = 0; part < (int)machine->count; part++) {
		if (machine->parts[part].parent != above)
			continue;
		if (machine->parts[part].kind != RY_PART_ADAPTER &&
		    (ry_part_gpus(machine, part) || holds_nic(layout, part)))
			add_parts_below(report, part, add_row(report, parent_row, part, RY_NO_NIC));
		for (int nic = 0; nic < (int)layout->nic_count; nic++)
			if (layout->nics[nic].part == part)
				add_row(report, parent_row, part, nic);
	}
}

void ry_topo_list_rows(struct ry_topo_report *report)
{
	add_parts_below(report, 0, RY_NO_ROW);
	for (int nic = 0, heading = RY_NO_ROW; nic < (int)report->layout.nic_count; nic++) {
		if (report->layout.nics[nic].part != RY_NO_PART)
			continue;
		if (heading == RY_NO_ROW)
			heading = add_row(report, RY_NO_ROW, RY_NO_PART, RY_NO_NIC);
		add_row(report, heading, RY_NO_PART, nic);
	}
}

/* The branches are ASCII, to survive any terminal and any ticket system. */
static struct ry_words say_branch(const struct ry_topo_row *rows, const struct ry_topo_row *row)
{
	if (!row->depth)
		return row->name;
	struct ry_words words = ry_say("%s%s", row->is_last ? "`- " : "|- ", row->name.text);
	while ((row = &rows[row->parent])->depth)
		words = ry_say("%s%s", row->is_last ? "   " : "|  ", words.text);
	return words;
}

static void print_devices(const struct ry_layout *layout)
{
	struct ry_cli_table table = { .alignment = "rlrrlll" };
	RY_TABLE_CELLS(&table, "Device", "GPUs", "Rails", "Speed", "NUMA", "Standby", "Name");
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		RY_TABLE_CELLS(&table, ry_say("%u", i).text, ry_say_gpus(device->gpus).text,
			       ry_say("%u", device->rail_count).text,
			       ry_say_speed(device->speed_mbps).text,
			       device->numa_node < 0 ? "-" : ry_say("%d", device->numa_node).text,
			       device->standby == RY_NO_NIC ? "-"
							    : layout->nics[device->standby].name,
			       device->name);
	}
	putchar('\n');
	ry_table_finish(&table, stdout);
}

void ry_topo_print_text(const struct ry_topo_report *report)
{
	printf("%s\n\n", ry_say_summary(report).text);
	struct ry_cli_table table = { .alignment = "lllrl" };
	RY_TABLE_CELLS(&table, "Part", "Address", "Link", "Network", "Grouping");
	for (unsigned i = 0; i < report->row_count; i++) {
		const struct ry_topo_row *row = &report->rows[i];
		RY_TABLE_CELLS(&table, say_branch(report->rows, row).text, row->address.text,
			       row->link.text, row->network.text, row->grouping.text);
	}
	ry_table_finish(&table, stdout);
	if (report->layout.device_count)
		print_devices(&report->layout);
	printf("\n%s\n", ry_say_nccl_file(report).text);
	for (unsigned i = 0; i < report->warning_count; i++)
		printf("Warning: %s\n", report->warnings[i].words.text);
}
