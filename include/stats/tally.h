/* tally.h: how an engine counts what passes between it and one peer.
 * Every pointer here is always valid, so the data path has no branch for "off". Bytes are those of
 * NCCL's messages, each counted once however often it had to be repeated.
 * Threads: under the engine's lock. */
#pragma once

#include "base/numbers.h"
#include "stats/ledger.h"

struct ry_tally {
	struct ry_traffic *sending, *receiving; /* of the rails that carry the channel */
	struct ry_account *account;
	struct ry_ledger *ledger;
	uint32_t index;
	bool named;
	uint8_t sending_rail, receiving_rail;
	unsigned untimed_sends;			   /* until the next sample */
	uint64_t recorded_sent, recorded_received; /* eager messages */
	uint64_t bulk_received_at_tick;
};

/* Part of a bulk send. Small ones are timed only now and then, and stand for the others. */
struct ry_send_tally {
	uint64_t began; /* 0 if it is not timed */
	uint32_t size, counted;
	int32_t tag;
	uint8_t rails, doubted_rail;
};

/* Part of a buffer. It needs no clearing. */
struct ry_receive_tally {
	uint32_t chunk_size;
	uint8_t rail_of_chunk[64];
};

/* The peer counts as one of the "others" until it is named. Naming may be repeated. */
void ry_tally_init(struct ry_tally *tally, struct ry_ledger *ledger);
void ry_tally_name(struct ry_tally *tally, const char *host, uint32_t pid, const char *address);

static inline void ry_tally_send_on(struct ry_tally *tally, unsigned rail)
{
	tally->sending_rail = (uint8_t)rail;
	tally->sending = &tally->account->shares[rail].sent;
}

static inline void ry_tally_receive_on(struct ry_tally *tally, unsigned rail)
{
	if (rail == tally->receiving_rail)
		return;
	tally->receiving_rail = (uint8_t)rail;
	tally->receiving = &tally->account->shares[rail].received;
}

static inline void ry_tally_eager_sent(const struct ry_tally *tally, uint32_t size)
{
	struct ry_traffic *traffic = tally->sending;
	traffic->eager_messages++;
	traffic->eager_bytes += size;
}

static inline void ry_tally_eager_received(const struct ry_tally *tally, uint32_t size)
{
	struct ry_traffic *traffic = tally->receiving;
	traffic->eager_messages++;
	traffic->eager_bytes += size;
}

void ry_tally_send_began(struct ry_tally *tally, struct ry_send_tally *send, uint32_t size,
			 int32_t tag);
void ry_tally_send_ended(struct ry_tally *tally, struct ry_send_tally *send);

uint64_t ry_tally_time_chunk(struct ry_tally *tally, const struct ry_send_tally *send,
			     unsigned rail, uint64_t now);

/* `now` may be 0 if the caller has not read the clock. Returns `began`, for the chunk's end. */
static inline uint64_t ry_tally_chunk_began(struct ry_tally *tally,
					    const struct ry_send_tally *send, unsigned rail,
					    uint64_t now)
{
	return send->began ? ry_tally_time_chunk(tally, send, rail, now) : 0;
}

void ry_tally_chunk_ended(struct ry_tally *tally, struct ry_send_tally *send, unsigned rail,
			  uint32_t length, bool delivered, uint64_t began, uint64_t now);

/* `arrived` has a bit for each chunk whose rail was noted. */
void ry_tally_bulk_received(struct ry_tally *tally, const struct ry_receive_tally *receive,
			    uint64_t arrived, uint32_t size, int32_t tag);

void ry_tally_retry(struct ry_tally *tally, unsigned rail);
void ry_tally_failover(struct ry_tally *tally, unsigned rail);
void ry_tally_error(struct ry_tally *tally, uint32_t comm);
void ry_tally_comm(struct ry_tally *tally, uint32_t comm, bool sends, bool opened);

void ry_tally_path(struct ry_tally *tally, unsigned rail, unsigned peer_rail,
		   enum ry_health health);

/* At each tick in which the peer is watched. `waited` counts unless a message has come since. */
void ry_tally_tick(struct ry_tally *tally, enum ry_presence presence, unsigned pending,
		   uint64_t waited);
