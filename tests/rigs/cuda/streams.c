/* The fake driver's streams. Work happens as late as it may, so that a missing synchronization
 * shows: a query goes as far as the next store, and a stream that fills does its oldest. */
#include "rigs/cuda/driver.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define DEPTH 1024
#define LARGEST_SMALL_UPLOAD 24576
#define TURN_US 2500

struct step {
	char *to;
	const char *from; /* NULL for a store, which has a width only if that is 4 */
	size_t width, rows, to_pitch, from_pitch;
	uint64_t value;
	bool takes_turns;
};

struct CUstream_st {
	uint64_t queued, done;
	atomic_uint *kernel_flags;
	struct step steps[DEPTH];
};

static atomic_int waiting_kernels, upload_calls;
static atomic_bool has_failed;

static void require_second_context(void)
{
	if (fake_in_second_context())
		return;
	(void)fputs("fake CUDA: that call is forbidden in a primary context\n", stderr);
	abort();
}

static void run(const struct step *step)
{
	const char *turns = waiting_kernels ? getenv("FAKE_CUDA_TAKES_TURNS") : NULL;
	if ((waiting_kernels && step->takes_turns) || (turns && strcmp(turns, "batches") != 0))
		usleep(TURN_US);
	if (has_failed)
		return;
	if (!step->from && step->width)
		atomic_store((_Atomic uint32_t *)(void *)step->to, step->value);
	else if (!step->from)
		atomic_store((_Atomic uint64_t *)(void *)step->to, step->value);
	for (size_t row = 0; step->from && row < step->rows; row++)
		memcpy(step->to + row * step->to_pitch, step->from + row * step->from_pitch,
		       step->width);
}

static void run_oldest(CUstream stream)
{
	run(&stream->steps[stream->done++ % DEPTH]);
}

static CUresult queue(CUstream stream, struct step step, bool is_valid)
{
	if (!is_valid)
		return CUDA_ERROR_INVALID_VALUE;
	if (!stream) {
		run(&step);
		return CUDA_SUCCESS;
	}
	if (stream->queued - stream->done == DEPTH)
		run_oldest(stream);
	stream->steps[stream->queued++ % DEPTH] = step;
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	(void)flags;
	CUdevice device;
	if (cuCtxGetDevice(&device))
		return cuCtxGetDevice(&device);
	*stream = calloc(1, sizeof(**stream));
	return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	while (stream && stream->done < stream->queued)
		run_oldest(stream);
	if (stream && stream->kernel_flags) {
		while (!stream->kernel_flags[1])
			usleep(100);
		stream->kernel_flags[2] = 1;
		stream->kernel_flags = NULL;
		waiting_kernels--;
	}
	return has_failed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	require_second_context();
	for (bool copies = true; copies && stream->done < stream->queued; run_oldest(stream))
		copies = stream->steps[stream->done % DEPTH].from;
	if (has_failed)
		return CUDA_ERROR_ILLEGAL_ADDRESS;
	return stream->done < stream->queued ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

void fake_cuda_fault(void)
{
	has_failed = true;
}

int fake_cuda_upload_calls(void)
{
	return upload_calls;
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	cuStreamSynchronize(stream);
	free(stream);
	return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
	struct step step = { fake_hidden_bytes(to, bytes), from, bytes, .rows = 1 };
	return queue(stream, step, step.to && from);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
	struct step step = { to, fake_hidden_bytes(from, bytes), bytes, .rows = 1 };
	return queue(stream, step, to && step.from);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes)
{
	return cuMemcpyHtoDAsync_v2(to, from, bytes, NULL);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes)
{
	return cuMemcpyDtoHAsync_v2(to, from, bytes, NULL);
}

/* As in the real driver, all rows must be in one allocation. */
static char *rows_at(const struct fake_2d_side *side, const CUDA_MEMCPY2D *copy)
{
	if (side->pitch < copy->width)
		return NULL;
	if (!fake_cuda_bytes((void *)side->device))
		return (char *)side->device;
	return fake_hidden_bytes(side->device, (copy->height - 1) * side->pitch + copy->width);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream)
{
	require_second_context();
	struct step step = {
		rows_at(&copy->to, copy), rows_at(&copy->from, copy),	 copy->width, copy->height,
		copy->to.pitch,		  .from_pitch = copy->from.pitch
	};
	step.takes_turns = step.rows == 1 && step.width <= LARGEST_SMALL_UPLOAD;
	upload_calls++;
	return queue(stream, step, step.to && step.from);
}

static CUresult upload_in_batch(CUdeviceptr to, CUdeviceptr from, size_t bytes, bool is_alone,
				CUstream stream)
{
	const char *aliased = fake_aliased_bytes(from);
	struct step step = { fake_hidden_bytes(to, bytes), aliased ? aliased : (char *)from, bytes,
			     .rows = 1 };
	step.takes_turns = getenv("FAKE_CUDA_TAKES_TURNS") ||
			   (bytes <= LARGEST_SMALL_UPLOAD && (!aliased || is_alone));
	return queue(stream, step, step.to);
}

/* Its copies keep no order, so these go backwards. */
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *lengths, size_t count,
			       void *attributes, size_t *first_with_each, size_t attribute_count,
			       CUstream stream)
{
	require_second_context();
	CUresult result = attributes && attribute_count == 1 && !*first_with_each
				  ? CUDA_SUCCESS
				  : CUDA_ERROR_INVALID_VALUE;
	bool uploads = fake_cuda_bytes((void *)*to);
	upload_calls += uploads;
	for (size_t i = count; i-- && !result;)
		result = uploads ? upload_in_batch(to[i], from[i], lengths[i], count == 1, stream)
				 : cuMemcpyDtoHAsync_v2((void *)to[i], from[i], lengths[i], stream);
	return result;
}

CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr to, unsigned long long value,
				 unsigned flags)
{
	require_second_context();
	struct step step = { fake_cuda_bytes((void *)to) ? fake_hidden_bytes(to, sizeof(value))
							 : (char *)to,
			     .value = value };
	return queue(stream, step, step.to && to % sizeof(value) == 0 && !flags);
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr to, unsigned value, unsigned flags)
{
	require_second_context();
	struct step step = { fake_hidden_bytes(to, sizeof(value)), .width = sizeof(value),
			     .value = value };
	return queue(stream, step, step.to && to % sizeof(value) == 0 && !flags);
}

CUresult cuModuleLoadData(void **module, const void *text)
{
	*module = (void *)text;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(void *module)
{
	return module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetFunction(void **function, void *module, const char *name)
{
	*function = strstr(module, name);
	return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
			unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
			CUstream stream, void **arguments, void **extra)
{
	if (!function || grid_x * grid_y * grid_z * block_x * block_y * block_z != 1 ||
	    shared_bytes || extra)
		return CUDA_ERROR_INVALID_VALUE;
	waiting_kernels += !stream->kernel_flags;
	stream->kernel_flags = *(atomic_uint **)arguments[0];
	stream->kernel_flags[0] = 1;
	return CUDA_SUCCESS;
}

FAKE_CUDA_FORBID(cuEventCreate)
FAKE_CUDA_FORBID(cuEventDestroy_v2)
FAKE_CUDA_FORBID(cuEventQuery)
FAKE_CUDA_FORBID(cuEventRecord)
FAKE_CUDA_FORBID(cuEventSynchronize)
FAKE_CUDA_FORBID(cuMemcpyDtoDAsync_v2)
