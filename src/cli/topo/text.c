/* The topology report as text. */
#include "cli/output.h"
#include "cli/topo/report.h"

static struct ry_label role_of(const struct ry_layout *layout, struct ry_topo_row row)
{
	struct ry_label label = { "" };
	if (row.nic != RY_NO_NIC) {
		unsigned rail;
		unsigned device = ry_topo_device_of(layout, row.nic, &rail);
		ry_label_add(&label, "device %u, rail %u", device, rail);
	} else if (layout->machine.parts[row.part].kind == RY_PART_GPU) {
		for (unsigned i = 0; i < layout->device_count; i++)
			if (layout->devices[i].gpus & ry_part_gpus(&layout->machine, row.part))
				ry_label_add(&label, "%s%u", *label.text ? ", " : "uses device ",
					     i);
	}
	return label;
}

static void add_row(struct ry_cli_table *table, const struct ry_layout *layout,
		    struct ry_topo_row row, const char *prefix, const char *branch)
{
	ry_table_cell(table, "%s%s%s", prefix, branch, ry_label_row(layout, row).text);
	ry_table_cell(table, "%s", ry_label_address(layout, row).text);
	ry_table_cell(
		table, "%s",
		row.part == RY_NO_PART ? "" : ry_label_link(&layout->machine.parts[row.part]).text);
	ry_table_cell(table, "%s",
		      row.nic == RY_NO_NIC ? ""
					   : ry_label_speed(layout->nics[row.nic].speed_mbps).text);
	ry_table_cell(table, "%s", role_of(layout, row).text);
}

/* The branches are ASCII, to survive any terminal and any ticket system. */
static void add_rows(struct ry_cli_table *table, const struct ry_layout *layout, int parent,
		     const char *prefix)
{
	struct ry_topo_row row, next;
	unsigned cursor = 0;
	for (bool more = ry_topo_next_row(layout, parent, &cursor, &next); more;) {
		row = next;
		more = ry_topo_next_row(layout, parent, &cursor, &next);
		struct ry_label deeper = { "" };
		const char *branch = "";
		if (parent != 0) {
			branch = more ? "|- " : "`- ";
			ry_label_add(&deeper, "%s%s", prefix, more ? "|  " : "   ");
		}
		add_row(table, layout, row, prefix, branch);
		if (row.nic == RY_NO_NIC)
			add_rows(table, layout, row.part, deeper.text);
	}
}

static void print_tree(const struct ry_layout *layout, FILE *stream)
{
	struct ry_cli_table table = { .alignment = "lllrl" };
	RY_TABLE_CELLS(&table, "Part", "Address", "Link", "Network", "Grouping");
	add_rows(&table, layout, 0, "");
	struct ry_topo_row row;
	if (ry_topo_next_row(layout, RY_NO_PART, &(unsigned){ 0 }, &row)) {
		RY_TABLE_CELLS(&table, "outside the PCI tree", "", "", "", "");
		add_rows(&table, layout, RY_NO_PART, "");
	}
	ry_table_finish(&table, stream);
}

static void print_devices(const struct ry_layout *layout, FILE *stream)
{
	struct ry_cli_table table = { .alignment = "rlrrlll" };
	RY_TABLE_CELLS(&table, "Device", "GPUs", "Rails", "Speed", "NUMA", "Standby", "Name");
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		ry_table_cell(&table, "%u", i);
		ry_table_cell(&table, "%s", ry_label_gpus(device->gpus).text);
		ry_table_cell(&table, "%u", device->rail_count);
		ry_table_cell(&table, "%s", ry_label_speed(device->speed_mbps).text);
		if (device->numa_node < 0)
			ry_table_cell(&table, "-");
		else
			ry_table_cell(&table, "%d", device->numa_node);
		ry_table_cell(&table, "%s",
			      device->standby == RY_NO_NIC ? "-"
							   : layout->nics[device->standby].name);
		ry_table_cell(&table, "%s", device->name);
	}
	ry_table_finish(&table, stream);
}

void ry_topo_print_text(const struct ry_topo_report *report, FILE *stream)
{
	(void)fprintf(stream, "%s\n\n", ry_label_summary(report).text);
	print_tree(&report->layout, stream);
	if (report->layout.device_count) {
		(void)fputc('\n', stream);
		print_devices(&report->layout, stream);
	}
	(void)fprintf(stream, "\n%s\n", ry_label_nccl_file(report).text);
	for (unsigned i = 0; i < report->warning_count; i++)
		(void)fprintf(stream, "Warning: %s\n", report->warnings[i].text);
}
