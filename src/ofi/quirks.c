/* The table of providers: what each can and cannot do, and why. */
#include "ofi/quirks.h"

#include "ofi/compat.h"

#include <string.h>

#define ALWAYS FI_VERSION(1, 0)
#define CLASS(label) (1U << ((label)-FI_TC_BEST_EFFORT))

/* No traffic class is passed on: its only effect is that FI_TC_BULK_DATA turns Nagle's delay on. */
#define SOCKETS .software = true, .ip_interfaces = true

/* An endpoint costs up to eight descriptors, and one more per peer. */
#define NATIVE_TCP \
	SOCKETS, .rank = RY_RANK_NATIVE_TCP, .immediate_since = ALWAYS, .waitable = true, \
		 .removes_addresses = true, .max_endpoints = 512, .latency_us = 20

/* No write-with-data: the target crashes if the connection ends in the middle of one. An endpoint
 * fills 70 to 130 MB of receive buffers as it opens. */
#define LAYERED_TCP \
	SOCKETS, .rank = RY_RANK_LAYERED_TCP, .immediate_crashes = true, .waitable = true, \
		 .removes_addresses = true, .max_endpoints = 32, .latency_us = 40

/* Meant for testing libfabric. They need timers or threads to make progress. */
#define SLOW_SOCKETS SOCKETS, .rank = RY_RANK_SLOW, .max_endpoints = 64, .latency_us = 100

/* efa claims FI_HMEM even where it would copy with CUDA, and then refuses the first option. Its
 * inner shm copies with CUDA too, and a read through that flushes nothing. */
static const struct ry_gpu_quirks efa_gpu = {
	.dmabuf_since = FI_VERSION(1, 20),
	.has_efa_options = true,
	.disabled = { { RY_OPT_CUDA_API_PERMITTED,
			.refusal =
				"efa would copy with CUDA calls; use libfabric 1.18 or later, and an "
				"instance and EFA driver with peer-to-peer support" },
		      { RY_OPT_SHARED_MEMORY_PERMITTED, "FI_EFA_ENABLE_SHM_TRANSFER", false,
			"efa would pass GPU memory through shm; use libfabric 1.21 or later, or set "
			"FI_EFA_ENABLE_SHM_TRANSFER=0" } },
};

/* cxi would copy a small write into its command, with CUDA, but only for an optimised key. */
static const struct ry_gpu_quirks cxi_gpu = { .dmabuf_since = FI_VERSION(2, 5) };

/* rxm refuses to turn CUDA calls off, but hands plain reads and writes to the NIC untouched. NCCL's
 * own verbs transport relies on the order of NVIDIA's NICs, and verbs never asks to relax it. */
static const struct ry_gpu_quirks verbs_gpu = {
	.dmabuf_since = FI_VERSION(1, 20),
	.ordering_vendor = 0x02c9,
};

/* All processes of the host share a NIC's queue pairs. The device knows one class besides its
 * default. */
#define EFA \
	.provider = "efa", .gpu = &efa_gpu, .immediate_since = ALWAYS, \
	.lengths_since = FI_VERSION(1, 20), .max_endpoints = 64, .nic_acknowledges = true, \
	.needs_event_queue = true, .traffic_classes = CLASS(FI_TC_LOW_LATENCY), \
	.hastens_control = true, .one_queue = true, .latency_us = 75

/* "autoselect_one" stands for whichever NIC is nearest. All domains sit on one instance of
 * the PSM library, with its process-wide list of endpoints. */
#define PSM3 \
	.provider = "psm3", .copies_with_cuda = true, .false_nic = "autoselect_one", \
	.immediate_since = ALWAYS, .shares_domain_state = true, .max_endpoints = 16

/* The first row that fits counts. */
static const struct ry_quirks table[] = {
	/* The bare device: a send is one packet, and writes from unknown peers are refused. It
	 * offers writes only where an immediate uses up no receive. */
	{ EFA, .fabric = "efa-direct", .rank = RY_RANK_OWN_FABRIC, .one_domain = true,
	  .max_send = 8192, .resolves_writers = true, .removes_addresses = true },
	/* Closing waits for receipts to reach their peers, and holds the domain's lock meanwhile.
	   Up to 2.2 it also goes on copying. A send of several packets could end several times. */
	{ EFA, .rank = RY_RANK_EMULATING_FABRIC, .pins_queues = true,
	  .copies_until = FI_VERSION(2, 6), .max_copied = 8448, .max_send = 8448,
	  .numbers_sends = true, .may_emulate_writes = true, .revocable_since = FI_VERSION(2, 3) },

	/* Its 8 bytes of completion data are for sends. From 2.5 the user may turn them on for
	 * fi_writedata, but fi_writemsg refuses them in every release. A NIC has 511 endpoint ids,
	 * for all processes of the host. Closing waits 3 s for transmits, and their buffers stay
	 * mapped whatever becomes of our registrations. Its cached and its optimised keys, like its
	 * addresses, come back after a close, so a late write would land. */
	{ .provider = "cxi",
	  .gpu = &cxi_gpu,
	  .if_domain_refused =
		  "Slingshot admits only jobs that have a VNI, which the launcher gives them in "
		  "SLINGSHOT_VNIS. Start with srun (on one node, --network=single_node_vni) or PALS "
		  "mpiexec (--single-node-vni), and pass SLINGSHOT_* into any container.",
	  .immediate_since = FI_VERSION(2, 5),
	  .writedata_variable = "FI_CXI_ENABLE_WRITEDATA",
	  .registers_per_write = true,
	  .one_domain = true,
	  .one_queue = true,
	  .keys_recur = true,
	  .posts_message_buffers = true,
	  .rank = RY_RANK_OWN_FABRIC,
	  .nic_acknowledges = true,
	  .removes_addresses = true,
	  .max_endpoints = 48,
	  .traffic_classes = CLASS(FI_TC_BEST_EFFORT) | CLASS(FI_TC_LOW_LATENCY) |
			     CLASS(FI_TC_DEDICATED_ACCESS) | CLASS(FI_TC_BULK_DATA),
	  .latency_us = 2 },

	/* Write-with-data is a stub before 2.1 and was being mended until 2.4. An endpoint takes
	 * one of the NIC's 160 or so hardware contexts. Each close frees process-wide defaults.
	 * It agrees to turn CUDA calls off, and makes them all the same. */
	{ .provider = "opx",
	  .copies_with_cuda = true,
	  .rank = RY_RANK_OWN_FABRIC,
	  .immediate_since = FI_VERSION(2, 4),
	  .shares_domain_state = true,
	  .max_endpoints = 16,
	  .latency_us = 2 },

	/* An "-xrc" domain is the same device again. Each endpoint has large buffer pools. Every
	   post and poll takes the domain's lock, so endpoints share none. */
	{ .provider = "verbs;ofi_rxm",
	  .gpu = &verbs_gpu,
	  /* verbs reports all that a shared receive queue gets as messages. */
	  .immediates_lost_variable = "FI_OFI_RXM_USE_SRX",
	  .if_invalid =
		  "If the NIC has small completion queues, lower FI_UNIVERSE_SIZE, from which rxm sizes them.",
	  .false_nic = "-xrc",
	  .rank = RY_RANK_VERBS,
	  .immediate_since = ALWAYS,
	  .lengths_since = FI_VERSION(1, 18),
	  .connects = true,
	  .nic_acknowledges = true,
	  .removes_addresses = true,
	  .max_endpoints = 96,
	  .latency_us = 3 },

	/* psm3 also offers plain Ethernet, through sockets. It aborts the process when a connection
	 * fails, so any other way to the same NIC is better. */
	{ PSM3, .fabric = "TCP", .rank = RY_RANK_SLOW, .software = true, .latency_us = 40 },
	{ PSM3, .fabric = "UDP", .rank = RY_RANK_SLOW, .software = true, .latency_us = 40 },
	{ PSM3, .rank = RY_RANK_OTHER_HARDWARE, .latency_us = 5 },

	/* "net" is 1.17's name for what later releases call "tcp". */
	{ .provider = "tcp", NATIVE_TCP },
	{ .provider = "net", NATIVE_TCP },
	{ .provider = "tcp;ofi_rxm", LAYERED_TCP },
	{ .provider = "net;ofi_rxm", LAYERED_TCP },
	{ .provider = "sockets", SLOW_SOCKETS },
	{ .provider = "udp;ofi_rxd", SLOW_SOCKETS },

	/* Reaches no other host, and has no wait descriptor. An endpoint takes megabytes of
	 * /dev/shm, and knows 256 peers at most. In 2.6 a send above 4 KiB crashes a peer in the
	 * same process, if that peer spoke first. */
	{ .provider = "shm",
	  .max_send = 4096,
	  .lends_mapping = true,
	  .named_by_pid = true,
	  .copies_with_cuda = true,
	  .rank = RY_RANK_ONE_HOST,
	  .immediate_since = ALWAYS,
	  .software = true,
	  .max_endpoints = 64,
	  .latency_us = 1 },
};

/* Several providers advertise completion data that their writes cannot carry, so assume none. */
static const struct ry_quirks unknown = {
	.rank = RY_RANK_UNKNOWN,
	.shares_domain_state = true,
	.max_endpoints = 16,
	.latency_us = 20,
};

static bool fits(const struct ry_quirks *row, const struct fi_fabric_attr *fabric)
{
	if (strcmp(row->provider, fabric->prov_name) != 0)
		return false;
	return !row->fabric ||
	       (fabric->name && !strncmp(fabric->name, row->fabric, strlen(row->fabric)));
}

const struct ry_quirks *ry_quirks_of(const struct fi_info *info)
{
	for (size_t i = 0; i < sizeof(table) / sizeof(*table); i++)
		if (fits(&table[i], info->fabric_attr))
			return &table[i];
	return &unknown;
}
