/* width.h: how many threads should copy an engine's bulk data, on each rail.
 * One is added while they mostly copy, and dropped when they mostly wait: for the link, the peer,
 * the GPU or a core. Comparing rates would mislead: in a ring no rank gains until all have more
 * threads, and all lose while any one tries fewer. */
#pragma once

#include <stdint.h>

/* What the thread of a lane has done. The times leave out pauses in the traffic. */
struct ry_lane_work {
	uint64_t copying, waiting;
	uint64_t bytes; /* delivered */
};

struct ry_width {
	unsigned threads, rails;
	double link_rate; /* of those rails, in bytes a nanosecond; 0 unless it is certain */
	double rate;	  /* a running mean */
	uint64_t held_until;
	uint64_t copying, bytes, span; /* since the last decision */
};

/* Takes the work of the engine's `count` lanes since the last call. `most` is at least 1. */
void ry_width_update(struct ry_width *width, const struct ry_lane_work *lanes, unsigned count,
		     unsigned most, uint64_t now);
