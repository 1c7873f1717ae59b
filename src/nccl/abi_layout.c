/* The sizes and offsets that NCCL expects of our declarations, on a 64-bit machine. */
#include "nccl/net.h"

#define SIZE(type, bytes) _Static_assert(sizeof(struct type) == (bytes), "size of " #type)
#define AT(type, member, offset) \
	_Static_assert(offsetof(struct type, member) == (offset), #member " in " #type)
#define SLOT(type, member, slot) AT(type, member, sizeof(void *) * (slot))

_Static_assert(sizeof(ry_nccl_result) == 4, "size of a result");
SIZE(ry_nccl_config, 4);
SIZE(ry_nccl_members_v9, 20);
SIZE(ry_nccl_members_v12, 36);

#define SLOTS_V6(type) \
	SLOT(type, name, 0); \
	SLOT(type, init, 1); \
	SLOT(type, devices, 2); \
	SLOT(type, get_properties, 3); \
	SLOT(type, listen, 4); \
	SLOT(type, connect, 5); \
	SLOT(type, accept, 6); \
	SLOT(type, reg_mr, 7); \
	SLOT(type, reg_mr_dmabuf, 8); \
	SLOT(type, dereg_mr, 9); \
	SLOT(type, isend, 10); \
	SLOT(type, irecv, 11); \
	SLOT(type, iflush, 12); \
	SLOT(type, test, 13); \
	SLOT(type, close_send, 14); \
	SLOT(type, close_recv, 15); \
	SLOT(type, close_listen, 16)
#define SLOTS_V7(type) \
	SLOTS_V6(type); \
	SLOT(type, get_device_mr, 17); \
	SLOT(type, irecv_consumed, 18)
#define SLOTS_V9(type) \
	SLOTS_V7(type); \
	SLOT(type, make_virtual_device, 19)
#define SLOTS_V11(type) \
	SLOTS_V9(type); \
	SLOT(type, finalize, 20); \
	SLOT(type, set_net_attributes, 21)

SLOTS_V6(ry_nccl_net_v6);
SIZE(ry_nccl_net_v6, 136);
SLOTS_V7(ry_nccl_net_v7);
SIZE(ry_nccl_net_v7, 152);
SLOTS_V7(ry_nccl_net_v8);
SIZE(ry_nccl_net_v8, 152);
SLOTS_V9(ry_nccl_net_v9);
SIZE(ry_nccl_net_v9, 160);
SLOTS_V9(ry_nccl_net_v10);
SIZE(ry_nccl_net_v10, 160);
SLOTS_V11(ry_nccl_net_v11);
SIZE(ry_nccl_net_v11, 176);
SLOTS_V11(ry_nccl_net_v12);
SIZE(ry_nccl_net_v12, 176);

/* Later versions inserted fields before the speed, and moved all that follows it. */
#define LINK_FIELDS(type, speed) \
	AT(type, name, 0); \
	AT(type, pci_path, 8); \
	AT(type, guid, 16); \
	AT(type, memory_kinds, 24); \
	AT(type, speed_mbps, speed); \
	AT(type, port, (speed) + 4); \
	AT(type, latency_us, (speed) + 8); \
	AT(type, max_comms, (speed) + 12); \
	AT(type, max_receives, (speed) + 16)
#define DEVICE_FIELDS(type, speed) \
	LINK_FIELDS(type, speed); \
	AT(type, device_type, (speed) + 20); \
	AT(type, device_version, (speed) + 24)
#define FUSION_FIELDS(type, limits) \
	DEVICE_FIELDS(type, 36); \
	AT(type, registration_is_global, 28); \
	AT(type, force_flush, 32); \
	AT(type, members, 64); \
	AT(type, max_p2p_bytes, limits); \
	AT(type, max_collective_bytes, (limits) + 8)

LINK_FIELDS(ry_nccl_properties_v6, 28);
SIZE(ry_nccl_properties_v6, 48);
DEVICE_FIELDS(ry_nccl_properties_v7, 28);
SIZE(ry_nccl_properties_v7, 56);
DEVICE_FIELDS(ry_nccl_properties_v8, 32);
AT(ry_nccl_properties_v8, registration_is_global, 28);
SIZE(ry_nccl_properties_v8, 64);
FUSION_FIELDS(ry_nccl_properties_v9, 88);
SIZE(ry_nccl_properties_v9, 104);
FUSION_FIELDS(ry_nccl_properties_v11, 88);
AT(ry_nccl_properties_v11, max_multi_request, 104);
SIZE(ry_nccl_properties_v11, 112);
FUSION_FIELDS(ry_nccl_properties_v12, 104);
AT(ry_nccl_properties_v12, max_multi_request, 120);
AT(ry_nccl_properties_v12, rail_id, 124);
AT(ry_nccl_properties_v12, plane_id, 126);
SIZE(ry_nccl_properties_v12, 128);
