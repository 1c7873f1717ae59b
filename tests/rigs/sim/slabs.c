/* The real pools, on pages that are kept for the next engine. Half of a run would otherwise go to
 * the kernel's mapping and clearing of them. */
#include "base/numbers.h"
#include "base/pool.h"
#include "rigs/sim/world.h"

#include <string.h>

#define JUNK 0xa5
#define JUNK_BYTES 1024

static unsigned slabs_out;
static void *kept[64]; /* by size, each linked through its first word */

static unsigned size_class(size_t bytes)
{
	return 64 - __builtin_clzll(bytes);
}

static void *map_slab(size_t bytes)
{
	void **slab = kept[size_class(bytes)];
	if (sim.on_allocation)
		return ry_map_pages(bytes);
	if (sim_allocation_fails())
		return NULL;
	slabs_out++;
	if (!slab)
		return sim_map(RY_BIT(size_class(bytes)));
	kept[size_class(bytes)] = *slab;
	return slab;
}

static void unmap_slab(void *pages, size_t bytes)
{
	if (sim.on_allocation) {
		ry_unmap_pages(pages, bytes);
		return;
	}
	*(void **)pages = kept[size_class(bytes)];
	kept[size_class(bytes)] = pages;
	slabs_out--;
}

unsigned sim_slabs_out(void)
{
	return slabs_out;
}

static void *take_untouched(struct ry_pool *pool);

#define ry_map_pages map_slab
#define ry_unmap_pages unmap_slab
#define ry_pool_take_untouched take_untouched
#include "../../../src/base/pool.c" /* NOLINT(bugprone-suspicious-include) */
#undef ry_pool_take_untouched

/* What an earlier run left in an object must not steer this one. */
void *ry_pool_take_untouched(struct ry_pool *pool)
{
	void *object = take_untouched(pool);
	return sim.on_allocation ? object
				 : memset(object, JUNK, ry_min(pool->object_size, JUNK_BYTES));
}
