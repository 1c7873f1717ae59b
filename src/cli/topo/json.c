#include "cli/json.h"

#include "base/numbers.h"
#include "cli/topo/labels.h"
#include "topo/nccl_file.h"

static void put_known(struct ry_json *json, const char *key, int64_t value, bool known)
{
	if (known)
		ry_json_integer(json, key, value);
	else
		ry_json_string(json, key, NULL);
}

/* By its PCI address, or by its name if it has none. */
static void put_nic(struct ry_json *json, const char *key, const struct ry_layout *layout, int nic)
{
	struct ry_label address =
		ry_label_address(layout, (struct ry_topo_row){ layout->nics[nic].part, nic });
	ry_json_string(json, key, *address.text ? address.text : layout->nics[nic].name);
}

static void put_device(struct ry_json *json, const struct ry_layout *layout,
		       const struct ry_topo_device *device)
{
	const struct ry_machine *machine = &layout->machine;
	ry_json_begin_object(json, NULL);
	ry_json_string(json, "name", device->name);
	ry_json_begin_array(json, "rails");
	for (unsigned rail = 0; rail < device->rail_count; rail++)
		put_nic(json, NULL, layout, (int)device->rails[rail]);
	ry_json_end_array(json);
	ry_json_begin_array(json, "gpus");
	RY_EACH_BIT (gpu, device->gpus)
		ry_json_string(json, NULL, machine->parts[machine->gpus[gpu]].address);
	ry_json_end_array(json);
	ry_json_begin_array(json, "standby");
	if (device->standby != RY_NO_NIC)
		put_nic(json, NULL, layout, device->standby);
	ry_json_end_array(json);
	ry_json_string(json, "pci_path", device->pci_path);
	ry_json_integer(json, "speed_mbps", device->speed_mbps);
	put_known(json, "numa_node", device->numa_node, device->numa_node >= 0);
	put_known(json, "rail_id", device->rail_id, device->rail_id >= 0);
	put_known(json, "plane_id", device->plane_id, device->plane_id >= 0);
	ry_json_end_object(json);
}

static void put_place(struct ry_json *json, const struct ry_machine *machine, int index)
{
	static const struct ry_part nowhere = { .numa_node = -1 };
	const struct ry_part *part = index == RY_NO_PART ? &nowhere : &machine->parts[index];
	put_known(json, "numa_node", part->numa_node, part->numa_node >= 0);
	put_known(json, "link_mbps", part->link.mbps, part->link.mbps);
	put_known(json, "link_lanes", part->link.lanes, part->link.lanes);
}

static void put_hardware(struct ry_json *json, const struct ry_layout *layout)
{
	const struct ry_machine *machine = &layout->machine;
	ry_json_begin_array(json, "nics");
	for (int i = 0; i < (int)layout->nic_count; i++) {
		unsigned rail;
		ry_json_begin_object(json, NULL);
		put_nic(json, "id", layout, i);
		ry_json_string(json, "name", layout->nics[i].name);
		ry_json_integer(json, "port", layout->nics[i].port);
		ry_json_integer(json, "speed_mbps", layout->nics[i].speed_mbps);
		ry_json_integer(json, "device", ry_topo_device_of(layout, i, &rail));
		ry_json_integer(json, "rail", rail);
		put_place(json, machine, layout->nics[i].part);
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
	ry_json_begin_array(json, "gpus");
	for (unsigned i = 0; i < machine->gpu_count; i++) {
		ry_json_begin_object(json, NULL);
		ry_json_string(json, "id", machine->parts[machine->gpus[i]].address);
		put_place(json, machine, machine->gpus[i]);
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
}

static void put_warnings(struct ry_json *json, const struct ry_topo_report *report)
{
	ry_json_begin_array(json, "warnings");
	for (unsigned i = 0; i < report->warning_count; i++) {
		const struct ry_topo_warning *warning = &report->warnings[i];
		ry_json_begin_object(json, NULL);
		ry_json_string(json, "kind", warning->kind);
		ry_json_string(json, "about",
			       warning->part == RY_NO_PART
				       ? NULL
				       : report->layout.machine.parts[warning->part].address);
		ry_json_string(json, "text", warning->text);
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
}

void ry_topo_print_json(const struct ry_topo_report *report, FILE *stream)
{
	const struct ry_layout *layout = &report->layout;
	struct ry_json json = { .stream = stream };
	ry_json_begin_object(&json, NULL);
	ry_json_begin_array(&json, "devices");
	for (unsigned i = 0; i < layout->device_count; i++)
		put_device(&json, layout, &layout->devices[i]);
	ry_json_end_array(&json);
	ry_json_string(&json, "source", report->source);
	ry_json_string(&json, "provider", report->provider);
	put_hardware(&json, layout);
	ry_json_begin_object(&json, "nccl_file");
	ry_json_bool(&json, "needed", ry_nccl_file_reason(layout));
	ry_json_string(&json, "reason", ry_nccl_file_reason(layout));
	ry_json_string(&json, "overridden_by", report->users_file);
	ry_json_end_object(&json);
	put_warnings(&json, report);
	ry_json_end_object(&json);
}
