#include "cli/collective/comparison.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/collective/libraries.h"

/* This makes no context, so the children have the GPUs to themselves. */
static bool choose_gpus(struct ry_comparison *comparison)
{
	struct ry_job *job = &comparison->job;
	struct ry_cuda cuda;
	CUdevice first;
	int present = 0;
	if (!ry_cuda_load(&cuda))
		return false;
	if (cuda.cuDeviceGetCount(&present) || present < 1 || cuda.cuDeviceGet(&first, 0) ||
	    cuda.cuDeviceGetName(comparison->gpu_name, sizeof(comparison->gpu_name), first)) {
		RY_WARN("no GPU to run NCCL on. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
		return false;
	}
	if (job->gpus == RY_ALL_GPUS)
		job->gpus = MIN(present, job->ranks);
	if (job->gpus > present) {
		RY_WARN("--gpus asks for %d GPUs, but CUDA shows %d", job->gpus, present);
		return false;
	}
	int most = RY_GPU_QUEUES / ry_job_streams(job);
	if (job->ranks > most * job->gpus) {
		RY_WARN("overlap can run at most %d ranks on a GPU; lower --ranks, raise --gpus or leave it out of --patterns",
			most);
		return false;
	}
	return true;
}

static bool find_files(struct ry_comparison *comparison)
{
	for (size_t i = 0; i < comparison->contender_count; i++)
		if (!ry_network_find_library(&comparison->contenders[i].network))
			return false;
	const char *folder = comparison->log_folder;
	if (!folder || mkdir(folder, 0777) == 0 || errno == EEXIST)
		return true;
	RY_WARN("cannot create the log folder '%s': %m", folder);
	return false;
}

/* Contenders take turns, so that a host's slow spell falls on all alike. */
static bool run_all(struct ry_comparison *comparison)
{
	bool all_right = true;
	for (int run = 0; run < comparison->runs; run++) {
		for (size_t i = 0; i < comparison->contender_count; i++) {
			struct ry_contender *contender = &comparison->contenders[i];
			if (contender->error[0])
				continue;
			if (isatty(STDERR_FILENO))
				RY_WARN("run %d of %d: %s", run + 1, comparison->runs,
					contender->network.label);
			ry_comparison_run(comparison, contender, run);
			all_right &= !contender->error[0];
		}
	}
	return all_right;
}

int ry_comparison_carry_out(struct ry_comparison *comparison)
{
	static struct ry_nccl_file nccl;
	if (!choose_gpus(comparison) || !find_files(comparison) ||
	    !ry_nccl_find(comparison->nccl_wanted, &nccl) ||
	    !ry_nccl_copy(nccl.path, comparison->job.nccl_files, comparison->job.ranks))
		return EXIT_FAILURE;
	comparison->nccl_path = nccl.path;
	comparison->nccl_version = nccl.version;

	bool all_right = run_all(comparison);
	if (comparison->json)
		ry_comparison_print_json(comparison, stdout);
	else
		ry_comparison_print_tables(comparison, stdout);
	return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
