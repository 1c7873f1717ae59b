/* history.h: keeps the last seconds of an engine and of each peer, from samples that the engine
 * takes at its ticks. The data path only notes who spoke last.
 * Threads: under the engine's lock. */
#pragma once

#include "base/system.h"
#include "stats/peer.h"

/* What is going on with one peer at this instant. */
struct ry_peer_sample {
	uint8_t busy_rails; /* ours, with data on its way to the peer */
	bool unacknowledged, paused;
	bool sends_wait, receives_wait; /* for the peer to post its side */
	bool receiving;			/* A message that was announced is under way. */
	bool busy;			/* with anything else that is not finished */
};

/* One round of samples, over all peers that are not idle. */
struct ry_round {
	uint64_t elapsed; /* since the last round */
	unsigned peers, senders, flows[RY_PAGE_RAILS];
	enum ry_stance stance;
};

/* False if it is too soon. Rounds grow rarer with the peers, so that their cost stays the same. */
bool ry_round_begin(struct ry_stats *stats, struct ry_round *round);
void ry_round_add(struct ry_round *round, struct ry_peer_stats *peer,
		  const struct ry_peer_sample *sample);
/* For each of those peers again, once it is known how many shared each rail. */
void ry_round_book(const struct ry_round *round, struct ry_peer_stats *peer);
void ry_round_end(struct ry_stats *stats, const struct ry_round *round);

/* At each tick in which the peer is watched. */
void ry_history_count(struct ry_peer_stats *peer, bool sent, bool received);
