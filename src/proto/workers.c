/* How many workers the CPUs at hand can keep busy. */
#include "proto/workers.h"

#include "base/numbers.h"

/* The application's thread, and NCCL's proxy. */
#define CPUS_PER_RANK 2
#define MOST_WORKERS_PER_RANK 8

unsigned ry_affordable_workers(const struct ry_cpu_budget *budget)
{
	uint64_t ranks = budget->process_ranks, host_ranks = ry_max(budget->host_ranks, ranks);
	/* An affinity mask may be this process's alone; a quota is usually the whole job's. */
	uint64_t cpus = ry_min(budget->allowed_cpus, budget->online_cpus * ranks / host_ranks);
	if (budget->quota_cpus)
		cpus = ry_min(cpus, budget->quota_cpus * ranks / host_ranks);
	return ry_min(cpus - ry_min(cpus, ranks * CPUS_PER_RANK), ranks * MOST_WORKERS_PER_RANK);
}
