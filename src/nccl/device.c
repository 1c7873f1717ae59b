/* Fuses devices, and works out the properties that NCCL is told of one. */
#include "nccl/device.h"

#include "base/numbers.h"
#include "base/table.h"
#include "nccl/memory.h"
#include "nccl/protocols.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

bool ry_nics_are_alike(const struct ry_nic *a, const struct ry_nic *b)
{
	const struct ry_traits *x = &a->traits, *y = &b->traits;
	return a->protocol_id == b->protocol_id && x->immediate == y->immediate &&
	       x->gpu_memory == y->gpu_memory && x->dmabuf == y->dmabuf &&
	       x->self_read == y->self_read && x->ordered_writes == y->ordered_writes &&
	       x->ordered_reads == y->ordered_reads && x->emulated_writes == y->emulated_writes;
}

static const char *absorb(struct ry_device *fused, const struct ry_device *member)
{
	if (fused->rail_count + member->rail_count > RY_MAX_RAILS)
		return "one device has at most 8 rails";
	if (!ry_nics_are_alike(fused->rails[0], member->rails[0]))
		return "their NICs differ in how they reach memory";
	size_t length = strlen(fused->name), room = sizeof(fused->name) - length;
	if ((size_t)snprintf(fused->name + length, room, "+%s", member->name) >= room)
		return "their names are too long for NCCL";
	for (unsigned i = 0; i < member->rail_count; i++)
		fused->rails[fused->rail_count++] = member->rails[i];
	fused->standby = NULL;
	if (!fused->pci_path)
		fused->pci_path = member->pci_path;
	if (fused->plane_id != member->plane_id)
		fused->plane_id = RY_NCCL_ID_UNDEFINED;
	return NULL;
}

const char *ry_device_fuse(const struct ry_device *devices,
			   const struct ry_nccl_members_v12 *members, struct ry_device *out)
{
	struct ry_device fused = devices[members->devices[0]];
	fused.members = *members;
	for (int i = 1; i < members->count; i++) {
		const char *obstacle = absorb(&fused, &devices[members->devices[i]]);
		if (obstacle)
			return obstacle;
	}
	*out = fused;
	return NULL;
}

bool ry_device_has_no_place(const struct ry_device *device)
{
	bool apart = false;
	for (unsigned i = 0; i < device->rail_count; i++)
		apart |= !device->rails[i]->pci_path ||
			 device->rails[i]->numa_node != device->rails[0]->numa_node;
	return device->members.count == 1 || apart;
}

void ry_device_properties(const struct ry_device *device, struct ry_nccl_properties_v12 *properties)
{
	/* A fused device shares its first member's guid and port, as it does its bandwidth. */
	const struct ry_nic *first = device->rails[0];
	*properties = (struct ry_nccl_properties_v12){
		.guid = first->guid,
		.memory_kinds = ry_memory_kinds(&first->traits),
		.port = (int)first->port,
		.max_comms = RY_TABLE_CAPACITY,
		.max_receives = RY_MAX_GROUP,
		.members = device->members,
		.max_p2p_bytes = RY_MAX_MESSAGE,
		.max_collective_bytes = RY_MAX_MESSAGE,
		.max_multi_request = 1,
		.rail_id = device->rail_id,
		.plane_id = device->plane_id,
	};
	uint64_t speed_mbps = 0;
	for (unsigned i = 0; i < device->rail_count; i++) {
		const struct ry_nic *nic = device->rails[i];
		speed_mbps += nic->speed_mbps;
		properties->force_flush |= ry_needs_forced_flush(&nic->traits);
		if (nic->latency_us > properties->latency_us)
			properties->latency_us = nic->latency_us;
	}
	properties->speed_mbps = (int)ry_min(speed_mbps, INT_MAX);
}

void ry_device_rails(const struct ry_device *device, struct ry_engine_config *config)
{
	for (config->rail_count = 0; config->rail_count < device->rail_count; config->rail_count++)
		config->nics[config->rail_count] = device->rails[config->rail_count];
	config->has_standby = device->standby;
	if (device->standby)
		config->nics[config->rail_count++] = device->standby;
}
