/* The process that runs every case over one network: it sets up its ranks, and ends them. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/nccl_variables.h"
#include "cli/collective/rank.h"
#include "cli/process.h"

/* Elements of output to make room for, unless a single iteration needs more. */
#define OUTPUT_ROOM ((size_t)64 << 20)
#define OPEN_FILE "/proc/self/fd/%d"
#define GPU_PAGE ((size_t)2 << 20)

void ry_rank_fail(const struct ry_nccl_rank *rank, const char *format, ...)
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

void ry_require_cuda(const struct ry_nccl_rank *rank, const char *call, CUresult result)
{
	if (result != CUDA_SUCCESS)
		ry_rank_fail(rank, "%s failed: %s", call, ry_cuda_error(rank->cuda, result));
}

void ry_require_nccl(const struct ry_nccl_rank *rank, const char *call, ncclResult_t result)
{
	if (result != ncclSuccess)
		ry_rank_fail(rank, "%s failed: %s", call, rank->nccl.ncclGetErrorString(result));
}

void ry_require_kernels(const struct ry_nccl_rank *rank, const char *failure)
{
	if (failure)
		ry_rank_fail(rank, "%s", failure);
}

void ry_rank_barrier(const struct ry_nccl_rank *rank)
{
	pthread_barrier_wait(&rank->team->barrier);
	rank->team->outcome->progress++;
}

static void join(struct ry_nccl_rank *rank, enum ry_group group, ncclUniqueId id, int size,
		 int place)
{
	RY_NCCL(rank, ncclCommInitRank, &rank->comms[group], size, id, place);
	rank->team->outcome->communicators++;
	rank->team->outcome->progress++;
}

/* NCCL uses the network, and allows two ranks on one GPU, only between hosts. Each copy reads its
 * host's name once, at its first communicator. The variable is set already, so this setenv only
 * swaps a pointer under the threads of earlier ranks. */
static void load_rank(struct ry_nccl_rank *rank)
{
	const struct ry_nccl_job *job = rank->team->job;
	const char *plugin = getenv("PLUGIN_PER_RANK") ? getenv("NCCL_NET_PLUGIN") : NULL;
	/* For a plugin that ranks in one process cannot share, each rank copies the last one's. */
	if (setenv("NCCL_HOSTID", ry_say("rank%d", rank->index).text, 1) ||
	    (plugin &&
	     setenv("NCCL_NET_PLUGIN", ry_say(OPEN_FILE, ry_copy_library(plugin)).text, 1)))
		ry_rank_fail(rank, "cannot set its variables: %m");
	/* Rank 0 loads the file itself, so that the copies find what it needs from $ORIGIN. */
	struct ry_words copy = ry_say(OPEN_FILE, job->nccl_copies[rank->index]);
	rank->nccl_library = ry_nccl_load(rank->index ? copy.text : job->nccl_path, &rank->nccl);

	ncclUniqueId id;
	RY_CUDA(rank, cuCtxSetCurrent, rank->context);
	RY_NCCL(rank, ncclGetUniqueId, &id);
	join(rank, RY_GROUP_ALONE, id, 1, 0);
}

static bool comes_from_nccl(const struct ry_nccl_rank *rank)
{
	return rank->team->job->registered || rank->team->kernels;
}

/* NCCL registers a graph's buffers too, and a dma-buf can cover only whole pages of their own. */
static CUdeviceptr allocate(struct ry_nccl_rank *rank, size_t count)
{
	size_t bytes = roundup(count * RY_ELEMENT, GPU_PAGE);
	if (comes_from_nccl(rank)) {
		void *memory;
		RY_NCCL(rank, ncclMemAlloc, &memory, bytes);
		return (uintptr_t)memory;
	}
	CUdeviceptr address;
	RY_CUDA(rank, cuMemAlloc, &address, bytes);
	return address;
}

static void release(struct ry_nccl_rank *rank, CUdeviceptr address)
{
	if (address && comes_from_nccl(rank))
		RY_NCCL(rank, ncclMemFree, (void *)(uintptr_t)address);
	else if (address)
		RY_CUDA(rank, cuMemFree, address);
}

/* The plugin sees a buffer only when a collective first uses it over a connection. */
static void register_buffers(struct ry_nccl_rank *rank, enum ry_group group)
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

static void prepare_buffers(struct ry_nccl_rank *rank)
{
	const struct ry_nccl_job *job = rank->team->job;
	for (size_t i = 0; i < job->case_count; i++) {
		struct ry_collective_plan plan;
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

static void join_all(struct ry_nccl_rank *rank)
{
	struct ry_team *team = rank->team;
	int ranks = team->job->ranks;
	bool overlap = ry_job_has(team->job, RY_OVERLAP);
	for (unsigned group = 0; group < (overlap ? RY_GROUP_HALF : 1); group++) {
		if (rank->index == 0)
			RY_NCCL(rank, ncclGetUniqueId, &team->ids[group]);
		ry_rank_barrier(rank);
		join(rank, group, team->ids[group], ranks, rank->index);
	}
	if (!overlap)
		return;
	RY_NCCL(rank, ncclCommSplit, rank->comms[RY_GROUP_WORLD],
		ry_group_leader(RY_GROUP_HALF, rank->index, ranks), rank->index,
		&rank->comms[RY_GROUP_HALF], NULL);
	team->outcome->communicators++;
}

static void open_kernels(struct ry_nccl_rank *rank)
{
	const struct ry_nccl_job *job = rank->team->job;
	const struct ry_kernel_setup setup = {
		.nccl_library = rank->nccl_library,
		.comm = rank->comms[RY_GROUP_WORLD],
		.stream = rank->streams[0],
		.rank = rank->index,
		.ranks = job->ranks,
		.has_gin = job->has_gin,
		.puts_from_host = ry_job_has(job, RY_HOST_PUT),
		.input = (uint32_t *)(uintptr_t)rank->input,
		.output = (uint32_t *)(uintptr_t)rank->output,
		.input_bytes = roundup(rank->input_count * RY_ELEMENT, GPU_PAGE),
		.output_bytes = roundup(rank->output_count * RY_ELEMENT, GPU_PAGE),
	};
	ry_require_kernels(rank, rank->team->kernels->open(&setup, &rank->kernel_state));
	ry_rank_barrier(rank);
	ry_require_kernels(rank, rank->team->kernels->connect(rank->kernel_state));
}

static void connect_rank(struct ry_nccl_rank *rank)
{
	prepare_buffers(rank);
	join_all(rank);
	for (unsigned group = 0; rank->team->job->registered && group < RY_GROUP_ALONE; group++)
		if (rank->comms[group])
			register_buffers(rank, group);
	if (rank->team->kernels)
		open_kernels(rank);
}

/* Only when no collective will follow: at its next one NCCL would free the graphs' memory, which
 * waits for the whole GPU. */
static void destroy_graphs(struct ry_nccl_rank *rank)
{
	for (size_t i = 0; i < rank->team->job->case_count; i++)
		for (size_t step = 0; step < RY_STEPS_MAX; step++)
			if (rank->graphs[i].of_step[step])
				RY_CUDA(rank, cuGraphExecDestroy, rank->graphs[i].of_step[step]);
}

static void close_rank(struct ry_nccl_rank *rank)
{
	destroy_graphs(rank); /* ncclCommDestroy waits until they are gone. */
	if (rank->team->kernels)
		ry_require_kernels(rank, rank->team->kernels->close(rank->kernel_state));
	for (unsigned group = 0; group < RY_GROUP_ALONE; group++)
		for (int i = 0; i < RY_BUFFERS; i++)
			if (rank->registrations[group][i])
				RY_NCCL(rank, ncclCommDeregister, rank->comms[group],
					rank->registrations[group][i]);
	for (int group = RY_GROUPS - 1; group >= 0; group--) {
		if (rank->comms[group])
			RY_NCCL(rank, ncclCommDestroy, rank->comms[group]);
		ry_rank_barrier(rank);
	}
	for (int i = 0; i < ry_job_streams(rank->team->job); i++)
		RY_CUDA(rank, cuStreamDestroy, rank->streams[i]);
	RY_CUDA(rank, cuEventDestroy, rank->event);
	RY_CUDA(rank, cuMemFreeHost, rank->staging);
	release(rank, rank->input);
	release(rank, rank->output);
	release(rank, rank->replay_input);
}

#define MOST_CHANNELS 64 /* NCCL's limit */
#define WATCH_INTERVAL (20 * RY_MS)
#define WORKER_THREAD "railyard-work"

static void *run_rank(void *argument)
{
	static void (*const work[])(struct ry_nccl_rank *) = {
		[RY_STAGE_CONNECTING] = connect_rank,
		[RY_STAGE_MEASURING] = ry_rank_measure,
		[RY_STAGE_CLOSING] = close_rank,
	};
	struct ry_nccl_rank *rank = argument;
	RY_CUDA(rank, cuCtxSetCurrent, rank->context);
	work[rank->team->outcome->stage](rank);
	return NULL;
}

/* When the network fails, NCCL's kernels wait for ever and only this call tells of it. */
static void watch_for_errors(const struct ry_team *team)
{
	while (team->outcome->cases_done < team->job->case_count) {
		ry_sleep(WATCH_INTERVAL);
		for (int i = 0; i < team->job->ranks * RY_GROUPS; i++) {
			const struct ry_nccl_rank *rank = &team->ranks[i / RY_GROUPS];
			ncclComm_t comm = rank->comms[i % RY_GROUPS];
			ncclResult_t state = ncclSuccess;
			if (comm)
				RY_NCCL(rank, ncclCommGetAsyncError, comm, &state);
			if (state != ncclInProgress)
				ry_require_nccl(rank, "a collective", state);
		}
	}
}

static void run_stage(struct ry_team *team, enum ry_job_stage stage)
{
	team->outcome->stage = stage;
	for (int i = 0; i < team->job->ranks; i++)
		if ((errno = pthread_create(&team->ranks[i].thread, NULL, run_rank,
					    &team->ranks[i])))
			ry_rank_fail(&team->ranks[i], "cannot start its thread: %m");
	if (stage == RY_STAGE_MEASURING)
		watch_for_errors(team);
	for (int i = 0; i < team->job->ranks; i++)
		pthread_join(team->ranks[i].thread, NULL);
}

/* Each channel of a kernel takes a multiprocessor, and waits there for its peers to get theirs. */
static void require_room(const struct ry_nccl_rank *rank, CUdevice device)
{
	const struct ry_nccl_job *job = rank->team->job;
	int processors, kernels = howmany(job->ranks, job->gpus) * MAX(ry_job_streams(job) - 1, 1);
	int64_t channels =
		MAX(ry_nccl_number("NCCL_MIN_NCHANNELS", 0), ry_nccl_number("NCCL_MIN_CTAS", 0));
	RY_CUDA(rank, cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
		device);
	if (MIN(channels, MOST_CHANNELS) * kernels > processors)
		ry_rank_fail(
			rank,
			"%d kernels of %lld channels would hang on a GPU of %d multiprocessors; lower --ranks or NCCL_MIN_NCHANNELS",
			kernels, (long long)channels, processors);
}

/* CUDA deals streams to its work queues in turn. Making all of ours before NCCL makes any gives
 * each a queue of its own, where no rank's kernel can wait behind another's. */
static void place_rank(struct ry_team *team, int index)
{
	struct ry_nccl_rank *rank = &team->ranks[index];
	*rank = (struct ry_nccl_rank){ .team = team, .index = index, .cuda = &team->cuda };
	CUdevice device;
	RY_CUDA(rank, cuDeviceGet, &device, index % team->job->gpus);
	require_room(rank, device);
	RY_CUDA(rank, cuDevicePrimaryCtxRetain, &rank->context, device);
	RY_CUDA(rank, cuCtxSetCurrent, rank->context);
	RY_CUDA(rank, cuEventCreate, &rank->event, CU_EVENT_DISABLE_TIMING);
	for (int i = 0; i < ry_job_streams(team->job); i++)
		RY_CUDA(rank, cuStreamCreate, &rank->streams[i], CU_STREAM_NON_BLOCKING);
	team->outcome->progress++;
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
	struct ry_exchange *exchange = map_exchange(descriptor);
	if (!exchange || exchange->parent != getppid())
		RY_REFUSE(RY_CHILD_ARGUMENT " is for the command's own use");
	(void)setvbuf(stdout, NULL, _IOLBF, 0); /* NCCL's log must survive a kill. */

	static struct ry_team team;
	team.job = &exchange->job;
	team.outcome = &exchange->outcome;
	ry_cuda_load(&team.cuda);
	if (ry_job_is_one_sided(team.job))
		team.kernels = ry_kernels_load(team.job->kernels_path);
	pthread_barrier_init(&team.barrier, NULL, (unsigned)team.job->ranks);
	for (int i = 0; i < team.job->ranks; i++)
		place_rank(&team, i);
	for (int i = 0; i < team.job->ranks; i++)
		load_rank(&team.ranks[i]);

	run_stage(&team, RY_STAGE_CONNECTING);
	team.outcome->ready_at = ry_now();
	run_stage(&team, RY_STAGE_MEASURING);
	team.outcome->workers = ry_count_threads(getpid(), WORKER_THREAD);
	run_stage(&team, RY_STAGE_CLOSING);
	team.outcome->stage = RY_STAGE_FINISHED;
	return EXIT_SUCCESS;
}
