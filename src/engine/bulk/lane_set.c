/* The bulk part as a whole: its set of lanes from open to close, polling them, and its timers. */
#include "engine/bulk/private.h"

#include <stdlib.h>

#define IDLE_AFTER (10 * RY_MS)

static int make_lanes(struct ry_bulk *bulk)
{
	const struct ry_core *core = bulk->core;
	unsigned count = ry_our_first_lane(core, core->config.rail_count);
	bulk->in_lanes = ry_allocate(2 * sizeof(struct ry_lane) * count);
	if (!bulk->in_lanes)
		return -ENOMEM;
	bulk->out_lanes = bulk->in_lanes + count;
	bulk->lane_count = count;
	for (unsigned i = 0; i < 2 * count; i++) {
		struct ry_lane *lane = &bulk->in_lanes[i];
		unsigned rail = 0;
		while (ry_our_first_lane(core, rail + 1) <= (i < count ? i : i - count))
			rail++;
		ry_lane_init(lane, i, rail, i >= count, core->config.nics[rail]->traits.max_write);
		lane->bulk = bulk;
		lane->epoch = bulk->epoch;
		lane->job.step = ry_lane_step;
	}
	return 0;
}

static int start(struct ry_bulk *bulk)
{
	if (ry_map_init(&bulk->regions_by_range) || ry_table_init(&bulk->slots) || make_lanes(bulk))
		return -ENOMEM;
	RY_EACH_LANE (lane, bulk) {
		if (ry_lane_on_standby(lane))
			continue;
		lane->state = RY_LANE_OPENING;
		int error = ry_lane_open(lane);
		if (error)
			return error;
	}
	return 0;
}

int ry_bulk_open(struct ry_core *core, struct ry_links *links, struct ry_bulk **out)
{
	struct ry_bulk *bulk = ry_allocate(sizeof(*bulk));
	if (!bulk)
		return -ENOMEM;
	bulk->core = core;
	bulk->links = links;
	bulk->epoch = RY_FIRST_NUMBER;
	bulk->sending_rails = ry_low_bits(core->config.rail_count);
	bulk->assignment.width = bulk->assignment.most_width = core->plan.lanes_per_rail;
	bulk->keys_changed.kind = RY_BULK_KEYS_CHANGED;
	bulk->lanes_lost.kind = RY_BULK_LANES_LOST;
	ry_list_init(&bulk->keys_changed.link);
	ry_list_init(&bulk->lanes_lost.link);
	ry_list_init(&bulk->events);
	ry_list_init(&bulk->blocked_peers);
	ry_list_init(&bulk->regions);
	ry_list_init(&bulk->staging.waiting);
	ry_pool_init(&bulk->chunks, sizeof(struct ry_chunk));
	int error = start(bulk);
	if (error)
		ry_bulk_close(bulk);
	else
		*out = bulk;
	return error;
}

void ry_bulk_hurry_closes(struct ry_bulk *bulk)
{
	RY_EACH_LANE (lane, bulk)
		lane->awaited = true;
}

void ry_bulk_close(struct ry_bulk *bulk)
{
	if (!bulk)
		return;
	if (bulk->in_lanes) {
		ry_bulk_stop_workers(bulk);
		ry_staging_close(bulk);
		RY_ASSERT(ry_list_empty(&bulk->regions) && !bulk->ops_out && !bulk->slots.count);
		RY_EACH_LANE (lane, bulk) {
			ry_task_join(&lane->job.task);
			ry_endpoint_close(lane->endpoint);
		}
	}
	free(bulk->in_lanes);
	ry_pool_destroy(&bulk->chunks);
	ry_table_destroy(&bulk->slots);
	ry_map_destroy(&bulk->regions_by_range);
	free(bulk);
}

bool ry_bulk_is_busy(const struct ry_bulk *bulk)
{
	return bulk->ops_out || bulk->slots.count || !ry_list_empty(&bulk->events);
}

struct ry_bulk_event *ry_bulk_take_event(struct ry_bulk *bulk)
{
	struct ry_bulk_event *event = RY_LIST_FIRST(&bulk->events, struct ry_bulk_event, link);
	if (event)
		ry_list_remove(&event->link);
	return event;
}

int ry_bulk_error(const struct ry_bulk *bulk)
{
	return bulk->error;
}

static void on_return(struct ry_lane *lane, struct ry_lane_op *op, uint64_t *now)
{
	lane->bulk->core->progressed = true;
	if (lane->outgoing)
		ry_chunk_on_return(op, now);
	else
		ry_loopback_on_return(lane, op);
}

/* What a worker has left, and operations that were refused for too long. */
RY_NOINLINE RY_FLATTEN static void take_results(struct ry_lane *lane)
{
	uint64_t now = 0;
	ry_slots_take_arrivals(lane);
	for (struct ry_lane_op *op = ry_lane_take_stack(&lane->returned), *next; op; op = next) {
		next = op->next;
		on_return(lane, op, &now);
	}
}

/* With no other thread between, completions need not pass through the lane's queues. */
static void drive(struct ry_lane *lane)
{
	struct ry_completion completions[RY_POLL_MAX];
	uint64_t now = 0;
	ry_lane_post(lane);
	int count = ry_lane_poll(lane, completions);
	for (const struct ry_completion *next = completions; count > 0; count--, next++) {
		if (next->op) {
			struct ry_lane_op *op = RY_OWNER(next->op, struct ry_lane_op, op);
			if (ry_lane_complete(lane, op, next->error))
				on_return(lane, op, &now);
		} else if (!lane->outgoing) {
			ry_slots_on_arrival(lane, (struct ry_arrival){ next->value, next->length });
		}
	}
}

static void poll_lane(struct ry_lane *lane)
{
	if (lane->state != RY_LANE_OPEN)
		return;
	if (!lane->worker && !lane->claimed)
		drive(lane);
	if (ry_lane_has_results(lane))
		take_results(lane);
}

/* Beside lanes that have workers, the peers may never use the one that NCCL's thread drives.
 * Without immediates nothing shows whether they do. */
static bool lies_idle(const struct ry_bulk *bulk, const struct ry_lane *lane)
{
	return bulk->assignment.workers && !lane->worker && bulk->core->plan.immediate &&
	       bulk->core->clock - lane->used_at > IDLE_AFTER;
}

void ry_bulk_poll(struct ry_bulk *bulk, enum ry_lane_choice choice)
{
	struct ry_lane *lane = bulk->in_lanes, *end = bulk->out_lanes + bulk->lane_count;
	if (choice == RY_LANES_ALL || bulk->slots.count)
		for (; lane < bulk->out_lanes; lane++)
			if (choice != RY_LANES_LIKELY || !lies_idle(bulk, lane) ||
			    !ry_list_empty(&lane->ops))
				poll_lane(lane);
	if (choice == RY_LANES_ALL || bulk->ops_out)
		for (; lane < end; lane++)
			if (!ry_list_empty(&lane->ops) || choice == RY_LANES_ALL)
				poll_lane(lane);
}

bool ry_bulk_tick(struct ry_bulk *bulk, uint64_t now)
{
	RY_EACH_LANE (lane, bulk) {
		if (!ry_lane_is_usable(lane) || !ry_try_lock(&lane->lock))
			continue;
		ry_endpoint_tick(lane->endpoint, now);
		bulk->core->counters->dropped_packets += ry_endpoint_take_dropped(lane->endpoint);
		ry_unlock(&lane->lock);
	}
	bulk->staging.mute_rails &= ~ry_links_take_heard_rails(bulk->links);
	ry_lanes_tick(bulk);
	bulk->ticked_at = bulk->core->clock;
	ry_loopbacks_resume(bulk);
	ry_chunks_schedule_blocked(bulk);
	ry_assignment_tick(bulk);
	return bulk->ops_out || !ry_list_empty(&bulk->staging.waiting);
}
