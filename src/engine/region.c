#include "engine/region.h"

#include "base/log.h"
#include "base/system.h"
#include "engine/crew.h"
#include "engine/fence.h"
#include "engine/fetch.h"
#include "engine/outbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct holding {
	struct ry_list link;
	struct ry_region *region;
	unsigned count;
};

static bool needs_registration(const struct ry_region *region, const struct ry_lane *lane)
{
	if (!lane->endpoint || !region->memory.length || region->mrs[lane->number].handle)
		return false;
	if (!lane->outgoing)
		return region->for_receiving;
	return region->for_sending &&
	       (region->engine->config.nics[0]->traits.local_mr || ry_region_on_gpu(region));
}

static int register_on(struct ry_region *region, struct ry_lane *lane, uint64_t wanted_key)
{
	if (!needs_registration(region, lane))
		return 0;
	ry_lock(&lane->lock);
	int error = ry_endpoint_register(lane->endpoint, &region->memory, wanted_key,
					 &region->mrs[lane->number]);
	ry_unlock(&lane->lock);
	region->engine->counters.registrations += !error;
	region->engine->counters.dmabuf_registrations +=
		!error && region->memory.kind == RY_MEMORY_DMABUF;
	if (error || lane->outgoing)
		return error;
	region->key = region->mrs[lane->number].key;
	region->one_key = true;
	for (unsigned i = 0; i < region->engine->lane_count; i++)
		region->one_key &= !region->mrs[i].handle || region->mrs[i].key == region->key;
	return 0;
}

int ry_regions_register_on(struct ry_engine *engine, struct ry_lane *lane)
{
	RY_LIST_EACH (region, &engine->regions, struct ry_region, link) {
		int error = register_on(region, lane, ry_random());
		if (error)
			return error;
	}
	return 0;
}

/* Pinning is dear, so a NIC gets only the direction asked for. A software provider gets both. */
static int register_for(struct ry_region *region, bool sending)
{
	struct ry_engine *engine = region->engine;
	bool both = engine->config.nics[0]->traits.software && !ry_region_on_gpu(region);
	bool was_sending = region->for_sending, was_receiving = region->for_receiving;
	if (sending ? was_sending : was_receiving)
		return 0;
	region->for_sending |= both || sending;
	region->for_receiving |= both || !sending;
	uint64_t key = ry_random();
	int error = 0;
	uint32_t refusing = 0; /* A standby that cannot take the memory is no reason to fail. */
	for (unsigned i = 0; i < 2 * engine->lane_count && !error; i++) {
		int result = register_on(region, &engine->in_lanes[i], key);
		if (result && ry_lane_on_standby(engine, &engine->in_lanes[i]))
			refusing |= RY_BIT(i);
		else
			error = result;
	}
	if (error) {
		region->for_sending = was_sending;
		region->for_receiving = was_receiving;
	} else {
		ry_lanes_fence(engine, refusing & ry_low_bits(engine->lane_count),
			       refusing >> engine->lane_count);
	}
	return error;
}

static bool same_memory(const struct ry_memory *a, const struct ry_memory *b)
{
	if (a->start != b->start || a->length != b->length)
		return false;
	if (a->kind == RY_MEMORY_HOST || b->kind == RY_MEMORY_HOST)
		return a->kind == b->kind;
	return a->identity && a->identity == b->identity && a->device == b->device;
}

static int find_or_make(struct ry_engine *engine, const struct ry_memory *memory,
			struct ry_region **out)
{
	uint64_t key = (uintptr_t)memory->start ^
		       (memory->length + memory->identity) * UINT64_C(0xff51afd7ed558ccd);
	struct ry_region *region = ry_map_find(&engine->regions_by_range, key);
	if (region && same_memory(&region->memory, memory)) {
		*out = region;
		return 0;
	}
	region = ry_allocate(sizeof(*region) + 2 * sizeof(struct ry_mr) * engine->lane_count);
	if (!region)
		return -ENOMEM;
	region->by_range.key = key;
	region->engine = engine;
	region->memory = *memory;
	/* NCCL closes its descriptor at once, and a lane that reopens needs one again. */
	if (memory->kind == RY_MEMORY_DMABUF &&
	    (region->memory.dmabuf_fd = fcntl(memory->dmabuf_fd, F_DUPFD_CLOEXEC, 0)) < 0) {
		int error = errno == EBADF ? -EBADF : -EMFILE;
		free(region);
		return error;
	}
	ry_map_add(&engine->regions_by_range, &region->by_range);
	ry_list_append(&engine->regions, &region->link);
	*out = region;
	return 0;
}

static void abort_if_using(struct ry_comm *comm, const struct ry_region *region)
{
	if (region->uses && ry_comm_uses(comm, region))
		ry_comm_hang_up(comm, RY_FAULT_ABORTED);
}

static void free_if_unheld(struct ry_region *region)
{
	struct ry_engine *engine = region->engine;
	if (region->holders)
		return;
	if (region->uses) /* by a comm that borrowed another's registration */
		RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
			RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
				abort_if_using(comm, region);
	for (unsigned i = 0; i < 2 * engine->lane_count; i++) {
		struct ry_lane *lane = &engine->in_lanes[i];
		if (!region->mrs[i].handle)
			continue;
		ry_lock(&lane->lock);
		ry_endpoint_deregister(lane->endpoint, &region->mrs[i]);
		ry_unlock(&lane->lock);
	}
	ry_map_remove(&engine->regions_by_range, &region->by_range);
	ry_list_remove(&region->link);
	if (region->memory.kind == RY_MEMORY_DMABUF)
		close(region->memory.dmabuf_fd);
	free(region);
}

int ry_region_open_for_receiving(struct ry_engine *engine, const struct ry_memory *memory,
				 struct ry_region **out)
{
	struct ry_region *region;
	int error = find_or_make(engine, memory, &region);
	if (error)
		return error;
	error = register_for(region, false);
	if (error) {
		free_if_unheld(region);
		return error;
	}
	region->holders++;
	*out = region;
	return 0;
}

void ry_region_close(struct ry_region *region)
{
	region->holders--;
	free_if_unheld(region);
}

static struct holding *find_holding(const struct ry_comm *comm, const struct ry_region *region)
{
	RY_LIST_EACH (holding, &comm->holdings, struct holding, link)
		if (holding->region == region)
			return holding;
	return NULL;
}

static int hold(struct ry_comm *comm, struct ry_region *region)
{
	struct holding *holding = find_holding(comm, region);
	if (!holding) {
		holding = ry_allocate(sizeof(*holding));
		if (!holding)
			return -ENOMEM;
		holding->region = region;
		region->holders++;
		ry_list_append(&comm->holdings, &holding->link);
	}
	holding->count++;
	return 0;
}

static void release(struct ry_comm *comm, struct holding *holding)
{
	struct ry_region *region = holding->region;
	ry_list_remove(&holding->link);
	free(holding);
	abort_if_using(comm, region);
	ry_region_close(region);
}

static int explain(int error, const struct ry_memory *memory)
{
	if (error)
		RY_WARN("cannot register %zu bytes: %s. Check ulimit -v and ulimit -n.",
			memory->length, strerror(-error));
	return error;
}

int ry_register(struct ry_comm *comm, const struct ry_memory *memory, struct ry_region **out)
{
	struct ry_engine *engine = comm->engine;
	ry_lock(&engine->lock);
	/* Bulk needs a registration first, so this starts the workers off the data path. */
	ry_crew_hire(engine);
	struct ry_region *region = NULL;
	int error = explain(find_or_make(engine, memory, &region), memory);
	if (!error)
		error = register_for(region, comm->sends);
	if (!error && !comm->sends && ry_region_on_gpu(region))
		error = explain(ry_fetches_prepare(ry_receiver(comm)), memory);
	if (!error)
		error = explain(hold(comm, region), memory);
	if (!error) {
		comm->has_gpu_memory |= ry_region_on_gpu(region);
		*out = region;
	} else if (region) {
		free_if_unheld(region);
	}
	ry_unlock(&engine->lock);
	return error;
}

void ry_deregister(struct ry_comm *comm, struct ry_region *region)
{
	struct ry_engine *engine = comm->engine;
	ry_lock(&engine->lock);
	struct holding *holding = find_holding(comm, region);
	if (!holding)
		RY_WARN("ignoring the release of a registration that this comm does not hold.");
	else if (!--holding->count)
		release(comm, holding);
	ry_outbox_flush(engine);
	ry_unlock(&engine->lock);
}

void ry_regions_release_all(struct ry_comm *comm)
{
	RY_LIST_EACH (holding, &comm->holdings, struct holding, link)
		release(comm, holding);
}

void ry_region_complain(const struct ry_comm *comm, const struct ry_region *region,
			const void *data, size_t size)
{
	const char *verb = comm->sends ? "send" : "receive";
	if (!ry_region_serves(region, comm))
		RY_WARN("cannot %s %zu bytes at %p: they were not registered on this comm.", verb,
			size, data);
	else
		RY_WARN("cannot %s %zu bytes at %p: their registration covers only %zu bytes at %p.",
			verb, size, data, region->memory.length, region->memory.start);
}
