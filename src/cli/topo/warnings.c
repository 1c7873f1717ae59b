/* Finds narrow links, and NICs and GPUs that are far from each other. */
#include "base/numbers.h"
#include "cli/output.h"
#include "cli/topo/report.h"

#include <stdarg.h>

void ry_topo_warn(struct ry_topo_report *report, const char *kind, int part, const char *format,
		  ...)
{
	report->warnings =
		ry_resize(report->warnings, report->warning_count + 1, sizeof(*report->warnings));
	struct ry_topo_warning *warning = &report->warnings[report->warning_count++];
	*warning = (struct ry_topo_warning){ .kind = kind, .part = part };
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(warning->text, sizeof(warning->text), format, arguments);
	va_end(arguments);
	ry_make_plain(warning->text);
}

static struct ry_label subject(const struct ry_layout *layout, struct ry_topo_row row)
{
	struct ry_label label = ry_label_row(layout, row);
	struct ry_label address = ry_label_address(layout, row);
	if (*address.text)
		ry_label_add(&label, " (%s)", address.text);
	return label;
}

static bool falls_short(uint64_t mbps, uint64_t wanted_mbps)
{
	return mbps && mbps * 10 < wanted_mbps * 9;
}

/* An idle GPU slows its link, so what it could do counts where that is known. */
static unsigned usable_mbps(const struct ry_part *part)
{
	bool may_idle = part->kind == RY_PART_GPU && part->link.most_mbps;
	return may_idle ? part->link.most_mbps : part->link.mbps;
}

static unsigned best_of_model(const struct ry_machine *machine, const struct ry_part *part)
{
	unsigned best = 0;
	for (const struct ry_part *other = machine->parts; other < machine->parts + machine->count;
	     other++)
		if (other->vendor == part->vendor && other->model == part->model)
			best = (unsigned)ry_max(best, usable_mbps(other));
	return best;
}

/* An export does not say which ports have a cable, so there each port counts alone. */
static uint64_t load_on_card(const struct ry_topo_report *report, struct ry_topo_row row)
{
	const struct ry_layout *layout = &report->layout;
	const struct ry_part *parts = layout->machine.parts;
	uint64_t mbps = 0;
	for (int i = 0; i < (int)layout->nic_count; i++) {
		int part = layout->nics[i].part;
		if (i == row.nic ||
		    (!report->imported && part != RY_NO_PART &&
		     ry_pci_card(parts[part].id) == ry_pci_card(parts[row.part].id)))
			mbps += layout->nics[i].speed_mbps;
	}
	return mbps;
}

/* The NICs below a switch whose GPUs are all elsewhere. */
static uint64_t load_on_switch(const struct ry_layout *layout, int part)
{
	uint64_t below = ry_part_gpus(&layout->machine, part);
	uint64_t mbps = 0;
	for (int i = 0; i < (int)layout->nic_count; i++) {
		uint64_t gpus = layout->devices[ry_topo_device_of(layout, i, NULL)].gpus;
		if (gpus && !(gpus & below) &&
		    ry_part_is_within(&layout->machine, layout->nics[i].part, part))
			mbps += layout->nics[i].speed_mbps;
	}
	return mbps;
}

static struct ry_label explain_narrow_link(const struct ry_topo_report *report,
					   struct ry_topo_row row)
{
	const struct ry_machine *machine = &report->layout.machine;
	const struct ry_part *part = &machine->parts[row.part];
	const struct ry_pci_link *link = &part->link;
	bool is_nic = row.nic != RY_NO_NIC;
	uint64_t load =
		is_nic ? load_on_card(report, row) : load_on_switch(&report->layout, row.part);
	unsigned best = part->kind == RY_PART_SWITCH ? 0 : best_of_model(machine, part);
	struct ry_label has = ry_label_speed(usable_mbps(part));
	struct ry_label why = { "" };
	if (link->lanes && link->lanes < link->most_lanes)
		ry_label_add(&why, "%u of its %u lanes are up. Reseat the card or its riser",
			     link->lanes, link->most_lanes);
	else if (is_nic && falls_short(link->mbps, link->most_mbps))
		ry_label_add(
			&why,
			"it runs at %s of a possible %s. Check the slot's speed in the firmware",
			has.text, ry_label_speed(link->most_mbps).text);
	else if (falls_short(link->mbps, load))
		ry_label_add(&why, "%s for %s of network%s", has.text,
			     ry_label_speed((unsigned)ry_min(load, UINT32_MAX)).text,
			     report->imported && is_nic ? " (its model's best)" : "");
	else if (falls_short(usable_mbps(part), best))
		ry_label_add(&why, "%s, where another of its model has %s%s", has.text,
			     ry_label_speed(best).text,
			     is_nic || link->most_mbps ? "" : ". It may only have been idle");
	return why;
}

static int socket_of(const struct ry_machine *machine, int part)
{
	while (part > 0 && machine->parts[part].kind != RY_PART_SOCKET)
		part = machine->parts[part].parent;
	return part > 0 && machine->parts[part].id >= 0 ? part : RY_NO_PART;
}

static bool are_on_other_sockets(const struct ry_machine *machine, uint64_t gpus, int part)
{
	int socket = socket_of(machine, part);
	RY_EACH_BIT (gpu, gpus) {
		int other = socket_of(machine, machine->gpus[gpu]);
		if (other == RY_NO_PART || other == socket)
			return false;
	}
	return socket != RY_NO_PART;
}

static void check_distance(struct ry_topo_report *report, struct ry_topo_row row)
{
	const struct ry_layout *layout = &report->layout;
	const struct ry_machine *machine = &layout->machine;
	const char *why = NULL;
	if (row.part == RY_NO_PART)
		why = "it has no place in the PCI tree, so NCCL takes it to be on the first socket";
	else if (are_on_other_sockets(machine, ry_low_bits(machine->gpu_count), row.part))
		why = "its socket has none, so its traffic crosses the link between the sockets";
	else if (!layout->devices[ry_topo_device_of(layout, row.nic, NULL)].gpus)
		why = "each has a nearer one. RAILYARD_RAILS can leave it out";
	if (why && machine->gpu_count)
		ry_topo_warn(report, "far-nic", row.part, "%s is far from any GPU: %s.",
			     subject(layout, row).text, why);
}

static void check_rows(struct ry_topo_report *report, int parent)
{
	const struct ry_layout *layout = &report->layout;
	struct ry_topo_row row;
	for (unsigned cursor = 0; ry_topo_next_row(layout, parent, &cursor, &row);) {
		if (row.part != RY_NO_PART &&
		    layout->machine.parts[row.part].kind >= RY_PART_SWITCH) {
			struct ry_label why = explain_narrow_link(report, row);
			if (*why.text)
				ry_topo_warn(report, "narrow-link", row.part,
					     "%s has a narrow PCIe link: %s.",
					     subject(layout, row).text, why.text);
		}
		if (row.nic != RY_NO_NIC)
			check_distance(report, row);
		else
			check_rows(report, row.part);
	}
}

static void check_gpus(struct ry_topo_report *report)
{
	const struct ry_layout *layout = &report->layout;
	const struct ry_machine *machine = &layout->machine;
	uint64_t remote = 0;
	uint64_t unplaced = 0;
	for (unsigned i = 0; i < layout->device_count; i++) {
		int part = ry_device_part(layout, &layout->devices[i]);
		RY_EACH_BIT (gpu, layout->devices[i].gpus)
			remote |=
				are_on_other_sockets(machine, RY_BIT(gpu), part) ? RY_BIT(gpu) : 0;
	}
	for (unsigned gpu = 0; gpu < machine->gpu_count; gpu++)
		unplaced |= machine->parts[machine->gpus[gpu]].numa_node < 0 ? RY_BIT(gpu) : 0;

	/* On a model that we know, that is by design. */
	if (remote && !machine->numa_supplied)
		ry_topo_warn(report, "remote-gpu", RY_NO_PART,
			     "GPU %s must use a NIC on another socket.",
			     ry_label_gpus(remote).text);
	if (unplaced && machine->numa_count > 1)
		ry_topo_warn(
			report, "unknown-numa", RY_NO_PART,
			"The firmware or hypervisor does not say which NUMA node GPU %s is on, so neither Railyard nor NCCL can tell.",
			ry_label_gpus(unplaced).text);
}

void ry_topo_examine(struct ry_topo_report *report)
{
	check_rows(report, 0);
	check_rows(report, RY_NO_PART);
	check_gpus(report);
}
