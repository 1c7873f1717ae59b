#include "nccl/devices.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/table.h"
#include "engine/selftest.h"
#include "nccl/memory.h"
#include "nccl/protocols.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define MAX_DEVICES 128 /* NCCL's own limit */

static struct ry_nic_list list;
static enum ry_ll128 ll128;

/* NCCL keeps these pointers for as long as it likes, even across another init. */
static struct {
	char name[RY_NIC_NAME_MAX];
	char pci_path[512];
} strings[MAX_DEVICES];

static void store(char *stored, size_t size, const char *text)
{
	if (strcmp(stored, text) != 0)
		(void)snprintf(stored, size, "%s", text);
}

int ry_devices_discover(void)
{
	ry_nics_free(&list);
	list = (struct ry_nic_list){ 0 };
	int error = ry_nics_discover(&list);
	for (int i = 0; i < ry_devices_count(); i++) {
		const struct ry_nic *nic = &list.nics[i];
		store(strings[i].name, sizeof(strings[i].name), nic->name);
		store(strings[i].pci_path, sizeof(strings[i].pci_path),
		      nic->pci_path ? nic->pci_path : "");
	}
	return error;
}

int ry_devices_examine(const struct ry_settings *settings)
{
	int error = ry_selftest_bulk(&list, settings);
	if (!error)
		error = ry_selftest_gpu(&list, settings);
	if (!error)
		error = ry_protocols_settle(&list, &ll128);
	if (error)
		ry_nics_free(&list);
	ry_memory_adopt(&list);
	return error;
}

int ry_devices_count(void)
{
	return (int)ry_min(list.count, MAX_DEVICES);
}

static int check_index(int device)
{
	if (device >= 0 && device < ry_devices_count())
		return 0;
	RY_WARN("there is no device %d: this process has %d, numbered from 0.", device,
		ry_devices_count());
	return -EDOM;
}

int ry_devices_properties(int device, struct ry_nccl_properties_v12 *properties)
{
	if (check_index(device))
		return -EDOM;
	const struct ry_nic *nic = &list.nics[device];
	*properties = (struct ry_nccl_properties_v12){
		.name = strings[device].name,
		.pci_path = nic->pci_path ? strings[device].pci_path : NULL,
		.guid = nic->guid,
		.memory_kinds = ry_memory_kinds(&nic->traits),
		.force_flush = ry_needs_forced_flush(&nic->traits),
		.speed_mbps = (int)nic->speed_mbps,
		.port = 1,
		.latency_us = nic->latency_us,
		.max_comms = RY_TABLE_CAPACITY,
		.max_receives = RY_MAX_GROUP,
		.members = { .count = 1, .devices = { device } },
		.max_p2p_bytes = RY_MAX_MESSAGE,
		.max_collective_bytes = RY_MAX_MESSAGE,
		.max_multi_request = 1,
		.rail_id = RY_NCCL_ID_UNDEFINED,
		.plane_id = RY_NCCL_ID_UNDEFINED,
	};
	return 0;
}

int ry_devices_rails(int device, struct ry_engine_config *config)
{
	if (check_index(device))
		return -EDOM;
	config->nics[0] = &list.nics[device];
	config->rail_count = 1;
	config->ll128 = ll128;
	return 0;
}

void ry_devices_describe(char *text, size_t size)
{
	size_t at = 0;
	for (int i = 0; i < ry_devices_count() && at < size; i++)
		at += (size_t)snprintf(text + at, size - at, "%s%s", i ? " " : "",
				       list.nics[i].name);
}
