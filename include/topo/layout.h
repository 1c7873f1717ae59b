/* layout.h: which NICs form a device, and which GPUs it serves. docs/topology.md has the rules.
 * Owns:    its machine and its copy of the list of NICs, but not the strings in that list.
 * Threads: as for topo/machine.h while it is made; read-only afterwards. */
#pragma once

#include "topo/machine.h"

#define RY_DEVICE_RAILS_MAX 8
#define RY_DEVICE_NAME_MAX 128
#define RY_NO_NIC (-1)

struct ry_topo_nic {
	const char *name;     /* unique in the list */
	const char *pci_path; /* resolved sysfs path or bare PCI address; NULL if it has none */
	uint64_t guid;	      /* the RDMA device's node GUID; anything else if it has none */
	unsigned port;	      /* Orders the NICs of one PCI function. */
	unsigned speed_mbps;
	int part; /* Set in the layout's copy: its place in the machine, or RY_NO_PART. */
};

/* NICs are named by their index in the list. Each is a rail of exactly one device. */
struct ry_topo_device {
	char name[RY_DEVICE_NAME_MAX];	     /* "mlx5_0", or "mlx5_0+mlx5_1" */
	unsigned rails[RY_DEVICE_RAILS_MAX]; /* in the same order on all hosts of a kind */
	unsigned rail_count;
	int standby;	      /* a rail of another device, or RY_NO_NIC */
	uint64_t gpus;	      /* a bit for each of the machine's `gpus` that it serves */
	const char *pci_path; /* that of the first rail, which stands for the device before NCCL */
	unsigned speed_mbps;  /* the sum of the rails */
	int numa_node;	      /* -1 if unknown */
	int rail_id;	      /* NCCL's; -1 is undefined */
	int plane_id;	      /* likewise */
};

struct ry_layout {
	struct ry_machine machine; /* empty if it was not needed, or could not be read */
	struct ry_topo_nic *nics;
	unsigned nic_count;
	struct ry_topo_device *devices;
	unsigned device_count;
};

/* Lays out this host. If hwloc fails, it warns and makes one device of each NIC.
 * Returns 0 or -ENOMEM, which it leaves to the caller to report. */
int ry_layout_discover(struct ry_layout *layout, const struct ry_topo_nic *nics, unsigned count);

/* Lays out any machine, even an empty one, and takes it over whatever the result: 0 or -ENOMEM. */
int ry_layout_make(struct ry_layout *layout, struct ry_machine *machine,
		   const struct ry_topo_nic *nics, unsigned count);

/* Takes a zeroed layout too. */
void ry_layout_free(struct ry_layout *layout);

/* The lowest part that holds all of a device's rails, or RY_NO_PART. */
int ry_device_part(const struct ry_layout *layout, const struct ry_topo_device *device);

/* The providers whose NICs can be found on an imported machine. Best first, and then NULL. */
extern const char *const ry_catalog_providers[];

/* Fills `nics`, which has room for one per part, and returns how many there are. Their speeds are
 * each model's best. Their strings belong to the machine, whose parts get libfabric's names. */
unsigned ry_catalog_find(struct ry_machine *machine, const char *provider,
			 struct ry_topo_nic *nics);
