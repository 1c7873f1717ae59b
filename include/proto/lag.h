/* lag.h: how late things have lately been that turned out well. Deadlines stretch with it, so that
 * load is not taken for a failure. It is 0 on a quiet network. */
#pragma once

#include "base/numbers.h"
#include "base/system.h"

/* Idle ends poll this rarely, so this much delay says nothing of load. */
#define RY_LAG_UNNOTICED (22 * RY_MS)

struct ry_lag {
	uint64_t time, rose_at;
};

/* One outlier, or a burst of them as after a pause, counts for little. A run of them counts in
 * full. */
static inline void ry_lag_add(struct ry_lag *lag, uint64_t delay, uint64_t now)
{
	if (delay <= RY_LAG_UNNOTICED + lag->time || now - lag->rose_at < lag->time / 2)
		return;
	lag->time = (lag->time + ry_min(delay - RY_LAG_UNNOTICED, 2 * lag->time + 100 * RY_MS)) / 2;
	lag->rose_at = now;
}

/* It halves in about 2 s. */
static inline void ry_lag_fade(struct ry_lag *lag, uint64_t elapsed, uint64_t most)
{
	lag->time = ry_min(lag->time - lag->time * elapsed / (3 * RY_SECOND), most);
}
