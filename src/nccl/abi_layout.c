/* The sizes and offsets that NCCL expects of our declarations, on a 64-bit machine. */
#include "nccl/rma.h"

#define SIZE(type, bytes) _Static_assert(sizeof(struct type) == (bytes), "size of " #type)
#define AT(type, member, offset) \
	_Static_assert(offsetof(struct type, member) == (offset), #member " in " #type)
#define SLOT(member, slot) AT(ry_nccl_net, member, sizeof(void *) * (slot))

_Static_assert(sizeof(ry_nccl_result) == 4, "size of a result");
SIZE(ry_nccl_config, 4);
SIZE(ry_nccl_members_v9, 20);
SIZE(ry_nccl_members_v12, 36);

SLOT(name, 0);
SLOT(init, 1);
SLOT(devices, 2);
SLOT(get_properties, 3);
SLOT(listen, 4);
SLOT(connect, 5);
SLOT(accept, 6);
SLOT(reg_mr, 7);
SLOT(reg_mr_dmabuf, 8);
SLOT(dereg_mr, 9);
SLOT(isend, 10);
SLOT(irecv, 11);
SLOT(iflush, 12);
SLOT(test, 13);
SLOT(close_send, 14);
SLOT(close_recv, 15);
SLOT(close_listen, 16);
SLOT(get_device_mr, 17);
SLOT(irecv_consumed, 18);
SLOT(fuse, 19);
SLOT(finalize, 20);
SLOT(set_net_attributes, 21);
SIZE(ry_nccl_net, 176);

SIZE(ry_nccl_rma_setup, 104);
AT(ry_nccl_rma_setup, connect, 40);
AT(ry_nccl_rma_setup, dereg_mr, 72);
AT(ry_nccl_gin_v11, polling, 120);
SIZE(ry_nccl_gin_v11, 152);
AT(ry_nccl_rma, polling, 136);
SIZE(ry_nccl_rma, 168);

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
AT(ry_nccl_properties_v7, device_type, 48);
AT(ry_nccl_properties_v7, device_version, 52);
SIZE(ry_nccl_properties_v7, 56);
DEVICE_FIELDS(ry_nccl_properties_v8, 32);
AT(ry_nccl_properties_v8, registration_is_global, 28);
SIZE(ry_nccl_properties_v8, 64);
FUSION_FIELDS(ry_nccl_properties_v9, 88);
SIZE(ry_nccl_properties_v9, 104);
AT(ry_nccl_properties_v11, max_multi_request, 104);
SIZE(ry_nccl_properties_v11, 112);
FUSION_FIELDS(ry_nccl_properties_v12, 104);
AT(ry_nccl_properties_v12, max_multi_request, 120);
AT(ry_nccl_properties_v12, rail_id, 124);
AT(ry_nccl_properties_v12, plane_id, 126);
SIZE(ry_nccl_properties_v12, 128);
