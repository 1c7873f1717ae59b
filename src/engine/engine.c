/* An engine's life: opening its parts, leaving its peers in good order, and closing. */
#include "base/log.h"
#include "base/system.h"
#include "engine/private.h"

#include <stdlib.h>
#include <string.h>

#define LINGER_FOR_DATA (2 * RY_SECOND)
#define LINGER_PAUSE (100 * RY_US)
#define LOCK_PATIENCE_AT_EXIT RY_SECOND
#define JOB_PATIENCE_AT_EXIT (5 * RY_SECOND)

_Static_assert(RY_MAX_RAILS == RY_PAGE_RAILS, "the page has a row for each rail");
_Static_assert(RY_MAX_CHUNKS == sizeof((struct ry_receive_stats){ 0 }.rail_of_chunk),
	       "each chunk's rail is noted");

static int open_stats(struct ry_engine *engine)
{
	struct ry_core *core = &engine->core;
	const struct ry_engine_config *config = &core->config;
	struct ry_stats_config wanted = { .host = config->host.name,
					  .provider = config->nics[0]->provider,
					  .launch = config->host.launch,
					  .network = config->host.network,
					  .rail_count = config->rail_count };
	for (unsigned i = 0; i < config->rail_count; i++) {
		wanted.rails[i].name = config->nics[i]->name;
		wanted.rails[i].speed_mbps = config->nics[i]->speed_mbps;
		wanted.rails[i].standby = i >= ry_regular_rails(config);
	}
	int error = ry_stats_open(&wanted, &core->stats);
	if (error)
		return error;
	core->counters = &core->stats->page->counters;
	engine->counters_at_open = *core->counters;
	return 0;
}

static int open_parts(struct ry_engine *engine)
{
	struct ry_core *core = &engine->core;
	int error = ry_map_init(&core->peers_by_token);
	if (!error)
		error = ry_links_open(core, &engine->links);
	if (error)
		return error;
	ry_engine_plan_make(&core->config, &core->plan);
	core->rail_config = ry_rail_config(&core->config);
	error = open_stats(engine);
	if (!error)
		error = ry_links_post_receives(engine->links);
	if (!error)
		error = ry_bulk_open(core, engine->links, &engine->bulk);
	return error ? error
		     : ry_messages_open(core, engine->links, engine->bulk, &engine->messages);
}

int ry_engine_open(const struct ry_engine_config *config, struct ry_engine **out)
{
	struct ry_engine *engine = ry_allocate(sizeof(*engine));
	int error = -ENOMEM;
	if (engine) {
		struct ry_core *core = &engine->core;
		core->config = *config;
		core->token = ry_random();
		ry_list_init(&core->peers_to_flush);
		ry_list_init(&core->peers);
		ry_list_init(&core->threadless_jobs);
		core->clock = engine->ticked_at = ry_now();
		ry_lock(&core->lock);
		error = open_parts(engine);
		engine->ticked_at = ry_now(); /* The time to open is no lag. */
		ry_unlock(&core->lock);
	}
	if (error) {
		RY_WARN("cannot start on %s: %s.%s", config->nics[0]->name, strerror(-error),
			error == -ENOMEM ? " Check ulimit -v and the job's memory limit." : "");
		ry_engine_close(engine);
		return error;
	}
	*out = engine;
	return 0;
}

/* No thread is in libfabric afterwards. */
static void fall_silent(struct ry_engine *engine)
{
	engine->core.stage = RY_STAGE_LEFT;
	engine->core.plain_polls = 0;
	if (engine->bulk)
		ry_bulk_hurry_closes(engine->bulk);
	/* At exit, a signal may have cut a slow call short on this very thread. */
	for (uint64_t began = ry_now();
	     (engine->core.active_jobs || engine->slow_calls) &&
	     (!engine->core.exiting || ry_now() - began < JOB_PATIENCE_AT_EXIT);)
		ry_core_pause(&engine->core);
	if (engine->bulk)
		ry_bulk_stop_workers(engine->bulk);
}

void ry_engine_close(struct ry_engine *engine)
{
	if (!engine)
		return;
	struct ry_core *core = &engine->core;
	ry_lock(&core->lock);
	core->stage = RY_STAGE_LEFT;
	if (engine->messages)
		ry_messages_evict_all(engine->messages);
	fall_silent(engine);
	RY_LIST_EACH (peer, &core->peers, struct ry_peer, link) {
		ry_messages_free_peer(peer);
		ry_bulk_free_peer(peer);
	}
	ry_messages_close(engine->messages);
	ry_bulk_close(engine->bulk);
	ry_links_close(engine->links);
	ry_map_destroy(&core->peers_by_token);
	ry_stats_close(core->stats);
	free(engine);
}

static bool worth_lingering(const struct ry_engine *engine, uint64_t waited)
{
	bool aborted = ry_messages_were_aborted(engine->messages);
	RY_LIST_EACH (peer, &engine->core.peers, struct ry_peer, link) {
		enum ry_backlog backlog = ry_link_backlog(peer);
		if (backlog != RY_BACKLOG_NONE &&
		    waited < (backlog == RY_BACKLOG_DATA && !aborted ? LINGER_FOR_DATA
								     : RY_LINGER_FOR_GOODBYE))
			return true;
	}
	return false;
}

bool ry_engine_prepare_exit(struct ry_engine *engine)
{
	if (!ry_lock_passes_on(&engine->core.lock, LOCK_PATIENCE_AT_EXIT))
		return false;
	ry_lock(&engine->core.lock);
	engine->core.exiting = true;
	ry_unlock(&engine->core.lock);
	return true;
}

bool ry_engine_leave(struct ry_engine *engine, uint64_t began)
{
	struct ry_core *core = &engine->core;
	ry_lock(&core->lock);
	core->stage = RY_STAGE_LEAVING;
	ry_messages_hang_up(engine->messages);
	RY_LIST_EACH (peer, &core->peers, struct ry_peer, link)
		ry_link_say_goodbye(peer);
	for (ry_engine_drain(engine); worth_lingering(engine, ry_now() - began);
	     ry_engine_drain(engine)) {
		ry_unlock(&core->lock);
		ry_sleep(LINGER_PAUSE);
		ry_lock(&core->lock);
	}
	bool answered = !worth_lingering(engine, 0);
	fall_silent(engine);
	ry_unlock(&core->lock);
	return answered;
}

bool ry_engine_in_use(struct ry_engine *engine)
{
	return ry_messages_in_use(engine->messages);
}

void ry_engine_counters(struct ry_engine *engine, struct ry_counters *counters)
{
	const struct ry_counters *now = engine->core.counters, *then = &engine->counters_at_open;
	ry_lock(&engine->core.lock);
	*counters = (struct ry_counters){
		.dropped_packets = now->dropped_packets - then->dropped_packets,
		.resent_packets = now->resent_packets - then->resent_packets,
		.resets = now->resets - then->resets,
		.retries = now->retries - then->retries,
		.registrations = now->registrations - then->registrations,
		.flushes = now->flushes - then->flushes,
		.eager_copies_to_gpu = now->eager_copies_to_gpu - then->eager_copies_to_gpu,
	};
	ry_unlock(&engine->core.lock);
}

void ry_engines_forget(void)
{
	ry_bulk_forget_workers();
}
