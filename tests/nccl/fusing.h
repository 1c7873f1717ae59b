/* fusing.h: calls for tests with several devices. */
#pragma once

#include "rigs/plugin/link.h"

static inline ry_nccl_result ry_try_fuse(struct ry_nccl_members_v12 members, int *device)
{
	return ry_net_fuse(&ry_plugin, &members, device);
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
	RY_OK(ry_plugin.table.devices(&count));
	return count;
}

static inline struct ry_nccl_properties_v12 ry_properties_of(int device)
{
	struct ry_nccl_properties_v12 properties;
	RY_OK(ry_net_properties(&ry_plugin, device, &properties));
	return properties;
}

static inline struct ry_connection ry_link_between(void *context, int from, int to)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	void *listener = ry_listener_open(context, to, handle);
	return ry_connection_join(context, from, handle, listener, ry_room_for(1, RY_LARGE));
}
