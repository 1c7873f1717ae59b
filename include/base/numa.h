/* numa.h: keeps buffers and threads on a NIC's NUMA node. All of it is best effort: nothing
 * happens for node -1, on a host with one node, or where a sandbox denies the system call.
 * Threads: ry_numa_init runs before the others, and not beside them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Notes the nodes in the tree at `sysfs`, and the process's CPUs. Call it from NCCL's init: later,
 * NCCL narrows the calling thread to its GPU's CPUs. Until then, the others do nothing. */
void ry_numa_init(const char *sysfs);

/* For whole pages that are still untouched. A policy from numactl wins. True if it took effect. */
bool ry_numa_prefer(void *pages, size_t bytes, int node);

/* Moves the calling thread to those of the process's CPUs that are on the node, if there are any.
 * Returns how many CPUs that is, or 0 if the thread stays as it was. */
unsigned ry_numa_pin(int node);
