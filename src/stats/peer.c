/* Keeps a peer's counters up to date, and records its events. */
#include "stats/peer.h"

#include "stats/history.h"

#include <stdio.h>

static void use_counters(struct ry_peer_stats *peer, uint32_t index)
{
	peer->index = index;
	peer->counters = &peer->stats->page->peers[index];
	peer->sending = &peer->counters->rails[peer->sending_rail].sent;
	peer->receiving = &peer->counters->rails[peer->receiving_rail].received;
}

void ry_peer_stats_init(struct ry_peer_stats *peer, struct ry_stats *stats)
{
	*peer = (struct ry_peer_stats){ .stats = stats };
	use_counters(peer, RY_OTHER_PEERS);
}

/* Returns the eager messages since the last call, as an event. */
static struct ry_event take_eager_event(struct ry_peer_stats *peer)
{
	uint64_t sent = 0, received = 0;
	for (unsigned rail = 0; rail < peer->stats->page->rail_count; rail++) {
		sent += peer->counters->rails[rail].sent.eager_messages;
		received += peer->counters->rails[rail].received.eager_messages;
	}
	struct ry_event event = { .kind = RY_EVENT_EAGER,
				  .value = (uint32_t)(sent - peer->recorded_sent),
				  .detail = (int32_t)(received - peer->recorded_received) };
	peer->recorded_sent = sent;
	peer->recorded_received = received;
	return event;
}

void ry_peer_stats_name(struct ry_peer_stats *peer, const char *host, uint32_t pid,
			const struct ry_launch *launch, const char *address)
{
	peer->named = true;
	if (peer->index == RY_OTHER_PEERS) {
		use_counters(peer, ry_stats_add_peer(peer->stats, host, pid));
		if (peer->index == RY_OTHER_PEERS)
			return;
		take_eager_event(peer);
		peer->counters->presence = RY_PRESENCE_ANSWERING;
		peer->counters->history.failure = RY_FAILURE_NONE;
		ry_peer_stats_record(peer, (struct ry_event){ .kind = RY_EVENT_PEER_MET });
	}
	struct ry_peer_counters *counters = peer->counters;
	counters->pid = pid;
	if (launch->world_size || *launch->job)
		counters->launch = *launch;
	(void)snprintf(counters->host, sizeof(counters->host), "%.*s", RY_PAGE_TEXT - 1, host);
	(void)snprintf(counters->address, sizeof(counters->address), "%s", address);
}

void ry_stats_retry(struct ry_peer_stats *peer, unsigned rail)
{
	/* Before that, it is the connection that is still being made. */
	if (!peer->named)
		return;
	peer->counters->rails[rail].retries++;
	ry_peer_stats_record(peer,
			     (struct ry_event){ .kind = RY_EVENT_RETRY, .rail = (uint8_t)rail });
}

void ry_stats_failover(struct ry_peer_stats *peer, unsigned rail)
{
	peer->counters->rails[rail].failovers++;
}

void ry_stats_failure(struct ry_peer_stats *peer, enum ry_failure failure)
{
	struct ry_peer_history *history = &peer->counters->history;
	history->failed_at = ry_stats_clock(peer->stats);
	if (failure > history->failure)
		history->failure = failure;
}

void ry_stats_error(struct ry_peer_stats *peer, uint32_t comm, enum ry_failure failure)
{
	peer->counters->rails[peer->sending_rail].errors++;
	ry_stats_failure(peer, failure);
	ry_peer_stats_record(peer, (struct ry_event){ .kind = RY_EVENT_ERROR, .value = comm });
}

void ry_stats_comm(struct ry_peer_stats *peer, uint32_t comm, bool sends, bool opened)
{
	peer->stats->page->connects += sends && opened;
	ry_stats_clock(peer->stats);
	ry_peer_stats_record(peer, (struct ry_event){ .kind = opened ? RY_EVENT_COMM_OPENED
								     : RY_EVENT_COMM_CLOSED,
						      .value = comm,
						      .detail = sends });
}

void ry_stats_path(struct ry_peer_stats *peer, unsigned rail, unsigned peer_rail,
		   enum ry_health health)
{
	struct ry_rail_counters *rail_counters = &peer->counters->rails[rail];
	if (peer->index == RY_OTHER_PEERS || rail_counters->health[peer_rail] == health)
		return;
	rail_counters->health[peer_rail] = health;
	ry_peer_stats_record(peer, (struct ry_event){ .kind = RY_EVENT_PATH,
						      .rail = (uint8_t)rail,
						      .value = health,
						      .detail = (int32_t)peer_rail });
}

void ry_peer_stats_tick(struct ry_peer_stats *peer, enum ry_presence presence, unsigned pending,
			uint64_t waited)
{
	struct ry_peer_counters *counters = peer->counters;
	ry_speed_age(&counters->speed, peer->stats->page->now);
	if (peer->index == RY_OTHER_PEERS)
		return;
	struct ry_event eager = take_eager_event(peer);
	if (eager.value || eager.detail)
		ry_peer_stats_record(peer, eager);
	bool received = eager.detail || counters->bulk_received != peer->bulk_received_at_tick;
	if (!received)
		counters->rails[peer->receiving_rail].waiting_time += waited;
	ry_history_count(peer, eager.value, received);
	peer->bulk_received_at_tick = counters->bulk_received;
	if (presence == RY_PRESENCE_GONE && counters->presence != RY_PRESENCE_GONE)
		ry_peer_stats_record(peer, (struct ry_event){ .kind = RY_EVENT_PEER_LEFT });
	counters->presence = presence;
	counters->pending = pending;
}
