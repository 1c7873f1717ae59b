/* usage.h: what this process costs its host. */
#pragma once

#include "cli/bench/frame.h"

/* Nanoseconds, of all threads, in the kernel too. */
uint64_t ry_cpu_time(void);

/* What /proc does not tell is 0. `interface` may be NULL. */
struct ry_usage ry_read_usage(const char *interface);
