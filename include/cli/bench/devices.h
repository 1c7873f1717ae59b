/* devices.h: which of a plugin's devices a side uses, and fusing several into one. */
#pragma once

#include "cli/bench/side.h"

/* Whether this is a list of 1 to RY_BENCH_MAX_FUSED numbers or names, with commas between. */
bool ry_is_device_list(const char *list);

/* Sets side->device from such a list. With an empty one it takes the first device and those that
 * belong with it, as far as the plugin can fuse them. 0, or -1 with the reason in side->error. */
int ry_side_choose_device(struct ry_side *side, const char *list, char name[RY_NAME_BYTES]);
