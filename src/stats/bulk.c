#include "stats/bulk.h"

#include "base/speed.h"
#include "base/system.h"

/* Returns the time since `began`. */
static uint64_t add_sample(struct ry_tally *tally, struct ry_histogram *histogram, uint64_t began,
			   unsigned weight)
{
	uint64_t time = ry_ledger_clock(tally->ledger) - began;
	uint64_t microseconds = ry_divide_up(time, RY_US);
	unsigned bucket = microseconds > 1 ? 64 - (unsigned)__builtin_clzll(microseconds - 1) : 0;
	histogram->buckets[ry_min(bucket, RY_BUCKETS - 1)] += weight;
	histogram->total_time += weight * time;
	return time;
}

RY_APART void ry_sample_send_began(struct ry_tally *tally, struct ry_send_tally *send)
{
	send->weight = (uint8_t)ry_sampler_take(&tally->ledger->sends);
	send->began = ry_ledger_clock(tally->ledger);
}

RY_APART void ry_sample_send_ended(struct ry_tally *tally, const struct ry_send_tally *send)
{
	uint64_t time = add_sample(tally, &tally->account->completion, send->began, send->weight);
	ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_SEND,
						.duration = time,
						.value = send->size,
						.detail = send->tag });
}

RY_APART void ry_sample_chunk_ended(struct ry_tally *tally, const struct ry_send_tally *send,
				    unsigned rail, uint32_t length, bool delivered, uint64_t began)
{
	uint64_t time = add_sample(tally, &tally->ledger->page->rails[rail].completion, began,
				   delivered ? send->weight : 0);
	ry_tally_note(tally, (struct ry_event){ .kind = RY_EVENT_CHUNK,
						.rail = (uint8_t)rail,
						.duration = time,
						.value = length,
						.detail = delivered });
}

/* Beside a standby only one rail is in use at a time, and the channel is on it too. */
static struct ry_traffic *traffic_of_untold_rail(const struct ry_tally *tally)
{
	const struct ry_page *page = tally->ledger->page;
	if (page->rail_count == 1 || (page->rail_count == 2 && page->rails[1].standby))
		return tally->receiving;
	return &tally->account->shares[RY_UNKNOWN_RAIL].received;
}

RY_APART static void sample_receive(struct ry_tally *tally, uint32_t size, int32_t tag)
{
	ry_sampler_take(&tally->ledger->receives);
	ry_ledger_clock(tally->ledger);
	ry_tally_note(tally,
		      (struct ry_event){ .kind = RY_EVENT_RECEIVE, .value = size, .detail = tag });
}

void ry_tally_bulk_received(struct ry_tally *tally, const struct ry_receive_tally *receive,
			    uint64_t arrived, uint32_t size, int32_t tag)
{
	struct ry_account *account = tally->account;
	const uint8_t *rail = receive->rail_of_chunk;
	uint32_t chunk_size = receive->chunk_size, left = size, untold = 0;
	for (; left && arrived; arrived >>= 1, rail++) {
		uint32_t length = left < chunk_size ? left : chunk_size;
		left -= length;
		if (arrived & 1)
			ry_count_chunk(&account->shares[*rail].received, length);
		else
			untold += length;
	}
	if (untold + left)
		ry_count_chunk(traffic_of_untold_rail(tally), untold + left);
	account->bulk_received++;
	if (!--tally->ledger->receives.countdown)
		sample_receive(tally, size, tag);
}
