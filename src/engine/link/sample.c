/* What the link part knows of a peer at one instant, for the stats's history. */
#include "engine/link/private.h"

void ry_link_sample(const struct ry_peer *peer, struct ry_peer_sample *sample)
{
	struct ry_link *link = ry_link_of(peer);
	RY_EACH_BIT (pair, link->transfers ? link->paths.answered : 0)
		if (ry_path_has_writes(ry_path_of(link, pair)))
			sample->busy_rails |= RY_BIT(ry_rail_of(pair));
	sample->unacknowledged = link->channel.acked != link->channel.opened;
	sample->sends_wait = link->send_declined;
	sample->paused = ry_link_is_paused(peer);
}
