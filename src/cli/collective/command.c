/* `railyard bench nccl`: checks the GPUs and NCCL, runs every network, and reports. */
#include "config.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "cli/collective/comparison.h"
#include "cli/commands.h"

#if defined(HAVE_CUDA) && defined(HAVE_NCCL)
#include "cli/collective/libraries.h"

/* This makes no context, so the children have the GPUs to themselves. */
static void choose_gpus(struct ry_comparison *comparison)
{
	struct ry_nccl_job *job = &comparison->job;
	struct ry_bench_cuda cuda;
	CUdevice first;
	int present = 0;
	ry_cuda_load(&cuda);
	if (cuda.cuDeviceGetCount(&present) || present < 1 || cuda.cuDeviceGet(&first, 0) ||
	    cuda.cuDeviceGetName(comparison->gpu_name, sizeof(comparison->gpu_name), first))
		RY_DIE("no GPU to run NCCL on. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
	if (job->gpus == RY_ALL_GPUS)
		job->gpus = MIN(present, job->ranks);
	if (job->gpus > present)
		RY_DIE("--gpus asks for %d GPUs, but CUDA shows %d", job->gpus, present);
	int most = RY_GPU_QUEUES / ry_job_streams(job);
	if (job->ranks > most * job->gpus)
		RY_DIE("overlap can run at most %d ranks on a GPU; lower --ranks, raise --gpus or leave it out of --patterns",
		       most);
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

static int compare(struct ry_comparison *comparison)
{
	choose_gpus(comparison);
	for (size_t i = 0; i < comparison->contender_count; i++)
		ry_network_find_library(&comparison->contenders[i].network);
	if (comparison->log_folder && mkdir(comparison->log_folder, 0777) && errno != EEXIST)
		RY_DIE("cannot create the log folder '%s': %m", comparison->log_folder);
	struct ry_nccl_job *job = &comparison->job;
	ry_nccl_find(comparison->nccl_wanted, job->nccl_path, comparison->nccl_version);
	if (ry_job_is_one_sided(job))
		ry_comparison_build_kernels(comparison);
	for (int rank = 1; rank < job->ranks; rank++)
		job->nccl_copies[rank] = ry_copy_library(job->nccl_path);

	bool all_right = run_all(comparison);
	(comparison->json ? ry_comparison_print_json : ry_comparison_print_tables)(comparison);
	return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
#endif

int ry_bench_nccl_main(int argc, char **argv)
{
	static struct ry_comparison comparison;
#if defined(HAVE_CUDA) && defined(HAVE_NCCL)
	if (argc == 3 && strcmp(argv[1], RY_CHILD_ARGUMENT) == 0)
		return ry_collective_child(argv[2]);
	ry_comparison_read_options(&comparison, argc, argv);
	return compare(&comparison);
#else
	ry_comparison_read_options(&comparison, argc, argv);
	RY_DIE("this program was built without the headers of CUDA and NCCL, which 'bench nccl' needs; configure again with --with-cuda=DIR --with-nccl=DIR");
#endif
}
