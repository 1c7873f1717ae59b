/* tally.h: how an engine counts what passes between it and one peer.
 * Every pointer here is always valid, so the data path has no branch for "off". Bytes are those of
 * NCCL's messages, each counted once however often it had to be repeated.
 * Threads: under the engine's lock. */
#pragma once

#include "stats/ledger.h"

struct ry_tally {
	struct ry_traffic *sending, *receiving; /* of the rails that carry the channel */
	struct ry_account *account;
	struct ry_ledger *ledger;
	uint32_t index;
	bool named;
	uint8_t sending_rail, receiving_rail;
	uint64_t recorded_sent, recorded_received; /* eager messages */
	uint64_t bulk_received_at_tick;
};

/* Records an event of this peer's. */
static inline void ry_tally_note(const struct ry_tally *tally, struct ry_event event)
{
	event.peer = tally->index;
	ry_ledger_record(tally->ledger, event);
}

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

void ry_tally_retry(struct ry_tally *tally, unsigned rail);
void ry_tally_failover(struct ry_tally *tally, unsigned rail);
void ry_tally_error(struct ry_tally *tally, uint32_t comm);
void ry_tally_comm(struct ry_tally *tally, uint32_t comm, bool sends, bool opened);

void ry_tally_path(struct ry_tally *tally, unsigned rail, unsigned peer_rail,
		   enum ry_health health);

/* At each tick in which the peer is watched. `waited` counts unless a message has come since. */
void ry_tally_tick(struct ry_tally *tally, enum ry_presence presence, unsigned pending,
		   uint64_t waited);
