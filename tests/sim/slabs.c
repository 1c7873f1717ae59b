/* The pages of the engines' pools. Half of a run would go to the kernel's mapping and clearing of
 * them, so they are kept for the next engine. module.am points base/pool.c here. */
#include "base/numbers.h"
#include "base/pool.h"
#include "sim/world.h"

#include <string.h>

#define JUNK 0xa5
#define JUNK_BYTES 1024

void *sim_map_slab(size_t bytes);
void sim_unmap_slab(void *pages, size_t bytes);
void *sim_take_untouched(struct ry_pool *pool);

static void *kept[64]; /* by size, each linked through its first word */

static unsigned size_class(size_t bytes)
{
	return 64 - __builtin_clzll(bytes);
}

void *sim_map_slab(size_t bytes)
{
	void **slab = kept[size_class(bytes)];
	if (sim.on_allocation)
		return ry_map_pages(bytes);
	if (!slab)
		return ry_map_pages(RY_BIT(size_class(bytes)));
	if (sim_allocation_fails())
		return NULL;
	kept[size_class(bytes)] = *slab;
	sim.mappings++;
	return slab;
}

void sim_unmap_slab(void *pages, size_t bytes)
{
	if (sim.on_allocation) {
		ry_unmap_pages(pages, bytes);
		return;
	}
	*(void **)pages = kept[size_class(bytes)];
	kept[size_class(bytes)] = pages;
	sim.mappings--;
}

/* What an earlier run left in an object must not steer this one. */
void *ry_pool_take_untouched(struct ry_pool *pool)
{
	void *object = sim_take_untouched(pool);
	return sim.on_allocation ? object
				 : memset(object, JUNK, ry_min(pool->object_size, JUNK_BYTES));
}
