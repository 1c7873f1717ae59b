/* copier.h: moves bytes between pinned host memory and a GPU while its kernels wait for them.
 * Uploads and stores happen in order. Downloads and loads keep no order with them.
 * Threads: one at a time for each copier.
 * Errors:  0 or -errno. The first error of a call that returns nothing stays, and is returned by
 *          every later call that can. Nothing here logs. */
#pragma once

#include "gpu/gpu.h"

struct ry_copier;

enum ry_copy_direction {
	RY_DOWNLOAD,
	RY_UPLOAD,
	RY_COPY_DIRECTIONS,
};

/* Makes this GPU's context for copies, and shows that they get past a waiting kernel. Only the
 * first call for each GPU does anything; the context stays. After success, the reason is empty or
 * says why scattered uploads are slow. */
int ry_copier_prove(int device, char reason[static RY_GPU_REASON_MAX]);

/* For a GPU that has passed. `memory` gets that many pinned bytes, which last as long as it does.
 */
int ry_copier_open(int device, size_t bytes, struct ry_copier **out, void **memory);
void ry_copier_close(struct ry_copier *copier); /* Takes NULL, and waits for its copies. */

/* Between a GPU and the copier's own memory. A copy is held back until another kind of call for its
 * direction, since the next copy may become one with it. That must be told whether it is within the
 * same allocation. */
void ry_copier_copy(struct ry_copier *copier, enum ry_copy_direction direction, void *to,
		    const void *from, size_t length, bool may_join);
/* An aligned word of 4 or 8 bytes, which kernels see whole. */
void ry_copier_store(struct ry_copier *copier, void *word, uint64_t value, size_t length);
#define RY_MOST_LOADS 64
/* Waits for them. */
int ry_copier_load(struct ry_copier *copier, void *const *words, uint64_t *values, unsigned count);

/* Puts a mark behind the copies so far, and returns its number, which is not 0. */
uint64_t ry_copier_mark(struct ry_copier *copier, enum ry_copy_direction direction);
/* 1 if they are done, else 0 or -errno. Cheap enough for every pass. */
int ry_copier_has_passed(struct ry_copier *copier, enum ry_copy_direction direction, uint64_t mark);
int ry_copier_wait(struct ry_copier *copier, enum ry_copy_direction direction);
int ry_copier_error(struct ry_copier *copier);
