#include "cli/collective/rank.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

/* Elements of output to make room for, unless a single iteration needs more. */
#define OUTPUT_ROOM ((size_t)64 << 20)
#define GPU_PAGE ((size_t)2 << 20)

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

/* For a plugin that ranks in one process cannot share. Each rank copies the last one's. */
static bool copy_plugin_if_asked(void)
{
	const char *plugin = getenv("NCCL_NET_PLUGIN");
	if (!getenv("PLUGIN_PER_RANK") || !plugin)
		return true;
	int files[2];
	char path[32];
	if (!ry_nccl_copy(plugin, files, 2))
		return false;
	(void)snprintf(path, sizeof(path), "/proc/self/fd/%d", files[1]);
	return !setenv("NCCL_NET_PLUGIN", path, 1);
}

/* NCCL uses the network, and allows two ranks on one GPU, only between hosts. Each copy reads its
 * host's name once, at its first communicator. The variable is set already, so this setenv only
 * swaps a pointer under the threads of earlier ranks. */
void ry_rank_load(struct ry_rank *rank)
{
	char host[32];
	(void)snprintf(host, sizeof(host), "rank%d", rank->index);
	if (setenv("NCCL_HOSTID", host, 1) || !copy_plugin_if_asked() ||
	    !ry_nccl_load_copy(rank->team->job->nccl_files[rank->index], &rank->nccl))
		ry_rank_fail(rank, "cannot load its copy of NCCL");

	ncclUniqueId id;
	RY_CUDA(rank, cuCtxSetCurrent, rank->gpu->context);
	RY_NCCL(rank, ncclGetUniqueId, &id);
	join(rank, RY_GROUP_ALONE, id, 1, 0);
}

/* NCCL registers a graph's buffers too, and a dma-buf can cover only whole pages of their own. */
static CUdeviceptr allocate(struct ry_rank *rank, size_t count)
{
	size_t bytes = roundup(count * RY_ELEMENT, GPU_PAGE);
	if (rank->team->job->registered) {
		void *memory;
		RY_NCCL(rank, ncclMemAlloc, &memory, bytes);
		return (uintptr_t)memory;
	}
	CUdeviceptr address;
	RY_CUDA(rank, cuMemAlloc, &address, bytes);
	return address;
}

static void release(struct ry_rank *rank, CUdeviceptr address)
{
	if (address && rank->team->job->registered)
		RY_NCCL(rank, ncclMemFree, (void *)(uintptr_t)address);
	else if (address)
		RY_CUDA(rank, cuMemFree, address);
}

/* The plugin hears of a buffer only when a collective first uses it over a connection. */
static void register_buffers(struct ry_rank *rank, enum ry_group group)
{
	const CUdeviceptr buffers[RY_BUFFERS] = { rank->input, rank->output, rank->replay_input };
	const size_t counts[RY_BUFFERS] = { rank->input_count, rank->output_count,
					    rank->input_count };
	for (int i = 0; i < RY_BUFFERS; i++)
		if (buffers[i])
			RY_NCCL(rank, ncclCommRegister, rank->comms[group],
				(void *)(uintptr_t)buffers[i], counts[i] * RY_ELEMENT,
				&rank->registrations[group][i]);
}

static void prepare_buffers(struct ry_rank *rank)
{
	const struct ry_job *job = rank->team->job;
	for (size_t i = 0; i < job->case_count; i++) {
		struct ry_plan plan;
		ry_plan_make(&plan, &job->cases[i], rank->index, job->ranks);
		rank->input_count = MAX(rank->input_count, plan.input_count);
		size_t output_count = plan.slot * ry_batch_limit(&plan, OUTPUT_ROOM);
		rank->output_count = MAX(rank->output_count, output_count);
	}
	rank->input = allocate(rank, rank->input_count);
	rank->output = allocate(rank, rank->output_count);
	if (job->graphs)
		rank->replay_input = allocate(rank, rank->input_count);
	RY_CUDA(rank, cuMemAllocHost, (void **)&rank->staging, RY_STAGING * RY_ELEMENT);

	for (size_t offset = 0; offset < rank->input_count; offset += RY_STAGING) {
		size_t count = MIN(RY_STAGING, rank->input_count - offset);
		ry_input_fill(rank->index, offset, rank->staging, count);
		RY_CUDA(rank, cuMemcpyHtoDAsync, rank->input + offset * RY_ELEMENT, rank->staging,
			count * RY_ELEMENT, rank->streams[0]);
		RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
	}
}

static void join_all(struct ry_rank *rank)
{
	struct ry_team *team = rank->team;
	int ranks = team->job->ranks;
	bool overlap = ry_job_has(team->job, RY_OVERLAP);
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

void ry_rank_connect(struct ry_rank *rank)
{
	prepare_buffers(rank);
	join_all(rank);
	for (unsigned group = 0; rank->team->job->registered && group < RY_GROUP_ALONE; group++)
		if (rank->comms[group])
			register_buffers(rank, group);
}

void ry_rank_close(struct ry_rank *rank)
{
	ry_rank_destroy_graphs(rank); /* ncclCommDestroy waits until they are gone. */
	for (unsigned group = 0; group < RY_GROUP_ALONE; group++)
		for (int i = 0; i < RY_BUFFERS; i++)
			if (rank->registrations[group][i])
				RY_NCCL(rank, ncclCommDeregister, rank->comms[group],
					rank->registrations[group][i]);
	for (int group = RY_GROUPS - 1; group >= 0; group--) {
		if (rank->comms[group])
			RY_NCCL(rank, ncclCommDestroy, rank->comms[group]);
		ry_rank_meet(rank);
	}
	for (int i = 0; i < ry_job_streams(rank->team->job); i++)
		RY_CUDA(rank, cuStreamDestroy, rank->streams[i]);
	RY_CUDA(rank, cuMemFreeHost, rank->staging);
	release(rank, rank->input);
	release(rank, rank->output);
	release(rank, rank->replay_input);
}
