/* Lends a lane's endpoint to a thread that has a slow call to make, without the engine's lock. */
#include "engine/bulk/private.h"
#include "engine/bulk/worker.h"

#include <string.h>

static void trade_locks(struct ry_lock *held, struct ry_lock *wanted)
{
	ry_unlock(held);
	ry_lock(wanted);
}

void ry_lane_claim(struct ry_lane *lane)
{
	RY_ASSERT_LOCKED(lane->bulk->core);
	RY_ASSERT(!lane->claimed && lane->endpoint);
	lane->claimed = true;
	trade_locks(&lane->bulk->core->lock, &lane->lock);
}

/* Only those that have a path to the lane, since each other NIC would cost an address handle. */
static uint32_t writers_to(const struct ry_lane *lane, const struct ry_peer *peer)
{
	uint64_t paths = ry_link_inward_paths(peer);
	uint32_t writers = 0;
	for (unsigned rail = 0, i = 0; rail < peer->bulk->peer_rails; rail++)
		for (unsigned end = ry_peer_first_lane(peer, rail + 1); i < end; i++)
			if (paths & RY_BIT(ry_pair(lane->rail, rail)) &&
			    peer->bulk->out_lanes[i].address.length)
				writers |= RY_BIT(i);
	return writers;
}

/* No peer is freed while a lane is claimed. If the provider refuses an address, that writer's
 * writes fail, and its deadline tells. */
static void admit_all_writers(struct ry_lane *lane)
{
	struct ry_core *core = lane->bulk->core;
	RY_LIST_EACH (peer, &core->peers, struct ry_peer, link) {
		struct ry_peer_lane writers[RY_MAX_LANES];
		uint64_t unused;
		if (peer->state != RY_PEER_INTRODUCED)
			continue;
		memcpy(writers, peer->bulk->out_lanes, sizeof(writers));
		uint32_t wanted = writers_to(lane, peer);
		trade_locks(&core->lock, &lane->lock);
		RY_EACH_BIT (i, wanted)
			(void)ry_endpoint_hold(lane->endpoint, peer, &writers[i].address, &unused);
		trade_locks(&lane->lock, &core->lock);
	}
}

void ry_lane_unclaim(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	trade_locks(&lane->lock, &bulk->core->lock);
	while (lane->writer_news) {
		lane->writer_news = false;
		admit_all_writers(lane);
	}
	bulk->missed_writers &= ~RY_BIT(lane->number);
	lane->claimed = false;
	if (lane->worker)
		ry_worker_rescan(lane->worker);
}

void ry_lanes_admit_writers(const struct ry_peer *peer, uint32_t writers)
{
	struct ry_bulk *bulk = peer->bulk->bulk;
	if (!ry_core_traits(bulk->core)->resolves_writers || peer->state != RY_PEER_INTRODUCED)
		return;
	for (struct ry_lane *lane = bulk->in_lanes; lane < bulk->out_lanes; lane++) {
		uint64_t unused;
		if (ry_lane_is_usable(lane)) {
			RY_EACH_BIT (i, writers_to(lane, peer) & writers)
				(void)ry_lane_resolve(lane, peer, &peer->bulk->out_lanes[i].address,
						      &unused);
			continue;
		}
		lane->writer_news = true;
		if (lane->state == RY_LANE_OPEN)
			bulk->missed_writers |= RY_BIT(lane->number);
	}
}
