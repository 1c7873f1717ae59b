/* Gets chunks back that will not arrive, since they still point at their sources. A reset does that
 * for certain, but puts every other chunk of the lane in doubt, and each of their receivers then
 * resets a lane in turn. So on tcp only the connections to that host end, and otherwise the lane
 * drains first. */
#include "engine/bulk/private.h"

/* Some providers never fail a write whose target has gone. */
#define ORPHAN_PATIENCE (60 * RY_MS)
#define TIME_TO_DISCONNECT (20 * RY_MS)
#define TIME_TO_DRAIN (10 * RY_MS)
/* A busy lane is always full, and may have a chunk for each of thousands of peers. */
#define INSPECTION_PERIOD (20 * RY_MS)

static void disconnect(struct ry_lane *lane, const struct ry_chunk *chunk)
{
	ry_lock(&lane->lock);
	ry_endpoint_disconnect(lane->endpoint,
			       ry_link_address(chunk->transfer->peer, chunk->route->peer_rail));
	ry_unlock(&lane->lock);
}

static void note_crowded_routes(const struct ry_lane *lane, uint64_t clock)
{
	RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link)
		if (chunk->op.fate != RY_OP_UNSENT)
			chunk->route->seen_posting_at = clock;
	RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link)
		if (chunk->route->seen_posting_at != clock)
			ry_link_on_writes_crowded_out(chunk->transfer->peer, chunk->route->path);
}

static bool is_blocked_by_mute_peers(const struct ry_lane *lane)
{
	unsigned posted = 0, mute = 0;
	bool others_wait = false;
	RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link) {
		if (chunk->op.fate == RY_OP_UNSENT) {
			others_wait = others_wait || !ry_link_is_mute(chunk->transfer->peer);
		} else {
			posted++;
			mute += ry_link_is_mute(chunk->transfer->peer);
		}
	}
	return others_wait && 2 * mute > posted;
}

static bool is_evicted(const struct ry_chunk *chunk)
{
	uint64_t since = chunk->route->evicted_at;
	return since && !ry_link_was_heard_after(chunk->transfer->peer, since);
}

/* 0 if it may stay. */
static uint64_t recall_time(const struct ry_chunk *chunk)
{
	return is_evicted(chunk) ? ry_min(chunk->route->evicted_at, chunk->recall_at ?: UINT64_MAX)
				 : chunk->recall_at;
}

/* Their chunks would fill the lane again after its reset, so they wait for a sign of life. */
static void evict_mute_peers(const struct ry_lane *lane, uint64_t clock)
{
	RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link) {
		struct ry_peer *peer = chunk->transfer->peer;
		if (!is_evicted(chunk) && ry_link_is_mute(peer))
			chunk->route->evicted_at = peer->bulk->held_back_at = clock;
	}
}

/* Writes to a dead host can fill a short queue, and then no other route gets to post. */
static void relieve_if_full(struct ry_lane *lane, uint64_t clock)
{
	if (clock - lane->inspected_at < INSPECTION_PERIOD)
		return;
	lane->inspected_at = clock;
	ry_lock(&lane->lock);
	if (!lane->room)
		note_crowded_routes(lane, clock);
	if (!lane->room && is_blocked_by_mute_peers(lane))
		evict_mute_peers(lane, clock);
	ry_unlock(&lane->lock);
}

bool ry_chunks_tick(struct ry_lane *lane)
{
	const struct ry_bulk *bulk = lane->bulk;
	uint64_t clock = bulk->core->clock, slack = 2 * ry_links_lag(bulk->links), oldest = clock;
	bool sockets = ry_core_traits(bulk->core)->sockets, recalls = false, others = false;
	if (ry_lane_is_usable(lane) && ry_endpoint_depth(lane->endpoint) < RY_ANY_DEPTH)
		relieve_if_full(lane, clock);
	RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link) {
		if (!ry_lane_is_usable(lane))
			ry_link_excuse_writes(chunk->transfer->peer, chunk->route->path);
		if (!chunk->recall_at && ry_chunk_is_orphaned(chunk))
			chunk->recall_at = clock + ORPHAN_PATIENCE + slack;
		if (chunk->route->abandoned_at && chunk->route->abandoned_at >= bulk->ticked_at &&
		    (!chunk->recall_at || chunk->recall_at > clock))
			chunk->recall_at = clock;
		uint64_t recall_at = recall_time(chunk);
		bool due = recall_at && recall_at <= clock;
		if (due && recall_at > bulk->ticked_at && sockets && ry_lane_is_usable(lane))
			disconnect(lane, chunk);
		oldest = due ? ry_min(oldest, recall_at) : oldest;
		recalls |= due;
		others |= !due;
	}
	uint64_t drain_from = oldest + (sockets ? TIME_TO_DISCONNECT + slack : 0);
	lane->draining = recalls && clock >= drain_from;
	return lane->draining && (!others || clock >= drain_from + TIME_TO_DRAIN + slack);
}
