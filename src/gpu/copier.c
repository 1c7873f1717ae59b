/* Copies that no kernel can hold up. They are made in a context of our own, since the application's
 * stalls while it frees memory or loads a module. And they keep to the copy engines, since two
 * contexts take turns of milliseconds on the multiprocessors. */
#include "base/numbers.h"
#include "base/system.h"
#include "gpu/copy_context.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_PITCH (1 << 30)
#define MOST_DOWNLOADS 64

struct rows {
	uintptr_t to, from;
	size_t width, count, to_pitch, from_pitch;
};

struct downloads {
	unsigned count;
	CUdeviceptr to[MOST_DOWNLOADS], from[MOST_DOWNLOADS];
	size_t lengths[MOST_DOWNLOADS];
};

struct ry_copier {
	CUcontext context;
	CUresult result; /* the first failure */
	CUstream streams[RY_COPY_DIRECTIONS];
	struct rows upload; /* This and these are held back. */
	struct downloads downloads;
	uint64_t *loaded; /* at the start of the pinned memory */
	unsigned mark_count;
	CUevent marks[];
};

#define LOADED_BYTES 4096 /* What follows starts on a page. */

static int keep(struct ry_copier *copier, CUresult result)
{
	if (!copier->result)
		copier->result = result;
	if (copier->result == CUDA_ERROR_OUT_OF_MEMORY)
		return -ENOMEM;
	return copier->result ? -EIO : 0;
}

int ry_copier_open_in(CUcontext context, size_t bytes, unsigned marks, struct ry_copier **out,
		      void **memory)
{
	struct ry_copier *copier = ry_allocate(sizeof(*copier) + marks * sizeof(CUevent));
	if (!copier)
		return -ENOMEM;
	copier->context = context;
	copier->mark_count = marks;
	CUstreamCaptureMode mode = ry_context_enter(context);
	int error =
		keep(copier, ry_cu.cuMemHostAlloc((void **)&copier->loaded, LOADED_BYTES + bytes,
						  CU_MEMHOSTALLOC_PORTABLE));
	for (int i = 0; i < RY_COPY_DIRECTIONS && !error; i++)
		error = keep(copier,
			     ry_cu.cuStreamCreate(&copier->streams[i], CU_STREAM_NON_BLOCKING));
	for (unsigned i = 0; i < marks && !error; i++)
		error = keep(copier,
			     ry_cu.cuEventCreate(&copier->marks[i], CU_EVENT_DISABLE_TIMING));
	ry_context_leave(mode);
	if (error) {
		ry_copier_close(copier);
		return error;
	}
	*memory = (char *)copier->loaded + LOADED_BYTES;
	*out = copier;
	return 0;
}

void ry_copier_close(struct ry_copier *copier)
{
	if (!copier)
		return;
	CUstreamCaptureMode mode = ry_context_enter(copier->context);
	for (int i = 0; i < RY_COPY_DIRECTIONS && copier->streams[i]; i++) {
		ry_cu.cuStreamSynchronize(copier->streams[i]);
		ry_cu.cuStreamDestroy_v2(copier->streams[i]);
	}
	for (unsigned i = 0; i < copier->mark_count && copier->marks[i]; i++)
		ry_cu.cuEventDestroy_v2(copier->marks[i]);
	if (copier->loaded)
		ry_cu.cuMemFreeHost(copier->loaded);
	ry_context_leave(mode);
	free(copier);
}

static void upload_rows(struct ry_copier *copier, struct rows rows)
{
	const CUDA_MEMCPY2D copy = { .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
				     .srcDevice = rows.from,
				     .srcPitch = rows.from_pitch,
				     .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
				     .dstDevice = rows.to,
				     .dstPitch = rows.to_pitch,
				     .WidthInBytes = rows.width,
				     .Height = rows.count };
	keep(copier, ry_cu.cuMemcpy2DAsync_v2(&copy, copier->streams[RY_UPLOAD]));
}

/* The driver gives a small upload to the multiprocessors, unless it has several rows. So an odd
 * length ends in a pair that overlaps the rest. Only a single byte has to wait for its turn. */
static void upload_one_row(struct ry_copier *copier, struct rows row)
{
	size_t half = row.width / 2, pair = row.width - 2;
	if (!half) {
		upload_rows(copier, (struct rows){ row.to, row.from, 1, 1, 1, 1 });
		return;
	}
	upload_rows(copier, (struct rows){ row.to, row.from, half, 2, half, half });
	if (row.width % 2)
		upload_rows(copier, (struct rows){ row.to + pair, row.from + pair, 1, 2, 1, 1 });
}

static void issue_upload(struct ry_copier *copier)
{
	if (copier->upload.count > 1)
		upload_rows(copier, copier->upload);
	else if (copier->upload.count)
		upload_one_row(copier, copier->upload);
	copier->upload.count = 0;
}

/* A batch costs a third as much. For uploads, it would take the multiprocessors. */
static void issue_downloads(struct ry_copier *copier)
{
	struct downloads *held = &copier->downloads;
	CUstream stream = copier->streams[RY_DOWNLOAD];
#if CUDA_VERSION >= 12080
	CUmemcpyAttributes attributes = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM };
	if (held->count > 2 && ry_cu_batch) {
		keep(copier, ry_cu_batch(held->to, held->from, held->lengths, held->count,
					 &attributes, &(size_t){ 0 }, 1, stream));
		held->count = 0;
	}
#endif
	for (unsigned i = 0; i < held->count; i++)
		keep(copier, ry_cu.cuMemcpyDtoHAsync_v2((void *)held->to[i], held->from[i],
							held->lengths[i], stream));
	held->count = 0;
}

/* Issues what was held back, too. */
static CUstreamCaptureMode enter(struct ry_copier *copier, enum ry_copy_direction direction)
{
	CUstreamCaptureMode mode = ry_context_enter(copier->context);
	if (direction == RY_UPLOAD)
		issue_upload(copier);
	else
		issue_downloads(copier);
	return mode;
}

/* Each call of the driver costs microseconds. Any two copies of one length are rows of one. */
static bool join(struct rows *held, uintptr_t to, uintptr_t from, size_t length)
{
	size_t to_step = to - held->to, from_step = from - held->from;
	if (held->count == 1 && to_step == held->width && from_step == held->width) {
		held->width += length;
		return true;
	}
	if (held->count == 1) {
		held->to_pitch = to_step;
		held->from_pitch = from_step;
	}
	bool joins = length == held->width && ry_min(held->to_pitch, held->from_pitch) >= length &&
		     ry_max(held->to_pitch, held->from_pitch) <= LONGEST_PITCH &&
		     to_step == held->count * held->to_pitch &&
		     from_step == held->count * held->from_pitch;
	held->count += joins;
	return joins;
}

static void hold_download(struct ry_copier *copier, uintptr_t to, uintptr_t from, size_t length,
			  bool may_join)
{
	struct downloads *held = &copier->downloads;
	unsigned last = held->count - 1;
	if (held->count && may_join && to - held->to[last] == held->lengths[last] &&
	    from - held->from[last] == held->lengths[last]) {
		held->lengths[last] += length;
		return;
	}
	if (held->count == MOST_DOWNLOADS)
		ry_context_leave(enter(copier, RY_DOWNLOAD));
	held->to[held->count] = to;
	held->from[held->count] = from;
	held->lengths[held->count++] = length;
}

void ry_copier_copy(struct ry_copier *copier, enum ry_copy_direction direction, void *to,
		    const void *from, size_t length, bool may_join)
{
	struct rows *held = &copier->upload;
	if (direction == RY_DOWNLOAD) {
		hold_download(copier, (uintptr_t)to, (uintptr_t)from, length, may_join);
	} else if (!held->count || !may_join ||
		   !join(held, (uintptr_t)to, (uintptr_t)from, length)) {
		if (held->count)
			ry_context_leave(enter(copier, RY_UPLOAD));
		*held = (struct rows){ (uintptr_t)to, (uintptr_t)from, length, .count = 1 };
	}
}

/* A copy in two rows could tear the word. And after a failed copy, no signal may follow. */
void ry_copier_store(struct ry_copier *copier, void *word, uint64_t value, size_t length)
{
	CUstream stream = copier->streams[RY_UPLOAD];
	CUstreamCaptureMode mode = enter(copier, RY_UPLOAD);
	if (!copier->result)
		keep(copier,
		     length == sizeof(value)
			     ? ry_cu.cuStreamWriteValue64_v2(stream, (uintptr_t)word, value, 0)
			     : ry_cu.cuStreamWriteValue32_v2(stream, (uintptr_t)word, value, 0));
	ry_context_leave(mode);
}

/* The uploads get under way meanwhile. */
int ry_copier_load(struct ry_copier *copier, void *const *words, uint64_t *values, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		hold_download(copier, (uintptr_t)&copier->loaded[i], (uintptr_t)words[i],
			      sizeof(uint64_t), false);
	CUstreamCaptureMode mode = enter(copier, RY_DOWNLOAD);
	issue_upload(copier);
	int error = keep(copier, ry_cu.cuStreamSynchronize(copier->streams[RY_DOWNLOAD]));
	ry_context_leave(mode);
	memcpy(values, copier->loaded, count * sizeof(uint64_t));
	return error;
}

void ry_copier_mark(struct ry_copier *copier, enum ry_copy_direction direction, unsigned mark)
{
	CUstreamCaptureMode mode = enter(copier, direction);
	keep(copier, ry_cu.cuEventRecord(copier->marks[mark], copier->streams[direction]));
	ry_context_leave(mode);
}

int ry_copier_has_passed(struct ry_copier *copier, unsigned mark)
{
	CUstreamCaptureMode mode = ry_context_enter(copier->context);
	CUresult result = ry_cu.cuEventQuery(copier->marks[mark]);
	ry_context_leave(mode);
	int error = keep(copier, result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result);
	return error ? error : result == CUDA_SUCCESS;
}

int ry_copier_wait(struct ry_copier *copier, enum ry_copy_direction direction)
{
	CUstreamCaptureMode mode = enter(copier, direction);
	int error = keep(copier, ry_cu.cuStreamSynchronize(copier->streams[direction]));
	ry_context_leave(mode);
	return error;
}

int ry_copier_error(struct ry_copier *copier)
{
	return keep(copier, CUDA_SUCCESS);
}
