/* process.h: child processes, and what a process uses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

/* fork(), for a child that dies with its parent and prints to standard error only. Warns if it
 * fails. */
pid_t ry_fork_helper(void);

/* Whether it has ended; it must still be reaped. */
bool ry_helper_has_ended(pid_t helper);

/* Kills those that are still there at the deadline, and passes over any pid below 1. Returns
 * whether all ended well. */
bool ry_helpers_reap(const pid_t *helpers, size_t count, uint64_t deadline);

/* Nanoseconds on a CLOCK_*_CPUTIME_ID, in the kernel too. */
uint64_t ry_cpu_time(clockid_t clock);

/* The threads of this name, which are there for all users to see. */
unsigned ry_count_threads(pid_t pid, const char *name);
