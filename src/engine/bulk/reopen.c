/* Closes and opens lanes, each on a control thread of its own, and settles what follows from that.
 * A lane that cannot open, as on a dead NIC, is tried again for as long as the engine runs. */
#include "engine/bulk/private.h"

#define RETRY_EVERY RY_SECOND
#define RETRY_WITH_NONE_EVERY (200 * RY_MS)

/* After this the peers are told that the lane is closed, and go on without it. */
#define SLOW_RESET (100 * RY_MS)

static void await_unclaimed(struct ry_lane *lane)
{
	while (lane->claimed)
		ry_core_pause(lane->bulk->core);
}

static void close_endpoint(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	await_unclaimed(lane);
	ry_regions_update_keys(lane);
	struct ry_endpoint *endpoint = ry_lane_swap_endpoint(lane, NULL);
	ry_unlock(&bulk->core->lock);
	ry_endpoint_close(endpoint);
	ry_lock(&bulk->core->lock);
	lane->state = RY_LANE_CLOSED;
	bulk->closing &= ~RY_BIT(lane->number);
}

static void finish_closing(struct ry_lane *lane)
{
	close_endpoint(lane);
	if (lane->outgoing) {
		ry_chunks_on_close(lane);
		return;
	}
	/* After a slow close the senders have spoken for these, and other slots may have their
	 * names. */
	if (lane->bulk->out_of_service & RY_BIT(lane->number))
		lane->arrivals_taken = lane->arrivals_added;
	ry_slots_take_arrivals(lane);
	ry_loopbacks_on_close(lane);
}

int ry_lane_open(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	struct ry_core *core = bulk->core;
	struct ry_endpoint_options options = {
		.role = lane->outgoing ? RY_ROLE_OUT : RY_ROLE_IN,
		.waitable = core->plan.workers &&
			    (lane->number % bulk->lane_count || !core->plan.keeps_first_lane),
		.quiet = lane->failed,
		.traffic_class = core->config.traffic_class,
		.rails = core->config.rail_count,
		.awaited = &lane->awaited,
	};
	struct ry_endpoint *endpoint;
	RY_ASSERT(lane->state == RY_LANE_OPENING && ry_list_empty(&lane->ops));
	lane->awaited = false;
	ry_unlock(&core->lock);
	int error = ry_endpoint_open(core->config.nics[lane->rail], &options, &endpoint);
	ry_lock(&core->lock);
	if (error) {
		lane->state = RY_LANE_CLOSED;
		return error;
	}
	ry_lane_swap_endpoint(lane, endpoint);
	lane->writer_news = !lane->outgoing && ry_core_traits(core)->resolves_writers;
	while (!(error = ry_regions_register_on(lane)) && lane->writer_news) {
		ry_lane_claim(lane);
		ry_lane_unclaim(lane);
	}
	if (error) {
		lane->state = RY_LANE_CLOSING;
		bulk->closing |= RY_BIT(lane->number);
		close_endpoint(lane);
		return error;
	}
	lane->state = RY_LANE_OPEN;
	ry_regions_update_keys(lane);
	return 0;
}

static void announce(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	bulk->unannounced &= ~RY_BIT(lane->number);
	if (lane->state == RY_LANE_OPEN)
		bulk->out_of_service &= ~RY_BIT(lane->number);
	else
		bulk->out_of_service |= RY_BIT(lane->number);
	lane->epoch = ++bulk->epoch;
	ry_peers_announce(lane);
	if (!lane->outgoing)
		ry_bulk_raise(bulk, &bulk->keys_changed);
}

static bool a_direction_has_failed(const struct ry_bulk *bulk)
{
	unsigned failed[2] = { 0 };
	RY_EACH_LANE (lane, bulk)
		failed[lane->outgoing] += lane->failed;
	return failed[0] == bulk->lane_count || failed[1] == bulk->lane_count;
}

/* A NIC that opens nothing while its link is down gets as long as a silent peer. */
static void on_failure_to_open(struct ry_bulk *bulk, int error)
{
	uint64_t clock = bulk->core->clock, timeout = ry_core_timeout(bulk->core);
	bool laneless = a_direction_has_failed(bulk);
	bulk->error = error;
	bulk->retry_at = clock + (laneless ? RETRY_WITH_NONE_EVERY : RETRY_EVERY);
	ry_lanes_want_standby(bulk);
	if (!laneless)
		return;
	if (!bulk->laneless_since)
		bulk->laneless_since = clock;
	if (ry_is_shortage(error) || (timeout && clock - bulk->laneless_since > timeout))
		ry_bulk_raise(bulk, &bulk->lanes_lost);
}

static void finish_opening(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	int error = ry_lane_open(lane);
	lane->failed = error;
	if (!error || !(bulk->out_of_service & RY_BIT(lane->number)))
		announce(lane);
	if (error) {
		on_failure_to_open(bulk, error);
		return;
	}
	if (!a_direction_has_failed(bulk))
		bulk->laneless_since = 0;
	ry_assign_lanes(bulk, lane->number % bulk->lane_count);
}

bool ry_lane_step(struct ry_control_job *job)
{
	struct ry_lane *lane = RY_OWNER(job, struct ry_lane, job);
	if (lane->state == RY_LANE_CLOSING)
		finish_closing(lane);
	else
		finish_opening(lane);
	job->core->progressed = true;
	ry_chunks_schedule_blocked(lane->bulk);
	ry_loopbacks_resume(lane->bulk);
	return ry_lane_begin_opening(lane);
}

void ry_lanes_tick(struct ry_bulk *bulk)
{
	uint32_t stuck = 0;
	RY_EACH_LANE (lane, bulk) {
		bool in_doubt = lane->outgoing ? ry_chunks_tick(lane) : ry_loopbacks_tick(lane);
		if (in_doubt || lane->broken)
			stuck |= RY_BIT(lane->number);
		if (lane->state == RY_LANE_CLOSED) {
			ry_lane_begin_opening(lane);
		} else if (bulk->unannounced & RY_BIT(lane->number) &&
			   bulk->core->clock - lane->changing_since > SLOW_RESET) {
			announce(lane);
			ry_loopbacks_resume(bulk);
		}
	}
	ry_lanes_reset(bulk, stuck);
}
