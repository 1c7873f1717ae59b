#include "engine/inbox.h"

#include "engine/comm.h"
#include "engine/connect.h"
#include "engine/outbox.h"
#include "engine/receive.h"
#include "engine/send.h"

#include <errno.h>

static void dispatch_to_sender(struct ry_send_comm *sender, const struct ry_record *record)
{
	const void *body = record;
	switch (record->type) {
	case RY_RECORD_GRANT:
		ry_send_on_grant(sender, body);
		break;
	case RY_RECORD_CREDIT:
		ry_send_on_credit(sender, body);
		break;
	case RY_RECORD_DELIVERED:
		ry_send_on_delivered(sender, body);
		break;
	default:
		ry_comm_reject(&sender->comm, record);
	}
}

static void dispatch_to_receiver(struct ry_receive_comm *receiver, const struct ry_record *record)
{
	const void *body = record;
	switch (record->type) {
	case RY_RECORD_EAGER:
		ry_receive_on_eager(receiver, body);
		break;
	case RY_RECORD_ASK:
		ry_receive_on_ask(receiver, body);
		break;
	case RY_RECORD_DELIVERED:
		ry_grants_on_delivered(receiver, body);
		break;
	case RY_RECORD_RETRY:
		ry_grants_on_retry(receiver, body);
		break;
	default:
		ry_comm_reject(&receiver->comm, record);
	}
}

static void dispatch_to_comm(struct ry_peer *peer, const struct ry_record *record)
{
	struct ry_comm *comm = ry_table_find(&peer->engine->comms, record->comm);
	if (RY_UNLIKELY(!comm || comm->peer != peer || comm->peer_closed))
		return; /* It crossed a close on the way. */
	if (RY_LIKELY(record->type > RY_RECORD_CLOSE)) {
		if (comm->fault.kind)
			return;
		if (comm->sends)
			dispatch_to_sender(ry_sender(comm), record);
		else
			dispatch_to_receiver(ry_receiver(comm), record);
	} else if (record->type == RY_RECORD_ACCEPT) {
		ry_connect_on_accept(comm, (const void *)record);
	} else {
		ry_comm_on_close(comm, record->kind);
	}
}

RY_RARE static void dispatch_to_peer(struct ry_peer *peer, const struct ry_record *record)
{
	const void *body = record;
	if (record->type == RY_RECORD_HELLO)
		ry_peer_on_hello(peer, body);
	else if (!peer->introduced || peer->departed)
		return;
	else if (record->type == RY_RECORD_CONNECT)
		ry_connect_on_request(peer, body);
	else if (record->type == RY_RECORD_ENDPOINT)
		ry_peer_on_endpoint(peer, body);
	else if (record->type == RY_RECORD_PATH)
		ry_paths_on_record(peer, body);
	else
		ry_peer_on_goodbye(peer);
}

static void dispatch(struct ry_peer *peer, const struct ry_record *record)
{
	if (record->type <= RY_RECORD_CONNECT)
		dispatch_to_peer(peer, record);
	else if (RY_LIKELY(peer->introduced && !peer->departed))
		dispatch_to_comm(peer, record);
}

static void deliver(struct ry_peer *peer, struct ry_packet *packet)
{
	const char *bytes = ry_packet_bytes(packet), *end = bytes + packet->header.length;
	peer->channel.expected++;
	for (bytes += sizeof(packet->header); bytes < end;) {
		const struct ry_record *record = (const void *)bytes;
		bytes += ry_padded(record->length);
		dispatch(peer, record);
	}
	/* Only now, so that the acknowledgement covers this packet even if it came early. */
	if (packet->header.flags & RY_HEADER_ACK_NOW)
		ry_outbox_ack_now(peer);
}

RY_RARE static void deliver_followers(struct ry_peer *peer)
{
	RY_LIST_EACH (early, &peer->early_packets, struct ry_packet, link) {
		if (early->header.number != peer->channel.expected)
			return;
		ry_list_remove(&early->link);
		deliver(peer, early);
		ry_packet_free(peer->engine, early);
	}
}

/* False if the packet is not kept; it will be sent again. */
RY_RARE static bool keep_early(struct ry_peer *peer, struct ry_packet *packet)
{
	struct ry_list *before = &peer->early_packets;
	RY_LIST_EACH (early, &peer->early_packets, struct ry_packet, link) {
		if (early->header.number == packet->header.number)
			return false;
		if (ry_before(packet->header.number, early->header.number)) {
			before = &early->link;
			break;
		}
	}
	if (!ry_packet_keep(peer->engine, packet))
		return false;
	ry_list_append(before, &packet->link);
	return true;
}

RY_RARE static struct ry_peer *meet(struct ry_engine *engine, const struct ry_header *header)
{
	struct ry_peer *peer;
	bool opens_a_channel = header->length > sizeof(*header) && ry_shape_valid(header->shape) &&
			       header->number - RY_FIRST_NUMBER < RY_CHANNEL_WINDOW;
	return opens_a_channel && !ry_peer_get(engine, header->from, header->shape, &peer) ? peer
											   : NULL;
}

static struct ry_peer *find_sender(struct ry_engine *engine, const struct ry_header *header)
{
	struct ry_peer *peer = ry_map_find(&engine->peers_by_token, header->from);
	if (!peer)
		return meet(engine, header);
	return peer->paths.shape == header->shape ? peer : NULL;
}

static void take_signals(struct ry_peer *peer, struct ry_path *path, uint8_t flags)
{
	struct ry_engine *engine = peer->engine;
	engine->mute_rails &= ~RY_BIT(path->rail);
	if (peer->departed)
		return;
	if (flags & RY_HEADER_ECHO)
		ry_path_on_echo(peer, path);
	if (!(flags & RY_HEADER_PROBE))
		return;
	/* Its probes get here, so echoes that wait to be retransmitted need not. */
	const struct ry_address *address = &peer->paths.addresses[path->peer_rail];
	if (flags & RY_HEADER_UNHEARD && address->length && path->unstuck_at != engine->clock) {
		path->unstuck_at = engine->clock;
		path->outage |=
			ry_endpoint_reset_stalled(engine->rails[path->rail].control, address);
	}
	if (!(flags & RY_HEADER_UNHEARD) && path->health.state == RY_PATH_DOWN)
		path->probe_at = ry_min(path->probe_at, engine->clock + RY_LATE);
	peer->paths.owed_echoes |= RY_BIT(path->pair);
	ry_outbox_flush_soon(peer);
}

RY_APART static void learn_of_path(struct ry_peer *peer, unsigned rail,
				   const struct ry_header *header)
{
	struct ry_path *path = ry_path_of(&peer->paths, ry_pair(rail, header->from_rail));
	if (!peer->paths.up || peer->departed)
		ry_paths_follow(peer, path);
	if (header->flags & (RY_HEADER_PROBE | RY_HEADER_ECHO))
		take_signals(peer, path, header->flags);
}

/* Returns whether it took the packet over. */
static bool take_numbered(struct ry_peer *peer, struct ry_packet *packet)
{
	switch (ry_channel_order(&peer->channel, packet->header.number)) {
	case RY_PACKET_NEXT:
		peer->heard = true;
		deliver(peer, packet);
		if (!ry_list_empty(&peer->early_packets))
			deliver_followers(peer);
		return false;
	case RY_PACKET_EARLY:
		return keep_early(peer, packet);
	case RY_PACKET_REPEATED:
		ry_outbox_ack_now(peer);
		return false;
	default:
		peer->engine->counters.dropped_packets++;
		return false;
	}
}

static bool take_in(struct ry_engine *engine, unsigned rail, struct ry_packet *packet,
		    size_t length)
{
	const struct ry_header *header = &packet->header;
	bool ours = ry_packet_well_formed(ry_packet_bytes(packet), length) &&
		    header->to == engine->token;
	struct ry_peer *peer = ours ? find_sender(engine, header) : NULL;
	if (!peer) {
		engine->counters.dropped_packets++;
		return false;
	}
	bool taken = false;
	ry_peer_watch(peer);
	ry_outbox_on_ack(peer, header->ack);
	if (length > sizeof(*header)) {
		engine->stirred = true;
		ry_engine_use_rail(engine, rail);
		ry_tally_receive_on(&peer->tally, rail);
		taken = take_numbered(peer, packet);
	} else if (header->flags & RY_HEADER_ACK_NOW) {
		engine->stirred = true; /* Heartbeats alone do not keep the housekeeper alert. */
	}
	if (!peer->paths.up || peer->departed || header->flags & (RY_HEADER_PROBE | RY_HEADER_ECHO))
		learn_of_path(peer, rail, header);
	return taken;
}

RY_APART RY_FLAT int ry_inbox_refill(struct ry_engine *engine, unsigned rail_index)
{
	struct ry_rail *rail = &engine->rails[rail_index];
	for (; rail->posted_receives < engine->plan.receives_high; rail->posted_receives++) {
		struct ry_packet *packet = ry_packet_for_receiving(engine);
		int error = ry_endpoint_receive(
			rail->control, &packet->header, engine->plan.packet_size,
			ry_packet_descriptor(engine, packet, rail_index), &packet->op);
		if (error) {
			ry_packet_free(engine, packet);
			return error == -EAGAIN ? 0 : error;
		}
	}
	return 0;
}

void ry_inbox_top_up(struct ry_engine *engine, const struct ry_rail *rail)
{
	if (rail->posted_receives < engine->plan.receives_low)
		(void)ry_inbox_refill(engine, rail - engine->rails);
}

RY_APART RY_FLAT static void take_completions(struct ry_engine *engine, struct ry_rail *rail,
					      const struct ry_completion *completions, int count)
{
	engine->stirred |= count == RY_POLL_MAX;
	for (const struct ry_completion *next = completions; count--; next++) {
		if (!next->op)
			continue;
		struct ry_packet *packet = RY_OWNER(next->op, struct ry_packet, op);
		if (packet->use != RY_PACKET_RECEIVING) {
			engine->stirred |= packet->header.length > sizeof(packet->header);
			ry_outbox_on_sent(engine, packet);
			continue;
		}
		rail->posted_receives--;
		if (!take_in(engine, rail - engine->rails, packet, next->error ? 0 : next->value))
			ry_packet_free_received(engine, packet);
	}
	ry_inbox_top_up(engine, rail);
}

bool ry_inbox_poll(struct ry_engine *engine, struct ry_rail *rail)
{
	struct ry_completion completions[RY_POLL_MAX];
	/* A queue that is broken for good silences the path, and the deadlines report that. */
	int count = ry_endpoint_poll(rail->control, completions);
	if (count <= 0)
		return false;
	take_completions(engine, rail, completions, count);
	return true;
}
