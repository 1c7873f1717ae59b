#include "engine/outbox.h"

#include "base/system.h"
#include "engine/comm.h"

#include <errno.h>
#include <string.h>

/* On tcp each refused post to a dead peer opens a socket, so after this many the ticks take over.
 */
#define EAGER_RETRIES 200
#define LONGEST_PAUSE (250 * RY_MS)
#define SPARES_PER_PATH 8

struct ry_packet *ry_outbox_open(struct ry_peer *peer)
{
	bool window_open = !peer->departed && ry_channel_has_room(&peer->channel);
	struct ry_packet *packet = window_open ? ry_packet_for_peer(peer) : NULL;
	if (!packet) {
		peer->short_of_room = true;
		return NULL;
	}
	packet->header.length = sizeof(packet->header);
	packet->header.number = peer->channel.opened++;
	ry_list_append(&peer->unacked, &packet->link);
	if (!peer->unsent)
		peer->unsent = packet;
	peer->open = packet;
	ry_outbox_flush_soon(peer);
	ry_peer_watch(peer);
	return packet;
}

static void stamp(const struct ry_peer *peer, struct ry_header *header, bool ack_now)
{
	header->version = RY_WIRE_VERSION;
	header->flags = ack_now || peer->wants_ack ? RY_HEADER_ACK_NOW : 0;
	header->from_rail = peer->paths[peer->control_path].rail;
	header->reserved = 0;
	header->ack = peer->channel.expected;
	header->to = peer->by_token.key;
	header->from = peer->engine->token;
}

/* The answer to a goodbye needs a completion, or we might close before it has left. */
static bool may_inject(const struct ry_peer *peer, size_t length)
{
	return length <= peer->engine->config.nics[0]->traits.max_inject && !peer->departed;
}

/* `packet` may be NULL if the bytes fit an inject. Any failure counts as "not now": a path that
 * stays that way is found out by the deadlines. */
static bool post(struct ry_peer *peer, struct ry_header *header, struct ry_packet *packet,
		 bool ack_now)
{
	struct ry_engine *engine = peer->engine;
	const struct ry_path *path = &peer->paths[peer->control_path];
	struct ry_endpoint *control = engine->rails[path->rail].control;
	if (!path->resolved)
		return false;
	stamp(peer, header, ack_now);
	if (!packet || may_inject(peer, header->length)) {
		if (ry_endpoint_inject(control, header, header->length, path->target))
			return false;
	} else {
		if (ry_endpoint_send(control, header, header->length,
				     ry_packet_descriptor(engine, packet, path->rail), path->target,
				     &packet->op))
			return false;
		packet->posted = true;
		packet->path = peer->control_path;
	}
	ry_channel_ack_left(&peer->channel);
	peer->owes_ack = peer->wants_ack = false;
	peer->refusals = 0;
	peer->post_again_at = 0;
	return true;
}

static bool post_copy(struct ry_peer *peer, const struct ry_header *original, bool ack_now)
{
	struct ry_path *path = &peer->paths[peer->control_path];
	struct ry_packet *copy =
		path->unfinished_spares < SPARES_PER_PATH ? ry_packet_spare(peer->engine) : NULL;
	if (!copy)
		return false;
	memcpy(ry_packet_bytes(copy), original, original->length);
	copy->peer = peer;
	copy->retired = true;
	bool left = post(peer, &copy->header, copy, ack_now);
	if (copy->posted)
		path->unfinished_spares++;
	else
		ry_packet_free(peer->engine, copy);
	return left;
}

static bool post_bare_header(struct ry_peer *peer)
{
	struct ry_header header = { .length = sizeof(header) };
	return may_inject(peer, sizeof(header)) ? post(peer, &header, NULL, false)
						: post_copy(peer, &header, false);
}

static bool post_unsent(struct ry_peer *peer)
{
	while (peer->unsent) {
		struct ry_packet *packet = peer->unsent;
		bool ack_now = ry_channel_needs_ack(&peer->channel, packet->header.number) ||
			       ry_packets_scarce(peer->engine) || peer->engine->leaving;
		if (!post(peer, &packet->header, packet, ack_now))
			return false;
		peer->channel.sent++;
		peer->unsent =
			RY_LIST_ITEM(&peer->unacked, packet->link.next, struct ry_packet, link);
	}
	peer->open = NULL;
	return true;
}

static void settle_debts(struct ry_peer *peer)
{
	if ((peer->owes_hello || peer->owed_in_lanes || peer->owed_out_lanes) &&
	    !ry_peer_settle(peer))
		return;
	RY_LIST_EACH (comm, &peer->owing_comms, struct ry_comm, owing_link)
		ry_comm_settle(comm);
	if (peer->owes_goodbye && ry_list_empty(&peer->owing_comms) &&
	    ry_outbox_add(peer, RY_RECORD_GOODBYE, 0, sizeof(struct ry_record)))
		peer->owes_goodbye = false;
}

void ry_outbox_change_path(struct ry_peer *peer)
{
	for (unsigned step = 1; step < peer->path_count; step++) {
		unsigned path = (peer->control_path + step) % peer->path_count;
		if (peer->paths[path].resolved) {
			peer->control_path = path;
			return;
		}
	}
}

/* Returns whether to try again at the very next poll. */
static bool note_refusal(struct ry_peer *peer)
{
	uint64_t clock = peer->engine->clock;
	if (!peer->refusals++)
		peer->refused_since = clock;
	if (peer->refusals < EAGER_RETRIES)
		return true;
	if (peer->departed)
		peer->owes_ack = false;
	uint64_t pause = ry_min((clock - peer->refused_since) / 8, LONGEST_PAUSE);
	peer->post_again_at = clock + pause;
	if (pause > 10 * RY_MS)
		ry_outbox_change_path(peer);
	return false;
}

void ry_outbox_flush_peers(struct ry_engine *engine)
{
	if (engine->left)
		return;
	RY_LIST_EACH (peer, &engine->peers_to_flush, struct ry_peer, flush_link) {
		settle_debts(peer);
		bool flushed = post_unsent(peer) && (!peer->owes_ack || post_bare_header(peer));
		if (flushed || !note_refusal(peer))
			ry_list_remove(&peer->flush_link);
	}
}

static void retire(struct ry_peer *peer, struct ry_packet *packet)
{
	ry_list_remove(&packet->link);
	if (packet->posted)
		packet->retired = true;
	else
		ry_packet_free(peer->engine, packet);
}

void ry_outbox_on_ack(struct ry_peer *peer, uint32_t ack)
{
	uint32_t freed = ry_channel_take_ack(&peer->channel, ack);
	if (!freed)
		return;
	for (; freed; freed--)
		retire(peer, RY_OWNER(peer->unacked.next, struct ry_packet, link));
	/* Keeps the marks within reach of a comparison that wraps. */
	if (ry_before(peer->vouched_until, ack))
		peer->vouched_until = ack;
	if (ry_before(peer->writers_told_until, ack))
		peer->writers_told_until = ack;
	if (peer->short_of_room) {
		peer->short_of_room = false;
		ry_outbox_flush_soon(peer);
	}
}

/* A failed send needs no handling of its own: the packet is resent unless it is acknowledged. */
void ry_outbox_on_sent(struct ry_engine *engine, struct ry_packet *packet)
{
	packet->posted = false;
	if (packet->use == RY_PACKET_SPARE)
		packet->peer->paths[packet->path].unfinished_spares--;
	if (packet->retired)
		ry_packet_free(engine, packet);
}

void ry_outbox_resend(struct ry_peer *peer)
{
	ry_outbox_change_path(peer);
	RY_LIST_EACH (packet, &peer->unacked, struct ry_packet, link) {
		if (packet == peer->unsent)
			return;
		if (packet->posted && packet->path == peer->control_path)
			continue;
		if (!(packet->posted ? post_copy(peer, &packet->header, true)
				     : post(peer, &packet->header, packet, true)))
			return;
		peer->engine->counters.resent_packets++;
	}
}

void ry_outbox_discard(struct ry_peer *peer)
{
	RY_LIST_EACH (packet, &peer->unacked, struct ry_packet, link)
		retire(peer, packet);
	peer->unsent = peer->open = NULL;
	peer->channel.acked = peer->channel.sent = peer->channel.opened;
}
