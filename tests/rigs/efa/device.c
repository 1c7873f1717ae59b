/* Lists the NICs, and answers what libfabric asks about them. */
#include "rigs/efa/device.h"

#include "base/numbers.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>

#undef ibv_query_port

/* Newer than Debian 12's headers. */
#define CAN_WRITE (1 << 3)
#define CAN_SPARE_RECEIVES (1 << 4)

#define WIDTH_4X 2
#define SPEED_25_GBPS 32
#define SPEED_50_GBPS 64

struct efa_settings efa_settings;
static struct ibv_device devices[EFA_MAX_NICS];

const char *efa_folder(void)
{
	const char *folder = getenv("EFA_FOLDER");
	if (!folder)
		strict_fail("run this under tests/rigs/efa/with-efa");
	return folder;
}

static uint64_t number(const char *variable, uint64_t otherwise, uint64_t most)
{
	const char *text = getenv(variable);
	char *end = NULL;
	uint64_t value = text ? strtoull(text, &end, 10) : otherwise;
	if (text && (end == text || *end || value > most))
		strict_fail("%s must be a number up to %llu", variable, (unsigned long long)most);
	return value;
}

static bool gpu_registers_by(const char *way)
{
	const char *text = getenv("EFA_GPU");
	return text && (!strcmp(text, way) || !strcmp(text, "both"));
}

static void start(void)
{
	efa_settings = (struct efa_settings){
		.generation = number("EFA_GENERATION", EFA_WRITES, EFA_UNSOLICITED),
		.nics = number("EFA_NICS", 1, EFA_MAX_NICS),
		.max_queue_pairs =
			number("EFA_QUEUE_PAIRS", EFA_MAX_QUEUE_PAIRS, EFA_MAX_QUEUE_PAIRS),
		.reorder = number("EFA_REORDER_US", 0, 1000000) * RY_US,
		.give_up = number("EFA_GIVE_UP_MS", 500, 1000000) * RY_MS,
		.pin_limit = number("EFA_PIN_LIMIT", UINT64_MAX, UINT64_MAX),
		.longest_rdma = number("EFA_LONGEST_RDMA", EFA_MAX_RDMA, EFA_MAX_RDMA),
		.peermem = gpu_registers_by("peermem"),
		.dmabuf = gpu_registers_by("dmabuf"),
		.counters = number("EFA_COUNTERS", 0, 1),
		.outages = getenv("EFA_OUTAGES"),
	};
	for (unsigned nic = 0; nic < efa_settings.nics; nic++) {
		struct ibv_device *device = &devices[nic];
		(void)snprintf(device->name, sizeof(device->name), "rdmap%us0", nic);
		(void)snprintf(device->ibdev_path, sizeof(device->ibdev_path),
			       "/sys/class/infiniband/rdmap%us0", nic);
	}
	efa_join();
	efa_dma_start();
	efa_wire_start();
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start);
	struct ibv_device **list = strict_allocate((EFA_MAX_NICS + 1) * sizeof(void *));
	for (unsigned nic = 0; nic < efa_settings.nics; nic++)
		list[nic] = &devices[nic];
	if (num_devices)
		*num_devices = (int)efa_settings.nics;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct verbs_context *extended = strict_allocate(sizeof(*extended));
	extended->sz = sizeof(*extended);
	extended->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	extended->context.device = device;
	extended->context.ops.post_recv = efa_post_receives;
	return &extended->context;
}

int ibv_close_device(struct ibv_context *context)
{
	free(RY_OWNER(context, struct verbs_context, context));
	return 0;
}

unsigned efa_nic_of(const struct ibv_context *context)
{
	return (unsigned)(context->device - devices);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	(void)context;
	*device_attr = (struct ibv_device_attr){
		.vendor_id = 0x1d0f,
		.vendor_part_id = 0xefa0 + ry_max(efa_settings.generation, EFA_READS) - EFA_READS,
		.max_qp = EFA_MAX_QUEUE_PAIRS,
		.max_cq = EFA_MAX_QUEUES,
		.max_pd = EFA_MAX_DOMAINS,
		.max_mr = EFA_REGION_SLOTS,
		.max_mr_size = UINT64_C(1) << 36,
		.max_cqe = 1 << 20,
		.max_sge = EFA_SEND_SEGMENTS,
		.max_sge_rd = efa_settings.generation >= EFA_READS,
		.phys_port_cnt = 1,
	};
	return 0;
}

/* The header's wrapper has zeroed a whole ibv_port_attr. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
		   struct _compat_ibv_port_attr *port_attr)
{
	(void)context;
	struct ibv_port_attr *port = (struct ibv_port_attr *)port_attr;
	port->state = IBV_PORT_ACTIVE;
	port->max_mtu = port->active_mtu = IBV_MTU_4096;
	port->max_msg_sz = EFA_MAX_MESSAGE;
	port->gid_tbl_len = 1;
	port->active_width = WIDTH_4X;
	port->active_speed =
		efa_settings.generation == EFA_UNSOLICITED ? SPEED_50_GBPS : SPEED_25_GBPS;
	return port_num == 1 ? 0 : EINVAL;
}

union ibv_gid efa_gid_of(efa_port port)
{
	return (union ibv_gid){ .raw = { 0xfe, 0x80, [13] = 1, port / EFA_MAX_NICS,
					 port % EFA_MAX_NICS } };
}

bool efa_port_in(const union ibv_gid *gid, efa_port *port)
{
	*port = (efa_port)(gid->raw[14] % EFA_MAX_HOSTS * EFA_MAX_NICS +
			   gid->raw[15] % EFA_MAX_NICS);
	union ibv_gid expected = efa_gid_of(*port);
	return !memcmp(gid->raw, expected.raw, sizeof(expected.raw));
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	*gid = efa_gid_of(efa_port_of(efa_nic_of(context)));
	return port_num == 1 && index == 0 ? 0 : EINVAL;
}

int efadv_query_device(struct ibv_context *ibvctx, struct efadv_device_attr *attr, uint32_t inlen)
{
	(void)ibvctx;
	enum efa_generation generation = efa_settings.generation;
	const struct efadv_device_attr answer = {
		.max_sq_wr = EFA_MAX_SENDS,
		.max_rq_wr = EFA_MAX_RECEIVES,
		.max_sq_sge = EFA_SEND_SEGMENTS,
		.max_rq_sge = EFA_RECEIVE_SEGMENTS,
		.inline_buf_size = EFA_INLINE_BYTES,
		.max_rdma_size = generation >= EFA_READS ? EFA_MAX_RDMA : 0,
		.device_caps = EFADV_DEVICE_ATTR_CAPS_RNR_RETRY |
			       EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID |
			       (generation >= EFA_READS ? EFADV_DEVICE_ATTR_CAPS_RDMA_READ : 0) |
			       (generation >= EFA_WRITES ? CAN_WRITE : 0) |
			       (generation >= EFA_UNSOLICITED ? CAN_SPARE_RECEIVES : 0),
	};
	memset(attr, 0, inlen);
	memcpy(attr, &answer, ry_min(inlen, sizeof(answer)));
	return 0;
}

int ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

static int unsupported(void)
{
	return EOPNOTSUPP;
}

/* Without the first, the provider does not drive the NIC's rings itself. */
#define REFUSE(name) \
	EFA_EXPORT int refuse_##name(void) __asm__(#name) __attribute__((alias("unsupported")));
REFUSE(efadv_query_cq)
REFUSE(efadv_query_mr)
