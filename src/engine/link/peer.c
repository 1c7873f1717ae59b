/* A peer's life, from its hello to its goodbye, and the records in which two engines tell each
 * other about themselves. */
#include "base/log.h"
#include "engine/link/private.h"

#include <stdlib.h>
#include <string.h>

int ry_link_new(struct ry_links *links, uint64_t token, uint8_t rail_config, struct ry_peer **out)
{
	struct ry_core *core = links->core;
	size_t paths = (size_t)core->config.rail_count * ry_rail_count(rail_config);
	struct ry_link *link = ry_allocate(sizeof(*link) + paths * sizeof(struct ry_path));
	int error = link ? ry_packets_admit_peer(links) : -ENOMEM;
	if (error) {
		free(link);
		return error;
	}
	struct ry_peer *peer = &link->peer;
	peer->by_token.key = token;
	peer->core = core;
	peer->rail_config = rail_config;
	ry_list_init(&peer->flush_link);
	ry_list_init(&peer->link);
	ry_peer_stats_init(&peer->stats, core->stats);
	link->links = links;
	ry_channel_init(&link->channel);
	ry_list_init(&link->unacked);
	ry_list_init(&link->in_transit);
	ry_list_init(&link->early_packets);
	ry_list_init(&link->refused_link);
	ry_list_init(&link->active_link);
	ry_list_init(&link->unused_link);
	ry_list_init(&link->written_off);
	link->max_packet = RY_MIN_PACKET;
	link->needs_ack = ry_link_last_packet(peer);
	link->pending = RY_PENDING_HELLO;
	link->acked_at = core->clock;
	ry_paths_init(link);
	link->generation = ++links->generation;
	ry_link_pair(link, 0);
	*out = peer;
	return 0;
}

void ry_link_start(struct ry_peer *peer)
{
	struct ry_link *link = ry_link_of(peer);
	ry_list_append(&link->links->keepalives, &link->keepalive_link);
	link->links->peer_count++;
	ry_map_add(&peer->core->peers_by_token, &peer->by_token);
	ry_list_append(&peer->core->peers, &peer->link);
	ry_link_count_users(peer, 0);
}

int ry_link_learn_handle(struct ry_peer *peer, const struct ry_handle *handle)
{
	struct ry_link *link = ry_link_of(peer);
	if (peer->state == RY_PEER_NEW) {
		peer->hello.pid = handle->pid;
		memcpy(peer->hello.host, handle->host, sizeof(handle->host));
	}
	ry_link_remind(link);
	/* A handle may be older than what the peer has told us. */
	for (unsigned rail = 0; rail < handle->address_count; rail++)
		if (!link->paths.addresses[rail].length)
			ry_paths_learn(link, rail, &handle->addresses[rail]);
	int error = ry_path_resolve(link, link->paths.control);
	if (!error || error == -EAGAIN)
		return 0;
	RY_WARN("cannot connect: %s does not take the address in the peer's handle: %s.",
		peer->core->config.nics[0]->name, strerror(-error));
	return -EPROTO;
}

/* The caller has made sure of a packet with room for all of them. */
static void add_addresses(struct ry_link *link)
{
	for (unsigned i = 0; i < link->peer.core->config.rail_count; i++) {
		const struct ry_rail *rail = &link->links->rails[i];
		const struct ry_address *address = ry_endpoint_address(rail->control);
		struct ry_endpoint_record *record =
			ry_link_add_record(&link->peer, RY_RECORD_ENDPOINT, link->peer.by_token.key,
					   sizeof(*record) + address->length);
		if (!record)
			return;
		record->record.kind = RY_ENDPOINT_CONTROL;
		record->index = i;
		record->epoch = rail->epoch;
		memcpy(record->address, address->bytes, address->length);
	}
	link->pending &= ~RY_PENDING_ADDRESSES;
	link->addresses_packet = ry_link_last_packet(&link->peer);
}

static bool add_hello(struct ry_link *link)
{
	const struct ry_core *core = link->peer.core;
	const struct ry_engine_config *config = &core->config;
	struct ry_hello *hello =
		ry_link_add_record(&link->peer, RY_RECORD_HELLO, 0, sizeof(*hello));
	if (!hello)
		return false;
	hello->pid = config->host.pid;
	hello->launch = config->host.launch;
	hello->boot_id = config->host.boot_id;
	hello->max_packet = core->plan.packet_size;
	hello->max_eager = core->plan.eager_accepted;
	hello->features = (core->plan.immediate ? RY_FEATURE_IMMEDIATE : 0) |
			  (ry_core_traits(core)->trailers ? RY_FEATURE_TRAILERS : 0) |
			  (ry_core_traits(core)->write_lengths ? RY_FEATURE_LENGTHS : 0) |
			  (config->ll128 == RY_LL128_ALLOWED ? RY_FEATURE_LL128_ALLOWED : 0) |
			  (config->ll128 == RY_LL128_RULED_OUT ? RY_FEATURE_LL128_RULED_OUT : 0);
	hello->reserved = 0;
	hello->rail_config = core->rail_config;
	hello->lanes_per_rail = core->plan.lanes_per_rail;
	memcpy(hello->host, config->host.name, sizeof(hello->host));
	memset(hello->nics, 0, sizeof(hello->nics));
	for (unsigned i = 0; i < config->rail_count; i++)
		memcpy(hello->nics[i], config->nics[i]->name, sizeof(hello->nics[i]) - 1);
	memcpy(hello->variables, config->shared_variables, sizeof(hello->variables));
	add_addresses(link);
	link->pending &= ~RY_PENDING_HELLO;
	return true;
}

static bool add_path_record(struct ry_link *link, enum ry_path_kind kind, unsigned pair)
{
	struct ry_path_record *record =
		ry_link_add_record(&link->peer, RY_RECORD_PATH, 0, sizeof(*record));
	if (!record)
		return false;
	record->record.kind = kind;
	record->rail = ry_rail_of(pair);
	record->peer_rail = ry_peer_rail_of(pair);
	return true;
}

RY_COLD static bool add_pending(struct ry_link *link)
{
	if (link->pending & RY_PENDING_HELLO && !add_hello(link))
		return false;
	/* The window may be full just because the peer's acks go to the old address. */
	if (link->pending & RY_PENDING_ADDRESSES) {
		ry_tx_force_room(link);
		add_addresses(link);
	}
	RY_EACH_BIT (pair, link->paths.pending_failures) {
		enum ry_path_state state = ry_path_of(link, pair)->health.state;
		if (state != RY_PATH_UP &&
		    !add_path_record(
			    link, state == RY_PATH_AVOIDED ? RY_PATH_AVOID : RY_PATH_FAILED, pair))
			return false;
		link->paths.pending_failures &= ~RY_BIT(pair);
	}
	link->pending &= ~RY_PENDING_FAILURES;
	if (link->pending & RY_PENDING_WAKE && add_path_record(link, RY_PATH_WAKE_STANDBY, 0))
		link->pending &= ~RY_PENDING_WAKE;
	return !link->pending;
}

bool ry_link_add_pending(struct ry_peer *peer)
{
	return !ry_link_of(peer)->pending || add_pending(ry_link_of(peer));
}

static void on_hello(struct ry_link *link, const struct ry_hello *hello)
{
	struct ry_peer *peer = &link->peer;
	if (peer->state != RY_PEER_NEW || hello->rail_config != peer->rail_config)
		return;
	peer->state = RY_PEER_INTRODUCED;
	peer->hello = *hello;
	link->max_packet = ry_min(peer->core->plan.packet_size, hello->max_packet & ~7U);
	ry_link_publish(peer);
}

uint32_t ry_link_longest_record(const struct ry_peer *peer)
{
	return ry_link_of(peer)->max_packet - sizeof(struct ry_header);
}

void ry_link_on_address(struct ry_link *link, const struct ry_endpoint_record *record)
{
	struct ry_address address = ry_endpoint_record_address(record);
	/* Generations hide this half of our token in a header. A stranger gets no answer. */
	if (record->record.comm == (uint32_t)link->peer.core->token)
		ry_paths_learn(link, record->index, &address);
	if (!record->index && link->peer.state != RY_PEER_NEW)
		ry_link_publish(&link->peer);
}

static void on_path_record(struct ry_link *link, const struct ry_path_record *record)
{
	unsigned pair = ry_pair(record->peer_rail, record->rail);
	if (record->record.kind == RY_PATH_WAKE_STANDBY)
		ry_link_raise(link, RY_LINK_STANDBY_WANTED);
	else if (!link->peer.multipath)
		return;
	else if (record->record.kind == RY_PATH_AVOID && link->paths.up & RY_BIT(pair))
		ry_path_avoid(link, ry_path_of(link, pair), false);
	else if (record->record.kind == RY_PATH_FAILED && link->paths.up & RY_BIT(pair))
		ry_path_fail(link, ry_path_of(link, pair), RY_PATH_PEER_SAYS, RY_CULPRIT_EITHER);
}

void ry_link_depart(struct ry_link *link)
{
	link->peer.state = RY_PEER_DEPARTED;
	ry_list_remove(&link->keepalive_link);
	link->links->peer_count--;
	link->paths.pending_failures = link->pending = 0;
	ry_tx_discard(link);
	ry_link_ack_now(link);
}

void ry_link_on_record(struct ry_peer *peer, const struct ry_record *record)
{
	struct ry_link *link = ry_link_of(peer);
	const void *body = record;
	RY_ASSERT(record->type == RY_RECORD_HELLO || peer->state == RY_PEER_INTRODUCED);
	if (record->type == RY_RECORD_HELLO)
		on_hello(link, body);
	else if (record->type == RY_RECORD_ENDPOINT)
		ry_link_on_address(link, body);
	else if (record->type == RY_RECORD_PATH)
		on_path_record(link, body);
	else
		ry_link_depart(link);
}

bool ry_link_take_events(struct ry_peer *peer, struct ry_link_events *events)
{
	struct ry_link *link = ry_link_of(peer);
	if (RY_LIKELY(!link->events.kinds))
		return false;
	*events = link->events;
	link->events = (struct ry_link_events){ 0 };
	return true;
}

void ry_link_say_goodbye(struct ry_peer *peer)
{
	ry_link_of(peer)->pending_goodbye = true;
	ry_link_activate(ry_link_of(peer));
	ry_peer_flush_soon(peer);
}

enum ry_backlog ry_link_backlog(const struct ry_peer *peer)
{
	const struct ry_link *link = ry_link_of(peer);
	if (ry_link_departed(link))
		return link->pending_ack || link->paths.control->unfinished_spares
			       ? RY_BACKLOG_GOODBYE
			       : RY_BACKLOG_NONE;
	if (link->liveness >= RY_LOST ||
	    (link->channel.acked == link->channel.opened && !link->pending_goodbye))
		return RY_BACKLOG_NONE;
	return link->pending_above || !ry_link_has_ack(peer, link->needs_ack) ? RY_BACKLOG_DATA
									      : RY_BACKLOG_GOODBYE;
}
