/* Joins our outgoing lanes to a peer's incoming ones along each path, and picks one for a chunk. */
#include "engine/bulk/private.h"
#include "proto/stripe.h"

#include <stdlib.h>

int ry_bulk_prepare_sending(struct ry_peer *peer)
{
	struct ry_bulk_peer *to = peer->bulk;
	if (to->routes)
		return 0;
	const struct ry_core *core = peer->core;
	to->routes = ry_allocate(sizeof(*to->routes) * core->config.rail_count * to->peer_rails *
				 core->plan.lanes_per_rail);
	if (to->routes && !ry_pool_reserve(&to->bulk->chunks, RY_CHUNKS_PER_PEER))
		return 0;
	free(to->routes);
	to->routes = NULL;
	return -ENOMEM;
}

static struct ry_lane_route *routes_on(const struct ry_bulk_peer *to, unsigned pair)
{
	size_t path = ry_rail_of(pair) * to->peer_rails + ry_peer_rail_of(pair);
	return &to->routes[path * to->routes_per_path];
}

bool ry_bulk_has_immediates(const struct ry_peer *peer)
{
	uint32_t features = peer->hello.features;
	return peer->core->plan.immediate && features & RY_FEATURE_IMMEDIATE &&
	       !(features & RY_FEATURE_TRAILERS) == !ry_core_traits(peer->core)->trailers;
}

/* Of a chunk that goes in pieces, the peer hears only the last. */
static uint32_t longest_measured(const struct ry_bulk_peer *to)
{
	bool lengths = ry_core_traits(to->bulk->core)->write_lengths &&
		       to->peer->hello.features & RY_FEATURE_LENGTHS;
	uint32_t longest = lengths ? UINT32_MAX : 0;
	RY_EACH_LANE (lane, to->bulk)
		longest = ry_min(longest, lane->max_write);
	return longest;
}

/* Paths that share a rail start at different lanes of it. */
RY_COLD static void lay_routes(struct ry_bulk_peer *to)
{
	const struct ry_bulk *bulk = to->bulk;
	to->immediates = ry_bulk_has_immediates(to->peer);
	to->longest_measured = longest_measured(to);
	to->routes_per_path = ry_min(bulk->assignment.most_width, to->peer->hello.lanes_per_rail);
	RY_EACH_BIT (pair, ry_pairs_between(ry_low_bits(bulk->core->config.rail_count),
					    ry_low_bits(to->peer_rails))) {
		unsigned rail = ry_rail_of(pair), peer_rail = ry_peer_rail_of(pair);
		unsigned first = ry_max(rail, peer_rail) * to->routes_per_path;
		unsigned lane = ry_our_first_lane(bulk->core, rail);
		unsigned peer_lane = ry_peer_first_lane(to->peer, peer_rail);
		unsigned ours = ry_our_first_lane(bulk->core, rail + 1) - lane;
		unsigned theirs = ry_peer_first_lane(to->peer, peer_rail + 1) - peer_lane;
		struct ry_lane_route *route = routes_on(to, pair);
		for (unsigned i = first; i < first + to->routes_per_path; i++)
			*route++ = (struct ry_lane_route){
				.path = ry_link_path(to->peer, pair),
				.lane = &bulk->out_lanes[lane + i % ours],
				.peer_rail = peer_rail,
				.peer_lane = peer_lane + i % theirs,
			};
	}
}

static unsigned first_route(const struct ry_bulk_peer *to)
{
	return to->bulk->assignment.spares_first_lane && to->routes_per_path > 1;
}

static unsigned width(const struct ry_bulk_peer *to)
{
	return ry_min(to->routes_per_path, to->bulk->assignment.width) - first_route(to);
}

uint32_t ry_routes_chunk_size(struct ry_bulk_peer *to, uint32_t size, uint64_t bytes_ahead)
{
	const struct ry_core *core = to->bulk->core;
	const struct ry_nic *nic = core->config.nics[0];
	if (!to->routes_per_path)
		lay_routes(to);
	unsigned routes = ry_link_path_count(to->peer) * width(to);
	if (!nic->traits.software)
		routes = ry_routes_needed(size, routes, bytes_ahead, nic->speed_mbps);
	else if (routes == 2 && bytes_ahead >= size && !to->peer->multipath)
		routes = 1; /* The message ahead keeps the other lane's thread copying. */
	return ry_chunk_size(size, routes,
			     to->bulk->ops_out ? core->plan.smallest_later_chunk
					       : core->plan.smallest_chunk);
}

static bool peer_knows_our_lanes(struct ry_bulk_peer *to)
{
	if (!(to->pending_lanes >> to->bulk->lane_count))
		return ry_link_has_ack(to->peer, to->writers_packet);
	ry_peer_flush_soon(to->peer);
	return false;
}

RY_COLD static bool resolve_anew(struct ry_bulk_peer *to, struct ry_lane_route *route)
{
	const struct ry_peer_lane *theirs = &to->in_lanes[route->peer_lane];
	if (route->lane->claimed ||
	    (ry_core_traits(to->bulk->core)->resolves_writers && !peer_knows_our_lanes(to)))
		return false;
	route->resolved = ry_lane_resolve(route->lane, to->peer, &theirs->address, &route->target);
	route->resolved_epoch = route->lane->epoch;
	route->resolved_peer_epoch = theirs->epoch;
	route->refused_since = 0;
	return route->resolved;
}

static bool resolve(struct ry_bulk_peer *to, struct ry_lane_route *route)
{
	const struct ry_lane *lane = route->lane;
	const struct ry_peer_lane *theirs = &to->in_lanes[route->peer_lane];
	if (lane->state != RY_LANE_OPEN || lane->draining || !theirs->address.length)
		return false;
	return (route->resolved && route->resolved_epoch == lane->epoch &&
		route->resolved_peer_epoch == theirs->epoch) ||
	       resolve_anew(to, route);
}

/* The lanes of a path are alike. Ties go to the last, as the first may be this thread's own. */
static struct ry_lane_route *idlest_route(struct ry_bulk_peer *to, struct ry_lane_route *routes)
{
	if (to->routes_per_path == 1)
		return routes->chunks < RY_CHUNKS_PER_ROUTE && resolve(to, routes) ? routes : NULL;
	struct ry_lane_route *best = NULL, *first = routes + first_route(to);
	for (struct ry_lane_route *route = first + width(to); route-- > first;)
		if (route->chunks < RY_CHUNKS_PER_ROUTE &&
		    (!best || route->lane->backlog < best->lane->backlog) && resolve(to, route))
			best = route;
	return best;
}

RY_COLD static bool is_still_held_back(struct ry_bulk_peer *to)
{
	if (ry_link_was_heard_after(to->peer, to->held_back_at))
		to->held_back_at = 0;
	return to->held_back_at;
}

/* If the path that would finish soonest is full, waiting for it beats taking a slower one. */
struct ry_lane_route *ry_route_choose(struct ry_bulk_peer *to, size_t length, uint64_t now)
{
	if (to->chunks == RY_CHUNKS_PER_PEER || (to->held_back_at && is_still_held_back(to)))
		return NULL;
	if (!to->peer->multipath)
		return idlest_route(to, to->routes);
	for (uint64_t tried = 0;;) {
		int pair = ry_link_soonest_path(to->peer, tried, length, now);
		if (pair < 0)
			return NULL;
		struct ry_lane_route *routes = routes_on(to, pair);
		struct ry_lane_route *route = idlest_route(to, routes);
		if (route || ry_path_has_writes(routes->path))
			return route;
		tried |= RY_BIT(pair);
	}
}

void ry_routes_abandon(const struct ry_bulk_peer *to, uint64_t pairs)
{
	RY_EACH_BIT (pair, pairs)
		for (unsigned i = 0; i < to->routes_per_path; i++)
			routes_on(to, pair)[i].abandoned_at = to->bulk->core->clock;
}
