/* stripe.h: how a bulk message is cut, and which path takes each chunk. */
#pragma once

#include "base/numbers.h"
#include "proto/wire.h"

/* Cuts for `routes` lanes, into chunks no smaller than `smallest` where there are several. */
uint32_t ry_chunk_size(uint32_t size, unsigned routes, uint32_t smallest);

/* Over how many of the routes to spread a message. On fast hardware each chunk costs more than it
 * gains, once the messages ahead of this one keep the other routes busy. */
unsigned ry_routes_needed(uint32_t size, unsigned routes, uint64_t bytes_ahead,
			  unsigned speed_mbps);

static inline unsigned ry_chunk_count(uint32_t size, uint32_t chunk_size)
{
	return (unsigned)ry_divide_up(size, chunk_size);
}

/* What a path has to do, and how fast it has been. Idle time does not count against it.
 * The fields are floating, since each chunk needs a forecast for every path. The backlog is exact.
 */
struct ry_pace {
	double backlog;
	double recent_bytes, recent_time;
	double counted_until;
};

static inline bool ry_pace_is_busy(const struct ry_pace *pace)
{
	return pace->backlog > 0;
}

void ry_pace_init(struct ry_pace *pace, unsigned speed_mbps);
void ry_pace_start(struct ry_pace *pace, uint64_t bytes, uint64_t now);
void ry_pace_finish(struct ry_pace *pace, uint64_t bytes, bool delivered, uint64_t now);

/* Makes the rate so far a mere guess. */
void ry_pace_forget(struct ry_pace *pace);

/* Nanoseconds that these bytes take at the measured rate. */
double ry_pace_time_for(const struct ry_pace *pace, double bytes);

/* Nanoseconds until the path would have moved `bytes` more. */
double ry_pace_forecast(const struct ry_pace *pace, uint64_t bytes, uint64_t now);
