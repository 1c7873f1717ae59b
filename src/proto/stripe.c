/* Cuts messages into chunks, and measures each path's pace. */
#include "proto/stripe.h"

#include "base/speed.h"
#include "base/system.h"

/* Larger chunks save nothing more, and leave a lane no chance to make up for another. */
#define LARGEST_USEFUL_CHUNK RY_MIB

/* A chunk that takes no longer than this holds up the end of a burst by less than a round trip. */
#define PROMPT (24 * RY_US)

#define MEMORY (100 * RY_MS)
#define STALE_AFTER (250 * RY_MS)

uint32_t ry_chunk_size(uint32_t size, unsigned routes, uint32_t smallest)
{
	uint64_t pieces = ry_clamp(size / smallest, 1, routes);
	uint64_t chunk = ry_min(ry_divide_up(size, pieces), ry_max(LARGEST_USEFUL_CHUNK, smallest));
	chunk = ry_max(chunk, ry_divide_up(size, RY_MAX_CHUNKS));
	return (uint32_t)ry_round_up(ry_max(chunk, 1), RY_CHUNK_ALIGNMENT);
}

unsigned ry_routes_needed(uint32_t size, unsigned routes, uint64_t bytes_ahead, unsigned speed_mbps)
{
	if (bytes_ahead < size || !size)
		return routes;
	uint64_t to_fill = ry_divide_up(routes, 1 + bytes_ahead / size);
	uint64_t to_be_prompt = ry_divide_up(size, speed_mbps * (PROMPT / RY_US / 8) + 1);
	return ry_min(ry_max(to_fill, to_be_prompt), routes);
}

/* Signed numbers convert in one instruction. */
static double real(uint64_t value)
{
	return (double)(int64_t)value;
}

void ry_pace_init(struct ry_pace *pace, unsigned speed_mbps)
{
	/* The link's speed is a first guess, with the weight of one millisecond. */
	*pace = (struct ry_pace){ .recent_bytes = speed_mbps * 125.0, .recent_time = RY_MS };
}

void ry_pace_forget(struct ry_pace *pace)
{
	if (pace->recent_time > 8 * RY_MS) {
		pace->recent_bytes = pace->recent_bytes / 8 + 1;
		pace->recent_time /= 8;
	}
}

double ry_pace_time_for(const struct ry_pace *pace, double bytes)
{
	return bytes * pace->recent_time / pace->recent_bytes;
}

void ry_pace_start(struct ry_pace *pace, uint64_t bytes, uint64_t now)
{
	if (!ry_pace_is_busy(pace)) {
		if (real(now) - pace->counted_until > STALE_AFTER)
			ry_pace_forget(pace);
		pace->counted_until = real(now);
	}
	pace->backlog += real(bytes);
}

void ry_pace_finish(struct ry_pace *pace, uint64_t bytes, bool delivered, uint64_t now)
{
	pace->backlog -= real(bytes);
	/* A failure says that the path is dead or the peer has reset its lane, not that it
	 * is slow. */
	if (delivered) {
		pace->recent_bytes += real(bytes);
		pace->recent_time += real(now) - pace->counted_until;
	}
	pace->counted_until = real(now);
	while (pace->recent_time > MEMORY) {
		pace->recent_bytes = pace->recent_bytes / 2 + 1;
		pace->recent_time /= 2;
	}
}

double ry_pace_forecast(const struct ry_pace *pace, uint64_t bytes, uint64_t now)
{
	double since = real(now) - pace->counted_until;
	if (RY_LIKELY(ry_pace_is_busy(pace)))
		return (pace->backlog + real(bytes)) * (pace->recent_time + since) /
		       pace->recent_bytes;
	/* A path that is never used could never show that it has recovered. */
	return since > STALE_AFTER ? 0 : ry_pace_time_for(pace, real(bytes));
}
