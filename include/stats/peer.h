/* peer.h: counts what passes between it and one peer.
 * Every pointer here is always valid, so the data path has no branch for "off". Bytes are those of
 * NCCL's messages, each counted once however often it had to be repeated.
 * Threads: under the engine's lock. */
#pragma once

#include "stats/stats.h"

struct ry_peer_stats {
	struct ry_traffic *sending, *receiving; /* of the rails that carry the channel */
	struct ry_peer_counters *counters;
	struct ry_stats *stats;
	uint32_t index;
	bool named;
	bool spoke_last; /* We posted a send to it after its last message arrived. */
	bool is_sending;
	uint8_t sending_rail, receiving_rail, busy_rails;
	uint64_t eager_bytes_acked;
	uint64_t recorded_sent, recorded_received; /* eager messages */
	uint64_t bulk_received_at_tick;
};

/* Records an event of this peer's. */
static inline void ry_peer_stats_record(const struct ry_peer_stats *peer, struct ry_event event)
{
	event.peer = peer->index;
	ry_stats_record(peer->stats, event);
}

/* The peer counts as one of the "others" until it is named. Naming may be repeated. */
void ry_peer_stats_init(struct ry_peer_stats *peer, struct ry_stats *stats);
void ry_peer_stats_name(struct ry_peer_stats *peer, const char *host, uint32_t pid,
			const struct ry_launch *launch, const char *address);

static inline void ry_stats_send_on(struct ry_peer_stats *peer, unsigned rail)
{
	peer->sending_rail = (uint8_t)rail;
	peer->sending = &peer->counters->rails[rail].sent;
}

static inline void ry_stats_receive_on(struct ry_peer_stats *peer, unsigned rail)
{
	if (rail == peer->receiving_rail)
		return;
	peer->receiving_rail = (uint8_t)rail;
	peer->receiving = &peer->counters->rails[rail].received;
}

static inline void ry_stats_spoke(struct ry_peer_stats *peer, bool we_did)
{
	peer->spoke_last = peer->stats->spoke_last = we_did;
}

static inline void ry_stats_eager_sent(struct ry_peer_stats *peer, uint32_t size)
{
	ry_stats_spoke(peer, true);
	struct ry_traffic *traffic = peer->sending;
	traffic->eager_messages++;
	traffic->eager_bytes += size;
}

static inline void ry_stats_eager_received(struct ry_peer_stats *peer, uint32_t size)
{
	ry_stats_spoke(peer, false);
	struct ry_traffic *traffic = peer->receiving;
	traffic->eager_messages++;
	traffic->eager_bytes += size;
}

void ry_stats_retry(struct ry_peer_stats *peer, unsigned rail);
void ry_stats_failover(struct ry_peer_stats *peer, unsigned rail);
/* A failure becomes an error when its user is told. */
void ry_stats_failure(struct ry_peer_stats *peer, enum ry_failure failure);
void ry_stats_error(struct ry_peer_stats *peer, uint32_t comm, enum ry_failure failure);
void ry_stats_comm(struct ry_peer_stats *peer, uint32_t comm, bool sends, bool opened);

void ry_stats_path(struct ry_peer_stats *peer, unsigned rail, unsigned peer_rail,
		   enum ry_health health);

/* At each tick in which the peer is watched. `waited` counts unless a message has come since. */
void ry_peer_stats_tick(struct ry_peer_stats *peer, enum ry_presence presence, unsigned pending,
			uint64_t waited);
