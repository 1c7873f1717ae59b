/* width.h: how many threads should copy an engine's bulk data, on each rail.
 * Whether a second one gains anything is found by trying, now and then, and comparing rates: a
 * thread that polls a full link looks busy too. Further ones gain too little each for that, so they
 * are added while the threads mostly copy, and dropped when they mostly wait. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What the thread of a lane has done. The times leave out pauses in the traffic. */
struct ry_lane_work {
	uint64_t copying, waiting;
	uint64_t writes, bytes; /* delivered */
};

struct ry_width {
	unsigned threads;
	unsigned tried_from; /* the count before, while this one is on trial; otherwise 0 */
	unsigned failed_tries;
	double rate_before;
	uint64_t held_until;
	/* Since the last decision. */
	struct ry_lane_work work;
	uint64_t span;
};

/* Takes the work of the engine's `count` lanes since the last call. `most` is at least 1. */
void ry_width_update(struct ry_width *width, const struct ry_lane_work *lanes, unsigned count,
		     unsigned rails, unsigned most, uint64_t now);
