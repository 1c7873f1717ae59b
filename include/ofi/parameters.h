/* parameters.h: what libfabric has made of its FI_* variables. It reads most of them only once, as
 * it starts, and MPI may have started it before us. */
#pragma once

#include <stdbool.h>

/* Whether anyone in this process has initialised libfabric. Asking does not. */
bool ry_fabric_is_started(void);

/* Whether this release knows the variable, and it is set to that. Starts libfabric. */
bool ry_fabric_switch_is(const char *variable, bool value);
