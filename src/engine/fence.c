#include "engine/fence.h"

#include "base/system.h"
#include "engine/chunks.h"
#include "engine/crew.h"
#include "engine/fetch.h"
#include "engine/outbox.h"
#include "engine/receive.h"

#define REOPEN_AFTER_ABORT (45 * RY_MS)
#define REOPEN_AT_THE_LATEST (400 * RY_MS)
#define REVIVE_EVERY RY_SECOND
#define REVIVE_WITH_NONE_EVERY (200 * RY_MS)

static void fail_everything(struct ry_engine *engine, int error)
{
	struct ry_fault fault = { .kind = RY_FAULT_LANE_LOST, .details = { -error } };
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (comm->unfinished)
				ry_comm_fail(comm, fault);
}

static uint32_t by_number(const struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes)
{
	return in_lanes | out_lanes << engine->lane_count;
}

static void tell_peers(struct ry_engine *engine, uint32_t changed)
{
	uint32_t in_lanes = changed & ry_low_bits(engine->lane_count);
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link) {
		if (peer->departed)
			continue;
		peer->owed_in_lanes |= in_lanes;
		peer->owed_out_lanes |= changed >> engine->lane_count;
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (in_lanes && !comm->sends)
				ry_grants_renew(ry_receiver(comm));
		/* A sender may be waiting for a lane, with no grant of ours to renew. */
		if (in_lanes && peer->pending)
			ry_outbox_flush_soon(peer);
		ry_paths_choose(peer);
		ry_chunks_schedule(peer);
	}
}

static bool a_direction_is_dormant(const struct ry_engine *engine)
{
	uint32_t all = ry_low_bits(engine->lane_count);
	return (engine->dormant_lanes & all) == all ||
	       engine->dormant_lanes >> engine->lane_count == all;
}

/* A NIC that opens nothing while its link is down gets as long as a silent one. */
static void await_lanes(struct ry_engine *engine, int failure)
{
	if (!a_direction_is_dormant(engine)) {
		engine->laneless_since = 0;
		return;
	}
	if (!engine->laneless_since)
		engine->laneless_since = engine->clock;
	engine->revive_at = ry_min(engine->revive_at, engine->clock + REVIVE_WITH_NONE_EVERY);
	uint64_t timeout = engine->config.settings.peer_timeout * RY_SECOND;
	bool overdue = timeout && engine->clock - engine->laneless_since > timeout;
	if (ry_is_shortage(failure) || (failure && overdue))
		fail_everything(engine, failure);
}

/* Opens the fenced lanes, and these dormant ones. */
static void reopen(struct ry_engine *engine, uint32_t dormant)
{
	uint32_t changed = by_number(engine, engine->fenced_in_lanes, engine->fenced_out_lanes);
	int failure = 0;
	engine->fenced_in_lanes = engine->fenced_out_lanes = 0;
	engine->dormant_lanes |= changed;
	engine->epoch++;
	RY_EACH_BIT (number, changed | dormant) {
		struct ry_lane *lane = &engine->in_lanes[number];
		int error = ry_lanes_open_one(engine, lane);
		lane->failed = error;
		if (error) {
			failure = error;
			engine->revive_at = engine->clock + REVIVE_EVERY;
		} else {
			engine->dormant_lanes &= ~RY_BIT(number);
			changed |= RY_BIT(number);
			ry_crew_assign(engine, number % engine->lane_count);
		}
	}
	if (failure && engine->config.has_standby && !engine->standby_wanted)
		ry_lanes_want_standby(engine);
	else
		await_lanes(engine, failure);
	if (changed)
		tell_peers(engine, changed);
	ry_fetches_resume(engine);
}

void ry_lanes_want_standby(struct ry_engine *engine)
{
	if (!engine->standby_wanted)
		engine->revive_at = 0;
	engine->standby_wanted = engine->hurried = engine->stirred = true;
}

static uint32_t sleeping_lanes(const struct ry_engine *engine)
{
	if (!engine->config.has_standby || engine->standby_wanted)
		return 0;
	uint32_t lanes = ry_low_bits(engine->lane_count) & ~ry_low_bits(ry_regular_lanes(engine));
	return by_number(engine, lanes, lanes);
}

uint8_t ry_lanes_sending_rails(const struct ry_engine *engine)
{
	uint8_t rails = 0;
	for (unsigned i = 0; i < engine->lane_count; i++)
		if (!engine->out_lanes[i].failed)
			rails |= RY_BIT(engine->out_lanes[i].rail);
	return rails;
}

/* Returns whether any of the lanes was open. */
static bool shut(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes)
{
	in_lanes &= ~(engine->fenced_in_lanes | engine->dormant_lanes);
	out_lanes &= ~(engine->fenced_out_lanes | engine->dormant_lanes >> engine->lane_count);
	if (!in_lanes && !out_lanes)
		return false;
	engine->counters.fences++;
	ry_ledger_fenced(engine->ledger, in_lanes, out_lanes);
	engine->fenced_in_lanes |= in_lanes;
	engine->fenced_out_lanes |= out_lanes;
	RY_EACH_BIT (i, in_lanes) {
		ry_lane_shut(&engine->in_lanes[i]);
		ry_lanes_collect_arrivals(engine, &engine->in_lanes[i]);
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
		reopen(engine, 0);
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

void ry_lanes_unstick(struct ry_engine *engine, unsigned rail, const struct ry_address *host)
{
	for (unsigned i = 0; i < 2 * engine->lane_count; i++) {
		struct ry_lane *lane = &engine->in_lanes[i];
		if (lane->rail != rail || !lane->endpoint)
			continue;
		ry_lock(&lane->lock);
		(void)ry_endpoint_reset_stalled(lane->endpoint, host);
		ry_unlock(&lane->lock);
	}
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

void ry_fences_tick(struct ry_engine *engine)
{
	ry_lanes_fence(engine,
		       broken_lanes(engine, engine->in_lanes) | ry_fetches_stuck_lanes(engine),
		       broken_lanes(engine, engine->out_lanes) | ry_chunks_stuck_lanes(engine));
	if (engine->leaving)
		return;
	uint32_t dormant = engine->clock >= engine->revive_at
				   ? engine->dormant_lanes & ~sleeping_lanes(engine)
				   : 0;
	if (dormant || ((engine->fenced_in_lanes || engine->fenced_out_lanes) &&
			engine->clock >= engine->reopen_at))
		reopen(engine, dormant);
}
