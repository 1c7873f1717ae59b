/* Loads NCCL, joins a communicator, and checks each all-reduce. */
#include "reliability/all_reduce.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/collective/libraries.h"
#include "reliability/scenario.h"

#define MOST_NUMBERS ((size_t)256 * 1024)
#define MOST_BYTES (MOST_NUMBERS * sizeof(uint32_t))

#define CUDA(call) succeed((int)cuda.call, #call)
#define NCCL(call) succeed((int)nccl.call, #call)

static struct ry_bench_cuda cuda;
static struct ry_nccl nccl;
static __typeof__(ncclCommAbort) *abort_communicator;
static FILE *nccl_log;

static ncclComm_t communicator;
static CUstream stream;
static CUevent checked_in;
static CUdeviceptr input, output;
static uint32_t *mine, *sums;

static void follow_log(void)
{
	char line[2048];
	for (clearerr(nccl_log); fgets(line, sizeof(line), nccl_log);) {
		(void)fputs(line, stderr);
		line[strcspn(line, "\n")] = '\0';
		if (strstr(line, "NET/Railyard"))
			ry_keep_log(strstr(line, "NCCL WARN") ? RY_LOGGED_WARN : RY_LOGGED_INFO, 0,
				    NULL, 0, "%s", line);
	}
}

static void succeed(int result, const char *call)
{
	if (!result)
		return;
	follow_log();
	RY_FAIL("%s gave %d", call, result);
}

static void load_libraries(const struct ry_job_rank *rank)
{
	char text[32];
	(void)snprintf(text, sizeof(text), "rank%d", rank->number);
	ry_set("NCCL_HOSTID", text);
	(void)snprintf(text, sizeof(text), "/proc/self/fd/%d", memfd_create("log", MFD_CLOEXEC));
	ry_set("NCCL_DEBUG_FILE", text);
	ry_set("NCCL_DEBUG", "INFO");
	ry_set("NCCL_DEBUG_SUBSYS", "INIT,ENV,NET");
	nccl_log = fopen(text, "re");

	RY_EXPECT(nccl_log, "cannot read NCCL's log");

	char path[PATH_MAX], version[32];
	ry_cuda_load(&cuda);
	ry_nccl_find(ry_option("nccl", NULL), path, version);
	abort_communicator = dlsym(ry_nccl_load(path, &nccl), "ncclCommAbort");
	RY_EXPECT(abort_communicator, "this NCCL cannot abort");
}

static void prepare_gpu(void)
{
	CUdevice device;
	CUcontext context;
	CUDA(cuDeviceGet(&device, 0));
	CUDA(cuDevicePrimaryCtxRetain(&context, device));
	CUDA(cuCtxSetCurrent(context));
	CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	CUDA(cuEventCreate(&checked_in, CU_EVENT_DISABLE_TIMING));
	CUDA(cuMemAlloc(&input, MOST_BYTES));
	CUDA(cuMemAlloc(&output, MOST_BYTES));
	CUDA(cuMemAllocHost((void **)&mine, MOST_BYTES));
	CUDA(cuMemAllocHost((void **)&sums, MOST_BYTES));
}

void ry_all_reduce_join(struct ry_job_rank *rank, int unused)
{
	(void)unused;
	if (!nccl_log) {
		load_libraries(rank);
		prepare_gpu();
	}
	struct ry_session *own = rank->sessions, *root = ry_job->ranks[0].sessions;
	ncclUniqueId id;
	_Static_assert(sizeof(id) == sizeof(root->handle), "the id takes the handle's place");
	if (own == root) {
		NCCL(ncclGetUniqueId(&id));
		memcpy(root->handle, &id, sizeof(id));
		root->state = RY_SESSION_LISTENING;
	}
	RY_AWAIT(root->state == RY_SESSION_LISTENING);
	memcpy(&id, root->handle, sizeof(id));
	NCCL(ncclCommInitRank(&communicator, RY_RANKS, id, rank->number));
	own->out.posted = own->out.finished = own->in.posted = own->in.finished = 0;
	own->state = RY_SESSION_FLOWING;
}

void ry_all_reduce_destroy(struct ry_job_rank *rank, int unused)
{
	(void)unused;
	NCCL(ncclCommDestroy(communicator));
	rank->sessions[0].state = RY_SESSION_UNUSED;
}

void ry_all_reduce_abort(struct ry_job_rank *rank, int unused)
{
	(void)unused;
	double start = ry_seconds();
	succeed((int)abort_communicator(communicator), "ncclCommAbort");
	rank->answer = ry_seconds() - start;
	CUDA(cuStreamSynchronize(stream));
	rank->sessions[0].out.limit = rank->sessions[0].in.limit = 0;
	rank->sessions[0].state = RY_SESSION_UNUSED;
}

static size_t count_in(long round)
{
	static const size_t counts[] = { 2, MOST_NUMBERS, 1001, MOST_NUMBERS / 2 - 3 };
	return counts[round % RY_COUNT(counts)];
}

static uint32_t number(int rank, long round, size_t index)
{
	return ((uint32_t)index + 1) * (2654435761U + 2 * (uint32_t)round) *
	       (2 * (uint32_t)rank + 1);
}

static void start_round(int rank, long round)
{
	size_t count = count_in(round), bytes = count * sizeof(*mine);
	for (size_t i = 0; i < count; i++)
		mine[i] = number(rank, round, i);
	CUDA(cuMemcpyHtoDAsync(input, mine, bytes, stream));
	CUDA(cuMemsetD32Async(output, 0, count, stream));
	NCCL(ncclAllReduce((void *)input, (void *)output, count, ncclUint32, ncclSum, communicator,
			   stream));
	CUDA(cuMemcpyDtoHAsync(sums, output, bytes, stream));
	CUDA(cuEventRecord(checked_in, stream));
}

static void check_round(long round)
{
	for (size_t i = 0; i < count_in(round); i++)
		RY_EXPECT(sums[i] == number(0, round, i) + number(1, round, i),
			  "number %zu of all-reduce %ld is wrong", i, round);
}

void ry_all_reduce_step(struct ry_job_rank *rank)
{
	struct ry_session *session = rank->sessions;
	struct ry_flow *in = &session->in, *out = &session->out;
	if (nccl_log)
		follow_log();
	if (session->state != RY_SESSION_FLOWING)
		return;
	ncclResult_t error = ncclSuccess;
	NCCL(ncclCommGetAsyncError(communicator, &error));
	if (error) {
		ry_session_fail(session, (ry_nccl_result)error);
	} else if (in->finished < in->posted) {
		CUresult state = cuda.cuEventQuery(checked_in);
		if (state == CUDA_ERROR_NOT_READY)
			return;
		succeed((int)state, "cuEventQuery");
		check_round(in->finished);
		out->finished++;
		ry_flow_note_finish(in);
	} else if (in->posted < in->limit) {
		start_round(rank->number, in->posted);
		out->posted = ++in->posted;
	}
}
