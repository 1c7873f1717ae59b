/* Copies that no kernel can hold up. They are made in a context of our own, since the application's
 * stalls while it frees memory or loads a module. And they keep to the copy engines, since two
 * contexts take turns of milliseconds on the multiprocessors. */
#include "base/numbers.h"
#include "base/system.h"
#include "gpu/copy_context.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_PITCH (1 << 30)
#define MOST_HELD 64
#define QUERY_INTERVAL (200 * RY_US)

struct rows {
	uintptr_t to, from;
	size_t width, count, to_pitch, from_pitch;
};

struct copy_queue {
	CUstream handle;
	uint64_t marks, query_at;
	/* The copies that are held back */
	unsigned count;
	CUdeviceptr to[MOST_HELD], from[MOST_HELD];
	size_t lengths[MOST_HELD];
	bool may_join[MOST_HELD];
};

/* What the GPU writes for us, at the start of the pinned memory. */
struct mailbox {
	uint64_t loaded[RY_MOST_LOADS];
	_Atomic uint64_t passed[RY_COPY_DIRECTIONS];
};
#define MAILBOX_BYTES 4096 /* What follows starts on a page. */

struct ry_copier {
	CUcontext context;
	CUresult result; /* the first failure */
	struct ry_pinned pinned;
	struct mailbox *mailbox;
	struct copy_queue streams[RY_COPY_DIRECTIONS];
};

static int keep(struct ry_copier *copier, CUresult result)
{
	if (!copier->result)
		copier->result = result;
	if (copier->result == CUDA_ERROR_OUT_OF_MEMORY)
		return -ENOMEM;
	return copier->result ? -EIO : 0;
}

int ry_copier_open_for(const struct ry_copy_method *method, size_t bytes, struct ry_copier **out,
		       void **memory)
{
	struct ry_copier *copier = ry_allocate(sizeof(*copier));
	if (!copier)
		return -ENOMEM;
	copier->context = method->context;
	CUstreamCaptureMode mode = ry_context_enter(copier->context);
	int error = keep(copier, ry_pinned_open(method->device, MAILBOX_BYTES + bytes,
						method->batches_uploads, &copier->pinned));
	for (int i = 0; i < RY_COPY_DIRECTIONS && !error; i++)
		error = keep(copier, ry_cu.cuStreamCreate(&copier->streams[i].handle,
							  CU_STREAM_NON_BLOCKING));
	ry_context_leave(mode);
	if (error) {
		ry_copier_close(copier);
		return error;
	}
	copier->mailbox = memset(copier->pinned.start, 0, sizeof(struct mailbox));
	*memory = (char *)copier->pinned.start + MAILBOX_BYTES;
	*out = copier;
	return 0;
}

void ry_copier_close(struct ry_copier *copier)
{
	if (!copier)
		return;
	CUstreamCaptureMode mode = ry_context_enter(copier->context);
	for (int i = 0; i < RY_COPY_DIRECTIONS && copier->streams[i].handle; i++) {
		ry_cu.cuStreamSynchronize(copier->streams[i].handle);
		ry_cu.cuStreamDestroy_v2(copier->streams[i].handle);
	}
	ry_pinned_close(&copier->pinned);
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
	keep(copier, ry_cu.cuMemcpy2DAsync_v2(&copy, copier->streams[RY_UPLOAD].handle));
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

/* Each call of the driver costs microseconds. Any two copies of one length are rows of one. */
static bool join(struct rows *rows, uintptr_t to, uintptr_t from, size_t length)
{
	size_t to_step = to - rows->to, from_step = from - rows->from;
	if (rows->count == 1) {
		rows->to_pitch = to_step;
		rows->from_pitch = from_step;
	}
	bool joins = length == rows->width && ry_min(rows->to_pitch, rows->from_pitch) >= length &&
		     ry_max(rows->to_pitch, rows->from_pitch) <= LONGEST_PITCH &&
		     to_step == rows->count * rows->to_pitch &&
		     from_step == rows->count * rows->from_pitch;
	rows->count += joins;
	return joins;
}

static void upload_in_rows(struct ry_copier *copier, const struct copy_queue *held)
{
	for (unsigned i = 0; i < held->count;) {
		struct rows rows = { held->to[i], held->from[i], held->lengths[i], .count = 1 };
		do
			i++;
		while (i < held->count && held->may_join[i] &&
		       join(&rows, held->to[i], held->from[i], held->lengths[i]));
		(rows.count > 1 ? upload_rows : upload_one_row)(copier, rows);
	}
}

/* A batch costs a third as much, on the CPU and on the GPU. Returns whether the driver has them. */
static bool issue_batch(struct ry_copier *copier, struct copy_queue *held)
{
#if RY_BUILT_FOR_BATCHES
	CUmemcpyAttributes attributes = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM };
	if (ry_cu_batch)
		keep(copier, ry_cu_batch(held->to, held->from, held->lengths, held->count,
					 &attributes, &(size_t){ 0 }, 1, held->handle));
	return ry_cu_batch;
#else
	return (void)copier, (void)held, false;
#endif
}

/* A batch of one is an ordinary upload. */
static void issue_uploads(struct ry_copier *copier)
{
	struct copy_queue *held = &copier->streams[RY_UPLOAD];
	if (held->count > 1 && copier->pinned.to_alias) {
		for (unsigned i = 0; i < held->count; i++)
			held->from[i] += copier->pinned.to_alias;
		issue_batch(copier, held);
	} else {
		upload_in_rows(copier, held);
	}
	held->count = 0;
}

static void issue_downloads(struct ry_copier *copier)
{
	struct copy_queue *held = &copier->streams[RY_DOWNLOAD];
	if (held->count < 2 || !issue_batch(copier, held))
		for (unsigned i = 0; i < held->count; i++)
			keep(copier, ry_cu.cuMemcpyDtoHAsync_v2((void *)held->to[i], held->from[i],
								held->lengths[i], held->handle));
	held->count = 0;
}

/* Issues what was held back, too. */
static CUstreamCaptureMode enter(struct ry_copier *copier, enum ry_copy_direction direction)
{
	CUstreamCaptureMode mode = ry_context_enter(copier->context);
	if (direction == RY_UPLOAD)
		issue_uploads(copier);
	else
		issue_downloads(copier);
	return mode;
}

/* The copies of a batch keep no order. */
static bool overwrites(const struct copy_queue *held, uintptr_t to, size_t length)
{
	bool overlaps = false;
	for (unsigned i = 0; i < held->count; i++)
		overlaps |= to < held->to[i] + held->lengths[i] && held->to[i] < to + length;
	return overlaps;
}

void ry_copier_copy(struct ry_copier *copier, enum ry_copy_direction direction, void *to,
		    const void *from, size_t length, bool may_join)
{
	struct copy_queue *held = &copier->streams[direction];
	if (held->count == MOST_HELD ||
	    (direction == RY_UPLOAD && overwrites(held, (uintptr_t)to, length)))
		ry_context_leave(enter(copier, direction));
	unsigned last = held->count - 1;
	if (held->count && may_join && (uintptr_t)to - held->to[last] == held->lengths[last] &&
	    (uintptr_t)from - held->from[last] == held->lengths[last]) {
		held->lengths[last] += length;
		return;
	}
	held->to[held->count] = (uintptr_t)to;
	held->from[held->count] = (uintptr_t)from;
	held->lengths[held->count] = length;
	held->may_join[held->count++] = may_join;
}

/* After a failed copy, neither a signal nor a mark may follow. */
static void store(struct ry_copier *copier, enum ry_copy_direction direction, uintptr_t word,
		  uint64_t value, size_t length)
{
	CUstream stream = copier->streams[direction].handle;
	CUstreamCaptureMode mode = enter(copier, direction);
	if (!copier->result)
		keep(copier, length == sizeof(value)
				     ? ry_cu.cuStreamWriteValue64_v2(stream, word, value, 0)
				     : ry_cu.cuStreamWriteValue32_v2(stream, word, value, 0));
	ry_context_leave(mode);
}

/* A copy in two rows could tear the word. */
void ry_copier_store(struct ry_copier *copier, void *word, uint64_t value, size_t length)
{
	store(copier, RY_UPLOAD, (uintptr_t)word, value, length);
}

/* The uploads get under way meanwhile. */
int ry_copier_load(struct ry_copier *copier, void *const *words, uint64_t *values, unsigned count)
{
	uint64_t *loaded = copier->mailbox->loaded;
	for (unsigned i = 0; i < count; i++)
		ry_copier_copy(copier, RY_DOWNLOAD, &loaded[i], words[i], sizeof(*loaded), false);
	CUstreamCaptureMode mode = enter(copier, RY_DOWNLOAD);
	issue_uploads(copier);
	int error = keep(copier, ry_cu.cuStreamSynchronize(copier->streams[RY_DOWNLOAD].handle));
	ry_context_leave(mode);
	memcpy(values, loaded, count * sizeof(*loaded));
	return error;
}

/* Not an event: asking about one takes up to 10 us, and the driver's lock. */
uint64_t ry_copier_mark(struct ry_copier *copier, enum ry_copy_direction direction)
{
	struct copy_queue *stream = &copier->streams[direction];
	store(copier, direction, (uintptr_t)&copier->mailbox->passed[direction], ++stream->marks,
	      sizeof(stream->marks));
	stream->query_at = ry_now() + QUERY_INTERVAL;
	return stream->marks;
}

/* Only the driver knows that a stream has failed. */
int ry_copier_has_passed(struct ry_copier *copier, enum ry_copy_direction direction, uint64_t mark)
{
	struct copy_queue *stream = &copier->streams[direction];
	const _Atomic uint64_t *passed = &copier->mailbox->passed[direction];
	if (*passed < mark && ry_now() > stream->query_at) {
		CUstreamCaptureMode mode = ry_context_enter(copier->context);
		CUresult result = ry_cu.cuStreamQuery(stream->handle);
		ry_context_leave(mode);
		keep(copier, result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result);
		stream->query_at = ry_now() + QUERY_INTERVAL;
	}
	int error = ry_copier_error(copier);
	return error ? error : *passed >= mark;
}

int ry_copier_wait(struct ry_copier *copier, enum ry_copy_direction direction)
{
	CUstreamCaptureMode mode = enter(copier, direction);
	int error = keep(copier, ry_cu.cuStreamSynchronize(copier->streams[direction].handle));
	ry_context_leave(mode);
	return error;
}

int ry_copier_error(struct ry_copier *copier)
{
	return keep(copier, CUDA_SUCCESS);
}
