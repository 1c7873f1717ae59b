/* bulk.h: the tally of bulk messages. Bytes and speeds take in every message, and are inline.
 * Histograms and events come from samples, and are not. */
#pragma once

#include "base/numbers.h"
#include "stats/tally.h"

/* Below this size, latency hides the speed of a link. */
#define RY_MEASURABLE (128 * RY_KIB)

/* Part of a bulk send. */
struct ry_send_tally {
	uint64_t began;
	uint32_t size, uncounted;
	int32_t tag;
	uint8_t weight; /* 0 unless it is a sample */
	uint8_t doubted_rail;
};

/* Part of a buffer. It needs no clearing. */
struct ry_receive_tally {
	uint32_t chunk_size;
	uint8_t rail_of_chunk[64];
};

void ry_sample_send_began(struct ry_tally *tally, struct ry_send_tally *send);
void ry_sample_send_ended(struct ry_tally *tally, const struct ry_send_tally *send);
void ry_sample_chunk_ended(struct ry_tally *tally, const struct ry_send_tally *send, unsigned rail,
			   uint32_t length, bool delivered, uint64_t began);

static inline void ry_count_chunk(struct ry_traffic *traffic, uint32_t length)
{
	traffic->bulk_messages++;
	traffic->bulk_bytes += length;
}

static inline void ry_tally_send_began(struct ry_tally *tally, struct ry_send_tally *send,
				       uint32_t size, int32_t tag)
{
	send->size = send->uncounted = size;
	send->tag = tag;
	send->weight = send->doubted_rail = 0;
	if (!--tally->ledger->sends.countdown)
		ry_sample_send_began(tally, send);
}

static inline void ry_tally_send_ended(struct ry_tally *tally, const struct ry_send_tally *send)
{
	tally->account->bulk_sent++;
	/* A chunk in doubt that is not repeated has arrived after all. */
	if (send->uncounted)
		ry_count_chunk(&tally->account->shares[send->doubted_rail].sent, send->uncounted);
	if (send->weight)
		ry_sample_send_ended(tally, send);
}

static inline void ry_speed_start(struct ry_ledger *ledger, struct ry_speed *speed, uint64_t now)
{
	if (!speed->under_way++)
		speed->counted_until = now ? now : ry_ledger_clock(ledger);
}

static inline void ry_speed_stop(struct ry_ledger *ledger, struct ry_speed *speed, uint32_t bytes,
				 uint64_t now)
{
	speed->recent_bytes += bytes;
	if (--speed->under_way)
		return;
	now = now ? now : ry_ledger_clock(ledger);
	speed->recent_time += now - ry_min(speed->counted_until, now);
}

/* `now` may be 0 if the caller has not read the clock. Returns `began`, for the chunk's end. */
static inline uint64_t ry_tally_chunk_began(struct ry_tally *tally,
					    const struct ry_send_tally *send, unsigned rail,
					    uint64_t now)
{
	struct ry_ledger *ledger = tally->ledger;
	if (send->size >= RY_MEASURABLE) {
		ry_speed_start(ledger, &ledger->page->rails[rail].speed, now);
		ry_speed_start(ledger, &tally->account->speed, now);
	}
	return send->weight ? ry_ledger_clock(ledger) : 0;
}

static inline void ry_tally_chunk_ended(struct ry_tally *tally, struct ry_send_tally *send,
					unsigned rail, uint32_t length, bool delivered,
					uint64_t began, uint64_t now)
{
	struct ry_ledger *ledger = tally->ledger;
	uint32_t moved = delivered ? length : 0;
	send->uncounted -= moved;
	if (delivered)
		ry_count_chunk(&tally->account->shares[rail].sent, length);
	else
		send->doubted_rail = (uint8_t)rail;
	if (send->size >= RY_MEASURABLE) {
		ry_speed_stop(ledger, &ledger->page->rails[rail].speed, moved, now);
		ry_speed_stop(ledger, &tally->account->speed, moved, now);
	}
	if (began)
		ry_sample_chunk_ended(tally, send, rail, length, delivered, began);
}

/* `arrived` has a bit for each chunk whose rail was noted. */
void ry_tally_bulk_received(struct ry_tally *tally, const struct ry_receive_tally *receive,
			    uint64_t arrived, uint32_t size, int32_t tag);
