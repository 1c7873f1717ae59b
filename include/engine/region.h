/* region.h: a registered range of NCCL's memory, shared by all comms that register the same range.
 * Only exact ranges are shared, and only while someone holds them. GPU ranges must also be of
 * the same allocation, since an address may come back after one is unmapped. */
#pragma once

#include "engine/comm.h"
#include "engine/lane.h"

#include <errno.h>

struct ry_region {
	struct ry_map_node by_range;
	struct ry_list link;
	struct ry_engine *engine;
	struct ry_memory memory;
	unsigned holders;
	unsigned uses; /* unfinished messages and buffers in it */
	bool for_sending, for_receiving;
	bool one_key; /* All open incoming lanes know it by this key: */
	uint64_t key;
	struct ry_mr mrs[]; /* by lane number */
};

/* For the engine's own memory, which no comm holds. */
int ry_region_open_for_receiving(struct ry_engine *engine, const struct ry_memory *memory,
				 struct ry_region **out);
void ry_region_close(struct ry_region *region);

/* Gives every region a new key on a lane that has just opened. */
int ry_regions_register_on(struct ry_engine *engine, struct ry_lane *lane);

/* Some NCCL releases never deregister user buffers. */
void ry_regions_release_all(struct ry_comm *comm);

static inline bool ry_region_serves(const struct ry_region *region, const struct ry_comm *comm)
{
	return region && region->engine == comm->engine &&
	       (comm->sends ? region->for_sending : region->for_receiving) &&
	       (region->memory.kind == RY_MEMORY_HOST || comm->has_gpu_memory);
}

RY_RARE void ry_region_complain(const struct ry_comm *comm, const struct ry_region *region,
				const void *data, size_t size);

/* 0 if the comm may move these bytes with this region; else -EDOM, after a warning. */
static inline int ry_region_check(const struct ry_comm *comm, const struct ry_region *region,
				  const void *data, size_t size)
{
	if (RY_UNLIKELY(!size))
		return 0;
	if (RY_LIKELY(ry_region_serves(region, comm))) {
		size_t offset = (uintptr_t)data - (uintptr_t)region->memory.start;
		if (offset < region->memory.length && size <= region->memory.length - offset)
			return 0;
	}
	ry_region_complain(comm, region, data, size);
	return -EDOM;
}

static inline bool ry_region_on_gpu(const struct ry_region *region)
{
	return region && region->memory.kind != RY_MEMORY_HOST;
}

/* How a write or a read names this place in the region. */
static inline uint64_t ry_region_address(const struct ry_region *region, const void *place)
{
	bool by_address = region->engine->config.nics[0]->traits.virtual_addresses;
	return (uintptr_t)place - (by_address ? 0 : (uintptr_t)region->memory.start);
}

static inline struct ry_region *ry_region_use(struct ry_region *region)
{
	region->uses++;
	return region;
}

static inline void ry_region_let_go(struct ry_region **region)
{
	if (*region)
		(*region)->uses--;
	*region = NULL;
}
