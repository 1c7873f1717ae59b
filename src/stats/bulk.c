/* Times the sampled bulk messages, and counts received bytes by rail. */
#include "stats/bulk.h"

#include "base/speed.h"
#include "base/system.h"

/* Returns the time since `began`. */
static uint64_t add_sample(struct ry_peer_stats *peer, struct ry_histogram *histogram,
			   uint64_t began, unsigned weight)
{
	uint64_t time = ry_stats_clock(peer->stats) - began;
	uint64_t microseconds = ry_divide_up(time, RY_US);
	unsigned bucket = microseconds > 1 ? 64 - (unsigned)__builtin_clzll(microseconds - 1) : 0;
	histogram->buckets[ry_min(bucket, RY_BUCKETS - 1)] += weight;
	histogram->total_time += weight * time;
	return time;
}

RY_NOINLINE void ry_sample_send_began(struct ry_peer_stats *peer, struct ry_send_stats *send)
{
	send->weight = (uint8_t)ry_sampler_take(&peer->stats->sends);
	send->began = ry_stats_clock(peer->stats);
}

RY_NOINLINE void ry_sample_send_ended(struct ry_peer_stats *peer, const struct ry_send_stats *send)
{
	uint64_t time = add_sample(peer, &peer->counters->completion, send->began, send->weight);
	ry_peer_stats_record(peer, (struct ry_event){ .kind = RY_EVENT_SEND,
						      .duration = time,
						      .value = send->size,
						      .detail = send->tag });
}

RY_NOINLINE void ry_sample_chunk_ended(struct ry_peer_stats *peer, const struct ry_send_stats *send,
				       unsigned rail, uint32_t length, bool delivered,
				       uint64_t began)
{
	uint64_t time = add_sample(peer, &peer->stats->page->rails[rail].completion, began,
				   delivered ? send->weight : 0);
	ry_peer_stats_record(peer, (struct ry_event){ .kind = RY_EVENT_CHUNK,
						      .rail = (uint8_t)rail,
						      .duration = time,
						      .value = length,
						      .detail = delivered });
}

/* Where only one rail is in use at a time, the channel is on it too. */
static struct ry_traffic *traffic_of_unknown_rail(const struct ry_peer_stats *peer)
{
	const struct ry_page *page = peer->stats->page;
	if (page->rail_count == 1 ||
	    (page->rails[1].standby && (page->rail_count == 2 || !peer->receiving_rail)))
		return peer->receiving;
	return &peer->counters->rails[RY_UNKNOWN_RAIL].received;
}

RY_NOINLINE static void sample_receive(struct ry_peer_stats *peer, uint32_t size, int32_t tag)
{
	ry_sampler_take(&peer->stats->receives);
	ry_stats_clock(peer->stats);
	ry_peer_stats_record(
		peer, (struct ry_event){ .kind = RY_EVENT_RECEIVE, .value = size, .detail = tag });
}

void ry_stats_bulk_received(struct ry_peer_stats *peer, const struct ry_receive_stats *receive,
			    uint64_t arrived, uint32_t size, int32_t tag)
{
	struct ry_peer_counters *counters = peer->counters;
	const uint8_t *rail = receive->rail_of_chunk;
	uint32_t chunk_size = receive->chunk_size, left = size, unknown = 0;
	for (; left && arrived; arrived >>= 1, rail++) {
		uint32_t length = left < chunk_size ? left : chunk_size;
		left -= length;
		if (arrived & 1)
			ry_count_chunk(&counters->rails[*rail].received, length);
		else
			unknown += length;
	}
	if (unknown + left)
		ry_count_chunk(traffic_of_unknown_rail(peer), unknown + left);
	counters->bulk_received++;
	ry_stats_spoke(peer, false);
	if (!--peer->stats->receives.countdown)
		sample_receive(peer, size, tag);
}
