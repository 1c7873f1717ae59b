/* The process that runs every case over one network. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"
#include "cli/collective/rank.h"
#include "cli/commands.h"

#define WATCH_INTERVAL (20 * RY_MS)
#define WORKER_THREAD "railyard-work"

_Static_assert(RY_CUDA_OUT_OF_MEMORY == CUDA_ERROR_OUT_OF_MEMORY &&
		       RY_CUDA_NOT_READY == CUDA_ERROR_NOT_READY &&
		       RY_CUDA_EVENT_DISABLE_TIMING == CU_EVENT_DISABLE_TIMING,
	       "the event cache has CUDA's numbers");

struct task {
	struct ry_rank *rank;
	void (*work)(struct ry_rank *rank);
	pthread_t thread;
};

static void *run_task(void *argument)
{
	struct task *task = argument;
	RY_CUDA(task->rank, cuCtxSetCurrent, task->rank->gpu->context);
	task->work(task->rank);
	return NULL;
}

/* When the network fails, NCCL's kernels wait for ever and only this call tells of it. */
static void watch_for_errors(const struct ry_team *team)
{
	while (team->outcome->cases_done < team->job->case_count) {
		ry_sleep(WATCH_INTERVAL);
		for (int i = 0; i < team->job->ranks * RY_GROUPS; i++) {
			const struct ry_rank *rank = &team->ranks[i / RY_GROUPS];
			ncclComm_t comm = rank->comms[i % RY_GROUPS];
			ncclResult_t state = ncclSuccess;
			if (comm)
				RY_NCCL(rank, ncclCommGetAsyncError, comm, &state);
			if (state != ncclInProgress)
				ry_require_nccl(rank, "a collective", state);
		}
	}
}

static void run_stage(struct ry_team *team, enum ry_stage stage, void (*work)(struct ry_rank *))
{
	struct task tasks[RY_RANKS_MAX];
	int ranks = team->job->ranks;
	team->outcome->stage = stage;
	for (int i = 0; i < ranks; i++) {
		tasks[i] = (struct task){ .rank = &team->ranks[i], .work = work };
		int error = pthread_create(&tasks[i].thread, NULL, run_task, &tasks[i]);
		if (error)
			ry_rank_fail(tasks[i].rank, "cannot start its thread: %s", strerror(error));
	}
	if (stage == RY_STAGE_MEASURING)
		watch_for_errors(team);
	for (int i = 0; i < ranks; i++)
		pthread_join(tasks[i].thread, NULL);
}

/* CUDA deals streams to its work queues in turn. Making all of ours before NCCL makes any gives
 * each a queue of its own, where no rank's kernel can wait behind another's. */
static void place_rank(struct ry_team *team, int index)
{
	const struct ry_cuda *cuda = &team->cuda;
	struct ry_rank *rank = &team->ranks[index];
	struct ry_gpu *gpu = &team->gpus[index % team->job->gpus];
	*rank = (struct ry_rank){ .team = team, .index = index, .gpu = gpu, .cuda = cuda };
	if (!gpu->context) {
		CUdevice device;
		RY_CUDA(rank, cuDeviceGet, &device, index);
		RY_CUDA(rank, cuDevicePrimaryCtxRetain, &gpu->context, device);
		ry_event_cache_init(&gpu->events, (struct ry_event_driver){ cuda->cuEventCreate,
									    cuda->cuEventQuery,
									    cuda->cuEventDestroy });
	}
	RY_CUDA(rank, cuCtxSetCurrent, gpu->context);
	for (int i = 0; i < ry_job_streams(team->job); i++)
		RY_CUDA(rank, cuStreamCreate, &rank->streams[i], CU_STREAM_NON_BLOCKING);
	team->outcome->progress++;
}

static unsigned count_workers(void)
{
	glob_t threads;
	if (glob("/proc/self/task/*/comm", GLOB_NOSORT, NULL, &threads))
		return 0;
	unsigned count = 0;
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		char name[32];
		count += ry_read_line(name, sizeof(name), "%s", threads.gl_pathv[i]) &&
			 strcmp(name, WORKER_THREAD) == 0;
	}
	globfree(&threads);
	return count;
}

static struct ry_exchange *map_exchange(const char *text)
{
	uint64_t descriptor;
	struct stat status;
	if (ry_parse_count(text, &descriptor) || descriptor > INT_MAX ||
	    fstat((int)descriptor, &status) || status.st_size != sizeof(struct ry_exchange))
		return NULL;
	void *memory = mmap(NULL, sizeof(struct ry_exchange), PROT_READ | PROT_WRITE, MAP_SHARED,
			    (int)descriptor, 0);
	return memory == MAP_FAILED ? NULL : memory;
}

int ry_collective_child(const char *descriptor)
{
	/* A child that outlived the command could hold the GPU for ever. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	struct ry_exchange *exchange = map_exchange(descriptor);
	if (!exchange || exchange->parent != getppid()) {
		RY_WARN(RY_CHILD_ARGUMENT " is for the command's own use");
		return RY_EXIT_USAGE;
	}
	(void)setvbuf(stdout, NULL, _IOLBF, 0); /* NCCL's log must survive a kill. */

	static struct ry_team team;
	team.job = &exchange->job;
	team.outcome = &exchange->outcome;
	if (!ry_cuda_load(&team.cuda))
		return EXIT_FAILURE;
	pthread_barrier_init(&team.barrier, NULL, (unsigned)team.job->ranks);
	for (int i = 0; i < team.job->ranks; i++)
		place_rank(&team, i);
	for (int i = 0; i < team.job->ranks; i++)
		ry_rank_load(&team.ranks[i]);

	run_stage(&team, RY_STAGE_CONNECTING, ry_rank_connect);
	team.outcome->ready_at = ry_now();
	run_stage(&team, RY_STAGE_MEASURING, ry_rank_measure);
	team.outcome->workers = count_workers();
	run_stage(&team, RY_STAGE_CLOSING, ry_rank_close);
	team.outcome->stage = RY_STAGE_FINISHED;
	return EXIT_SUCCESS;
}
