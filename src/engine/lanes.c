#include "engine/lanes.h"

#include "base/system.h"
#include "engine/chunks.h"
#include "engine/crew.h"
#include "engine/fetch.h"
#include "engine/receive.h"
#include "engine/region.h"
#include "engine/worker.h"

#include <errno.h>
#include <stdlib.h>

#define IDLE_AFTER (10 * RY_MS)

void ry_lanes_admit_writer(const struct ry_engine *engine, struct ry_lane *lane,
			   const struct ry_address *writer)
{
	if (!engine->config.nics[0]->traits.resolves_writers || lane->outgoing || !lane->endpoint ||
	    !writer->length)
		return;
	uint64_t unused;
	/* If this fails so do that writer's writes, and its deadline tells. */
	(void)ry_lane_resolve(lane, writer, &unused);
}

int ry_lanes_open_one(struct ry_engine *engine, struct ry_lane *lane)
{
	struct ry_endpoint_options options = {
		.role = lane->outgoing ? RY_ROLE_OUT : RY_ROLE_IN,
		.waitable = engine->plan.workers &&
			    (lane->number % engine->lane_count || !engine->plan.keeps_first_lane),
		.quiet = lane->failed,
		.traffic_class = engine->config.traffic_class,
	};
	struct ry_endpoint *endpoint;
	lane->epoch = engine->epoch;
	int error = ry_endpoint_open(engine->config.nics[lane->rail], &options, &endpoint);
	if (error)
		return error;
	ry_lock(&lane->lock);
	lane->endpoint = endpoint;
	ry_unlock(&lane->lock);
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
		for (unsigned i = 0; i < RY_MAX_LANES && !peer->departed; i++)
			ry_lanes_admit_writer(engine, lane, &peer->out_lanes[i].address);
	error = ry_regions_register_on(engine, lane);
	if (error)
		ry_lane_shut(lane);
	else if (lane->worker)
		ry_worker_rescan(lane->worker);
	return error;
}

int ry_lanes_open(struct ry_engine *engine)
{
	unsigned count = engine->config.rail_count * engine->plan.lanes_per_rail;
	engine->in_lanes = ry_allocate(2 * sizeof(struct ry_lane) * count);
	if (!engine->in_lanes)
		return -ENOMEM;
	engine->out_lanes = engine->in_lanes + count;
	engine->lane_count = count;
	engine->crew.width = engine->crew.most_width = engine->plan.lanes_per_rail;
	engine->epoch = RY_FIRST_NUMBER;
	for (unsigned i = 0; i < count; i++) {
		unsigned rail = i / engine->plan.lanes_per_rail;
		size_t max_write = engine->config.nics[rail]->traits.max_write;
		ry_lane_init(&engine->in_lanes[i], i, rail, false, max_write);
		ry_lane_init(&engine->out_lanes[i], count + i, rail, true, max_write);
	}
	int error = 0;
	for (struct ry_lane *lane = engine->in_lanes; lane < engine->out_lanes + count && !error;
	     lane++) {
		lane->epoch = engine->epoch;
		if (ry_lane_on_standby(engine, lane))
			engine->dormant_lanes |= RY_BIT(lane->number);
		else
			error = ry_lanes_open_one(engine, lane);
	}
	return error;
}

void ry_lanes_close(struct ry_engine *engine)
{
	ry_crew_dismiss(engine);
	for (unsigned i = 0; i < 2 * engine->lane_count; i++)
		ry_lane_shut(&engine->in_lanes[i]);
	free(engine->in_lanes);
}

void ry_lanes_collect_arrivals(struct ry_engine *engine, struct ry_lane *lane)
{
	uint32_t immediate;
	while (ry_lane_take_arrival(lane, &immediate)) {
		engine->stirred = true;
		lane->used_at = engine->clock;
		ry_grants_on_arrival(engine, immediate, lane->rail);
	}
}

static void collect_transfers(struct ry_engine *engine, struct ry_lane *lane)
{
	for (struct ry_transfer *transfer = ry_transfer_stack_take(&lane->returned), *next;
	     transfer; transfer = next) {
		next = transfer->next;
		engine->stirred = true;
		if (lane->outgoing)
			ry_chunk_on_return(engine, transfer);
		else
			ry_fetch_on_return(engine, transfer);
	}
}

static void collect(struct ry_engine *engine, struct ry_lane *lane)
{
	if (!lane->worker)
		ry_lane_drive(lane);
	if (!lane->outgoing)
		ry_lanes_collect_arrivals(engine, lane);
	if (!ry_list_empty(&lane->transfers))
		collect_transfers(engine, lane);
}

/* Beside lanes that have workers, the peers may never use the one that NCCL's thread drives.
 * Without immediates nothing shows whether they do. */
static bool lies_idle(const struct ry_engine *engine, const struct ry_lane *lane)
{
	return engine->crew.workers && !lane->worker && engine->plan.immediate &&
	       engine->clock - lane->used_at > IDLE_AFTER;
}

static bool expects_writes(const struct ry_engine *engine, const struct ry_lane *lane,
			   enum ry_lane_choice choice)
{
	return engine->slots.count && !lane->outgoing &&
	       (choice != RY_LANES_LIKELY || !lies_idle(engine, lane));
}

RY_APART RY_FLAT void ry_lanes_collect(struct ry_engine *engine, enum ry_lane_choice choice)
{
	struct ry_lane *end = engine->out_lanes + engine->lane_count;
	for (struct ry_lane *lane = engine->in_lanes; lane < end; lane++)
		if (!ry_list_empty(&lane->transfers) || expects_writes(engine, lane, choice) ||
		    choice == RY_LANES_ALL)
			collect(engine, lane);
}
