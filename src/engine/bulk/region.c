/* Registers ranges of memory on the lanes. Only exact ranges are shared, and only while someone
 * holds them. GPU ranges must also be of the same allocation, since an address may come back after
 * one is unmapped. */
#include "engine/bulk/private.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define REGIONS_PER_BATCH 512

static bool lacks_registration(const struct ry_region *region, const struct ry_lane *lane)
{
	if (!region->memory.length || region->lanes & RY_BIT(lane->number))
		return false;
	if (!lane->outgoing)
		return region->wanted & RY_FOR_RECEIVING;
	return region->wanted & RY_FOR_SENDING &&
	       (ry_core_traits(region->bulk->core)->local_mr || ry_region_on_gpu(region));
}

static void update_key(struct ry_region *region)
{
	uint32_t lanes = region->lanes & ry_incoming_lanes(region->bulk);
	uint64_t first = lanes ? region->mrs[__builtin_ctz(lanes)].key : 0;
	bool same = true;
	for (unsigned i = 0; i < region->bulk->lane_count; i++) {
		region->keys[i] = lanes & RY_BIT(i) ? region->mrs[i].key : 0;
		same &= !(lanes & RY_BIT(i)) || region->keys[i] == first;
	}
	region->key_count = same ? 1 : region->bulk->lane_count;
	if (same)
		region->keys[0] = first;
}

void ry_regions_update_keys(const struct ry_lane *lane)
{
	RY_LIST_EACH (region, &lane->bulk->regions, struct ry_region, link) {
		if (lane->state != RY_LANE_OPEN)
			region->lanes &= ~RY_BIT(lane->number);
		update_key(region);
	}
}

/* Memory that was freed while registered would keep a lane closed for good. Posts to it are now
 * refused, and whatever takes its address gets a region of its own. */
static bool give_up(struct ry_region *region)
{
	if (region->uses || region->wanted != region->ready)
		return false;
	region->wanted = region->ready = region->allowed = 0;
	if (region->references) {
		ry_map_remove(&region->bulk->regions_by_range, &region->by_range);
		region->by_range.key = (uintptr_t)region;
		ry_map_add(&region->bulk->regions_by_range, &region->by_range);
	}
	return true;
}

/* A release of one of the regions waits for the claim to end. A key of 0 asks for random ones. */
static int register_on(struct ry_lane *lane, struct ry_region **regions, unsigned count,
		       uint64_t key)
{
	const struct ry_engine_config *config = &lane->bulk->core->config;
	unsigned done = 0;
	int error = 0;
	ry_lane_claim(lane);
	for (; done < count && !error; done += !error)
		error = ry_endpoint_register(lane->endpoint, &regions[done]->memory,
					     key ? key : ry_random(),
					     &regions[done]->mrs[lane->number]);
	bool freed = error && config->was_freed && config->was_freed(&regions[done]->memory);
	ry_lane_unclaim(lane);
	if (freed && give_up(regions[done]))
		error = 0;
	lane->bulk->core->counters->registrations += done;
	while (done--) {
		regions[done]->lanes |= RY_BIT(lane->number);
		/* If it was released meanwhile, another thread is clearing its entries. */
		if (regions[done]->references)
			update_key(regions[done]);
	}
	return error;
}

/* In batches, because on a busy host each turn at the engine's lock waits for a CPU. The list may
 * change meanwhile, so the search starts again each time, from where it had got to. */
int ry_regions_register_on(struct ry_lane *lane)
{
	struct ry_list *regions = &lane->bulk->regions;
	for (;;) {
		struct ry_region *batch[REGIONS_PER_BATCH];
		unsigned count = 0;
		while (lane->claimed)
			ry_core_pause(lane->bulk->core);
		RY_LIST_EACH (region, regions, struct ry_region, link) {
			if (lacks_registration(region, lane))
				batch[count++] = region;
			if (count == REGIONS_PER_BATCH)
				break;
		}
		if (!count)
			return 0;
		ry_list_unlink(regions);
		ry_list_append(batch[count - 1]->link.next, regions);
		int error = register_on(lane, batch, count, 0);
		if (error)
			return error;
	}
}

/* A lane that is not open yet finds the region by itself. */
static int register_on_open_lanes(struct ry_region *region)
{
	struct ry_bulk *bulk = region->bulk;
	uint64_t key = ry_random();
	uint32_t refusing = 0;
	RY_EACH_LANE (lane, bulk) {
		while (lane->state == RY_LANE_OPEN && lane->claimed &&
		       lacks_registration(region, lane))
			ry_core_pause(bulk->core);
		if (lane->state != RY_LANE_OPEN || !lacks_registration(region, lane))
			continue;
		int error = register_on(lane, &region, 1, key);
		if (error && !ry_lane_on_standby(lane))
			return error;
		if (error)
			refusing |= RY_BIT(lane->number);
	}
	/* A standby that cannot take the memory is no reason to fail, but must not be used. */
	ry_lanes_reset(bulk, refusing);
	return 0;
}

int ry_region_register(struct ry_region *region, enum ry_direction direction)
{
	struct ry_core *core = region->bulk->core;
	while (region->wanted != region->ready && !(region->ready & direction))
		ry_core_pause(core);
	if (region->ready & direction)
		return 0;
	/* Pinning is costly, so a NIC gets only the direction asked for. */
	bool both = ry_core_traits(core)->software && !ry_region_on_gpu(region);
	region->wanted |= both ? RY_FOR_SENDING | RY_FOR_RECEIVING : direction;
	int error = register_on_open_lanes(region);
	if (error)
		region->wanted = region->ready;
	else
		region->ready = region->wanted;
	region->allowed =
		region->ready * (ry_region_on_gpu(region) ? RY_SEND_FROM_GPU : RY_SEND_FROM_HOST);
	return error;
}

int ry_region_get(struct ry_bulk *bulk, const struct ry_memory *memory, struct ry_region **out)
{
	uint64_t key = ry_memory_hash(memory);
	struct ry_region *region = ry_map_find(&bulk->regions_by_range, key);
	if (region && ry_memory_is_same(&region->memory, memory)) {
		region->references++;
		*out = region;
		return 0;
	}
	region = ry_allocate(sizeof(*region) + 2 * sizeof(struct ry_mr) * bulk->lane_count);
	if (!region)
		return -ENOMEM;
	region->by_range.key = key;
	region->bulk = bulk;
	region->core = bulk->core;
	region->memory = *memory;
	region->references = region->key_count = 1;
	/* NCCL closes its descriptor at once, and a lane that reopens needs one again. */
	if (memory->kind == RY_MEMORY_DMABUF &&
	    (region->memory.dmabuf_fd = fcntl(memory->dmabuf_fd, F_DUPFD_CLOEXEC, 0)) < 0) {
		int error = errno == EBADF ? -EBADF : -EMFILE;
		free(region);
		return error;
	}
	ry_map_add(&bulk->regions_by_range, &region->by_range);
	ry_list_append(&bulk->regions, &region->link);
	*out = region;
	return 0;
}

void ry_region_put(struct ry_region *region)
{
	struct ry_bulk *bulk = region->bulk;
	if (--region->references)
		return;
	RY_ASSERT(!region->uses);
	ry_map_remove(&bulk->regions_by_range, &region->by_range);
	ry_list_remove(&region->link);
	RY_EACH_LANE (lane, bulk) {
		/* A closing lane may still touch the memory, and has yet to clear its entry. */
		while (lane->claimed || lane->state == RY_LANE_CLOSING) {
			lane->awaited |= lane->state == RY_LANE_CLOSING;
			ry_core_pause(bulk->core);
		}
		if (!region->mrs[lane->number].handle)
			continue;
		ry_lane_claim(lane);
		ry_endpoint_deregister(lane->endpoint, &region->mrs[lane->number]);
		ry_lane_unclaim(lane);
	}
	if (region->memory.kind == RY_MEMORY_DMABUF)
		close(region->memory.dmabuf_fd);
	free(region);
}

bool ry_region_is_shared(const struct ry_region *region)
{
	return region->references > 1;
}

bool ry_region_serves(const struct ry_region *region, const struct ry_core *core, unsigned uses)
{
	return region && region->core == core && region->allowed & uses;
}

bool ry_region_on_gpu(const struct ry_region *region)
{
	return region && region->memory.kind != RY_MEMORY_HOST;
}

const struct ry_memory *ry_region_memory(const struct ry_region *region)
{
	return &region->memory;
}

struct ry_region *ry_region_use(struct ry_region *region)
{
	region->uses++;
	return region;
}

void ry_region_let_go(struct ry_region **region)
{
	if (*region)
		(*region)->uses--;
	*region = NULL;
}

bool ry_region_in_use(const struct ry_region *region)
{
	return region->uses;
}
