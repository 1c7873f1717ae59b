/* driver.h: a child process that holds one side and carries out the coordinator's orders.
 * Plugins never share a process: their settings, threads and faults would mix. */
#pragma once

#include <sys/types.h>

#include "cli/bench/side.h"

/* The child's id, or -1 after saying why. The child dies with its parent. */
pid_t ry_driver_start(const struct ry_side_setup *setup);

/* fork(), for a child that dies with its parent and prints to standard error only. */
pid_t ry_fork_helper(void);

/* Whether it has ended; it must still be reaped. */
bool ry_driver_has_ended(pid_t driver);

/* Hang up first. Kills it if it is still there at the deadline. Returns whether it ended well. */
bool ry_driver_reap(pid_t driver, uint64_t deadline);

/* Time for a driver to close its plugin once its link is gone. */
#define RY_DRIVER_GRACE (5 * RY_SECOND)
