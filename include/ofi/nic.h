/* nic.h: the NICs that libfabric lists, and what the engine must know about each.
 * No libfabric type appears here, so the simulation can stand in for the whole layer. */
#pragma once

#include "ofi/name_list.h"

#include <stddef.h>
#include <stdint.h>

#define RY_NIC_NAME_MAX 64

struct ry_traits {
	bool software;		/* The CPU copies the bytes, in whichever thread polls. */
	bool immediate;		/* A write can carry 32 bits to the target's completion queue. */
	bool may_try_immediate; /* Even if that is not known to work, trying does no harm. */
	bool write_lengths;	/* An immediate comes with the length of its write. */
	bool trailers;		/* A send behind the write carries it. Peers must do alike. */
	bool connects; /* A first post to an address is refused until a connection is made. */
	bool sockets;  /* It runs over the kernel's network interfaces. */
	bool local_mr; /* Local buffers of an operation need a registration too. */
	bool virtual_addresses; /* Remote memory is named by address rather than by offset. */
	bool resolves_writers;	/* A write fails unless its target has resolved the writer. */
	bool nic_acknowledges;	/* A send completes only once the target's NIC has taken it. */
	bool loses_writes;	/* After an outage, a write may neither end nor fail. */
	bool gpu_memory;	/* RY_MEMORY_GPU can be registered. */
	bool dmabuf;		/* RY_MEMORY_DMABUF can. */
	bool self_read;		/* An incoming lane can read from itself, to and from GPU memory. */
	bool ordered_writes;	/* Each aligned 128 bytes of a write appear in order. */
	bool emulated_writes;	/* The target's provider copies what is written into place. */
	bool gpu_orders_writes; /* The GPU's kernels see a finished write without a flush. */
	size_t max_copied;	/* Messages up to this need no registration, even with local_mr. */
	size_t max_inject;
	size_t max_send;
	size_t max_write;
	size_t max_receives;	/* How many receives one endpoint can have posted. */
	unsigned max_endpoints; /* How many one process should open on one NIC. */
};

static inline bool ry_reaches_gpu(const struct ry_traits *traits)
{
	return traits->gpu_memory || traits->dmabuf;
}

struct ry_nic {
	char name[RY_NIC_NAME_MAX];	/* libfabric's domain name; unique in the list */
	char provider[RY_NIC_NAME_MAX]; /* as libfabric spells it: "net", "verbs;ofi_rxm" */
	char ip[46];			/* the IP address in use, as text; may be empty */
	char *pci_path;			/* resolved sysfs path, or NULL */
	uint64_t guid;			/* unique on this host */
	unsigned port;			/* of its adapter, from 1 */
	uint32_t protocol_id;		/* Equal on two hosts if their endpoints can talk. */
	unsigned speed_mbps;		/* never 0 */
	bool speed_is_real; /* Hardware reports it. That of a virtual interface means nothing. */
	float latency_us;
	int numa_node; /* -1 if unknown */
	struct ry_traits traits;
	struct ry_fabric *fabric; /* private to this layer */
};

struct ry_nic_list {
	struct ry_nic *nics;
	unsigned count;
};

/* Lists the NICs of the best provider that RAILYARD_RAILS and NCCL's lists allow. Returns 0, or
 * -errno after one warning. */
int ry_nics_discover(struct ry_nic_list *list);

/* For NICs with the trait `sockets`. */
bool ry_nics_share_subnet(const struct ry_nic *a, const struct ry_nic *b);

/* Whether FI_PROVIDER admits this core provider, as libfabric reads it: "verbs;ofi_rxm" asks for
 * verbs, but "^verbs;ofi_rxm" does not ban it. */
bool ry_provider_is_admitted(const char *core);
/* False for psm3, and for verbs under NCCL_IB_DISABLE, unless FI_PROVIDER names them. */
bool ry_provider_is_allowed(const char *provider);

struct ry_name_list ry_rails_setting(void);

/* Whether the environment allows a device of sysfs's infiniband or cxi class. */
bool ry_nic_is_wanted(const char *device, bool verbs);

/* Of the RDMA device with that folder in sysfs; 0 if it has none. */
unsigned ry_first_active_port(const char *folder);

/* Why this provider is never given GPU memory, or NULL if it may be. */
const char *ry_nic_gpu_objection(const struct ry_nic *nic);

/* A NIC starts with no GPU traits. If there is no objection, this sets those that the provider
 * claims, for the caller to test and to clear. Returns NULL, or what stands in the way and how to
 * mend it. For these calls, no endpoint may be open. */
const char *ry_nic_enable_gpu(struct ry_nic *nic);
/* Takes the traits of a tested NIC instead, and opens nothing. False if the provider refuses. */
bool ry_nic_enable_gpu_like(struct ry_nic *nic, const struct ry_nic *model);
void ry_nic_disable_gpu(struct ry_nic *nic);

/* All endpoints must be closed. Takes an empty list too. */
void ry_nics_free(struct ry_nic_list *list);

/* The libfabric in this process, for messages. Naming its providers returns 0 or -errno. */
void ry_fabric_version(unsigned *major, unsigned *minor);
int ry_usable_providers(char *names, size_t size);

/* libfabric reads most FI_* variables only once, as it starts, and MPI may have started it before
 * us. Asking does not start it. */
bool ry_fabric_is_started(void);
/* Whether this release knows the variable, and it is set to that. Starts libfabric. */
bool ry_fabric_switch_is(const char *variable, bool value);
