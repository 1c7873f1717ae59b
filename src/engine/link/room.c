/* Shares a rail's queue of sends among the peers. A NIC holds what it sends to a dead one, so the
 * end of the queue is kept: half for probes, and half for paths that were heard after it filled. */
#include "engine/link/private.h"

#define RESERVE 16
#define HALF (RESERVE / 2)

void ry_room_open(struct ry_rail *rail)
{
	rail->room = (int)ry_max(ry_endpoint_depth(rail->control), 2UL * RESERVE) - RESERVE;
}

RY_COLD bool ry_room_in_reserve(const struct ry_rail *rail, const struct ry_path *path,
				uint8_t flags)
{
	int probes = (int)ry_min(rail->posted_probes, HALF);
	if (flags & RY_HEADER_PROBE && !path->unfinished_spares && probes < HALF)
		return true;
	/* What is read just after the queue has filled may be from before the failure. */
	return path->heard_at > rail->filled_at + 2 * ry_probe_gap(rail->links->lag.time) &&
	       rail->room + probes > -HALF;
}

/* Probes that are likely to be held too leave half of the queue to the rest. */
static bool is_one_too_many(const struct ry_rail *rail, const struct ry_path *path)
{
	bool on_trial = path->health.state == RY_PATH_UP || path->health.state == RY_PATH_AVOIDED;
	bool unheard = !path->heard_at || path->probed_at > path->heard_at;
	return rail->posted_probes >= HALF && rail->room <= (int)rail->posted_probes && unheard &&
	       (!on_trial || path->unfinished_spares);
}

bool ry_room_for_probe(const struct ry_rail *rail, const struct ry_path *path)
{
	return ry_packets_have_spare(rail->links) && !is_one_too_many(rail, path) &&
	       (rail->room > 0 || ry_room_in_reserve(rail, path, RY_HEADER_PROBE));
}
