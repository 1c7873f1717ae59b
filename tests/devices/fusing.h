/* fusing.h: makeVDevice, called as NCCL calls it in each ABI that has it. */
#pragma once

#include "plugin/rig/library.h"

static inline ry_nccl_result ry_try_fuse(struct ry_nccl_members_v12 members, int *device)
{
	if (ry_plugin.abi >= 12)
		return ry_plugin.table.v12.make_virtual_device(device, &members);
	struct ry_nccl_members_v9 narrow = { .count = members.count };
	for (int i = 0; i < RY_COUNT(narrow.devices); i++)
		narrow.devices[i] = members.devices[i];
	return ry_plugin.table.v9.make_virtual_device(device, &narrow);
}

static inline int ry_fuse(struct ry_nccl_members_v12 members)
{
	int device = RY_STALE_INT;
	RY_OK(ry_try_fuse(members, &device));
	return device;
}

static inline int ry_device_count(void)
{
	int count = RY_STALE_INT;
	RY_OK(ry_net_devices(&ry_plugin, &count));
	return count;
}
