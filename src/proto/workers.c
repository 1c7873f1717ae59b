/* How many workers the CPUs at hand can keep busy. */
#include "proto/workers.h"

#include "base/numbers.h"

/* The application's thread, and NCCL's proxy. */
#define CPUS_PER_RANK 2
#define MOST_WORKERS_PER_RANK 8

unsigned ry_workers_per_rank(const struct ry_cpu_budget *budget)
{
	uint64_t host_ranks = ry_max(budget->host_ranks, budget->process_ranks);
	/* An affinity mask may be this process's alone; a quota is usually the whole job's. */
	uint64_t cpus = ry_min(budget->allowed_cpus / budget->process_ranks,
			       budget->online_cpus / host_ranks);
	if (budget->quota_cpus)
		cpus = ry_min(cpus, budget->quota_cpus / host_ranks);
	return cpus > CPUS_PER_RANK ? ry_min(cpus - CPUS_PER_RANK, MOST_WORKERS_PER_RANK) : 0;
}
