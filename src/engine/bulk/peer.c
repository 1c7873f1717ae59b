/* What we and each peer know of each other's lanes, and what its paths' fortunes mean for ours. */
#include "engine/bulk/private.h"

#include <stdlib.h>
#include <string.h>

static void tell_link_of_lanes(struct ry_peer *peer)
{
	const struct ry_bulk_peer *theirs = peer->bulk;
	uint8_t peer_rails = 0;
	for (unsigned rail = 0, i = 0; rail < theirs->peer_rails; rail++)
		for (unsigned end = ry_peer_first_lane(peer, rail + 1); i < end; i++)
			peer_rails |= !!theirs->in_lanes[i].address.length << rail;
	ry_link_set_lanes(peer, theirs->bulk->sending_rails, peer_rails);
}

int ry_bulk_add_peer(struct ry_bulk *bulk, struct ry_peer *peer)
{
	size_t writers = ry_core_traits(bulk->core)->resolves_writers ? RY_MAX_LANES : 0;
	struct ry_bulk_peer *theirs = peer->bulk =
		ry_allocate(sizeof(*theirs) + writers * sizeof(*theirs->out_lanes));
	if (!theirs)
		return -ENOMEM;
	theirs->bulk = bulk;
	theirs->peer = peer;
	theirs->peer_rails = ry_rail_count(peer->rail_config);
	theirs->pending_lanes = ry_low_bits(2 * bulk->lane_count);
	theirs->writers_packet = ry_link_last_packet(peer);
	theirs->epoch = RY_FIRST_NUMBER;
	ry_list_init(&theirs->ready);
	ry_list_init(&theirs->blocked_link);
	tell_link_of_lanes(peer);
	return 0;
}

bool ry_bulk_hang_up(struct ry_peer *peer, bool releases)
{
	RY_ASSERT(!releases || (!peer->bulk->chunks && ry_list_empty(&peer->bulk->ready)));
	RY_EACH_LANE (lane, peer->bulk->bulk) {
		if (lane->claimed)
			return false;
		ry_lock(&lane->lock);
		for (unsigned i = 0; lane->endpoint && i < peer->bulk->peer_rails; i++)
			ry_endpoint_hang_up(lane->endpoint, ry_link_address(peer, i), false);
		if (lane->endpoint && releases)
			ry_endpoint_release(lane->endpoint, peer);
		ry_unlock(&lane->lock);
	}
	return true;
}

void ry_bulk_free_peer(struct ry_peer *peer)
{
	struct ry_bulk_peer *theirs = peer->bulk;
	if (theirs) {
		ry_list_unlink(&theirs->blocked_link);
		ry_pool_unreserve(&theirs->bulk->chunks, theirs->routes ? RY_CHUNKS_PER_PEER : 0);
		free(theirs->routes);
	}
	free(theirs);
}

static bool add_lane_record(struct ry_peer *peer, const struct ry_lane *lane)
{
	static const struct ry_address closed;
	const struct ry_address *address =
		lane->state == RY_LANE_OPEN ? ry_endpoint_address(lane->endpoint) : &closed;
	struct ry_endpoint_record *record =
		ry_link_add_record(peer, RY_RECORD_ENDPOINT, 0, sizeof(*record) + address->length);
	if (!record)
		return false;
	if (lane->outgoing)
		peer->bulk->writers_packet = ry_link_last_packet(peer);
	record->record.kind = lane->outgoing ? RY_ENDPOINT_OUT : RY_ENDPOINT_IN;
	record->index = lane->number % lane->bulk->lane_count;
	record->epoch = lane->epoch;
	memcpy(record->address, address->bytes, address->length);
	return true;
}

/* A lane in the middle of a reset is skipped, since it will be announced again. */
RY_COLD static bool add_lane_records(struct ry_peer *peer)
{
	struct ry_bulk_peer *theirs = peer->bulk;
	theirs->pending_lanes &= peer->state == RY_PEER_DEPARTED ? 0 : ~theirs->bulk->unannounced;
	RY_EACH_BIT (number, theirs->pending_lanes) {
		if (!add_lane_record(peer, &theirs->bulk->in_lanes[number]))
			return false;
		theirs->pending_lanes &= ~RY_BIT(number);
	}
	return true;
}

bool ry_bulk_add_pending(struct ry_peer *peer)
{
	return !peer->bulk->pending_lanes || add_lane_records(peer);
}

/* An idle peer is told with the next packet that it gets anyway. */
void ry_peers_announce(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	uint8_t sending_rails = bulk->sending_rails;
	bulk->sending_rails = 0;
	for (struct ry_lane *out = bulk->out_lanes; out < bulk->out_lanes + bulk->lane_count; out++)
		if (!(bulk->out_of_service & RY_BIT(out->number)))
			bulk->sending_rails |= RY_BIT(out->rail);
	RY_LIST_EACH (peer, &bulk->core->peers, struct ry_peer, link) {
		if (peer->state == RY_PEER_DEPARTED)
			continue;
		peer->bulk->pending_lanes |= RY_BIT(lane->number);
		if (!lane->outgoing && ry_link_waits(peer))
			ry_peer_flush_soon(peer);
		if (bulk->sending_rails != sending_rails)
			tell_link_of_lanes(peer);
	}
}

void ry_bulk_on_lane_record(struct ry_peer *peer, const struct ry_endpoint_record *record)
{
	struct ry_bulk_peer *theirs = peer->bulk;
	struct ry_peer_lane lane = { record->epoch, ry_endpoint_record_address(record) };
	if (record->record.kind == RY_ENDPOINT_OUT) {
		if (!ry_core_traits(peer->core)->resolves_writers)
			return;
		theirs->out_lanes[record->index] = lane;
		ry_lanes_admit_writers(peer, RY_BIT(record->index));
		return;
	}
	theirs->in_lanes[record->index] = lane;
	if (ry_before(theirs->epoch, lane.epoch))
		theirs->epoch = lane.epoch;
	tell_link_of_lanes(peer);
}

/* A lane can have a stalled connection without a chunk, if it was just connecting. */
static void reset_stalled_connections(struct ry_peer *peer, unsigned pair)
{
	RY_EACH_LANE (lane, peer->bulk->bulk) {
		if (lane->rail != ry_rail_of(pair) || !ry_lane_is_usable(lane))
			continue;
		ry_lock(&lane->lock);
		(void)ry_endpoint_reset_stalled(lane->endpoint,
						ry_link_address(peer, ry_peer_rail_of(pair)));
		ry_unlock(&lane->lock);
	}
}

void ry_bulk_on_link_events(struct ry_peer *peer, const struct ry_link_events *events)
{
	struct ry_bulk_peer *theirs = peer->bulk;
	if (events->kinds & RY_LINK_STANDBY_WANTED)
		ry_lanes_want_standby(theirs->bulk);
	if (events->kinds & RY_LINK_PROBED)
		ry_lanes_admit_writers(peer, UINT32_MAX);
	ry_routes_abandon(theirs, events->abandoned);
	RY_EACH_BIT (pair, events->recovered)
		reset_stalled_connections(peer, pair);
	ry_chunks_schedule(theirs);
}
