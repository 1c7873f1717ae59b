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
	struct ry_copy_method method; /* without a context, if it has failed */
	char reason[RY_GPU_REASON_MAX];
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

static void upload(const struct trial *trial, unsigned char *expected, size_t at, size_t length)
{
	memcpy(expected + at, trial->board->up + at, length);
	ry_copier_copy(trial->copier, RY_UPLOAD, trial->sample + at, trial->board->up + at, length,
		       false);
}

static bool await_mark(const struct trial *trial, enum ry_copy_direction direction)
{
	uint64_t mark = ry_copier_mark(trial->copier, direction);
	return !ry_copier_wait(trial->copier, direction) &&
	       ry_copier_has_passed(trial->copier, direction, mark) > 0;
}

/* Uploads an even and an odd length together, then a word, another odd length and a shorter word.
 * Checks them and the bytes in between. */
static bool round_trip(const struct trial *trial, unsigned round)
{
	struct board *board = trial->board;
	uint64_t word = UINT64_MAX / 255 * round;
	unsigned char expected[SAMPLE_BYTES];
	memcpy(expected, board->down, SAMPLE_BYTES);
	for (size_t i = 0; i < SAMPLE_BYTES; i++)
		board->up[i] = (unsigned char)(expected[i] + i + 1);
	upload(trial, expected, 9, 2);
	upload(trial, expected, 17, 21);
	memcpy(expected, &word, sizeof(word));
	ry_copier_store(trial->copier, trial->sample, word, sizeof(word));
	upload(trial, expected, 51, 5);
	memcpy(expected + 44, &word, sizeof(uint32_t));
	ry_copier_store(trial->copier, trial->sample + 44, word, sizeof(uint32_t));
	if (!await_mark(trial, RY_UPLOAD))
		return false;
	for (size_t step = SAMPLE_BYTES >> round % 3, at = 0; at < SAMPLE_BYTES; at += step)
		ry_copier_copy(trial->copier, RY_DOWNLOAD, board->down + at, trial->sample + at,
			       step, false);
	return await_mark(trial, RY_DOWNLOAD) && !memcmp(expected, board->down, SAMPLE_BYTES);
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

static const char *try_method(CUcontext application, const struct ry_copy_method *method)
{
	struct trial trial = { .application = application };
	CUdeviceptr sample;
	const char *fault = "CUDA has no suitable memory for a test of its copies";
	CUstreamCaptureMode mode = ry_context_enter(method->context);
	if (!ry_cu.cuMemAlloc_v2(&sample, SAMPLE_BYTES)) {
		trial.sample = (char *)sample;
		ry_copier_open_for(method, sizeof(struct board), &trial.copier,
				   (void **)&trial.board);
		/* Other work on the GPU or the CPU can spoil a try. */
		for (int i = 0; i < TRIES && trial.copier && fault && !trial.result; i++)
			fault = race_a_kernel(&trial);
		ry_copier_close(trial.copier);
		ry_cu.cuMemFree_v2(sample);
	}
	ry_context_leave(mode);
	return fault;
}

static void choose_method(CUcontext application, struct verdict *verdict)
{
	struct ry_copy_method *method = &verdict->method;
	method->batches_uploads = true;
	const char *slow = !RY_BUILT_FOR_BATCHES ? "Railyard was built with a CUDA before 12.8"
			   : ry_cu_batch	 ? try_method(application, method)
						 : "the driver is for a CUDA before 13";
	method->batches_uploads = !slow;
	const char *fault = slow ? try_method(application, method) : NULL;
	if (slow)
		(void)snprintf(verdict->reason, RY_GPU_REASON_MAX, "%s", fault ? fault : slow);
	if (fault) {
		ry_cu.cuCtxDestroy_v2(method->context);
		method->context = NULL;
	}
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
	CUcontext application = NULL, context;
	if (!ry_cu.cuLaunchKernel && bind_calls(verdict->reason))
		return;
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	ry_cu.cuThreadExchangeStreamCaptureMode(&mode);
	CUresult result = ry_cu.cuDevicePrimaryCtxRetain(&application, device);
	if (!result)
		result = ry_cu.cuCtxCreate_v2(&context, CU_CTX_SCHED_SPIN, device);
	if (result) {
		const char *text = NULL;
		ry_cu.cuGetErrorString(result, &text);
		(void)snprintf(verdict->reason, RY_GPU_REASON_MAX,
			       "CUDA makes no second context on the GPU: %s",
			       text ? text : "unknown error");
	} else {
		ry_cu.cuCtxPopCurrent_v2(&context);
		verdict->method = (struct ry_copy_method){ .device = device, .context = context };
		choose_method(application, verdict);
	}
	if (application)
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
	if (!verdict->method.context && !verdict->reason[0])
		judge(device, verdict);
	pthread_mutex_unlock(&lock);
	memcpy(reason, verdict->reason, RY_GPU_REASON_MAX);
	return verdict->method.context ? 0 : -EOPNOTSUPP;
}

/* Memory that is mapped twice must come from the GPU's NUMA node, which may be full by now. */
int ry_copier_open(int device, size_t bytes, struct ry_copier **out, void **memory)
{
	struct ry_copy_method method = verdicts[device].method;
	int error = ry_copier_open_for(&method, bytes, out, memory);
	if (!error || !method.batches_uploads)
		return error;
	method.batches_uploads = false;
	return ry_copier_open_for(&method, bytes, out, memory);
}
