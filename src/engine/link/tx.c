/* The sending half of the channel to one peer: filling packets, posting them, and resending. */
#include "engine/link/private.h"

#include <string.h>

/* On tcp each refused post to a dead peer opens a socket. After this many, only ticks retry. */
#define QUICK_RETRIES 200
#define LONGEST_PAUSE (250 * RY_MS)
#define SPARES_PER_PATH 8
#define CROWDED_RAIL 32 /* spares: a quarter of the shortest queue */
#define ECHO_TRIES 16
#define FITS_ANY_MTU 1200
#define LONGEST_WAIT_FOR_ECHO (5 * RY_SECOND)
#define STUCK_AFTER (200 * RY_MS)

/* From here on probes ask for completions, which show whether the peer's NIC answers. */
#define ASK_NIC_AFTER RY_SECOND

static struct ry_packet *start_packet(struct ry_link *link, struct ry_packet *packet)
{
	packet->header.length = sizeof(packet->header);
	packet->header.number = link->channel.opened++;
	ry_list_append(&link->unacked, &packet->link);
	if (!link->unsent)
		link->unsent = packet;
	link->open = packet;
	ry_peer_flush_soon(&link->peer);
	ry_link_activate(link);
	return packet;
}

RY_NOINLINE RY_FLATTEN static struct ry_packet *open_packet(struct ry_link *link)
{
	bool window_open = !ry_link_departed(link) && ry_channel_has_room(&link->channel);
	struct ry_packet *packet = window_open ? ry_packet_numbered(link) : NULL;
	if (packet)
		return start_packet(link, packet);
	link->short_of_room = true;
	return NULL;
}

/* The peer drops a packet past its window until the earlier ones are in, and then it is resent. */
void ry_tx_force_room(struct ry_link *link)
{
	if (open_packet(link))
		return;
	struct ry_packet *packet = ry_packet_extra(link);
	if (packet)
		start_packet(link, packet);
}

void *ry_link_add_record(struct ry_peer *peer, enum ry_record_type type, uint32_t comm,
			 size_t length)
{
	struct ry_link *link = ry_link_of(peer);
	size_t padded = ry_padded(length);
	struct ry_packet *packet = link->open;
	RY_ASSERT_LOCKED(peer->core);
	if (!packet || RY_UNLIKELY(packet->header.length + padded > link->max_packet)) {
		packet = open_packet(link);
		if (!packet)
			return NULL;
	}
	RY_ASSERT(packet->header.length + padded <= link->max_packet);
	char *start = ry_packet_bytes(packet) + packet->header.length;
	packet->header.length += padded;
	*(uint64_t *)(void *)(start + padded - sizeof(uint64_t)) = 0;
	struct ry_record *record = (void *)start;
	*record = (struct ry_record){ .type = type, .length = length, .comm = comm };
	return record;
}

uint32_t ry_link_last_packet(const struct ry_peer *peer)
{
	return ry_link_of(peer)->channel.opened - 1;
}

void ry_link_need_ack(struct ry_peer *peer)
{
	ry_link_of(peer)->needs_ack = ry_link_last_packet(peer);
}

bool ry_link_has_posted(const struct ry_peer *peer, uint32_t packet)
{
	return ry_before(packet, ry_link_of(peer)->channel.sent);
}

/* Tests against the window, so that it holds for a number from long before the counter wrapped. */
bool ry_link_has_ack(const struct ry_peer *peer, uint32_t packet)
{
	const struct ry_channel *channel = &ry_link_of(peer)->channel;
	return packet - channel->acked >= channel->opened - channel->acked;
}

void ry_link_want_flush(struct ry_peer *peer, bool urgent)
{
	ry_link_of(peer)->pending_above = true;
	ry_link_activate(ry_link_of(peer));
	if (urgent)
		ry_peer_flush_soon(peer);
}

RY_COLD int ry_path_resolve(struct ry_link *link, struct ry_path *path)
{
	const struct ry_address *address = &link->paths.addresses[path->peer_rail];
	const struct ry_rail *rail = &link->links->rails[path->rail];
	if (!address->length)
		return -ENOENT;
	if (rail->state == RY_RAIL_BROKEN)
		return -EAGAIN;
	int error = path->resolved
			    ? 0
			    : ry_endpoint_hold(rail->control, &link->peer, address, &path->target);
	path->resolved = !error;
	return error;
}

static void fill_header(const struct ry_link *link, const struct ry_path *path,
			struct ry_header *header, uint8_t flags)
{
	const struct ry_core *core = link->peer.core;
	header->version = RY_WIRE_VERSION;
	header->flags = flags;
	header->from_rail = path->rail;
	header->rail_config = core->rail_config;
	header->ack = link->channel.expected;
	header->to = link->to;
	header->from = core->token;
}

/* The answer to a goodbye needs a completion, or we might close before it has left. */
static bool may_inject(const struct ry_link *link, size_t length)
{
	return length <= ry_core_traits(link->peer.core)->max_inject && !ry_link_departed(link);
}

bool ry_tx_has_room_for_probe(const struct ry_link *link, const struct ry_path *path)
{
	return may_inject(link, sizeof(struct ry_header)) ||
	       ry_room_for_probe(&link->links->rails[path->rail], path);
}

/* Injects unless there is a `packet`. Any failure counts as "not now": the probes find out a path
 * that stays that way. */
static bool post(struct ry_link *link, struct ry_path *path, struct ry_header *header,
		 struct ry_packet *packet, uint8_t flags)
{
	if (!path->resolved && ry_path_resolve(link, path))
		return false;
	struct ry_rail *rail = &link->links->rails[path->rail];
	struct ry_endpoint *control = rail->control;
	fill_header(link, path, header, flags);
	if (!packet)
		return !ry_endpoint_inject(control, header, header->length, path->target);
	if (RY_UNLIKELY(rail->room <= 0) && !ry_room_in_reserve(rail, path, flags))
		return false;
	if (ry_endpoint_send(control, header, header->length,
			     ry_packet_descriptor(link->links, packet, path->rail), path->target,
			     &packet->op))
		return false;
	if (RY_UNLIKELY(!--rail->room))
		rail->filled_at = ry_link_clock(link);
	rail->posted_probes += !!(flags & RY_HEADER_PROBE);
	packet->posted = true;
	packet->path = path;
	packet->path_epoch = path->epoch;
	return true;
}

static bool post_packet(struct ry_link *link, struct ry_path *path, struct ry_packet *packet,
			uint8_t flags)
{
	return post(link, path, &packet->header,
		    may_inject(link, packet->header.length) ? NULL : packet, flags);
}

/* Some providers never complete a send to an endpoint that has closed. */
static bool went_to_old_address(const struct ry_packet *packet)
{
	return packet->path_epoch != packet->path->epoch;
}

static void retire(struct ry_link *link, struct ry_packet *packet)
{
	if (packet->posted) {
		packet->retired = true;
		ry_list_append(&link->in_transit, &packet->link);
	} else {
		ry_packet_free(link->links, packet);
	}
}

/* A NIC holds what it sends to a dead one, and those packets could take its whole queue. */
static bool may_post_spare(const struct ry_rail *rail, const struct ry_path *path)
{
	return path->unfinished_spares <
	       (rail->unfinished_spares < CROWDED_RAIL ? SPARES_PER_PATH : 1);
}

RY_COLD static bool post_copy(struct ry_link *link, struct ry_path *path,
			      const struct ry_header *original, uint8_t flags)
{
	struct ry_rail *rail = &link->links->rails[path->rail];
	struct ry_packet *copy = may_post_spare(rail, path) ? ry_packet_spare(link->links) : NULL;
	if (!copy)
		return false;
	memcpy(ry_packet_bytes(copy), original, original->length);
	copy->copy = true;
	bool left = post(link, path, &copy->header, copy, flags);
	path->unfinished_spares += copy->posted;
	rail->unfinished_spares += copy->posted;
	retire(link, copy);
	return left;
}

static bool post_bare_header(struct ry_link *link, struct ry_path *path, uint8_t flags)
{
	struct ry_header header = { .length = sizeof(header) };
	return may_inject(link, sizeof(header)) ? post(link, path, &header, NULL, flags)
						: post_copy(link, path, &header, flags);
}

bool ry_tx_signal(struct ry_link *link, struct ry_path *path, uint8_t flags)
{
	if (!(flags & RY_HEADER_PROBE))
		return post_bare_header(link, path, flags);
	if (link->greeted) {
		struct ry_header header = { .length = sizeof(header) };
		bool asks_nic =
			ry_path_nic_can_tell(link, path) &&
			ry_health_silence(&path->health, ry_link_clock(link)) > ASK_NIC_AFTER;
		return (asks_nic && post_copy(link, path, &header, flags)) ||
		       post_bare_header(link, path, flags);
	}
	/* Until it has our hello, the peer would not know where to answer. */
	struct ry_packet *first = RY_LIST_FIRST(&link->unacked, struct ry_packet, link);
	if (!first)
		return false;
	if (link->open == first)
		link->open = NULL;
	return post_copy(link, path, &first->header, flags);
}

static void end_refusals(struct ry_link *link)
{
	link->refusals = 0;
	link->post_again_at = 0;
}

static void note_posted(struct ry_link *link)
{
	ry_channel_ack_left(&link->channel);
	link->pending_ack = false;
	end_refusals(link);
}

RY_NOINLINE static bool post_ack(struct ry_link *link)
{
	if (!post_bare_header(link, link->paths.control, 0))
		return false;
	note_posted(link);
	return true;
}

/* The peer probes again if this fails. An echo over a silent path also asks, so that both ends take
 * it back together, before either resends. */
RY_COLD static void post_echoes(struct ry_link *link)
{
	RY_EACH_BIT (pair, link->paths.pending_echoes) {
		struct ry_path *path = ry_path_of(link, pair);
		bool asks = link->greeted && ry_path_is_unheard(link, path);
		bool posted =
			ry_tx_signal(link, path, RY_HEADER_ECHO | (asks ? RY_HEADER_PROBE : 0));
		if (!posted && ++path->echo_tries < ECHO_TRIES)
			continue;
		path->echo_tries = 0;
		if (posted || !ry_endpoint_reset_unanswered(link->links->rails[path->rail].control))
			link->paths.pending_echoes &= ~RY_BIT(pair);
	}
}

static bool post_unsent(struct ry_link *link)
{
	while (link->unsent) {
		struct ry_packet *packet = link->unsent;
		bool ack_now = ry_channel_needs_ack(&link->channel, packet->header.number) ||
			       ry_packets_scarce(link->links) ||
			       link->peer.core->stage != RY_STAGE_RUNNING;
		struct ry_path *path = link->paths.control;
		ry_links_use_rail(link->links, path->rail);
		if (!post_packet(link, path, packet, ack_now ? RY_HEADER_ACK_NOW : 0))
			return false;
		note_posted(link);
		link->channel.sent++;
		link->unsent =
			RY_LIST_ITEM(&link->unacked, packet->link.next, struct ry_packet, link);
	}
	link->open = NULL;
	return true;
}

uint32_t ry_tx_first_large_packet(const struct ry_link *link)
{
	RY_LIST_EACH (packet, &link->unacked, struct ry_packet, link)
		if (packet->header.length > FITS_ANY_MTU)
			return packet->header.number;
	return link->channel.acked - 1;
}

/* Behind too small an MTU, it would block the connection before the echo that proves the peer
 * alive. That echo has it resent. */
static bool waits_for_echo(const struct ry_link *link, const struct ry_packet *packet)
{
	const struct ry_path *path = link->paths.control;
	/* No echo can come until the peer has the address of a replaced endpoint. */
	if (link->links->rails[path->rail].epoch &&
	    !ry_link_has_ack(&link->peer, link->addresses_packet))
		return false;
	return ry_core_traits(link->peer.core)->sockets && packet->header.length > FITS_ANY_MTU &&
	       ry_path_is_unheard(link, path) &&
	       ry_health_silence(&path->health, ry_link_clock(link)) < LONGEST_WAIT_FOR_ECHO;
}

RY_COLD static bool continue_resending(struct ry_link *link)
{
	struct ry_path *path = link->paths.control;
	RY_LIST_EACH (packet, &link->unacked, struct ry_packet, link) {
		if (packet == link->unsent)
			break;
		if (ry_before(packet->header.number, link->resend_from) ||
		    waits_for_echo(link, packet) ||
		    (packet->posted && packet->path == path && !went_to_old_address(packet)))
			continue;
		if (!(packet->posted ? post_copy(link, path, &packet->header, RY_HEADER_ACK_NOW)
				     : post_packet(link, path, packet, RY_HEADER_ACK_NOW)))
			return false;
		link->resend_from = packet->header.number + 1;
		link->peer.core->counters->resent_packets++;
		ry_stats_retry(&link->peer.stats, path->rail);
	}
	link->resending = false;
	return true;
}

bool ry_link_awaits_turn(const struct ry_peer *peer)
{
	return ry_list_linked(&ry_link_of(peer)->refused_link);
}

void ry_links_retry_soon(struct ry_links *links)
{
	struct ry_link *first = RY_LIST_FIRST(&links->refused, struct ry_link, refused_link);
	if (RY_UNLIKELY(first))
		ry_peer_flush_soon(&first->peer);
}

/* The provider has room again, so the next may get through too. */
RY_COLD static void pass_turn(struct ry_link *link)
{
	end_refusals(link);
	ry_list_remove(&link->refused_link);
	ry_links_retry_soon(link->links);
}

/* A full queue refuses every peer. Were all to try at each poll, they would use up their quick
 * retries together, and then leave the NIC idle until a tick. */
RY_COLD static void note_refusal(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	ry_list_remove(&link->refused_link);
	if (!link->refusals++)
		link->refused_since = clock;
	if (link->refusals < QUICK_RETRIES) {
		ry_list_append(&link->links->refused, &link->refused_link);
		return;
	}
	if (ry_link_departed(link))
		link->pending_ack = false;
	link->post_again_at = clock + ry_min((clock - link->refused_since) / 8, LONGEST_PAUSE);
}

RY_COLD static void add_goodbye(struct ry_link *link)
{
	link->pending_goodbye =
		!ry_link_add_record(&link->peer, RY_RECORD_GOODBYE, 0, sizeof(struct ry_record));
}

void ry_link_flush(struct ry_peer *peer, bool complete)
{
	struct ry_link *link = ry_link_of(peer);
	link->pending_above = !complete;
	if (link->pending_goodbye && complete)
		add_goodbye(link);
	if (link->paths.pending_echoes)
		post_echoes(link);
	bool flushed = (!link->resending || continue_resending(link)) && post_unsent(link) &&
		       (!link->pending_ack || post_ack(link));
	ry_list_remove(&peer->flush_link);
	if (!flushed)
		note_refusal(link);
	else if (RY_UNLIKELY(link->refusals || ry_link_awaits_turn(peer)))
		pass_turn(link);
}

void ry_tx_on_ack(struct ry_link *link, uint32_t ack)
{
	uint32_t freed = ry_channel_take_ack(&link->channel, ack);
	if (!freed)
		return;
	link->heard = link->acked = link->greeted = true;
	for (; freed; freed--) {
		RY_ASSERT(!ry_list_empty(&link->unacked));
		struct ry_packet *packet = RY_OWNER(link->unacked.next, struct ry_packet, link);
		ry_list_unlink(&packet->link);
		retire(link, packet);
	}
	if (link->short_of_room) {
		link->short_of_room = false;
		ry_peer_flush_soon(&link->peer);
	}
}

/* A failed send needs no handling of its own: the packet is resent unless it is acknowledged. */
void ry_tx_on_sent(struct ry_links *links, struct ry_packet *packet, int error)
{
	struct ry_path *path = packet->path;
	struct ry_rail *rail = &links->rails[path->rail];
	RY_ASSERT(packet->posted);
	packet->posted = false;
	rail->room++;
	rail->posted_probes -= !!(packet->header.flags & RY_HEADER_PROBE);
	if (packet->copy)
		rail->unfinished_spares--;
	if (packet->copy && !went_to_old_address(packet)) {
		path->unfinished_spares--;
		if (path->health.asked_at) {
			path->nic_answer = error ? RY_NIC_FAILED : RY_NIC_ACKNOWLEDGED;
			path->nic_answered_at = links->core->clock;
		}
	}
	if (packet->retired) {
		ry_list_remove(&packet->link);
		ry_packet_free(links, packet);
	}
}

void ry_tx_resend(struct ry_link *link)
{
	link->resending = true;
	link->resend_from = link->channel.acked;
	ry_peer_flush_soon(&link->peer);
}

void ry_tx_on_new_path(struct ry_link *link)
{
	end_refusals(link);
	link->channel.resend_at = link->channel.resend_delay = 0;
	ry_tx_resend(link);
}

/* That includes a guessed path that is no longer probed. */
static bool may_keep_packets(const struct ry_path *path, uint64_t clock)
{
	const struct ry_path_health *health = &path->health;
	return health->state == RY_PATH_DOWN || health->state == RY_PATH_AVOIDED || path->outage ||
	       (health->state == RY_PATH_UNTRIED && !health->asked_at) ||
	       ry_health_silence(health, clock) > STUCK_AFTER;
}

void ry_tx_write_off(struct ry_link *link)
{
	RY_LIST_EACH (packet, &link->in_transit, struct ry_packet, link) {
		if ((link->peer.forgotten || went_to_old_address(packet) ||
		     may_keep_packets(packet->path, ry_link_clock(link))) &&
		    ry_packet_write_off(link->links, packet)) {
			ry_list_unlink(&packet->link);
			ry_list_append(&link->written_off, &packet->link);
			if (link->short_of_room)
				ry_peer_flush_soon(&link->peer);
		}
	}
}

void ry_tx_discard(struct ry_link *link)
{
	RY_LIST_EACH (packet, &link->unacked, struct ry_packet, link) {
		ry_list_remove(&packet->link);
		retire(link, packet);
	}
	link->unsent = link->open = NULL;
	link->channel.acked = link->channel.sent = link->channel.opened;
}
