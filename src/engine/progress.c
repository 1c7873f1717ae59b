/* Moves an engine on: polls its parts, carries records and events upwards between them, flushes
 * what they have to send, and runs their timers. */
#include "base/system.h"
#include "engine/private.h"

/* A longer gap between ticks means that we were suspended, which is not the peers' fault. */
#define LONGEST_TICK (250 * RY_MS)
/* Pollers run the timers when the progress thread says so, and after this long without its word. */
#define TICK_OVERDUE (50 * RY_MS)
#define STAY_ALERT (50 * RY_MS)
#define POLLS_PER_DRAIN 64
#define POLLS_PER_SWEEP 16
#define PLAIN_POLLS 127
#define REVIEWS_PER_TICK 32

int ry_engine_get_peer(struct ry_engine *engine, uint64_t token, uint8_t rail_config,
		       struct ry_peer **out)
{
	struct ry_peer *peer = ry_map_find(&engine->core.peers_by_token, token);
	if (!peer) {
		int error = ry_link_new(engine->links, token, rail_config, &peer);
		if (error)
			return error;
		if (ry_bulk_add_peer(engine->bulk, peer) || ry_messages_add_peer(peer)) {
			ry_bulk_free_peer(peer);
			ry_link_free(peer);
			return -ENOMEM;
		}
		ry_link_start(peer);
	}
	*out = peer;
	return 0;
}

RY_COLD static void route_link_events(struct ry_peer *peer, const struct ry_link_events *events)
{
	ry_messages_on_link_events(peer, events);
	ry_bulk_on_link_events(peer, events);
}

RY_NOINLINE RY_FLATTEN static void poll_lanes(struct ry_engine *engine, enum ry_lane_choice choice)
{
	ry_bulk_poll(engine->bulk, choice);
	for (struct ry_bulk_event *event; (event = ry_bulk_take_event(engine->bulk));)
		ry_messages_on_bulk_event(engine->messages, event);
}

/* The lower parts' records go first: a CTS means nothing without the lanes that it speaks of. */
RY_NOINLINE RY_FLATTEN static void flush_peers(struct ry_engine *engine)
{
	if (engine->core.stage == RY_STAGE_LEFT)
		return;
	for (struct ry_list *peers = &engine->core.peers_to_flush; !ry_list_empty(peers);) {
		struct ry_peer *peer = RY_OWNER(peers->next, struct ry_peer, flush_link);
		struct ry_link_events events;
		while (ry_link_take_events(peer, &events))
			route_link_events(peer, &events);
		ry_link_flush(peer, ry_link_add_pending(peer) && ry_bulk_add_pending(peer) &&
					    ry_messages_add_pending(peer));
	}
	ry_links_retry_soon(engine->links);
}

void ry_engine_flush(struct ry_engine *engine)
{
	RY_ASSERT_LOCKED(&engine->core);
	if (!ry_list_empty(&engine->core.peers_to_flush))
		flush_peers(engine);
}

RY_COLD static void route_rare_record(struct ry_engine *engine, struct ry_peer *peer,
				      const struct ry_record *record)
{
	if (peer->state != RY_PEER_INTRODUCED && record->type != RY_RECORD_HELLO)
		return;
	/* What was written before a close must be seen before it. */
	if (record->type == RY_RECORD_CLOSE || record->type == RY_RECORD_GOODBYE)
		poll_lanes(engine, RY_LANES_EXPECTING);
	if (record->type >= RY_RECORD_CONNECT)
		ry_messages_on_record(engine->messages, peer, record);
	else if (record->type == RY_RECORD_ENDPOINT && record->kind != RY_ENDPOINT_CONTROL)
		ry_bulk_on_lane_record(peer, (const void *)record);
	else
		ry_link_on_record(peer, record);
	if (record->type == RY_RECORD_GOODBYE)
		ry_messages_on_goodbye(peer);
}

static void route_records(struct ry_engine *engine, struct ry_peer *peer,
			  const struct ry_header *header)
{
	const char *bytes = (const char *)header, *end = bytes + header->length;
	for (bytes += sizeof(*header); bytes < end;) {
		const struct ry_record *record = (const void *)bytes;
		bytes += ry_padded(record->length);
		if (RY_LIKELY(record->type > RY_RECORD_CLOSE && peer->state == RY_PEER_INTRODUCED))
			ry_messages_on_record(engine->messages, peer, record);
		else
			route_rare_record(engine, peer, record);
	}
}

static void forget_unused_peers(struct ry_engine *engine)
{
	struct ry_peer *peer;
	for (int i = 0; i < REVIEWS_PER_TICK && (peer = ry_links_next_unused(engine->links)); i++) {
		if (!ry_link_forget_if_due(peer) || !ry_bulk_hang_up(peer, true))
			continue;
		ry_messages_free_peer(peer);
		ry_bulk_free_peer(peer);
		ry_link_free(peer);
	}
}

RY_COLD static struct ry_peer *meet(struct ry_engine *engine, struct ry_peer *peer,
				    const struct ry_header *header)
{
	bool needs_link = ry_links_need_another(engine->links, peer, header);
	if (needs_link && peer) {
		poll_lanes(engine, RY_LANES_EXPECTING);
		ry_link_forget(peer);
		ry_bulk_hang_up(peer, false);
		ry_messages_on_goodbye(peer);
	}
	if (needs_link && ry_engine_get_peer(engine, header->from, header->rail_config, &peer))
		return NULL;
	return peer && ry_link_admit_packet(peer, header) ? peer : NULL;
}

static struct ry_peer *find_sender(struct ry_engine *engine, const struct ry_header *header)
{
	struct ry_peer *peer = ry_map_find(&engine->core.peers_by_token, header->from);
	return RY_LIKELY(peer && peer->to_us == header->to &&
			 peer->rail_config == header->rail_config)
		       ? peer
		       : meet(engine, peer, header);
}

RY_NOINLINE RY_FLATTEN static void take_completions(struct ry_engine *engine, struct ry_rail *rail,
						    const struct ry_completion *completions,
						    int count)
{
	if (RY_UNLIKELY(count < 0)) {
		ry_rail_replace(rail);
		return;
	}
	engine->core.progressed |= count == RY_POLL_MAX;
	for (const struct ry_completion *next = completions; count--; next++) {
		const struct ry_header *header = ry_rail_complete(rail, next);
		if (!header)
			continue;
		struct ry_peer *peer = find_sender(engine, header);
		for (header = ry_rail_receive(rail, peer, header); header;
		     header = ry_link_consume(peer, header))
			route_records(engine, peer, header);
	}
	ry_rail_top_up(rail);
}

/* Returns what the rail's poll did. */
static int poll_rail(struct ry_engine *engine, struct ry_rail *rail)
{
	struct ry_completion completions[RY_POLL_MAX];
	int count = ry_rail_poll(rail, completions);
	if (count)
		take_completions(engine, rail, completions, count);
	return count;
}

/* While one rail carries the channels and the lanes have no work, polls need look nowhere else. */
static void plan_polls(struct ry_engine *engine)
{
	unsigned rails = ry_links_busy_rails(engine->links);
	bool plain = !ry_bulk_is_busy(engine->bulk) && engine->core.stage == RY_STAGE_RUNNING &&
		     rails && !(rails & (rails - 1));
	engine->plain_rail = plain ? ry_links_rail(engine->links, __builtin_ctz(rails)) : NULL;
	engine->core.plain_polls = engine->plain_rail ? PLAIN_POLLS : 0;
}

RY_NOINLINE RY_FLATTEN static void poll_queues(struct ry_engine *engine, bool all_lanes)
{
	bool sweep = all_lanes || ++engine->polls % POLLS_PER_SWEEP == 0 ||
		     (engine->plain_rail && !ry_bulk_is_busy(engine->bulk));
	uint8_t busy = ry_links_busy_rails(engine->links);
	RY_EACH_BIT (i, sweep || !busy ? ry_low_bits(engine->core.config.rail_count) : busy) {
		struct ry_rail *rail = ry_links_rail(engine->links, i);
		if (rail && !poll_rail(engine, rail) && sweep)
			ry_rail_top_up(rail);
	}
	if (all_lanes)
		poll_lanes(engine, RY_LANES_ALL);
	else if (ry_bulk_is_busy(engine->bulk))
		poll_lanes(engine, sweep ? RY_LANES_EXPECTING : RY_LANES_LIKELY);
	if (sweep)
		ry_messages_release_cts(engine->messages);
	plan_polls(engine);
	if (RY_UNLIKELY(!engine->polls) && ry_now() - engine->ticked_at > TICK_OVERDUE)
		atomic_store_explicit(&engine->tick_due, true, memory_order_relaxed);
}

/* Returns whether the next tick should come soon. */
static bool tick(struct ry_engine *engine)
{
	struct ry_core *core = &engine->core;
	atomic_store_explicit(&engine->tick_due, false, memory_order_relaxed);
	uint64_t now = ry_now(), elapsed = ry_min(now - engine->ticked_at, LONGEST_TICK);
	core->clock += elapsed;
	engine->ticked_at = now;
	if (core->progressed)
		core->progressed_at = core->clock;
	core->progressed = core->tick_soon = false;
	ry_stats_tick(core->stats, now);
	ry_messages_tick(engine->messages);
	ry_links_tick(engine->links, now, elapsed);
	bool moving = ry_bulk_tick(engine->bulk, now);
	ry_engine_flush(engine);
	if (core->stage == RY_STAGE_RUNNING)
		forget_unused_peers(engine);
	ry_core_run_threadless_jobs(core);
	return moving || core->tick_soon || core->active_jobs ||
	       core->clock - core->progressed_at < STAY_ALERT;
}

/* An answer that waits in a queue would be taken for silence, and then for the network's lag. */
static void empty_rails(struct ry_engine *engine)
{
	for (unsigned i = 0; i < engine->core.config.rail_count; i++) {
		struct ry_rail *rail = ry_links_rail(engine->links, i);
		for (int polls = 0; rail && polls < POLLS_PER_DRAIN; polls++)
			if (poll_rail(engine, rail) != RY_POLL_MAX)
				break;
	}
}

RY_COLD static void poll_and_tick(struct ry_engine *engine)
{
	empty_rails(engine);
	poll_queues(engine, true);
	tick(engine);
}

RY_NOINLINE static void end_poll(struct ry_engine *engine)
{
	/* If polls are too few to get here, the progress thread runs the timers itself. */
	atomic_store_explicit(&engine->polled, true, memory_order_relaxed);
	if (atomic_load_explicit(&engine->tick_due, memory_order_relaxed))
		poll_and_tick(engine);
	ry_engine_flush(engine);
}

bool ry_engine_progress(struct ry_engine *engine)
{
	ry_engine_flush(engine);
	if (RY_LIKELY(--engine->core.plain_polls >= 0)) {
		struct ry_completion completions[RY_POLL_MAX];
		int count = ry_rail_poll(engine->plain_rail, completions);
		if (RY_LIKELY(!count))
			return false;
		take_completions(engine, engine->plain_rail, completions, count);
	} else if (engine->core.stage == RY_STAGE_LEFT) {
		engine->core.plain_polls = 0;
		return false;
	} else {
		poll_queues(engine, false);
	}
	end_poll(engine);
	return true;
}

/* Stops early if another thread wants the engine. */
bool ry_engine_drain(struct ry_engine *engine)
{
	struct ry_core *core = &engine->core;
	bool progressed = core->progressed;
	for (int i = 0; i < POLLS_PER_DRAIN; i++) {
		core->progressed = false;
		poll_queues(engine, true);
		ry_engine_flush(engine);
		progressed |= core->progressed;
		if (!core->progressed || ry_lock_contended(&core->lock))
			break;
	}
	core->progressed = progressed;
	return tick(engine);
}

bool ry_engine_visit(struct ry_engine *engine)
{
	if (atomic_exchange_explicit(&engine->polled, false, memory_order_relaxed) ||
	    !ry_try_lock(&engine->core.lock)) {
		atomic_store_explicit(&engine->tick_due, true, memory_order_relaxed);
		return true;
	}
	bool alert = engine->core.stage != RY_STAGE_LEFT && ry_engine_drain(engine);
	ry_unlock(&engine->core.lock);
	return alert;
}
