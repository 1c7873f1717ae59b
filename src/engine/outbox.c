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
#define ECHO_TRIES 16
#define STUCK_AFTER (200 * RY_MS)

RY_APART RY_FLAT struct ry_packet *ry_outbox_open(struct ry_peer *peer)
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

static void stamp(const struct ry_peer *peer, const struct ry_path *path, struct ry_header *header,
		  uint8_t flags)
{
	const struct ry_engine *engine = peer->engine;
	header->version = RY_WIRE_VERSION;
	header->flags = flags;
	header->from_rail = path->rail;
	header->shape = engine->shape;
	header->ack = peer->channel.expected;
	header->to = peer->by_token.key;
	header->from = engine->token;
}

/* The answer to a goodbye needs a completion, or we might close before it has left. */
static bool may_inject(const struct ry_peer *peer, size_t length)
{
	return length <= peer->engine->config.nics[0]->traits.max_inject && !peer->departed;
}

/* `packet` may be NULL if the bytes fit an inject. Any failure counts as "not now": a path that
 * stays that way is found out by the probes. */
static bool post(struct ry_peer *peer, struct ry_path *path, struct ry_header *header,
		 struct ry_packet *packet, uint8_t flags)
{
	struct ry_engine *engine = peer->engine;
	struct ry_endpoint *control = engine->rails[path->rail].control;
	if (!path->resolved && ry_path_resolve(peer, path))
		return false;
	stamp(peer, path, header, flags);
	if (!packet || may_inject(peer, header->length))
		return !ry_endpoint_inject(control, header, header->length, path->target);
	if (ry_endpoint_send(control, header, header->length,
			     ry_packet_descriptor(engine, packet, path->rail), path->target,
			     &packet->op))
		return false;
	packet->posted = true;
	packet->path = path;
	return true;
}

static void retire(struct ry_peer *peer, struct ry_packet *packet)
{
	if (packet->posted) {
		packet->retired = true;
		ry_list_append(&peer->in_transit, &packet->link);
	} else {
		ry_packet_free(peer->engine, packet);
	}
}

RY_RARE static bool post_copy(struct ry_peer *peer, struct ry_path *path,
			      const struct ry_header *original, uint8_t flags)
{
	struct ry_packet *copy =
		path->unfinished_spares < SPARES_PER_PATH ? ry_packet_spare(peer->engine) : NULL;
	if (!copy)
		return false;
	memcpy(ry_packet_bytes(copy), original, original->length);
	copy->peer = peer;
	copy->copy = true;
	bool left = post(peer, path, &copy->header, copy, flags);
	path->unfinished_spares += copy->posted;
	retire(peer, copy);
	return left;
}

static bool post_bare_header(struct ry_peer *peer, struct ry_path *path, uint8_t flags)
{
	struct ry_header header = { .length = sizeof(header) };
	return may_inject(peer, sizeof(header)) ? post(peer, path, &header, NULL, flags)
						: post_copy(peer, path, &header, flags);
}

bool ry_outbox_signal(struct ry_peer *peer, struct ry_path *path, uint8_t flags)
{
	/* Until it has our hello, the peer would not know where to answer. */
	struct ry_packet *first = RY_LIST_FIRST(&peer->unacked, struct ry_packet, link);
	if (!(flags & RY_HEADER_PROBE) || peer->greeted)
		return post_bare_header(peer, path, flags);
	if (!first)
		return false;
	if (peer->open == first)
		peer->open = NULL;
	return post_copy(peer, path, &first->header, flags);
}

static void note_posted(struct ry_peer *peer)
{
	ry_channel_ack_left(&peer->channel);
	peer->owes_ack = false;
	peer->refusals = 0;
	peer->post_again_at = 0;
}

RY_APART static bool post_ack(struct ry_peer *peer)
{
	if (!post_bare_header(peer, peer->paths.control, 0))
		return false;
	note_posted(peer);
	return true;
}

/* The peer probes again if this fails. */
RY_RARE static void post_echoes(struct ry_peer *peer)
{
	RY_EACH_BIT (pair, peer->paths.owed_echoes) {
		struct ry_path *path = ry_path_of(&peer->paths, pair);
		if (ry_outbox_signal(peer, path, RY_HEADER_ECHO) ||
		    ++path->echo_tries >= ECHO_TRIES) {
			peer->paths.owed_echoes &= ~RY_BIT(pair);
			path->echo_tries = 0;
		}
	}
}

static bool post_unsent(struct ry_peer *peer)
{
	while (peer->unsent) {
		struct ry_packet *packet = peer->unsent;
		bool ack_now = ry_channel_needs_ack(&peer->channel, packet->header.number) ||
			       ry_packets_scarce(peer->engine) || peer->engine->leaving;
		struct ry_path *path = peer->paths.control;
		ry_engine_use_rail(peer->engine, path->rail);
		if (!post(peer, path, &packet->header, packet, ack_now ? RY_HEADER_ACK_NOW : 0))
			return false;
		note_posted(peer);
		peer->channel.sent++;
		peer->unsent =
			RY_LIST_ITEM(&peer->unacked, packet->link.next, struct ry_packet, link);
	}
	peer->open = NULL;
	return true;
}

RY_RARE static bool continue_resending(struct ry_peer *peer)
{
	struct ry_path *path = peer->paths.control;
	RY_LIST_EACH (packet, &peer->unacked, struct ry_packet, link) {
		if (packet == peer->unsent)
			break;
		if (ry_before(packet->header.number, peer->resend_from) ||
		    (packet->posted && packet->path == path))
			continue;
		if (!(packet->posted
			      ? post_copy(peer, path, &packet->header, RY_HEADER_ACK_NOW)
			      : post(peer, path, &packet->header, packet, RY_HEADER_ACK_NOW)))
			return false;
		peer->resend_from = packet->header.number + 1;
		peer->engine->counters.resent_packets++;
		ry_tally_retry(&peer->tally, peer->paths.control->rail);
	}
	peer->resending = false;
	return true;
}

static void settle_debts(struct ry_peer *peer)
{
	if ((peer->owes_hello || peer->owed_in_lanes || peer->owed_out_lanes ||
	     peer->paths.owed_downs || peer->paths.owes_wake) &&
	    !ry_peer_settle(peer))
		return;
	RY_LIST_EACH (comm, &peer->owing_comms, struct ry_comm, owing_link)
		ry_comm_settle(comm);
	if (peer->owes_goodbye && ry_list_empty(&peer->owing_comms) &&
	    ry_outbox_add(peer, RY_RECORD_GOODBYE, 0, sizeof(struct ry_record)))
		peer->owes_goodbye = false;
}

/* Returns whether to try again at the very next poll. */
RY_RARE static bool note_refusal(struct ry_peer *peer)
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
	return false;
}

RY_APART RY_FLAT void ry_outbox_flush_peers(struct ry_engine *engine)
{
	if (engine->left)
		return;
	RY_LIST_EACH (peer, &engine->peers_to_flush, struct ry_peer, flush_link) {
		settle_debts(peer);
		bool flushed = (!peer->resending || continue_resending(peer)) &&
			       post_unsent(peer) && (!peer->owes_ack || post_ack(peer));
		if (peer->paths.owed_echoes)
			post_echoes(peer);
		if (flushed || !note_refusal(peer))
			ry_list_remove(&peer->flush_link);
	}
}

void ry_outbox_on_ack(struct ry_peer *peer, uint32_t ack)
{
	uint32_t freed = ry_channel_take_ack(&peer->channel, ack);
	if (!freed)
		return;
	peer->heard = peer->acked = peer->greeted = true;
	for (; freed; freed--) {
		struct ry_packet *packet = RY_OWNER(peer->unacked.next, struct ry_packet, link);
		ry_list_unlink(&packet->link);
		retire(peer, packet);
	}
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
	packet->path->unfinished_spares -= packet->copy;
	if (packet->retired) {
		ry_list_remove(&packet->link);
		ry_packet_free(engine, packet);
	}
}

void ry_outbox_resend(struct ry_peer *peer)
{
	peer->resending = true;
	peer->resend_from = peer->channel.acked;
	ry_outbox_flush_soon(peer);
}

void ry_outbox_on_new_path(struct ry_peer *peer)
{
	peer->refusals = 0;
	peer->post_again_at = 0;
	peer->channel.resend_at = peer->channel.resend_delay = 0;
	ry_outbox_resend(peer);
}

void ry_outbox_write_off(struct ry_peer *peer)
{
	RY_LIST_EACH (packet, &peer->in_transit, struct ry_packet, link) {
		const struct ry_path_health *health = &packet->path->health;
		bool abandoned = health->state == RY_PATH_UNTRIED && !health->asked_at;
		bool stuck = health->state == RY_PATH_DOWN || abandoned || packet->path->outage ||
			     ry_health_silence(health, peer->engine->clock) > STUCK_AFTER;
		if (stuck && ry_packet_strand(peer->engine, packet)) {
			ry_list_remove(&packet->link);
			if (peer->short_of_room)
				ry_outbox_flush_soon(peer);
		}
	}
}

void ry_outbox_discard(struct ry_peer *peer)
{
	RY_LIST_EACH (packet, &peer->unacked, struct ry_packet, link) {
		ry_list_remove(&packet->link);
		retire(peer, packet);
	}
	peer->unsent = peer->open = NULL;
	peer->channel.acked = peer->channel.sent = peer->channel.opened;
}
