/* The topology report as JSON. */
#include "base/numbers.h"
#include "cli/topo/report.h"
#include "topo/nccl_file.h"

static json_t *at_least(int64_t least, int64_t value)
{
	return value >= least ? json_integer(value) : json_null();
}

/* Its PCI address, or its name if it has none. */
static json_t *nic_id(const struct ry_topo_report *report, int nic)
{
	const char *address = ry_topo_row_of_nic(report, nic)->address.text;
	return ry_json_text(*address ? address : report->layout.nics[nic].name);
}

static json_t *device_json(const struct ry_topo_report *report, const struct ry_topo_device *device)
{
	const struct ry_machine *machine = &report->layout.machine;
	json_t *rails = json_array(), *gpus = json_array(), *standby = json_array();
	for (unsigned rail = 0; rail < device->rail_count; rail++)
		json_array_append_new(rails, nic_id(report, (int)device->rails[rail]));
	RY_EACH_BIT (gpu, device->gpus)
		json_array_append_new(gpus,
				      ry_json_text(machine->parts[machine->gpus[gpu]].address));
	if (device->standby != RY_NO_NIC)
		json_array_append_new(standby, nic_id(report, device->standby));
	return RY_JSON_OBJECT({ "name", ry_json_text(device->name) }, { "rails", rails },
			      { "gpus", gpus }, { "standby", standby },
			      { "pci_path", ry_json_text(device->pci_path) },
			      { "speed_mbps", json_integer(device->speed_mbps) },
			      { "numa_node", at_least(0, device->numa_node) },
			      { "rail_id", at_least(0, device->rail_id) },
			      { "plane_id", at_least(0, device->plane_id) });
}

static json_t *with_location(json_t *object, const struct ry_machine *machine, int index)
{
	static const struct ry_part nowhere = { .numa_node = -1 };
	const struct ry_part *part = index == RY_NO_PART ? &nowhere : &machine->parts[index];
	json_object_set_new(object, "numa_node", at_least(0, part->numa_node));
	json_object_set_new(object, "link_mbps", at_least(1, part->link.mbps));
	json_object_set_new(object, "link_lanes", at_least(1, part->link.lanes));
	return object;
}

static json_t *nic_json(const struct ry_topo_report *report, int nic)
{
	const struct ry_layout *layout = &report->layout;
	unsigned rail, device = ry_topo_device_of(layout, nic, &rail);
	json_t *object = RY_JSON_OBJECT(
		{ "id", nic_id(report, nic) }, { "name", ry_json_text(layout->nics[nic].name) },
		{ "port", json_integer(layout->nics[nic].port) },
		{ "speed_mbps", json_integer(layout->nics[nic].speed_mbps) },
		{ "device", json_integer(device) }, { "rail", json_integer(rail) });
	return with_location(object, &layout->machine, layout->nics[nic].part);
}

static json_t *warning_json(const struct ry_machine *machine, const struct ry_topo_warning *warning)
{
	const char *about =
		warning->part == RY_NO_PART ? NULL : machine->parts[warning->part].address;
	return RY_JSON_OBJECT({ "kind", ry_json_text(warning->kind) },
			      { "about", ry_json_text(about) },
			      { "text", ry_json_text(warning->words.text) });
}

void ry_topo_print_json(const struct ry_topo_report *report)
{
	const struct ry_layout *layout = &report->layout;
	const struct ry_machine *machine = &layout->machine;
	json_t *devices = json_array(), *nics = json_array(), *gpus = json_array(),
	       *warnings = json_array();
	for (unsigned i = 0; i < layout->device_count; i++)
		json_array_append_new(devices, device_json(report, &layout->devices[i]));
	for (int i = 0; i < (int)layout->nic_count; i++)
		json_array_append_new(nics, nic_json(report, i));
	for (unsigned i = 0; i < machine->gpu_count; i++) {
		json_t *gpu = RY_JSON_OBJECT(
			{ "id", ry_json_text(machine->parts[machine->gpus[i]].address) });
		json_array_append_new(gpus, with_location(gpu, machine, machine->gpus[i]));
	}
	for (unsigned i = 0; i < report->warning_count; i++)
		json_array_append_new(warnings, warning_json(machine, &report->warnings[i]));
	const char *reason = report->software ? NULL : ry_nccl_file_reason(layout);
	json_t *file = RY_JSON_OBJECT({ "needed", json_boolean(reason) },
				      { "reason", ry_json_text(reason) },
				      { "overridden_by", ry_json_text(report->users_file) });
	RY_JSON_PRINT({ "devices", devices }, { "source", ry_json_text(report->source) },
		      { "provider", ry_json_text(report->provider) }, { "nics", nics },
		      { "gpus", gpus }, { "nccl_file", file }, { "warnings", warnings });
}
