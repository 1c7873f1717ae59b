/* Makes each GPU's context for copies, and tries it. Nothing documents that copies get past a
 * waiting kernel as copier.c makes them, so they race one here, with all that is known to stall
 * them: another kernel queued behind it, and a thread that frees memory. */
#include "base/system.h"
#include "base/thread.h"
#include "gpu/copy_context.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define MOST_GPUS 64
#define TRIES 3
#define ROUNDS 16
#define KERNEL_PATIENCE (500 * RY_MS)
/* A round that waits for the kernel's turn on the GPU to end takes over 2 ms. */
#define SLOWEST_ROUND RY_MS
#define SAMPLE_BYTES 64

/* Sets flags[0], waits for flags[1] or for that many nanoseconds, and sets flags[2]. */
static const char waiting_kernel[] =
	".version 7.0\n.target sm_70\n.address_size 64\n"
	".visible .entry wait(.param .u64 flags, .param .u64 patience) {\n"
	".reg .u64 at, end, now; .reg .u32 released; .reg .pred more;\n"
	"ld.param.u64 at, [flags]; ld.param.u64 end, [patience];\n"
	"mov.u64 now, %globaltimer; add.u64 end, end, now;\n"
	"st.volatile.u32 [at], 1; membar.sys;\n"
	"again: ld.volatile.u32 released, [at+4]; mov.u64 now, %globaltimer;\n"
	"setp.eq.u32 more, released, 0; setp.lt.and.u64 more, now, end, more; @more bra again;\n"
	"st.volatile.u32 [at+8], 1; ret; }\n";

/* In pinned memory. */
struct board {
	atomic_uint started, released, ended;
	_Alignas(8) unsigned char up[SAMPLE_BYTES], down[SAMPLE_BYTES];
};

struct trial {
	CUcontext application;
	struct ry_copier *copier;
	struct board *board;
	char *sample; /* on the GPU */
	_Atomic CUresult result;
};

struct ry_copy_calls ry_cu;
__typeof__(ry_cu_batch) ry_cu_batch;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct verdict {
	CUcontext context;
	char reason[RY_GPU_REASON_MAX]; /* if it has failed */
} verdicts[MOST_GPUS];

static CUresult launch_and_free(struct trial *trial, CUfunction kernel, CUstream stream)
{
	uint64_t patience = KERNEL_PATIENCE;
	void *arguments[] = { (void *)&trial->board, &patience };
	CUdeviceptr spare = 0;
	CUresult result = ry_cu.cuMemAlloc_v2(&spare, SAMPLE_BYTES);
	for (int i = 0; i < 2 && !result; i++)
		result = ry_cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
	if (spare)
		ry_cu.cuMemFree_v2(spare);
	CUresult ending = ry_cu.cuStreamSynchronize(stream);
	return result ? result : ending;
}

static void *act_as_application(void *argument)
{
	struct trial *trial = argument;
	CUmodule module = NULL;
	CUstream stream = NULL;
	CUfunction kernel;
	CUstreamCaptureMode mode = ry_context_enter(trial->application);
	CUresult result = ry_cu.cuModuleLoadData(&module, waiting_kernel);
	if (!result)
		result = ry_cu.cuModuleGetFunction(&kernel, module, "wait");
	if (!result)
		result = ry_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
	trial->result = result ? result : launch_and_free(trial, kernel, stream);
	if (stream)
		ry_cu.cuStreamDestroy_v2(stream);
	if (module)
		ry_cu.cuModuleUnload(module);
	ry_context_leave(mode);
	return NULL;
}

/* Uploads an even length, an odd length and two words, and checks them and the bytes in between. */
static bool round_trip(const struct trial *trial, unsigned round)
{
	static const struct {
		size_t offset, length;
	} parts[] = { { 9, 2 }, { 17, 21 } };
	struct board *board = trial->board;
	uint64_t word = UINT64_MAX / 255 * round;
	unsigned char expected[SAMPLE_BYTES];
	memcpy(expected, board->down, SAMPLE_BYTES);
	for (size_t i = 0; i < SAMPLE_BYTES; i++)
		board->up[i] = (unsigned char)(expected[i] + i + 1);
	for (size_t i = 0; i < sizeof(parts) / sizeof(*parts); i++) {
		size_t at = parts[i].offset;
		memcpy(expected + at, board->up + at, parts[i].length);
		ry_copier_copy(trial->copier, RY_UPLOAD, trial->sample + at, board->up + at,
			       parts[i].length, false);
	}
	memcpy(expected, &word, sizeof(word));
	ry_copier_store(trial->copier, trial->sample, word, sizeof(word));
	memcpy(expected + 44, &word, sizeof(uint32_t));
	ry_copier_store(trial->copier, trial->sample + 44, word, sizeof(uint32_t));
	ry_copier_wait(trial->copier, RY_UPLOAD);
	for (size_t step = SAMPLE_BYTES >> round % 3, at = 0; at < SAMPLE_BYTES; at += step)
		ry_copier_copy(trial->copier, RY_DOWNLOAD, board->down + at, trial->sample + at,
			       step, false);
	return !ry_copier_wait(trial->copier, RY_DOWNLOAD) &&
	       !memcmp(expected, board->down, SAMPLE_BYTES);
}

/* These return what went wrong, or NULL. */

static const char *time_rounds(const struct trial *trial)
{
	unsigned slow = 0;
	for (unsigned round = 1; round <= ROUNDS; round++) {
		uint64_t began = ry_now();
		if (!round_trip(trial, round))
			return "copies in a second CUDA context fail, or move the wrong bytes";
		slow += ry_now() - began > SLOWEST_ROUND;
	}
	return trial->board->ended || slow > ROUNDS / 2
		       ? "copies in a second CUDA context wait for the application's kernels"
		       : NULL;
}

static const char *race_a_kernel(struct trial *trial)
{
	struct board *board = trial->board;
	pthread_t application;
	board->started = board->released = board->ended = 0;
	ry_copier_copy(trial->copier, RY_DOWNLOAD, board->down, trial->sample, SAMPLE_BYTES, false);
	ry_copier_wait(trial->copier, RY_DOWNLOAD);
	if (ry_thread_start(&application, "railyard-test", act_as_application, trial))
		return "no thread will start for a test of the GPU's copies";
	while (!board->started && !trial->result)
		ry_sleep(100 * RY_US);
	ry_sleep(2 * RY_MS); /* for the other thread to get as far as it can */
	const char *fault = time_rounds(trial);
	board->released = 1;
	pthread_join(application, NULL);
	return trial->result ? "CUDA cannot run a kernel to test its copies against" : fault;
}

static const char *try_context(struct trial *trial, CUcontext context)
{
	CUdeviceptr sample;
	const char *fault = "CUDA has no memory for a test of its copies";
	CUstreamCaptureMode mode = ry_context_enter(context);
	if (!ry_cu.cuMemAlloc_v2(&sample, SAMPLE_BYTES)) {
		trial->sample = (char *)sample;
		ry_copier_open_in(context, sizeof(struct board), 0, &trial->copier,
				  (void **)&trial->board);
		/* Other work on the GPU or the CPU can spoil a try. */
		for (int i = 0; i < TRIES && trial->copier && fault && !trial->result; i++)
			fault = race_a_kernel(trial);
		ry_copier_close(trial->copier);
		ry_cu.cuMemFree_v2(sample);
	}
	ry_context_leave(mode);
	return fault;
}

static int bind_calls(char reason[static RY_GPU_REASON_MAX])
{
	static const char *const names[] = { RY_COPY_CALLS(RY_CUDA_NAME) NULL };
	char unused[RY_GPU_REASON_MAX];
	ry_cuda_bind((void *)&ry_cu_batch, (const char *const[]){ "cuMemcpyBatchAsync_v2", NULL },
		     false, unused);
	return ry_cuda_bind(&ry_cu, names, false, reason);
}

static void judge(int device, struct verdict *verdict)
{
	struct trial trial = { 0 };
	CUcontext context;
	if (!ry_cu.cuLaunchKernel && bind_calls(verdict->reason))
		return;
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	ry_cu.cuThreadExchangeStreamCaptureMode(&mode);
	CUresult result = ry_cu.cuDevicePrimaryCtxRetain(&trial.application, device);
	if (!result)
		result = ry_cu.cuCtxCreate_v2(&context, CU_CTX_SCHED_SPIN, device);
	const char *fault = "unknown error";
	if (result) {
		ry_cu.cuGetErrorString(result, &fault);
	} else {
		ry_cu.cuCtxPopCurrent_v2(&context);
		fault = try_context(&trial, context);
		if (fault)
			ry_cu.cuCtxDestroy_v2(context);
		else
			verdict->context = context;
	}
	if (!verdict->context)
		(void)snprintf(verdict->reason, RY_GPU_REASON_MAX, "%s%s",
			       result ? "CUDA makes no second context on the GPU: " : "",
			       fault ? fault : "unknown error");
	if (trial.application)
		ry_cu.cuDevicePrimaryCtxRelease_v2(device);
	ry_cu.cuThreadExchangeStreamCaptureMode(&mode);
}

int ry_copier_prove(int device, char reason[static RY_GPU_REASON_MAX])
{
	if (device >= MOST_GPUS) {
		(void)snprintf(reason, RY_GPU_REASON_MAX, "the limit is %d GPUs", MOST_GPUS);
		return -ENODEV;
	}
	struct verdict *verdict = &verdicts[device];
	pthread_mutex_lock(&lock);
	if (!verdict->context && !verdict->reason[0])
		judge(device, verdict);
	pthread_mutex_unlock(&lock);
	memcpy(reason, verdict->reason, RY_GPU_REASON_MAX);
	return verdict->context ? 0 : -EOPNOTSUPP;
}

int ry_copier_open(int device, size_t bytes, unsigned marks, struct ry_copier **out, void **memory)
{
	return ry_copier_open_in(verdicts[device].context, bytes, marks, out, memory);
}
