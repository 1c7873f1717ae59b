/* Ends the links that nobody needs, and keeps their packets from the links that follow them. */
#include "engine/link/private.h"

#include <stdlib.h>

/* As long as a peer that leaves may wait for our acknowledgement. */
#define REST (2 * RY_SECOND)

/* The generations that a header names. Ours is 0 until the sender has heard us. */
#define OURS(links, header) (((header)->to - (links)->core->token) >> 32)
#define THEIRS(links, header) ((uint32_t)((header)->to - (links)->core->token))

void ry_link_pair(struct ry_link *link, uint64_t peer_generation)
{
	uint64_t ours = link->generation, theirs = link->peer_generation = peer_generation;
	link->to = link->peer.by_token.key + (theirs << 32 | ours);
	link->peer.to_us = link->peer.core->token + (ours << 32 | theirs);
}

bool ry_links_are_addressed(const struct ry_links *links, const struct ry_header *header)
{
	return THEIRS(links, header) && OURS(links, header) <= links->generation &&
	       ry_rail_config_valid(header->rail_config);
}

/* Returns whether the packet has its sender's addresses, which `link` learns unless it is NULL. */
static bool find_addresses(const struct ry_header *header, struct ry_link *link)
{
	bool found = false;
	for (size_t at = sizeof(*header); at < header->length;) {
		const struct ry_record *record = (const void *)((const char *)header + at);
		bool is_one =
			record->type == RY_RECORD_ENDPOINT && record->kind == RY_ENDPOINT_CONTROL;
		if (is_one && link)
			ry_link_on_address(link, (const void *)record);
		found |= is_one;
		at += ry_padded(record->length);
	}
	return found;
}

bool ry_links_need_another(const struct ry_links *links, const struct ry_peer *peer,
			   const struct ry_header *header)
{
	bool opens = !OURS(links, header) && header->length > sizeof(*header) &&
		     header->number - RY_FIRST_NUMBER < RY_CHANNEL_WINDOW;
	uint32_t known = peer ? ry_link_of(peer)->peer_generation : 0;
	return ry_links_are_addressed(links, header) && (opens || find_addresses(header, NULL)) &&
	       (!peer || (known && THEIRS(links, header) > known));
}

bool ry_link_admit_packet(struct ry_peer *peer, const struct ry_header *header)
{
	struct ry_link *link = ry_link_of(peer);
	const struct ry_links *links = link->links;
	if (!ry_links_are_addressed(links, header) || peer->rail_config != header->rail_config)
		return false;
	bool for_this_link = !OURS(links, header) || OURS(links, header) == link->generation;
	/* The sender of one for an earlier link learns from our hello that it must start again. */
	if (!link->peer_generation && for_this_link)
		ry_link_pair(link, THEIRS(links, header));
	else if (!link->peer_generation && find_addresses(header, link))
		ry_peer_flush_soon(peer);
	return for_this_link && THEIRS(links, header) == link->peer_generation;
}

void ry_link_remind(struct ry_link *link)
{
	if (!ry_link_departed(link) && ry_link_has_ack(&link->peer, link->addresses_packet)) {
		link->pending |= RY_PENDING_ADDRESSES;
		ry_peer_flush_soon(&link->peer);
	}
}

void ry_link_count_users(struct ry_peer *peer, int change)
{
	struct ry_link *link = ry_link_of(peer);
	link->users += change;
	link->unused_since = ry_link_clock(link);
	ry_list_remove(&link->unused_link);
	if (!link->users)
		ry_list_append(&link->links->unused, &link->unused_link);
}

struct ry_peer *ry_links_next_unused(struct ry_links *links)
{
	struct ry_link *link = RY_LIST_FIRST(&links->unused, struct ry_link, unused_link);
	if (!link)
		return NULL;
	ry_list_unlink(&link->unused_link);
	ry_list_append(&links->unused, &link->unused_link);
	return &link->peer;
}

void ry_link_forget(struct ry_peer *peer)
{
	struct ry_link *link = ry_link_of(peer);
	if (!ry_link_departed(link))
		ry_link_depart(link);
	peer->forgotten = true;
	ry_map_remove(&peer->core->peers_by_token, &peer->by_token);
	link->pending_ack = false;
	link->paths.pending_echoes = 0;
	ry_probes_end(link);
	RY_LIST_EACH (packet, &link->early_packets, struct ry_packet, link)
		ry_packet_free(link->links, packet);
	ry_tx_write_off(link);
	RY_EACH_BIT (pair, link->paths.pairing.all)
		if (link->links->rails[ry_rail_of(pair)].state == RY_RAIL_OPEN)
			ry_endpoint_hang_up(link->links->rails[ry_rail_of(pair)].control,
					    ry_link_address(peer, ry_peer_rail_of(pair)), false);
}

bool ry_link_forget_if_due(struct ry_peer *peer)
{
	const struct ry_link *link = ry_link_of(peer);
	bool owed = !ry_link_departed(link) && link->liveness < RY_LOST &&
		    (ry_link_waiting(link) || link->pending_above);
	if (!peer->forgotten &&
	    ry_link_clock(link) - link->unused_since > (owed ? RY_LONGEST_DOUBTFUL_PAUSE : REST))
		ry_link_forget(peer);
	return peer->forgotten && ry_list_empty(&link->in_transit) &&
	       ry_list_empty(&link->written_off);
}

void ry_link_free(struct ry_peer *peer)
{
	struct ry_link *link = ry_link_of(peer);
	for (unsigned i = 0; i < peer->core->config.rail_count; i++)
		if (link->links->rails[i].state == RY_RAIL_OPEN)
			ry_endpoint_release(link->links->rails[i].control, peer);
	ry_list_unlink(&link->unused_link);
	ry_list_unlink(&link->active_link);
	ry_list_unlink(&link->refused_link);
	ry_list_unlink(&peer->flush_link);
	ry_list_unlink(&peer->link);
	ry_peer_stats_tick(&peer->stats, RY_PRESENCE_GONE, 0, 0);
	ry_stats_remove_peer(peer->stats.stats, peer->stats.index);
	ry_packets_forget_peer(link->links);
	free(link);
}
