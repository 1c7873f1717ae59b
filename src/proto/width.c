/* Decides from measured work whether more threads, or fewer, should copy. */
#include "proto/width.h"

#include "base/numbers.h"
#include "base/system.h"

#include <stdbool.h>

#define ENOUGH_TO_JUDGE (3 * RY_MS)
#define HOLD_AFTER_DROPPING (8 * RY_MS)

/* Shares of the threads' time. A second thread gains the most, and so is kept the longest. */
#define COPYING_TO_GROW 0.52
#define COPYING_TO_STAY 0.44
#define COPYING_TO_STAY_TWO 0.35

/* At this share of the link's speed, nothing is to be gained, and fewer threads may be this busy.
 */
#define FULL_LINK 0.85
#define COPYING_ON_A_FULL_LINK 0.85

static void decide(struct ry_width *width, unsigned most, uint64_t now)
{
	unsigned threads = width->threads;
	double busy_threads = (double)width->copying / (double)width->span / width->rails;
	width->rate += ((double)width->bytes / (double)width->span - width->rate) / 4;
	bool full = width->link_rate > 0 && width->rate > FULL_LINK * width->link_rate;
	double to_stay = full ? COPYING_ON_A_FULL_LINK * (threads - 1)
			      : threads * (threads == 2 ? COPYING_TO_STAY_TWO : COPYING_TO_STAY);
	if (threads > 1 && busy_threads < to_stay) {
		width->threads--;
		width->held_until = now + HOLD_AFTER_DROPPING;
	} else if (!full && busy_threads > threads * COPYING_TO_GROW && threads < most &&
		   now >= width->held_until) {
		width->threads++;
	}
}

void ry_width_update(struct ry_width *width, const struct ry_lane_work *lanes, unsigned count,
		     unsigned most, uint64_t now)
{
	uint64_t span = 0;
	for (const struct ry_lane_work *lane = lanes; lane < lanes + count; lane++) {
		width->copying += lane->copying;
		width->bytes += lane->bytes;
		span = ry_max(span, lane->copying + lane->waiting);
	}
	width->span += span;
	width->threads = ry_min(width->threads, most);
	if (width->span < ENOUGH_TO_JUDGE)
		return;
	decide(width, most, now);
	width->copying = width->bytes = width->span = 0;
}
