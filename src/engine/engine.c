#include "base/log.h"
#include "base/system.h"
#include "engine/chunks.h"
#include "engine/connect.h"
#include "engine/crew.h"
#include "engine/fence.h"
#include "engine/fetch.h"
#include "engine/inbox.h"
#include "engine/outbox.h"
#include "engine/parking.h"
#include "engine/report.h"
#include "engine/send.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A longer gap between ticks means that we were suspended, which is not the peers' fault. */
#define LONGEST_TICK (250 * RY_MS)
#define STAY_ALERT (50 * RY_MS)
#define POLLS_PER_VISIT 64
#define POLLS_PER_SWEEP 16
#define PLAIN_POLLS 127

#define LINGER_FOR_DATA (2 * RY_SECOND)
#define LINGER_FOR_GOODBYE (50 * RY_MS)
#define LOCK_PATIENCE_AT_EXIT RY_SECOND
#define LINGER_PAUSE (100 * RY_US)

static int make_tables(struct ry_engine *engine)
{
	ry_pool_init(&engine->sends, sizeof(struct ry_send));
	ry_pool_init(&engine->receives, sizeof(struct ry_receive));
	ry_pool_init(&engine->grants, sizeof(struct ry_grant));
	ry_pool_init(&engine->chunks, sizeof(struct ry_chunk));
	ry_pool_init(&engine->parked, sizeof(struct ry_parked));
	ry_pool_init(&engine->blocks, sizeof(struct ry_block));
	ry_pool_init(&engine->fetches, sizeof(struct ry_fetch));
	engine->blocks.numa_node = engine->config.nics[0]->numa_node;
	bool failed =
		ry_map_init(&engine->peers_by_token) || ry_map_init(&engine->listeners_by_token) ||
		ry_map_init(&engine->connects_by_token) || ry_map_init(&engine->regions_by_range) ||
		ry_table_init(&engine->comms) || ry_table_init(&engine->slots);
	return failed ? -ENOMEM : 0;
}

static void destroy_tables(struct ry_engine *engine)
{
	ry_pool_destroy(&engine->sends);
	ry_pool_destroy(&engine->receives);
	ry_pool_destroy(&engine->grants);
	ry_pool_destroy(&engine->chunks);
	ry_pool_destroy(&engine->parked);
	ry_pool_destroy(&engine->blocks);
	ry_pool_destroy(&engine->fetches);
	ry_map_destroy(&engine->peers_by_token);
	ry_map_destroy(&engine->listeners_by_token);
	ry_map_destroy(&engine->connects_by_token);
	ry_map_destroy(&engine->regions_by_range);
	ry_table_destroy(&engine->comms);
	ry_table_destroy(&engine->slots);
}

/* A NIC that opens nothing, as when its interface has lost its address, is left out of the config.
 */
static int open_rails(struct ry_engine *engine)
{
	struct ry_engine_config *config = &engine->config;
	struct ry_endpoint_options options = { .role = RY_ROLE_CONTROL,
					       .traffic_class = config->traffic_class };
	unsigned opened = 0;
	int error = 0;
	for (unsigned i = 0; i < config->rail_count; i++) {
		error = ry_endpoint_open(config->nics[i], &options, &engine->rails[opened].control);
		if (ry_is_shortage(error))
			return error;
		if (!error)
			config->nics[opened++] = config->nics[i];
	}
	if (!opened)
		return error;
	if (opened < config->rail_count)
		RY_INFO("this communicator goes on with %u of its %u rails.", opened,
			config->rail_count);
	config->has_standby &= !error && opened > 1;
	config->rail_count = opened;
	return 0;
}

/* On hardware, only a request with others ahead of it has more to gain than to lose by waiting. */
static unsigned count_prompt_requests(const struct ry_engine *engine)
{
	if (engine->plan.batch)
		return 0;
	return engine->config.settings.batch == RY_AUTO ? 1 : UINT_MAX;
}

static int start(struct ry_engine *engine)
{
	const struct ry_engine_config *config = &engine->config;
	engine->token = ry_random();
	engine->clock = engine->ticked_at = ry_now();
	ry_list_init(&engine->peers_to_flush);
	ry_list_init(&engine->peers);
	ry_list_init(&engine->patrol);
	ry_list_init(&engine->watched_peers);
	ry_list_init(&engine->listeners);
	ry_list_init(&engine->regions);
	int error = make_tables(engine);
	if (!error)
		error = open_rails(engine);
	ry_plan_make(config, &engine->plan);
	engine->prompt_requests = count_prompt_requests(engine);
	engine->shape = config->rail_count | (config->has_standby ? RY_SHAPE_STANDBY : 0);
	if (!error)
		error = ry_report_open(engine);
	if (!error)
		error = ry_packets_open(engine);
	for (unsigned i = 0; i < config->rail_count && !error; i++)
		error = ry_inbox_refill(engine, i);
	return error ? error : ry_lanes_open(engine);
}

int ry_engine_open(const struct ry_engine_config *config, struct ry_engine **out)
{
	struct ry_engine *engine = ry_allocate(sizeof(*engine));
	if (engine)
		engine->config = *config;
	int error = engine ? start(engine) : -ENOMEM;
	if (error) {
		RY_WARN("cannot start on %s: %s.%s", config->nics[0]->name, strerror(-error),
			error == -ENOMEM ? " Check ulimit -v and the job's memory limit." : "");
		ry_engine_close(engine);
		return error;
	}
	*out = engine;
	return 0;
}

static void end_objects(struct ry_engine *engine, const void *owner, bool everyones)
{
	RY_LIST_EACH (listener, &engine->listeners, struct ry_listener, link)
		if (everyones || listener->owner == owner)
			ry_listener_end(listener);
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (!comm->closed && (everyones || comm->owner == owner))
				ry_comm_end(comm);
}

void ry_engine_close(struct ry_engine *engine)
{
	if (!engine)
		return;
	end_objects(engine, NULL, true);
	ry_staging_close(engine);
	ry_lanes_close(engine);
	for (unsigned i = 0; i < engine->config.rail_count; i++)
		ry_endpoint_close(engine->rails[i].control);
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
		ry_peer_free(peer);
	ry_packets_close(engine);
	destroy_tables(engine);
	ry_ledger_close(engine->ledger);
	free(engine);
}

/* While one rail carries the channel and the lanes have no work, polls need look nowhere else. */
static void plan_polls(struct ry_engine *engine)
{
	unsigned rails = engine->channel_rails;
	engine->plain_rail = NULL;
	engine->plain_polls = 0;
	if (ry_engine_lanes_busy(engine) || engine->leaving || !rails || rails & (rails - 1))
		return;
	engine->plain_rail = &engine->rails[__builtin_ctz(rails)];
	engine->plain_polls = PLAIN_POLLS;
}

RY_APART RY_FLAT static void poll_queues(struct ry_engine *engine, bool all_lanes)
{
	bool sweep = all_lanes || ++engine->polls % POLLS_PER_SWEEP == 0 ||
		     (engine->plain_rail && !ry_engine_lanes_busy(engine));
	RY_EACH_BIT (rail, sweep || !engine->channel_rails ? ry_low_bits(engine->config.rail_count)
							   : engine->channel_rails) {
		ry_inbox_poll(engine, &engine->rails[rail]);
		if (sweep)
			ry_inbox_top_up(engine, &engine->rails[rail]);
	}
	if (all_lanes)
		ry_lanes_collect(engine, RY_LANES_ALL);
	else if (ry_engine_lanes_busy(engine))
		ry_lanes_collect(engine, sweep ? RY_LANES_EXPECTING : RY_LANES_LIKELY);
	plan_polls(engine);
}

static void tick_endpoint(struct ry_engine *engine, struct ry_endpoint *endpoint, uint64_t now)
{
	if (!endpoint)
		return;
	ry_endpoint_tick(endpoint, now);
	engine->counters.dropped_packets += ry_endpoint_take_dropped(endpoint);
}

static void tick_endpoints(struct ry_engine *engine, uint64_t now)
{
	for (unsigned i = 0; i < engine->config.rail_count; i++)
		tick_endpoint(engine, engine->rails[i].control, now);
	for (unsigned i = 0; i < 2 * engine->lane_count; i++) {
		struct ry_lane *lane = &engine->in_lanes[i];
		if (!ry_try_lock(&lane->lock))
			continue;
		tick_endpoint(engine, lane->endpoint, now);
		ry_unlock(&lane->lock);
	}
}

/* Returns whether the next tick should come soon. */
static bool tick(struct ry_engine *engine)
{
	atomic_store_explicit(&engine->tick_due, false, memory_order_relaxed);
	uint64_t now = ry_now();
	engine->clock += ry_min(now - engine->ticked_at, LONGEST_TICK);
	engine->ticked_at = now;
	if (engine->stirred)
		engine->stirred_at = engine->clock;
	engine->stirred = engine->hurried = false;
	if (engine->recent_channel_rails)
		engine->channel_rails = engine->recent_channel_rails;
	engine->recent_channel_rails = 0;
	tick_endpoints(engine, now);
	ry_report_tick(engine, now);
	ry_peers_tick(engine);
	ry_fences_tick(engine);
	ry_crew_tick(engine);
	ry_outbox_flush(engine);
	return engine->hurried || engine->transfers_out ||
	       engine->clock - engine->stirred_at < STAY_ALERT;
}

RY_RARE static void poll_and_tick(struct ry_engine *engine)
{
	poll_queues(engine, true);
	tick(engine);
}

bool ry_engine_progress(struct ry_engine *engine)
{
	ry_outbox_flush(engine);
	if (--engine->plain_polls >= 0) {
		if (!ry_inbox_poll(engine, engine->plain_rail))
			return false;
	} else if (engine->left) {
		engine->plain_polls = 0;
		return false;
	} else {
		poll_queues(engine, false);
	}
	/* If polls are too few to get here, the housekeeper runs the timers itself. */
	atomic_store_explicit(&engine->polled, true, memory_order_relaxed);
	if (atomic_load_explicit(&engine->tick_due, memory_order_relaxed))
		poll_and_tick(engine);
	ry_outbox_flush(engine);
	return true;
}

/* Polls for as long as things keep coming, unless another thread wants the engine. */
static bool visit(struct ry_engine *engine)
{
	bool stirred = engine->stirred;
	for (int i = 0; i < POLLS_PER_VISIT; i++) {
		engine->stirred = false;
		poll_queues(engine, true);
		ry_outbox_flush(engine);
		stirred |= engine->stirred;
		if (!engine->stirred || ry_lock_contended(&engine->lock))
			break;
	}
	engine->stirred = stirred;
	return tick(engine);
}

bool ry_engine_attend(struct ry_engine *engine)
{
	if (atomic_exchange_explicit(&engine->polled, false, memory_order_relaxed) ||
	    !ry_try_lock(&engine->lock)) {
		atomic_store_explicit(&engine->tick_due, true, memory_order_relaxed);
		return true;
	}
	bool alert = !engine->left && visit(engine);
	ry_unlock(&engine->lock);
	return alert;
}

static bool still_answering(const struct ry_peer *peer)
{
	return peer->owes_ack || peer->paths.control->unfinished_spares;
}

/* How long this peer is worth waiting for. */
static uint64_t linger_for(const struct ry_peer *peer)
{
	const struct ry_channel *channel = &peer->channel;
	if (peer->departed)
		return still_answering(peer) ? LINGER_FOR_GOODBYE : 0;
	if (peer->unreachable || (channel->acked == channel->opened && !peer->owes_goodbye))
		return 0;
	bool has_data = !ry_list_empty(&peer->owing_comms) ||
			ry_before(channel->acked, peer->vouched_until);
	/* An abort speaks only for its own communicator. */
	bool aborted = peer->engine->aborted && !peer->engine->shared;
	return has_data && !aborted ? LINGER_FOR_DATA : LINGER_FOR_GOODBYE;
}

static bool worth_lingering(const struct ry_engine *engine, uint64_t waited)
{
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link)
		if (waited < linger_for(peer))
			return true;
	return false;
}

bool ry_engine_prepare_exit(struct ry_engine *engine)
{
	for (uint64_t began = ry_now(); !ry_try_lock(&engine->lock); ry_sleep(10 * RY_US))
		if (ry_now() - began > LOCK_PATIENCE_AT_EXIT)
			return false;
	engine->exiting = true;
	ry_unlock(&engine->lock);
	return true;
}

void ry_engine_leave(struct ry_engine *engine, uint64_t began)
{
	ry_lock(&engine->lock);
	engine->leaving = true;
	RY_LIST_EACH (peer, &engine->peers, struct ry_peer, link) {
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (!comm->closed)
				ry_comm_hang_up(comm, RY_FAULT_LEAVING);
		peer->owes_goodbye = true;
		ry_peer_watch(peer);
		ry_outbox_flush_soon(peer);
	}
	for (visit(engine); worth_lingering(engine, ry_now() - began); visit(engine)) {
		ry_unlock(&engine->lock);
		ry_sleep(LINGER_PAUSE);
		ry_lock(&engine->lock);
	}
	ry_crew_dismiss(engine);
	engine->left = true;
	ry_unlock(&engine->lock);
}

void ry_engine_evict(struct ry_engine *engine, const void *owner)
{
	ry_lock(&engine->lock);
	end_objects(engine, owner, false);
	ry_outbox_flush(engine);
	ry_unlock(&engine->lock);
}

bool ry_engine_vacant(struct ry_engine *engine)
{
	ry_lock(&engine->lock);
	bool vacant = !engine->user_objects;
	ry_unlock(&engine->lock);
	return vacant;
}

void ry_engine_counters(struct ry_engine *engine, struct ry_counters *counters)
{
	ry_lock(&engine->lock);
	*counters = engine->counters;
	ry_unlock(&engine->lock);
}
