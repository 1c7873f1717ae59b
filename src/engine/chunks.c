#include "engine/chunks.h"

#include "base/system.h"
#include "engine/outbox.h"
#include "engine/region.h"
#include "engine/send.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define CHUNKS_PER_ROUTE 16
#define CHUNKS_PER_PEER ((size_t)RY_MAX_LANES * CHUNKS_PER_ROUTE)

/* Some providers never fail a write whose target has gone. */
#define ORPHAN_PATIENCE (100 * RY_MS)
#define REFUSAL_PATIENCE RY_SECOND

int ry_chunks_admit_peer(struct ry_peer *peer)
{
	if (peer->routes)
		return 0;
	size_t routes = (size_t)__builtin_popcountll(peer->paths.pairing.all) *
			peer->engine->plan.lanes_per_rail;
	peer->routes = ry_allocate(routes * sizeof(*peer->routes));
	if (peer->routes && !ry_pool_promise(&peer->engine->chunks, CHUNKS_PER_PEER))
		return 0;
	free(peer->routes);
	peer->routes = NULL;
	return -ENOMEM;
}

/* Paths that share a rail start at different lanes of it. */
RY_RARE static void lay_routes(struct ry_peer *peer)
{
	struct ry_engine *engine = peer->engine;
	unsigned ours = engine->plan.lanes_per_rail, theirs = peer->hello.lanes_per_rail;
	struct ry_route *route = peer->routes;
	peer->routes_per_path = ry_min(engine->crew.most_width, theirs);
	RY_EACH_BIT (pair, peer->paths.pairing.all) {
		struct ry_path *path = ry_path_of(&peer->paths, pair);
		unsigned first = ry_max(path->rail, path->peer_rail) * peer->routes_per_path;
		path->routes = route;
		for (unsigned i = first; i < first + peer->routes_per_path; i++)
			*route++ = (struct ry_route){
				.path = path,
				.lane = &engine->out_lanes[path->rail * ours + i % ours],
				.peer_lane = path->peer_rail * theirs + i % theirs,
			};
	}
}

static unsigned first_route(const struct ry_peer *peer)
{
	return peer->engine->crew.spares_first_lane && peer->routes_per_path > 1;
}

static unsigned width(const struct ry_peer *peer)
{
	return ry_min(peer->routes_per_path, peer->engine->crew.width) - first_route(peer);
}

uint32_t ry_chunks_size_for(struct ry_peer *peer, uint32_t size, uint64_t bytes_ahead)
{
	const struct ry_engine *engine = peer->engine;
	const struct ry_nic *nic = engine->config.nics[0];
	if (!peer->routes_per_path)
		lay_routes(peer);
	unsigned routes = __builtin_popcountll(peer->paths.chosen | peer->paths.pairing.guessed) *
			  width(peer);
	if (!nic->traits.software)
		routes = ry_routes_needed(size, routes, bytes_ahead, nic->speed_mbps);
	else if (routes == 2 && bytes_ahead >= size && !ry_paths_several(&peer->paths))
		routes = 1; /* The message ahead keeps the other lane's thread copying. */
	return ry_chunk_size(size, routes, engine->plan.smallest_chunk);
}

static bool peer_knows_our_lanes(struct ry_peer *peer)
{
	if (peer->owed_out_lanes)
		ry_outbox_flush_soon(peer);
	return !peer->owed_out_lanes && !ry_before(peer->channel.acked, peer->writers_told_until);
}

RY_RARE static bool resolve_anew(struct ry_peer *peer, struct ry_route *route)
{
	const struct ry_peer_lane *theirs = &peer->in_lanes[route->peer_lane];
	if (peer->engine->config.nics[0]->traits.resolves_writers && !peer_knows_our_lanes(peer))
		return false;
	route->resolved = ry_lane_resolve(route->lane, &theirs->address, &route->target);
	route->resolved_epoch = route->lane->epoch;
	route->resolved_peer_epoch = theirs->epoch;
	route->refused_since = 0;
	return route->resolved;
}

static bool resolve(struct ry_peer *peer, struct ry_route *route)
{
	const struct ry_lane *lane = route->lane;
	const struct ry_peer_lane *theirs = &peer->in_lanes[route->peer_lane];
	if (!lane->endpoint || !theirs->address.length)
		return false;
	return (route->resolved && route->resolved_epoch == lane->epoch &&
		route->resolved_peer_epoch == theirs->epoch) ||
	       resolve_anew(peer, route);
}

/* The lanes of a path are alike. Ties go to the last, as the first may be this thread's own. */
static struct ry_route *idlest_route(struct ry_peer *peer, const struct ry_path *path)
{
	struct ry_route *best = NULL, *first = path->routes + first_route(peer);
	for (struct ry_route *route = first + width(peer); route-- > first;)
		if (route->chunks < CHUNKS_PER_ROUTE &&
		    (!best || route->lane->backlog < best->lane->backlog) && resolve(peer, route))
			best = route;
	return best;
}

static const struct ry_path *soonest_path(const struct ry_paths *paths, uint64_t pairs,
					  size_t length, uint64_t now)
{
	const struct ry_path *best = NULL;
	double soonest = INFINITY;
	RY_EACH_BIT (pair, pairs) {
		const struct ry_path *path = ry_path_of(paths, pair);
		double forecast = ry_pace_forecast(&path->pace, length, now);
		if (forecast < soonest) {
			best = path;
			soonest = forecast;
		}
	}
	return best;
}

/* NULL if the path that would finish soonest is full: waiting for it beats taking a slower one. */
static struct ry_route *choose_route(struct ry_peer *peer, size_t length, uint64_t now)
{
	if (peer->chunks == CHUNKS_PER_PEER)
		return NULL;
	if (!ry_paths_several(&peer->paths))
		return idlest_route(peer, peer->paths.control);
	const struct ry_path *path;
	for (uint64_t pairs = peer->paths.carrying;
	     (path = soonest_path(&peer->paths, pairs, length, now));
	     pairs &= ~RY_BIT(path->pair)) {
		struct ry_route *route = idlest_route(peer, path);
		if (route || path->pace.backlog)
			return route;
	}
	return NULL;
}

static uint64_t pace_clock(const struct ry_peer *peer)
{
	return ry_paths_several(&peer->paths) ? ry_now() : 0;
}

static bool start_next_chunk(struct ry_peer *peer, struct ry_send *send, uint64_t now)
{
	unsigned index = (unsigned)__builtin_ctzll(send->to_do);
	size_t offset = (size_t)index * send->chunk_size;
	size_t length = ry_min(send->chunk_size, send->size - offset);
	struct ry_route *route = choose_route(peer, length, now);
	if (!route)
		return false;
	const struct ry_grant *grant = send->grant;
	struct ry_lane *lane = route->lane;
	struct ry_chunk *chunk = ry_pool_take(&peer->engine->chunks);
	chunk->transfer.write = (struct ry_write){
		.source = send->data + offset,
		.descriptor = send->region->mrs[lane->number].descriptor,
		.length = length,
		.target = route->target,
		.remote_address = grant->address + offset,
		.key = grant->keys[grant->key_count == 1 ? 0 : route->peer_lane],
		.immediate = grant->slot << RY_CHUNK_BITS | index,
		.with_immediate = peer->immediate,
	};
	chunk->send = send;
	chunk->route = route;
	chunk->index = index;
	chunk->epoch = grant->epoch;
	chunk->transfer.refused_since = route->refused_since;
	chunk->orphaned_at = 0;
	chunk->began = ry_tally_chunk_began(&peer->tally, &send->tally, route->path->rail, now);
	send->to_do &= ~RY_BIT(index);
	send->in_flight++;
	route->chunks++;
	peer->chunks++;
	if (!route->path->pace.backlog)
		route->path->moved_at = peer->engine->clock;
	lane->backlog += length;
	peer->engine->transfers_out++;
	ry_engine_watch_lanes(peer->engine);
	ry_pace_start(&route->path->pace, length, now);
	ry_lane_submit(lane, &chunk->transfer);
	return true;
}

RY_APART RY_FLAT static void start_chunks(struct ry_peer *peer)
{
	uint64_t now = pace_clock(peer);
	RY_LIST_EACH (send, &peer->ready_sends, struct ry_send, ready_link) {
		/* The renewal of a void grant is on its way, and makes the send ready again. */
		if (!ry_before(send->grant->epoch, peer->lane_epoch))
			while (send->to_do)
				if (!start_next_chunk(peer, send, now))
					return;
		ry_list_remove(&send->ready_link);
	}
}

void ry_chunks_schedule(struct ry_peer *peer)
{
	if (!ry_list_empty(&peer->ready_sends))
		start_chunks(peer);
}

RY_RARE static void doubt(struct ry_send *send, const struct ry_chunk *chunk)
{
	if (!send->in_doubt || ry_before(send->doubted_epoch, chunk->epoch))
		send->doubted_epoch = chunk->epoch;
	send->in_doubt |= RY_BIT(chunk->index);
	send->doubted_lanes |= RY_BIT(chunk->route->peer_lane);
}

void ry_chunk_settle(struct ry_engine *engine, struct ry_transfer *transfer)
{
	struct ry_chunk *chunk = RY_OWNER(transfer, struct ry_chunk, transfer);
	struct ry_send *send = chunk->send;
	struct ry_peer *peer = send->request.comm->peer;
	struct ry_route *route = chunk->route;
	bool delivered = chunk->transfer.fate == RY_TRANSFER_DELIVERED;
	if (delivered) {
		peer->bulk_moved = peer->heard = true;
		route->path->moved_at = engine->clock;
		ry_health_on_delivery(&route->path->health);
		engine->counters.bulk_bytes[route->path->rail] += chunk->transfer.write.length;
	} else if (chunk->transfer.fate == RY_TRANSFER_UNSENT) {
		send->to_do |= RY_BIT(chunk->index);
	} else {
		doubt(send, chunk);
		ry_tally_retry(&peer->tally, route->path->rail);
	}
	route->refused_since =
		chunk->transfer.fate == RY_TRANSFER_UNSENT ? chunk->transfer.refused_since : 0;
	route->chunks--;
	peer->chunks--;
	route->lane->backlog -= chunk->transfer.write.length;
	uint64_t now = pace_clock(peer);
	ry_pace_finish(&route->path->pace, chunk->transfer.write.length, delivered, now);
	ry_tally_chunk_ended(&peer->tally, &send->tally, route->path->rail,
			     chunk->transfer.write.length, delivered, chunk->began, now);
	engine->transfers_out--;
	ry_list_unlink(&chunk->transfer.link);
	ry_pool_give(&engine->chunks, chunk);
	send->in_flight--;
	ry_send_advance(send);
}

static bool orphaned(const struct ry_chunk *chunk)
{
	const struct ry_comm *comm = chunk->send->request.comm;
	return comm->peer_closed || comm->fault.kind ||
	       ry_before(chunk->epoch, comm->peer->in_lanes[chunk->route->peer_lane].epoch);
}

void ry_chunk_on_return(struct ry_engine *engine, struct ry_transfer *transfer)
{
	struct ry_chunk *chunk = RY_OWNER(transfer, struct ry_chunk, transfer);
	struct ry_peer *peer = chunk->send->request.comm->peer;
	/* A peer that is short of CPU makes tcp refuse for a while, since it must accept. */
	bool failed = transfer->fate == RY_TRANSFER_IN_DOUBT ||
		      (transfer->fate == RY_TRANSFER_UNSENT &&
		       ry_now() - transfer->refused_since > REFUSAL_PATIENCE);
	if (failed && !orphaned(chunk))
		ry_path_on_failed_write(peer, chunk->route->path);
	ry_chunk_settle(engine, transfer);
	ry_chunks_schedule(peer);
}

uint32_t ry_chunks_lanes_of(const struct ry_comm *comm)
{
	uint32_t lanes = 0;
	for (unsigned i = 0; i < comm->engine->lane_count; i++)
		RY_LIST_EACH (chunk, &comm->engine->out_lanes[i].transfers, struct ry_chunk,
			      transfer.link)
			if (chunk->send->request.comm == comm)
				lanes |= RY_BIT(i);
	return lanes;
}

uint32_t ry_chunks_lanes_on(const struct ry_peer *peer, const struct ry_path *path)
{
	uint32_t lanes = 0;
	for (unsigned i = 0; i < peer->routes_per_path; i++)
		if (path->routes[i].chunks)
			lanes |= RY_BIT(path->routes[i].lane - peer->engine->out_lanes);
	return lanes;
}

uint32_t ry_chunks_stuck_lanes(struct ry_engine *engine)
{
	uint32_t lanes = 0;
	for (unsigned i = 0; i < engine->lane_count; i++) {
		RY_LIST_EACH (chunk, &engine->out_lanes[i].transfers, struct ry_chunk,
			      transfer.link) {
			if (!chunk->orphaned_at && orphaned(chunk))
				chunk->orphaned_at = engine->clock;
			if (chunk->orphaned_at &&
			    engine->clock - chunk->orphaned_at > ORPHAN_PATIENCE)
				lanes |= RY_BIT(i);
		}
	}
	return lanes;
}
