/* workers.h: how many workers a process can afford without taking cores from the job. */
#pragma once

struct ry_cpu_budget {
	unsigned online_cpus;
	unsigned allowed_cpus;	/* by affinity */
	unsigned quota_cpus;	/* by cgroup; 0 for no limit */
	unsigned process_ranks; /* at least 1 */
	unsigned host_ranks;	/* including those; 0 if unknown */
};

unsigned ry_affordable_workers(const struct ry_cpu_budget *budget);
