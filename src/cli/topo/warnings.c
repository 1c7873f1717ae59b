/* Finds narrow links, and NICs and GPUs that are far from each other. */
#include "base/numbers.h"
#include "cli/topo/report.h"

void ry_topo_warn(struct ry_topo_report *report, const char *kind, int part, struct ry_words words)
{
	*RY_APPEND(report->warnings, report->warning_count) =
		(struct ry_topo_warning){ kind, part, words };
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
static uint64_t load_on_card(const struct ry_topo_report *report, const struct ry_topo_row *row)
{
	const struct ry_layout *layout = &report->layout;
	const struct ry_part *parts = layout->machine.parts;
	uint64_t mbps = 0;
	for (int i = 0; i < (int)layout->nic_count; i++) {
		int part = layout->nics[i].part;
		if (i == row->nic ||
		    (!report->imported && part != RY_NO_PART &&
		     ry_pci_card(parts[part].id) == ry_pci_card(parts[row->part].id)))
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

static struct ry_words explain_narrow_link(const struct ry_topo_report *report,
					   const struct ry_topo_row *row)
{
	const struct ry_machine *machine = &report->layout.machine;
	const struct ry_part *part = &machine->parts[row->part];
	const struct ry_pci_link *link = &part->link;
	bool is_nic = row->nic != RY_NO_NIC;
	uint64_t load =
		is_nic ? load_on_card(report, row) : load_on_switch(&report->layout, row->part);
	unsigned best = part->kind == RY_PART_SWITCH ? 0 : best_of_model(machine, part);
	struct ry_words has = ry_say_speed(usable_mbps(part));
	if (link->lanes && link->lanes < link->most_lanes)
		return ry_say("%u of its %u lanes are up. Reseat the card or its riser",
			      link->lanes, link->most_lanes);
	if (is_nic && falls_short(link->mbps, link->most_mbps))
		return ry_say(
			"it runs at %s of a possible %s. Check the slot's speed in the firmware",
			has.text, ry_say_speed(link->most_mbps).text);
	if (falls_short(link->mbps, load))
		return ry_say("%s for %s of network%s", has.text,
			      ry_say_speed((unsigned)ry_min(load, UINT32_MAX)).text,
			      report->imported && is_nic ? " (its model's best)" : "");
	if (falls_short(usable_mbps(part), best))
		return ry_say("%s, where another of its model has %s%s", has.text,
			      ry_say_speed(best).text,
			      is_nic || link->most_mbps ? "" : ". It may only have been idle");
	return (struct ry_words){ "" };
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

/* NULL if the NIC is near a GPU. */
static const char *explain_distance(const struct ry_layout *layout, const struct ry_topo_row *row)
{
	const struct ry_machine *machine = &layout->machine;
	if (row->part == RY_NO_PART)
		return "it has no place in the PCI tree, so NCCL takes it to be on the first socket";
	if (are_on_other_sockets(machine, ry_low_bits(machine->gpu_count), row->part))
		return "its socket has none, so its traffic crosses the link between the sockets";
	if (!layout->devices[row->device].gpus)
		return "each has a nearer one. RAILYARD_RAILS can leave it out";
	return NULL;
}

static void check_row(struct ry_topo_report *report, const struct ry_topo_row *row)
{
	const struct ry_machine *machine = &report->layout.machine;
	struct ry_words subject =
		ry_say(*row->address.text ? "%s (%s)" : "%s", row->name.text, row->address.text);
	if (row->part != RY_NO_PART && machine->parts[row->part].kind >= RY_PART_SWITCH) {
		struct ry_words why = explain_narrow_link(report, row);
		if (*why.text)
			ry_topo_warn(
				report, "narrow-link", row->part,
				ry_say("%s has a narrow PCIe link: %s.", subject.text, why.text));
	}
	const char *why = row->nic == RY_NO_NIC ? NULL : explain_distance(&report->layout, row);
	if (why && machine->gpu_count)
		ry_topo_warn(report, "far-nic", row->part,
			     ry_say("%s is far from any GPU: %s.", subject.text, why));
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
			     ry_say("GPU %s must use a NIC on another socket.",
				    ry_say_gpus(remote).text));
	if (unplaced && machine->numa_count > 1)
		ry_topo_warn(
			report, "unknown-numa", RY_NO_PART,
			ry_say("The firmware or hypervisor does not say which NUMA node GPU %s is on, so neither Railyard nor NCCL can tell.",
			       ry_say_gpus(unplaced).text));
}

void ry_topo_examine(struct ry_topo_report *report)
{
	ry_topo_list_rows(report);
	for (unsigned i = 0; i < report->row_count; i++)
		check_row(report, &report->rows[i]);
	check_gpus(report);
}
