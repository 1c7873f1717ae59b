/* Decides when lanes close and open. A reset is the one means of ending access to a buffer: the
 * lane's endpoint closes, and another opens with new keys. reopen.c does the work. */
#include "engine/bulk/private.h"

#define REOPEN_AFTER_ABORT (45 * RY_MS)
#define REOPEN_AT_THE_LATEST (400 * RY_MS)

static void change(struct ry_lane *lane, enum ry_lane_state state)
{
	struct ry_core *core = lane->bulk->core;
	lane->state = state;
	lane->changing_since = core->clock;
	ry_core_start_job(core, &lane->job);
}

/* Returns whether any of the lanes was open. */
static bool begin_closing(struct ry_bulk *bulk, uint32_t lanes)
{
	uint32_t begun = 0;
	RY_EACH_BIT (number, lanes) {
		if (bulk->in_lanes[number].state != RY_LANE_OPEN)
			continue;
		begun |= RY_BIT(number);
		change(&bulk->in_lanes[number], RY_LANE_CLOSING);
	}
	if (!begun)
		return false;
	bulk->closing |= begun;
	bulk->unannounced |= begun;
	bulk->core->counters->resets++;
	ry_stats_record_reset(bulk->core->stats, begun & ry_incoming_lanes(bulk),
			      begun >> bulk->lane_count);
	return true;
}

void ry_lanes_reset(struct ry_bulk *bulk, uint32_t lanes)
{
	if (begin_closing(bulk, lanes))
		bulk->reopen_at = 0;
}

/* Reopening registers every region again, so it waits for a run of aborts to end. */
void ry_lanes_reset_for_abort(struct ry_bulk *bulk, uint32_t lanes)
{
	uint64_t clock = bulk->core->clock;
	if (!bulk->unannounced)
		bulk->aborted_at = clock;
	begin_closing(bulk, lanes);
	if (bulk->unannounced)
		bulk->reopen_at =
			ry_min(clock + REOPEN_AFTER_ABORT, bulk->aborted_at + REOPEN_AT_THE_LATEST);
}

void ry_bulk_await_resets(struct ry_bulk *bulk)
{
	RY_EACH_BIT (number, bulk->closing)
		bulk->in_lanes[number].awaited = true;
	for (uint32_t lanes = bulk->closing; lanes; lanes &= bulk->closing)
		ry_core_pause(bulk->core);
}

bool ry_lane_begin_opening(struct ry_lane *lane)
{
	const struct ry_bulk *bulk = lane->bulk;
	const struct ry_core *core = bulk->core;
	if (lane->state != RY_LANE_CLOSED || core->stage != RY_STAGE_RUNNING ||
	    core->clock < (lane->failed ? bulk->retry_at : bulk->reopen_at) ||
	    (ry_lane_on_standby(lane) && !bulk->standby_wanted))
		return false;
	change(lane, RY_LANE_OPENING);
	return true;
}

void ry_lanes_want_standby(struct ry_bulk *bulk)
{
	if (bulk->standby_wanted)
		return;
	bulk->standby_wanted = true;
	RY_EACH_LANE (lane, bulk)
		if (ry_lane_on_standby(lane))
			ry_lane_begin_opening(lane);
}
