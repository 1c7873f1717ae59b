/* host.h: who this process is, and how much of the machine it may use. */
#pragma once

#include "base/launch.h"

#define RY_HOST_NAME_MAX 64

struct ry_host {
	char name[RY_HOST_NAME_MAX];
	uint64_t boot_id; /* Equal for all processes under one kernel, in containers too. */
	uint64_t network; /* The inode of its network namespace; 0 if unknown. */
	uint32_t pid;
	unsigned online_cpus;
	unsigned quota_cpus;	 /* The cgroup's limit; 0 if there is none. */
	unsigned launched_ranks; /* On this host, as the job's launcher tells; 0 if unknown. */
	struct ry_launch launch;
};

void ry_host_read(struct ry_host *host);

/* How many CPUs the calling thread, and so any thread that it starts, may run on. */
unsigned ry_allowed_cpus(void);

/* The tightest CPU quota, rounded up, of the cgroups listed in the file `membership` (the form of
 * /proc/self/cgroup) and their ancestors under `mount`; 0 if there is none. */
unsigned ry_quota_cpus(const char *membership, const char *mount);
