/* devices.h: the NICs, as the devices that NCCL sees.
 * Threads: has no lock; the plugin's lock guards it. A bad index is -EDOM, after a warning. */
#pragma once

#include "engine/engine.h"
#include "nccl/net.h"

/* Start-up replaces the list, while no engine is open. */
struct ry_nic_list *ry_devices_nics(void);

/* Tests the new list, makes devices of it, and sets NCCL_TOPO_FILE if they need that. */
int ry_devices_make(const struct ry_settings *settings);
void ry_devices_clear(void); /* undoes both */

/* NCCL may have unloaded us. The next count drops the fused devices, unless one is used first. */
void ry_devices_doubt_fused(void);
int ry_devices_count(void);
int ry_devices_physical_count(void);
/* The fused device with the most rails that has this one as a member, or else itself. */
int ry_devices_widest(int device);
int ry_devices_properties(int device, struct ry_nccl_properties_v12 *properties);
int ry_devices_rails(int device, struct ry_engine_config *config);

/* Appends a device made of 1 to 8 physical ones, unless it exists. -EDOM if they do not fit. */
int ry_devices_fuse(const int *wanted, int wanted_count, int *device);
