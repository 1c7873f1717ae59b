/* start.h: all that the first init does, from the environment to the devices.
 * Threads: the plugin's lock guards it. No engine may be open. */
#pragma once

#include "base/settings.h"

/* Returns 0, or -errno after one warning that gives the cause, the remedy and what NCCL does next.
 * There are then no devices, and the only defaults left are those of nccl/platform.h for NCCL. */
int ry_start(struct ry_settings *settings);

/* Call before init for an ABI older than v9, which has no property that forces a flush. */
void ry_start_without_flush_property(void);
