/* The timers of a peer: acknowledgements, resending, heartbeats and deadlines. */
#include "base/system.h"
#include "engine/chunks.h"
#include "engine/comm.h"
#include "engine/outbox.h"

/* Heartbeats grow rarer with the number of peers, so that together they cost the same. Those of a
 * peer that we wait for have a limit, which keeps its deadline. */
#define HEARTBEAT_PER_PEER (20 * RY_MS)
#define AWAITED_HEARTBEAT_LEAST (200 * RY_MS)
#define AWAITED_HEARTBEAT_MOST (1250 * RY_MS)
#define IDLE_HEARTBEAT_LEAST RY_SECOND
#define IDLE_HEARTBEAT_MOST (60 * RY_SECOND)

/* A link that returns just before the timeout needs this long to show it. */
#define GRACE (500 * RY_MS)

static void fail_comms(struct ry_peer *peer, enum ry_fault_kind kind, bool senders_only)
{
	RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
		if (!comm->peer_closed && (!senders_only || (comm->sends && comm->unfinished)))
			ry_comm_fail(comm, (struct ry_fault){ .kind = kind });
}

static void give_up(struct ry_peer *peer, enum ry_fault_kind kind)
{
	peer->unreachable = true;
	if (ry_peer_awaited(peer) || kind == RY_FAULT_PEER_GONE)
		fail_comms(peer, kind, false);
	peer->send_declined = peer->refused = false;
	/* What is asked of it from now on gets a whole timeout of its own. */
	peer->silent_since = 0;
	peer->bulk_moved_at = peer->stuck_since = peer->engine->clock;
}

static void check_deadlines(struct ry_peer *peer)
{
	uint64_t clock = peer->engine->clock;
	uint64_t timeout = peer->engine->config.settings.peer_timeout * RY_SECOND;
	uint64_t silence = peer->silent_since ? clock - peer->silent_since : 0;
	if (peer->refused) {
		give_up(peer, RY_FAULT_PEER_GONE);
	} else if (timeout && silence > timeout + GRACE) {
		give_up(peer, RY_FAULT_UNREACHABLE);
	} else if (!timeout || silence > GRACE) {
		return;
	} else if (clock - peer->stuck_since > timeout + RY_SECOND) {
		give_up(peer, RY_FAULT_BULK_STALLED);
	} else if (clock - peer->bulk_moved_at > timeout + RY_SECOND) {
		fail_comms(peer, RY_FAULT_BULK_STALLED, true);
		peer->bulk_moved_at = clock;
	}
}

static void note_progress(struct ry_peer *peer)
{
	uint64_t clock = peer->engine->clock;
	/* An outage does not count as a stall too; but it does not excuse what came before it. */
	if (peer->heard && peer->silent_since && clock - peer->silent_since > GRACE) {
		uint64_t outage = clock - peer->silent_since;
		peer->stuck_since = ry_min(peer->stuck_since + outage, clock);
		peer->bulk_moved_at = ry_min(peer->bulk_moved_at + outage, clock);
	}
	bool fresh = !peer->heard_at;
	if (peer->heard)
		peer->unreachable = peer->unreachable_logged = peer->send_declined = peer->refused =
			false;
	if (peer->heard || fresh)
		peer->heard_at = clock;
	if (peer->heard || !ry_peer_waiting(peer))
		peer->silent_since = 0;
	if (peer->acked || peer->channel.acked == peer->channel.opened || fresh)
		peer->acked_at = peer->stuck_since = clock;
	if (!ry_peer_awaited(peer))
		peer->stuck_since = clock;
	if (peer->bulk_moved || !peer->bulk_sends || fresh)
		peer->bulk_moved_at = clock;
	peer->acked = peer->bulk_moved = false;
}

/* Silence counts from the first question, and for each new wait afresh. */
static void ping_if_quiet(struct ry_peer *peer)
{
	const struct ry_engine *engine = peer->engine;
	uint64_t interval = ry_clamp(engine->peer_count * HEARTBEAT_PER_PEER,
				     AWAITED_HEARTBEAT_LEAST, AWAITED_HEARTBEAT_MOST);
	bool quiet = ry_peer_awaited(peer) && engine->clock - peer->heard_at >= interval;
	if (quiet && !peer->silent_since)
		ry_paths_ping(peer);
	bool late = !peer->heard && engine->clock - peer->acked_at > RY_LATE;
	if ((quiet || late) && (!peer->silent_since || ry_peer_awaited(peer) > peer->was_awaited))
		peer->silent_since = engine->clock;
	peer->was_awaited = ry_peer_awaited(peer);
}

/* Returns whether the peer still needs watching. */
static bool tick(struct ry_peer *peer)
{
	if (peer->departed)
		return false;
	struct ry_channel *channel = &peer->channel;
	note_progress(peer);
	ping_if_quiet(peer);
	bool probing = ry_paths_tick(peer);
	peer->heard = false;
	check_deadlines(peer);
	if (ry_channel_resend_due(channel, peer->engine->clock)) {
		ry_paths_rotate(peer);
		ry_outbox_resend(peer);
	}
	if (!ry_list_empty(&peer->in_transit))
		ry_outbox_write_off(peer);
	if (ry_channel_ack_due(channel))
		peer->owes_ack = true;
	bool owing = peer->unsent || peer->resending || peer->owes_ack ||
		     !ry_list_empty(&peer->owing_comms);
	if ((owing && peer->engine->clock >= peer->post_again_at) || peer->paths.owed_echoes)
		ry_outbox_flush_soon(peer);
	if (!ry_list_empty(&peer->ready_sends))
		ry_chunks_schedule(peer);
	return probing || ry_peer_waiting(peer) || channel->ack_waited ||
	       (owing && !peer->refusals) || peer->paths.owed_echoes ||
	       !ry_list_empty(&peer->owing_comms);
}

/* The longer a peer is idle, the rarer: we may be one of a thousand that have only it to ask. */
static bool heartbeat_due(struct ry_peer *peer)
{
	uint64_t clock = peer->engine->clock;
	uint32_t packets = peer->channel.opened + peer->channel.expected;
	if (packets != peer->idle.packets || !peer->idle.since)
		peer->idle = (struct ry_idleness){ .packets = packets, .since = clock };
	if (clock < peer->idle.heartbeat_at)
		return false;
	peer->idle.heartbeat_at =
		clock + ry_min(3 * (clock - peer->idle.since), IDLE_HEARTBEAT_MOST);
	return true;
}

/* Visits the peers in turn, so that a killed one or a dead rail is known before it is needed. */
static void patrol(struct ry_engine *engine)
{
	if (!engine->peer_count || engine->leaving)
		return;
	uint64_t step = ry_max(IDLE_HEARTBEAT_LEAST / engine->peer_count, HEARTBEAT_PER_PEER);
	engine->patrol_at =
		ry_max(engine->patrol_at, engine->clock - ry_min(engine->clock, 4 * step));
	for (; engine->clock - engine->patrol_at >= step; engine->patrol_at += step) {
		struct ry_peer *peer = RY_OWNER(engine->patrol.next, struct ry_peer, patrol_link);
		ry_list_remove(&peer->patrol_link);
		ry_list_append(&engine->patrol, &peer->patrol_link);
		if (ry_list_linked(&peer->watch_link) || ry_list_empty(&peer->comms) ||
		    peer->unreachable || !heartbeat_due(peer))
			continue;
		ry_paths_ping(peer);
		ry_peer_watch(peer);
	}
}

void ry_peers_tick(struct ry_engine *engine)
{
	patrol(engine);
	RY_LIST_EACH (peer, &engine->watched_peers, struct ry_peer, watch_link) {
		if (tick(peer)) {
			engine->hurried |= peer->unsent && !peer->unreachable;
		} else {
			/* The clocks start afresh when there is next something to wait for. */
			peer->heard_at = 0;
			ry_paths_end_knocks(peer);
			ry_list_remove(&peer->watch_link);
		}
	}
}
