/* bulk.h: counts bulk messages. Bytes and speeds cover every message, so they are inline.
 * Histograms and events cover only samples, so they are out of line. */
#pragma once

#include "base/numbers.h"
#include "stats/peer.h"

/* Below this size, latency hides the speed of a link. */
#define RY_MEASURABLE (128 * RY_KIB)

/* Part of a bulk send. */
struct ry_send_stats {
	uint64_t began;
	uint32_t size, uncounted;
	int32_t tag;
	uint8_t weight; /* 0 unless it is a sample */
	uint8_t doubted_rail;
};

/* Part of a buffer. It needs no clearing. */
struct ry_receive_stats {
	uint32_t chunk_size;
	uint8_t rail_of_chunk[64];
};

void ry_sample_send_began(struct ry_peer_stats *peer, struct ry_send_stats *send);
void ry_sample_send_ended(struct ry_peer_stats *peer, const struct ry_send_stats *send);
void ry_sample_chunk_ended(struct ry_peer_stats *peer, const struct ry_send_stats *send,
			   unsigned rail, uint32_t length, bool delivered, uint64_t began);

static inline void ry_count_chunk(struct ry_traffic *traffic, uint32_t length)
{
	traffic->bulk_messages++;
	traffic->bulk_bytes += length;
}

static inline void ry_stats_send_began(struct ry_peer_stats *peer, struct ry_send_stats *send,
				       uint32_t size, int32_t tag)
{
	send->size = send->uncounted = size;
	send->tag = tag;
	ry_stats_spoke(peer, true);
	send->weight = send->doubted_rail = 0;
	if (!--peer->stats->sends.countdown)
		ry_sample_send_began(peer, send);
}

static inline void ry_stats_send_ended(struct ry_peer_stats *peer, const struct ry_send_stats *send)
{
	peer->counters->bulk_sent++;
	/* A chunk in doubt that is not repeated has arrived after all. */
	if (send->uncounted)
		ry_count_chunk(&peer->counters->rails[send->doubted_rail].sent, send->uncounted);
	if (send->weight)
		ry_sample_send_ended(peer, send);
}

static inline void ry_speed_start(struct ry_stats *stats, struct ry_speed *speed, uint64_t now)
{
	if (!speed->under_way++)
		speed->counted_until = now ? now : ry_stats_clock(stats);
}

static inline void ry_speed_stop(struct ry_stats *stats, struct ry_speed *speed, uint32_t bytes,
				 uint64_t now)
{
	speed->recent_bytes += bytes;
	if (--speed->under_way)
		return;
	now = now ? now : ry_stats_clock(stats);
	speed->recent_time += now - ry_min(speed->counted_until, now);
}

/* `now` may be 0 if the caller has not read the clock. Returns `began`, for the chunk's end. */
static inline uint64_t ry_stats_chunk_began(struct ry_peer_stats *peer,
					    const struct ry_send_stats *send, unsigned rail,
					    uint64_t now)
{
	struct ry_stats *stats = peer->stats;
	if (send->size >= RY_MEASURABLE) {
		ry_speed_start(stats, &stats->page->rails[rail].speed, now);
		ry_speed_start(stats, &peer->counters->speed, now);
	}
	return send->weight ? ry_stats_clock(stats) : 0;
}

static inline void ry_stats_chunk_ended(struct ry_peer_stats *peer, struct ry_send_stats *send,
					unsigned rail, uint32_t length, bool delivered,
					uint64_t began, uint64_t now)
{
	struct ry_stats *stats = peer->stats;
	uint32_t moved = delivered ? length : 0;
	send->uncounted -= moved;
	if (delivered)
		ry_count_chunk(&peer->counters->rails[rail].sent, length);
	else
		send->doubted_rail = (uint8_t)rail;
	if (send->size >= RY_MEASURABLE) {
		ry_speed_stop(stats, &stats->page->rails[rail].speed, moved, now);
		ry_speed_stop(stats, &peer->counters->speed, moved, now);
	}
	if (began)
		ry_sample_chunk_ended(peer, send, rail, length, delivered, began);
}

/* `arrived` has a bit for each chunk whose rail was noted. */
void ry_stats_bulk_received(struct ry_peer_stats *peer, const struct ry_receive_stats *receive,
			    uint64_t arrived, uint32_t size, int32_t tag);
