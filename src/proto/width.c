/* Decides from measured work whether more threads, or fewer, should copy. */
#include "proto/width.h"

#include "base/numbers.h"
#include "base/system.h"

#define SHORTEST_SPAN (3 * RY_MS)
/* A rate is taken over this many writes, unless they take too long. */
#define WRITES_FOR_A_RATE 24
#define LONGEST_SPAN (30 * RY_MS)

#define GAIN_OF_A_SECOND_THREAD 1.1

/* Shares of the threads' time. */
#define COPYING_TO_GROW 0.52
#define COPYING_TO_STAY 0.44
#define COPYING_TO_PAY 0.25

/* The next try waits this many times as long as one took, and twice that after each that fails. */
#define HOLD_PER_TRY 4
#define MOST_FAILED_TRIES 3

static bool can_judge(const struct ry_width *width)
{
	return width->span >= LONGEST_SPAN ||
	       (width->span >= SHORTEST_SPAN &&
		(width->threads > 2 || width->work.writes >= WRITES_FOR_A_RATE));
}

static bool try_has_failed(const struct ry_width *width, double copying, double rate)
{
	if (width->threads == 1)
		return width->rate_before > GAIN_OF_A_SECOND_THREAD * rate;
	if (width->threads == 2)
		return rate < GAIN_OF_A_SECOND_THREAD * width->rate_before;
	return copying < COPYING_TO_STAY;
}

static void decide(struct ry_width *width, unsigned most, uint64_t now)
{
	double copying = (double)width->work.copying / (double)width->span / width->threads;
	double rate = (double)width->work.bytes / (double)width->span;
	unsigned threads = width->threads, tried_from = width->tried_from;
	bool may_grow = copying > COPYING_TO_GROW && threads < most;
	width->tried_from = 0;
	if (tried_from) {
		bool failed = try_has_failed(width, copying, rate);
		width->failed_tries =
			failed ? ry_min(width->failed_tries + 1, MOST_FAILED_TRIES) : 0;
		if (failed)
			width->threads = ry_min(tried_from, most);
		if (failed || !may_grow || tried_from > threads) {
			width->held_until =
				now + (HOLD_PER_TRY * width->span << width->failed_tries);
			return;
		}
	}
	if (threads > 1 && copying < (threads > 2 ? COPYING_TO_STAY : COPYING_TO_PAY)) {
		width->threads--;
	} else if (now >= width->held_until && (may_grow || threads == 2)) {
		width->threads = may_grow ? threads + 1 : 1;
		width->tried_from = threads;
		width->rate_before = rate;
	}
}

void ry_width_update(struct ry_width *width, const struct ry_lane_work *lanes, unsigned count,
		     unsigned rails, unsigned most, uint64_t now)
{
	uint64_t span = 0;
	for (const struct ry_lane_work *lane = lanes; lane < lanes + count; lane++) {
		width->work.copying += lane->copying / rails;
		width->work.writes += lane->writes;
		width->work.bytes += lane->bytes;
		span = ry_max(span, lane->copying + lane->waiting);
	}
	width->span += span;
	if (width->threads > most)
		*width = (struct ry_width){ .threads = most };
	if (!can_judge(width))
		return;
	decide(width, most, now);
	width->work = (struct ry_lane_work){ 0 };
	width->span = 0;
}
