/* The receiving half of every channel: posts buffers, and puts each peer's packets in order. */
#include "engine/link/private.h"

static struct ry_packet *packet_of(const struct ry_header *header)
{
	return RY_OWNER(header, struct ry_packet, header);
}

RY_NOINLINE RY_FLATTEN int ry_rx_refill(struct ry_rail *rail)
{
	struct ry_links *links = rail->links;
	const struct ry_engine_plan *plan = &links->core->plan;
	RY_ASSERT(rail->state == RY_RAIL_OPEN);
	for (; rail->posted_receives < plan->receives_high; rail->posted_receives++) {
		struct ry_packet *packet = ry_packet_for_receiving(links);
		int error = ry_endpoint_receive(rail->control, &packet->header, plan->packet_size,
						ry_packet_descriptor(links, packet, rail->index),
						&packet->op);
		if (error) {
			ry_packet_free(links, packet);
			return error == -EAGAIN ? 0 : error;
		}
		packet->rail = rail->index;
		packet->posted = true;
	}
	return 0;
}

/* A refusal is left for the next call. */
void ry_rail_top_up(struct ry_rail *rail)
{
	if (rail->posted_receives < rail->links->core->plan.receives_low)
		(void)ry_rx_refill(rail);
}

int ry_rail_poll(struct ry_rail *rail, struct ry_completion completions[RY_POLL_MAX])
{
	RY_ASSERT(rail->state == RY_RAIL_OPEN);
	return ry_endpoint_poll(rail->control, completions);
}

RY_COLD static const struct ry_header *drop(struct ry_links *links, struct ry_packet *packet,
					    bool merely_late)
{
	links->core->counters->dropped_packets += !merely_late;
	ry_packet_free(links, packet);
	return NULL;
}

const struct ry_header *ry_rail_complete(struct ry_rail *rail,
					 const struct ry_completion *completion)
{
	struct ry_links *links = rail->links;
	if (!completion->op)
		return NULL;
	struct ry_packet *packet = RY_OWNER(completion->op, struct ry_packet, op);
	if (packet->use != RY_PACKET_RECEIVING) {
		links->core->progressed |= packet->header.length > sizeof(packet->header);
		ry_tx_on_sent(links, packet, completion->error);
		return NULL;
	}
	packet->posted = false;
	rail->posted_receives--;
	if (completion->error || !ry_packet_well_formed(ry_packet_bytes(packet), completion->value))
		return drop(links, packet, false);
	return &packet->header;
}

static void on_probe(struct ry_link *link, struct ry_path *path, bool unheard)
{
	uint64_t clock = ry_link_clock(link);
	/* The peer's probes get here, so our echoes need not wait for TCP to retransmit them. */
	if (unheard && link->paths.addresses[path->peer_rail].length && path->reset_at != clock) {
		path->reset_at = clock;
		ry_path_reset_stalled(link, path);
	}
	if (!(link->paths.probed & RY_BIT(path->pair)))
		ry_link_raise(link, RY_LINK_PROBED);
	link->paths.probed |= RY_BIT(path->pair);
	link->paths.pending_echoes |= RY_BIT(path->pair);
	ry_peer_flush_soon(&link->peer);
}

RY_NOINLINE static void learn_of_path(struct ry_link *link, const struct ry_packet *packet)
{
	uint8_t flags = packet->header.flags;
	struct ry_path *path = ry_path_of(link, ry_pair(packet->rail, packet->header.from_rail));
	if (!link->paths.up || ry_link_departed(link))
		ry_paths_follow(link, path);
	if (flags & (RY_HEADER_PROBE | RY_HEADER_ECHO)) {
		link->links->heard_rails |= RY_BIT(path->rail);
		path->heard_at = ry_link_clock(link);
	}
	if (ry_link_departed(link))
		return;
	if (flags & RY_HEADER_ECHO) {
		ry_judge_echo(link, path);
		ry_path_on_echo(link, path);
	}
	if (flags & RY_HEADER_PROBE)
		on_probe(link, path, flags & RY_HEADER_UNHEARD);
}

/* Comes after the packet's records, since a hello brings the addresses that an answer needs. */
static void read_header(struct ry_link *link, const struct ry_packet *packet)
{
	if (packet->header.flags & (RY_HEADER_PROBE | RY_HEADER_ECHO) ||
	    ((!link->paths.up || ry_link_departed(link)) &&
	     link->paths.control->pair != ry_pair(packet->rail, packet->header.from_rail)))
		learn_of_path(link, packet);
}

/* False if the packet is not kept; it will be sent again. */
RY_COLD static bool keep_early(struct ry_link *link, struct ry_packet *packet)
{
	struct ry_list *before = &link->early_packets;
	RY_LIST_EACH (early, &link->early_packets, struct ry_packet, link) {
		if (early->header.number == packet->header.number)
			return false;
		if (ry_before(packet->header.number, early->header.number)) {
			before = &early->link;
			break;
		}
	}
	if (!ry_packet_keep(link->links, packet))
		return false;
	ry_list_append(before, &packet->link);
	return true;
}

const struct ry_header *ry_rail_receive(struct ry_rail *rail, struct ry_peer *peer,
					const struct ry_header *header)
{
	struct ry_links *links = rail->links;
	struct ry_packet *packet = packet_of(header);
	if (!peer)
		return drop(links, packet, ry_links_are_addressed(links, header));
	struct ry_link *link = ry_link_of(peer);
	bool kept = false;
	ry_link_activate(link);
	ry_tx_on_ack(link, header->ack);
	if (header->length > sizeof(*header)) {
		peer->core->progressed = true;
		ry_links_use_rail(links, rail->index);
		ry_stats_receive_on(&peer->stats, rail->index);
		switch (ry_channel_order(&link->channel, header->number)) {
		case RY_PACKET_NEXT:
			link->heard = true;
			link->channel.expected++;
			return header;
		case RY_PACKET_EARLY:
			kept = keep_early(link, packet);
			break;
		case RY_PACKET_REPEATED:
			ry_link_ack_now(link);
			break;
		default:
			peer->core->counters->dropped_packets++;
		}
	} else if (header->flags & RY_HEADER_ACK_NOW) {
		peer->core->progressed = true; /* Mere keepalives let the progress thread rest. */
	}
	read_header(link, packet);
	if (!kept)
		ry_pool_give(&links->packets, packet);
	return NULL;
}

RY_COLD static const struct ry_header *take_early(struct ry_link *link)
{
	struct ry_packet *early = RY_OWNER(link->early_packets.next, struct ry_packet, link);
	if (early->header.number != link->channel.expected)
		return NULL;
	ry_list_remove(&early->link);
	link->channel.expected++;
	return &early->header;
}

const struct ry_header *ry_link_consume(struct ry_peer *peer, const struct ry_header *header)
{
	struct ry_link *link = ry_link_of(peer);
	struct ry_packet *packet = packet_of(header);
	/* Only now, so that the acknowledgement covers this packet even if it came early. */
	if (header->flags & RY_HEADER_ACK_NOW)
		ry_link_ack_now(link);
	if (RY_LIKELY(packet->use == RY_PACKET_RECEIVING)) {
		read_header(link, packet);
		ry_pool_give(&link->links->packets, packet);
	} else {
		ry_packet_free(link->links, packet);
	}
	return ry_list_empty(&link->early_packets) ? NULL : take_early(link);
}
