/* The timers of a peer: acknowledgements, resending, signs of life and deadlines. */
#include "base/system.h"
#include "engine/chunks.h"
#include "engine/comm.h"
#include "engine/outbox.h"

#define PING_INTERVAL (200 * RY_MS)

static void fail_comms(struct ry_peer *peer, enum ry_fault_kind kind, bool senders_only)
{
	RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
		if (!comm->peer_closed && (!senders_only || (comm->sends && comm->unfinished)))
			ry_comm_fail(comm, (struct ry_fault){ .kind = kind });
}

static void check_deadlines(struct ry_peer *peer)
{
	const struct ry_engine *engine = peer->engine;
	uint64_t timeout = engine->config.settings.peer_timeout * RY_SECOND;
	if (!timeout)
		return;
	if (engine->clock - peer->heard_at > timeout) {
		peer->unreachable = true;
		if (peer->pending || peer->send_declined)
			fail_comms(peer, RY_FAULT_UNREACHABLE, false);
		peer->send_declined = false;
		/* What is asked of it from now on gets a whole timeout of its own. */
		peer->heard_at = peer->bulk_moved_at = engine->clock;
	} else if (engine->clock - peer->bulk_moved_at > timeout + RY_SECOND) {
		fail_comms(peer, RY_FAULT_BULK_STALLED, true);
		peer->bulk_moved_at = engine->clock;
	}
}

static void note_signs_of_life(struct ry_peer *peer, bool waiting)
{
	uint64_t clock = peer->engine->clock;
	if (peer->heard)
		peer->unreachable = peer->unreachable_logged = peer->send_declined = false;
	if (peer->heard || !waiting || !peer->heard_at)
		peer->heard_at = clock;
	if (peer->bulk_moved || !peer->bulk_sends || !peer->bulk_moved_at)
		peer->bulk_moved_at = clock;
	peer->heard = peer->bulk_moved = false;
}

static void ping_if_silent(struct ry_peer *peer)
{
	uint64_t clock = peer->engine->clock;
	if (clock - ry_max(peer->heard_at, peer->pinged_at) < PING_INTERVAL)
		return;
	if (peer->pinged_at > peer->heard_at)
		ry_outbox_change_path(peer);
	peer->pinged_at = clock;
	peer->wants_ack = peer->owes_ack = true;
}

/* Returns whether the peer still needs watching. */
static bool tick(struct ry_peer *peer)
{
	if (peer->departed)
		return false;
	struct ry_channel *channel = &peer->channel;
	bool waiting = peer->pending || peer->send_declined || channel->acked != channel->opened;
	note_signs_of_life(peer, waiting);
	if (waiting)
		check_deadlines(peer);
	if (ry_channel_resend_due(channel, peer->engine->clock))
		ry_outbox_resend(peer);
	if (peer->pending || peer->send_declined)
		ping_if_silent(peer);
	if (ry_channel_ack_due(channel))
		peer->owes_ack = true;
	bool owing = peer->unsent || peer->owes_ack || !ry_list_empty(&peer->owing_comms);
	if (owing && peer->engine->clock >= peer->post_again_at)
		ry_outbox_flush_soon(peer);
	if (!ry_list_empty(&peer->ready_sends))
		ry_chunks_schedule(peer);
	return waiting || channel->ack_waited || (owing && !peer->refusals) ||
	       !ry_list_empty(&peer->owing_comms);
}

bool ry_peers_tick(struct ry_engine *engine)
{
	bool urgent = false;
	RY_LIST_EACH (peer, &engine->watched_peers, struct ry_peer, watch_link) {
		if (tick(peer)) {
			urgent |= peer->unsent && !peer->unreachable;
		} else {
			/* The clocks start afresh when there is next something to wait for. */
			peer->heard_at = peer->bulk_moved_at = 0;
			ry_list_remove(&peer->watch_link);
		}
	}
	return urgent;
}
