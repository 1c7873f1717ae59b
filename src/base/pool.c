/* Maps a pool's slabs, and keeps count of what is reserved. */
#include "base/pool.h"

#include "base/numa.h"
#include "base/numbers.h"
#include "base/speed.h"
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>

#define CACHE_LINE 64

void ry_pool_init(struct ry_pool *pool, size_t object_size)
{
	*pool = (struct ry_pool){ .object_size = ry_round_up(object_size, CACHE_LINE),
				  .numa_node = -1 };
}

void ry_pool_destroy(struct ry_pool *pool)
{
	while (pool->slabs) {
		struct ry_slab *slab = pool->slabs;
		pool->slabs = slab->next;
		ry_unmap_pages(slab->start, (size_t)(slab->end - slab->start));
		free(slab);
	}
}

static int add_slab(struct ry_pool *pool, size_t count)
{
	struct ry_slab *slab = ry_allocate(sizeof(*slab));
	if (!slab)
		return -ENOMEM;
	slab->start = slab->untouched = ry_map_pages(count * pool->object_size);
	if (!slab->start) {
		free(slab);
		return -ENOMEM;
	}
	ry_numa_prefer(slab->start, count * pool->object_size, pool->numa_node);
	slab->end = slab->start + count * pool->object_size;
	struct ry_slab **last = &pool->slabs;
	while (*last)
		last = &(*last)->next;
	*last = slab;
	pool->capacity += count;
	return 0;
}

int ry_pool_reserve(struct ry_pool *pool, size_t count)
{
	if (pool->reserved + count > pool->capacity) {
		/* Growing by half keeps the slabs few. */
		int error = add_slab(pool, ry_max(count, pool->capacity / 2));
		if (error)
			return error;
	}
	pool->reserved += count;
	return 0;
}

void ry_pool_unreserve(struct ry_pool *pool, size_t count)
{
	pool->reserved -= count;
}

int ry_reserve_all(const struct ry_reservation *reservations, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int error = ry_pool_reserve(reservations[i].pool, reservations[i].count);
		if (error) {
			ry_unreserve_all(reservations, i);
			return error;
		}
	}
	return 0;
}

void ry_unreserve_all(const struct ry_reservation *reservations, size_t count)
{
	for (size_t i = 0; i < count; i++)
		ry_pool_unreserve(reservations[i].pool, reservations[i].count);
}

const struct ry_slab *ry_pool_slab_of(const struct ry_pool *pool, const void *object)
{
	const struct ry_slab *slab = pool->slabs;
	while ((uintptr_t)object < (uintptr_t)slab->start ||
	       (uintptr_t)object >= (uintptr_t)slab->end)
		slab = slab->next;
	return slab;
}

RY_COLD void *ry_pool_take_untouched(struct ry_pool *pool)
{
	for (struct ry_slab *slab = pool->slabs; slab; slab = slab->next) {
		if (slab->untouched < slab->end) {
			slab->untouched += pool->object_size;
			return slab->untouched - pool->object_size;
		}
	}
	abort(); /* The caller took more than it reserved. */
}
