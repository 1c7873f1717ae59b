#include "cli/collective/rank.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

/* Elements of output to make room for, unless a single iteration needs more. */
#define OUTPUT_ROOM ((size_t)64 << 20)

void ry_rank_fail(const struct ry_rank *rank, const char *format, ...)
{
	static pthread_mutex_t first_failure = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&first_failure);

	char *error = rank->team->outcome->error;
	int length = snprintf(error, RY_MESSAGE_MAX, "rank %d: ", rank->index);
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(error + length, (size_t)(RY_MESSAGE_MAX - length), format, arguments);
	va_end(arguments);
	_exit(EXIT_FAILURE);
}

void ry_require_cuda(const struct ry_rank *rank, const char *call, CUresult result)
{
	if (result != CUDA_SUCCESS)
		ry_rank_fail(rank, "%s failed: %s", call, ry_cuda_error(rank->cuda, result));
}

void ry_require_nccl(const struct ry_rank *rank, const char *call, ncclResult_t result)
{
	if (result != ncclSuccess)
		ry_rank_fail(rank, "%s failed: %s", call, rank->nccl.ncclGetErrorString(result));
}

void ry_rank_meet(const struct ry_rank *rank)
{
	pthread_barrier_wait(&rank->team->barrier);
	rank->team->outcome->progress++;
}

static void join(struct ry_rank *rank, enum ry_group group, ncclUniqueId id, int size, int place)
{
	RY_NCCL(rank, ncclCommInitRank, &rank->comms[group], size, id, place);
	rank->team->outcome->communicators++;
	rank->team->outcome->progress++;
}

/* NCCL uses the network, and allows two ranks on one GPU, only between hosts. Each copy reads its
 * host's name once, at its first communicator. The variable is set already, so this setenv only
 * swaps a pointer under the threads of earlier ranks. */
void ry_rank_load(struct ry_rank *rank)
{
	char host[32];
	(void)snprintf(host, sizeof(host), "rank%d", rank->index);
	if (setenv("NCCL_HOSTID", host, 1) ||
	    !ry_nccl_load_copy(rank->team->job->nccl_files[rank->index], &rank->nccl))
		ry_rank_fail(rank, "cannot load its copy of NCCL");

	ncclUniqueId id;
	RY_CUDA(rank, cuCtxSetCurrent, rank->gpu->context);
	RY_NCCL(rank, ncclGetUniqueId, &id);
	join(rank, RY_GROUP_ALONE, id, 1, 0);
}

static void prepare_buffers(struct ry_rank *rank)
{
	const struct ry_job *job = rank->team->job;
	size_t input_count = 0;
	for (size_t i = 0; i < job->case_count; i++) {
		struct ry_plan plan;
		ry_plan_make(&plan, &job->cases[i], rank->index, job->ranks);
		input_count = MAX(input_count, plan.input_count);
		size_t output_count = plan.slot * ry_batch_limit(&plan, OUTPUT_ROOM);
		rank->output_count = MAX(rank->output_count, output_count);
	}
	RY_CUDA(rank, cuMemAlloc, &rank->input, input_count * RY_ELEMENT);
	RY_CUDA(rank, cuMemAlloc, &rank->output, rank->output_count * RY_ELEMENT);
	RY_CUDA(rank, cuMemAllocHost, (void **)&rank->staging, RY_STAGING * RY_ELEMENT);

	for (size_t offset = 0; offset < input_count; offset += RY_STAGING) {
		size_t count = MIN(RY_STAGING, input_count - offset);
		ry_input_fill(rank->index, offset, rank->staging, count);
		RY_CUDA(rank, cuMemcpyHtoDAsync, rank->input + offset * RY_ELEMENT, rank->staging,
			count * RY_ELEMENT, rank->streams[0]);
		RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
	}
}

void ry_rank_connect(struct ry_rank *rank)
{
	struct ry_team *team = rank->team;
	int ranks = team->job->ranks;
	bool overlap = ry_job_has(team->job, RY_OVERLAP);
	prepare_buffers(rank);

	for (unsigned group = 0; group < (overlap ? RY_GROUP_HALF : 1); group++) {
		if (rank->index == 0)
			RY_NCCL(rank, ncclGetUniqueId, &team->ids[group]);
		ry_rank_meet(rank);
		join(rank, group, team->ids[group], ranks, rank->index);
	}
	if (!overlap)
		return;
	RY_NCCL(rank, ncclCommSplit, rank->comms[RY_GROUP_WORLD],
		ry_group_leader(RY_GROUP_HALF, rank->index, ranks), rank->index,
		&rank->comms[RY_GROUP_HALF], NULL);
	team->outcome->communicators++;
}

void ry_rank_close(struct ry_rank *rank)
{
	for (int group = RY_GROUPS - 1; group >= 0; group--) {
		if (rank->comms[group])
			RY_NCCL(rank, ncclCommDestroy, rank->comms[group]);
		ry_rank_meet(rank);
	}
	for (int i = 0; i < ry_job_streams(rank->team->job); i++)
		RY_CUDA(rank, cuStreamDestroy, rank->streams[i]);
	RY_CUDA(rank, cuMemFreeHost, rank->staging);
	RY_CUDA(rank, cuMemFree, rank->input);
	RY_CUDA(rank, cuMemFree, rank->output);
}
