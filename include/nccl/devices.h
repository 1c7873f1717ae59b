/* devices.h: the NICs, as the devices that NCCL sees.
 * Threads: has no lock; the plugin's lock guards it. A bad index is -EDOM, after a warning. */
#pragma once

#include "engine/engine.h"
#include "nccl/net.h"

/* Replaces the list; no engine may be open. */
int ry_devices_discover(void);

/* Tests the new list, and sets the defaults for NCCL that follow. Empties the list on failure. */
int ry_devices_examine(const struct ry_settings *settings);

int ry_devices_count(void);
int ry_devices_properties(int device, struct ry_nccl_properties_v12 *properties);
int ry_devices_rails(int device, struct ry_engine_config *config);
void ry_devices_describe(char *text, size_t size);
