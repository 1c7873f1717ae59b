/* device.h: one device as NCCL sees it: some NICs, and what is reported of them together.
 * Pure: no I/O, environment or allocation. A device borrows its NICs. */
#pragma once

#include "engine/engine.h"
#include "nccl/net.h"

#define RY_NCCL_NAME_MAX 256 /* NCCL's topology holds no longer name. */

struct ry_device {
	char name[RY_NCCL_NAME_MAX];
	const struct ry_nic *rails[RY_MAX_RAILS];
	unsigned rail_count;
	const struct ry_nic *standby; /* NULL unless there is exactly one rail */
	const char *pci_path;	      /* or NULL */
	int16_t rail_id, plane_id;
	struct ry_nccl_members_v12 members;
};

/* Whether one engine can drive both: it treats all of its rails like the first. */
bool ry_nics_are_alike(const struct ry_nic *a, const struct ry_nic *b);

/* Joins some of `devices`. Returns NULL, or why they cannot be joined. */
const char *ry_device_fuse(const struct ry_device *devices,
			   const struct ry_nccl_members_v12 *members, struct ry_device *out);

/* Whether NCCL has no place of its own for this device. NCCL 2.24 to 2.30 hang a fused one from
 * the PCI device or socket that its members share, and lose it if there is none. A group of one
 * would count as a second NIC beside its member. */
bool ry_device_has_no_place(const struct ry_device *device);

/* Fills all but the two strings, which must outlive the device. */
void ry_device_properties(const struct ry_device *device,
			  struct ry_nccl_properties_v12 *properties);
void ry_device_rails(const struct ry_device *device, struct ry_engine_config *config);
