/* copier.h for a build without CUDA's headers. No copier opens, so the other calls never come. */
#include "gpu/copier.h"

#include <errno.h>
#include <stdlib.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */

int ry_copier_prove(int device, char reason[static RY_GPU_REASON_MAX])
{
	return ry_gpu_current(reason);
}

int ry_copier_open(int device, size_t bytes, struct ry_copier **out, void **memory)
{
	return -ENOSYS;
}

void ry_copier_close(struct ry_copier *copier)
{
}

#define NEVER(signature) \
	signature \
	{ \
		abort(); \
	}

NEVER(void ry_copier_copy(struct ry_copier *copier, enum ry_copy_direction direction, void *to,
			  const void *from, size_t length, bool may_join))
NEVER(void ry_copier_store(struct ry_copier *copier, void *word, uint64_t value, size_t length))
NEVER(int ry_copier_load(struct ry_copier *copier, void *const *words, uint64_t *values,
			 unsigned count))
NEVER(uint64_t ry_copier_mark(struct ry_copier *copier, enum ry_copy_direction direction))
NEVER(int ry_copier_has_passed(struct ry_copier *copier, enum ry_copy_direction direction,
			       uint64_t mark))
NEVER(int ry_copier_wait(struct ry_copier *copier, enum ry_copy_direction direction))
NEVER(int ry_copier_error(struct ry_copier *copier))
/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */
