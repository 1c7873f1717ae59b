#include "engine/lanes.h"

#include "base/system.h"
#include "engine/chunks.h"
#include "engine/fetch.h"
#include "engine/plan.h"
#include "engine/receive.h"
#include "engine/region.h"
#include "engine/worker.h"

#include <errno.h>
#include <stdlib.h>

#define REOPEN_AFTER_ABORT (20 * RY_MS)
#define REOPEN_AT_THE_LATEST (400 * RY_MS)
#define REOPEN_AFTER_FAILURE RY_SECOND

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

static int open_lane(struct ry_engine *engine, struct ry_lane *lane)
{
	unsigned rail = lane->number % engine->lane_count / engine->plan.lanes_per_rail;
	struct ry_endpoint_options options = {
		.role = lane->outgoing ? RY_ROLE_OUT : RY_ROLE_IN,
		.waitable = engine->plan.workers,
		.traffic_class = engine->config.traffic_class,
	};
	struct ry_endpoint *endpoint;
	int error = ry_endpoint_open(engine->config.nics[rail], &options, &endpoint);
	if (error)
		return error;
	ry_lock(&lane->lock);
	lane->endpoint = endpoint;
	ry_unlock(&lane->lock);
	lane->epoch = engine->epoch;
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
	engine->width = engine->plan.lanes_per_rail;
	engine->epoch = RY_FIRST_NUMBER;
	for (unsigned i = 0; i < count; i++) {
		size_t max_write =
			engine->config.nics[i / engine->plan.lanes_per_rail]->traits.max_write;
		ry_lane_init(&engine->in_lanes[i], i, false, max_write);
		ry_lane_init(&engine->out_lanes[i], count + i, true, max_write);
	}
	int error = 0;
	for (unsigned i = 0; i < 2 * count && !error; i++)
		error = open_lane(engine, &engine->in_lanes[i]);
	return error;
}

void ry_lanes_close(struct ry_engine *engine)
{
	ry_lanes_unstaff(engine);
	for (unsigned i = 0; i < 2 * engine->lane_count; i++)
		ry_lane_shut(&engine->in_lanes[i]);
	free(engine->in_lanes);
}

/* Peers on this host are ranks that no launcher told us of. */
static struct ry_staffing count_staff(const struct ry_engine *engine)
{
	const struct ry_host *host = &engine->config.host;
	unsigned in_process = 1, on_host = 1;
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link) {
		if (peer->by_token.key != engine->token && !peer->departed &&
		    peer->hello.boot_id == host->boot_id) {
			on_host++;
			in_process += peer->hello.pid == host->pid;
		}
	}
	return ry_plan_staff(&engine->config, in_process, on_host);
}

void ry_lanes_staff(struct ry_engine *engine)
{
	if (engine->lanes_staffed || engine->leaving || !engine->plan.workers ||
	    engine->fenced_in_lanes || engine->fenced_out_lanes)
		return;
	engine->lanes_staffed = true;
	struct ry_staffing staff = count_staff(engine);
	if (ry_endpoint_wait_fd(engine->in_lanes[0].endpoint) < 0)
		staff.per_rank = staff.per_process = 0;
	if (engine->config.settings.lanes == RY_AUTO)
		engine->width =
			ry_clamp(staff.per_rank / engine->config.rail_count, 1, engine->width);
	for (unsigned i = 0; i < engine->lane_count && staff.per_process; i++)
		ry_workers_adopt(&engine->in_lanes[i], &engine->out_lanes[i], staff.per_process,
				 engine->config.settings.spin * RY_US);
}

void ry_lanes_unstaff(struct ry_engine *engine)
{
	for (unsigned i = 0; i < 2 * engine->lane_count; i++)
		ry_workers_release(&engine->in_lanes[i]);
}

static void collect_arrivals(struct ry_engine *engine, struct ry_lane *lane)
{
	uint32_t immediate;
	while (ry_lane_take_arrival(lane, &immediate)) {
		engine->stirred = true;
		ry_grants_on_arrival(engine, immediate, lane->number / engine->plan.lanes_per_rail);
	}
}

static void collect_transfers(struct ry_engine *engine, struct ry_lane *lane)
{
	for (struct ry_transfer *transfer = ry_transfer_stack_take(&lane->returned), *next;
	     transfer; transfer = next) {
		next = transfer->next;
		engine->stirred = true;
		if (!lane->outgoing) {
			ry_fetch_on_return(engine, transfer);
			continue;
		}
		struct ry_peer *peer = ry_chunk_settle(engine, transfer);
		if (!ry_list_empty(&peer->ready_sends))
			ry_chunks_schedule(peer);
	}
}

void ry_lanes_collect(struct ry_engine *engine, bool all)
{
	for (unsigned i = 0; i < 2 * engine->lane_count; i++) {
		struct ry_lane *lane = &engine->in_lanes[i];
		bool has_transfers = !ry_list_empty(&lane->transfers);
		if (!all && !has_transfers && (lane->outgoing || !engine->slots.count))
			continue;
		if (!lane->worker)
			ry_lane_drive(lane);
		if (!lane->outgoing)
			collect_arrivals(engine, lane);
		if (has_transfers)
			collect_transfers(engine, lane);
	}
}

static void fail_everything(struct ry_engine *engine, int error)
{
	struct ry_fault fault = { .kind = RY_FAULT_LANE_LOST, .details = { -error } };
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (comm->unfinished)
				ry_comm_fail(comm, fault);
}

/* Clears the bits of the lanes that opened. */
static int reopen_lanes(struct ry_engine *engine, struct ry_lane *lanes, uint32_t *fenced)
{
	RY_EACH_BIT (i, *fenced) {
		int error = open_lane(engine, &lanes[i]);
		if (error)
			return error;
		*fenced &= ~RY_BIT(i);
	}
	return 0;
}

static void reopen(struct ry_engine *engine)
{
	uint32_t in_lanes = engine->fenced_in_lanes, out_lanes = engine->fenced_out_lanes;
	engine->epoch++;
	int error = reopen_lanes(engine, engine->in_lanes, &engine->fenced_in_lanes);
	if (!error)
		error = reopen_lanes(engine, engine->out_lanes, &engine->fenced_out_lanes);
	if (error) {
		fail_everything(engine, error);
		engine->reopen_at = engine->clock + REOPEN_AFTER_FAILURE;
	}
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link) {
		if (peer->departed)
			continue;
		peer->owed_in_lanes |= in_lanes;
		peer->owed_out_lanes |= out_lanes;
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (in_lanes && !comm->sends)
				ry_grants_renew(ry_receiver(comm));
		ry_chunks_schedule(peer);
	}
	ry_fetches_resume(engine);
}

/* Returns whether any of the lanes was open. */
static bool shut(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes)
{
	in_lanes &= ~engine->fenced_in_lanes;
	out_lanes &= ~engine->fenced_out_lanes;
	if (!in_lanes && !out_lanes)
		return false;
	engine->counters.fences++;
	engine->fenced_in_lanes |= in_lanes;
	engine->fenced_out_lanes |= out_lanes;
	RY_EACH_BIT (i, in_lanes) {
		ry_lane_shut(&engine->in_lanes[i]);
		collect_arrivals(engine, &engine->in_lanes[i]);
		ry_fetches_on_fence(engine, &engine->in_lanes[i]);
	}
	RY_EACH_BIT (i, out_lanes) {
		ry_lane_shut(&engine->out_lanes[i]);
		RY_LIST_EACH (transfer, &engine->out_lanes[i].transfers, struct ry_transfer, link)
			ry_chunk_settle(engine, transfer);
	}
	return true;
}

void ry_lanes_fence(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes)
{
	if (shut(engine, in_lanes, out_lanes) && !engine->leaving)
		reopen(engine);
}

void ry_lanes_fence_for_abort(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes)
{
	if (!engine->fenced_in_lanes && !engine->fenced_out_lanes)
		engine->fenced_at = engine->clock;
	shut(engine, in_lanes, out_lanes);
	/* Reopening registers every region again, so it waits for a run of aborts to end. */
	engine->reopen_at = ry_min(engine->clock + REOPEN_AFTER_ABORT,
				   engine->fenced_at + REOPEN_AT_THE_LATEST);
}

uint32_t ry_lanes_open_since(const struct ry_engine *engine, uint32_t epoch)
{
	uint32_t lanes = 0;
	for (unsigned i = 0; i < engine->lane_count; i++)
		if (!ry_before(epoch, engine->in_lanes[i].epoch))
			lanes |= RY_BIT(i);
	return lanes & ~engine->fenced_in_lanes;
}

static uint32_t broken_lanes(const struct ry_engine *engine, const struct ry_lane *lanes)
{
	uint32_t broken = 0;
	for (unsigned i = 0; i < engine->lane_count; i++)
		if (lanes[i].broken)
			broken |= RY_BIT(i);
	return broken;
}

void ry_lanes_tick(struct ry_engine *engine)
{
	ry_lanes_fence(engine,
		       broken_lanes(engine, engine->in_lanes) | ry_fetches_stuck_lanes(engine),
		       broken_lanes(engine, engine->out_lanes) | ry_chunks_stuck_lanes(engine));
	if ((engine->fenced_in_lanes || engine->fenced_out_lanes) && !engine->leaving &&
	    engine->clock >= engine->reopen_at)
		reopen(engine);
}
