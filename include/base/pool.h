/* pool.h: objects of one size, reserved at set-up so that the data path never allocates.
 * A reservation costs address space only: pages are touched when first used, and the object given
 * back last is taken first. Threads: has no lock. */
#pragma once

#include "base/assert.h"
#include "base/speed.h"

#include <stddef.h>

struct ry_slab {
	struct ry_slab *next;
	char *start, *untouched, *end;
	void *attachment; /* the pool's user's */
};

struct ry_pool {
	void *returned; /* linked through each object's first word */
	size_t object_size;
	size_t reserved, capacity;
	size_t taken; /* counted only for assertions */
	struct ry_slab *slabs;
	int numa_node; /* where its pages should be; -1 at first */
};

void ry_pool_init(struct ry_pool *pool, size_t object_size);
void ry_pool_destroy(struct ry_pool *pool);

/* Makes room for `count` more objects to be out at once. Returns 0 or -ENOMEM. */
int ry_pool_reserve(struct ry_pool *pool, size_t count);
void ry_pool_unreserve(struct ry_pool *pool, size_t count);

struct ry_reservation {
	struct ry_pool *pool;
	size_t count;
};

/* All or nothing. */
int ry_reserve_all(const struct ry_reservation *reservations, size_t count);
void ry_unreserve_all(const struct ry_reservation *reservations, size_t count);

const struct ry_slab *ry_pool_slab_of(const struct ry_pool *pool, const void *object);
RY_COLD void *ry_pool_take_untouched(struct ry_pool *pool);

static inline size_t ry_pool_count(struct ry_pool *pool, int change)
{
	return pool->taken += (size_t)change;
}

/* Cannot fail within the reservations made. The object is not cleared. */
__attribute__((returns_nonnull)) static inline void *ry_pool_take(struct ry_pool *pool)
{
	void **object = pool->returned;
	RY_ASSERT(ry_pool_count(pool, 1) <= pool->reserved);
	if (!object)
		return ry_pool_take_untouched(pool);
	pool->returned = *object;
	return object;
}

static inline void ry_pool_give(struct ry_pool *pool, void *object)
{
	RY_ASSERT(ry_pool_count(pool, -1) < pool->capacity);
	*(void **)object = pool->returned;
	pool->returned = object;
}
