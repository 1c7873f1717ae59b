/* Places threads and pages on a NUMA node. hwloc's binding calls are not used: they need a topology
 * that stays loaded, which would fix the set of hwloc's plugins for the application too. */
#include "base/numa.h"

#include "base/file.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_CPUS 8192
#define MOST_NODES 1024
#define SETS (MOST_CPUS / CPU_SETSIZE)

static char nodes_folder[PATH_MAX];
static bool several_nodes;
static cpu_set_t process_cpus[SETS];

void ry_numa_init(const char *sysfs)
{
	char online[256];
	(void)snprintf(nodes_folder, sizeof(nodes_folder), "%s/devices/system/node", sysfs);
	several_nodes = ry_read_line(online, sizeof(online), "%s/online", nodes_folder) &&
			strpbrk(online, ",-");

	/* Linux has a set for each thread, and either of these may be pinned for the moment. */
	const pid_t threads[] = { getpid(), 0 };
	CPU_ZERO_S(sizeof(process_cpus), process_cpus);
	for (size_t i = 0; i < sizeof(threads) / sizeof(*threads); i++) {
		cpu_set_t cpus[SETS];
		if (!sched_getaffinity(threads[i], sizeof(cpus), cpus))
			CPU_OR_S(sizeof(cpus), process_cpus, process_cpus, cpus);
	}
}

static bool can_choose(int node)
{
	return several_nodes && node >= 0 && node < MOST_NODES;
}

bool ry_numa_prefer(void *pages, size_t bytes, int node)
{
	int policy;
	if (!can_choose(node) || syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) ||
	    policy != MPOL_DEFAULT)
		return false;
	unsigned long mask[MOST_NODES / LONG_BIT] = { 0 };
	mask[node / LONG_BIT] = 1UL << node % LONG_BIT;
	/* The kernel reads one bit fewer than it is told. */
	return !syscall(SYS_mbind, pages, bytes, MPOL_PREFERRED, mask, MOST_NODES + 1UL, 0U);
}

unsigned ry_numa_pin(int node)
{
	char list[4096];
	if (!can_choose(node) ||
	    !ry_read_line(list, sizeof(list), "%s/node%d/cpulist", nodes_folder, node))
		return 0;
	cpu_set_t cpus[SETS] = { 0 };
	hwloc_cpuset_t listed = hwloc_bitmap_alloc();
	if (listed && !hwloc_bitmap_list_sscanf(listed, list))
		hwloc_cpuset_to_glibc_sched_affinity(NULL, listed, cpus, sizeof(cpus));
	hwloc_bitmap_free(listed);
	CPU_AND_S(sizeof(cpus), cpus, cpus, process_cpus);
	int count = CPU_COUNT_S(sizeof(cpus), cpus);
	return count && !sched_setaffinity(0, sizeof(cpus), cpus) ? (unsigned)count : 0;
}
