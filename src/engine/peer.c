#include "engine/peer.h"

#include "base/system.h"
#include "engine/comm.h"
#include "engine/lanes.h"
#include "engine/outbox.h"
#include "engine/report.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int ry_peer_get(struct ry_engine *engine, uint64_t token, uint8_t shape, struct ry_peer **out)
{
	struct ry_peer *peer = ry_map_find(&engine->peers_by_token, token);
	if (peer) {
		*out = peer;
		return 0;
	}
	size_t paths = (size_t)engine->config.rail_count * ry_shape_rails(shape);
	peer = ry_allocate(sizeof(*peer) + paths * sizeof(struct ry_path));
	int error = peer ? ry_packets_admit_peer(engine) : -ENOMEM;
	if (error) {
		free(peer);
		return error;
	}
	peer->by_token.key = token;
	peer->engine = engine;
	ry_channel_init(&peer->channel);
	ry_tally_init(&peer->tally, engine->ledger);
	ry_list_init(&peer->flush_link);
	ry_list_init(&peer->unacked);
	ry_list_init(&peer->in_transit);
	ry_list_init(&peer->owing_comms);
	ry_list_init(&peer->early_packets);
	ry_list_init(&peer->watch_link);
	ry_list_init(&peer->ready_sends);
	ry_list_init(&peer->comms);
	peer->max_packet = RY_MIN_PACKET;
	peer->vouched_until = peer->writers_told_until = peer->lane_epoch = RY_FIRST_NUMBER;
	peer->owes_hello = true;
	peer->owed_in_lanes = peer->owed_out_lanes = ry_low_bits(engine->lane_count);
	peer->acked_at = engine->clock;
	ry_paths_lay(peer, shape, peer->room_for_paths);
	ry_list_append(&engine->patrol, &peer->patrol_link);
	engine->peer_count++;
	ry_map_add(&engine->peers_by_token, &peer->by_token);
	ry_list_append(&engine->peers, &peer->link);
	*out = peer;
	return 0;
}

void ry_peer_free(struct ry_peer *peer)
{
	RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
		ry_comm_free(comm);
	ry_paths_end_knocks(peer);
	free(peer->routes);
	free(peer);
}

static bool announce(struct ry_peer *peer, enum ry_endpoint_kind kind, unsigned index,
		     uint32_t epoch, const struct ry_endpoint *endpoint)
{
	static const struct ry_address closed;
	const struct ry_address *address = endpoint ? ry_endpoint_address(endpoint) : &closed;
	struct ry_endpoint_record *record =
		ry_outbox_add(peer, RY_RECORD_ENDPOINT, 0, sizeof(*record) + address->length);
	if (!record)
		return false;
	if (kind == RY_ENDPOINT_OUT)
		peer->writers_told_until = peer->channel.opened;
	record->record.kind = kind;
	record->index = index;
	record->epoch = epoch;
	memcpy(record->address, address->bytes, address->length);
	return true;
}

static uint32_t our_features(const struct ry_engine *engine)
{
	enum ry_ll128 ll128 = engine->config.ll128;
	return (engine->plan.immediate ? RY_FEATURE_IMMEDIATE : 0) |
	       (ll128 == RY_LL128_ALLOWED ? RY_FEATURE_LL128_ALLOWED : 0) |
	       (ll128 == RY_LL128_RULED_OUT ? RY_FEATURE_LL128_RULED_OUT : 0);
}

bool ry_peer_disagrees_on_ll128(const struct ry_peer *peer)
{
	uint32_t either = our_features(peer->engine) | peer->hello.features;
	return either & RY_FEATURE_LL128_ALLOWED && either & RY_FEATURE_LL128_RULED_OUT;
}

/* The hello and the control endpoints fit the first packet, so either all go or none. */
static bool say_hello(struct ry_peer *peer)
{
	const struct ry_engine *engine = peer->engine;
	struct ry_hello *hello = ry_outbox_add(peer, RY_RECORD_HELLO, 0, sizeof(*hello));
	if (!hello)
		return false;
	hello->pid = engine->config.host.pid;
	hello->boot_id = engine->config.host.boot_id;
	hello->max_packet = engine->plan.packet_size;
	hello->max_eager = engine->plan.eager_accepted;
	hello->features = our_features(engine);
	hello->reserved = 0;
	hello->rails = engine->config.rail_count;
	hello->lanes_per_rail = engine->plan.lanes_per_rail;
	memcpy(hello->host, engine->config.host.name, sizeof(hello->host));
	for (unsigned rail = 0; rail < engine->config.rail_count; rail++)
		announce(peer, RY_ENDPOINT_CONTROL, rail, 0, engine->rails[rail].control);
	peer->owes_hello = false;
	return true;
}

/* A fenced lane is skipped: it is owed again when it reopens. */
static bool announce_lanes(struct ry_peer *peer, enum ry_endpoint_kind kind,
			   const struct ry_lane *lanes, uint32_t *owed)
{
	RY_EACH_BIT (i, *owed) {
		if ((lanes[i].endpoint || peer->engine->dormant_lanes & RY_BIT(lanes[i].number)) &&
		    !announce(peer, kind, i, lanes[i].epoch, lanes[i].endpoint))
			return false;
		*owed &= ~RY_BIT(i);
	}
	return true;
}

bool ry_peer_settle(struct ry_peer *peer)
{
	const struct ry_engine *engine = peer->engine;
	return (!peer->owes_hello || say_hello(peer)) &&
	       announce_lanes(peer, RY_ENDPOINT_IN, engine->in_lanes, &peer->owed_in_lanes) &&
	       announce_lanes(peer, RY_ENDPOINT_OUT, engine->out_lanes, &peer->owed_out_lanes) &&
	       ry_paths_settle(peer);
}

void ry_peer_on_hello(struct ry_peer *peer, const struct ry_hello *hello)
{
	const struct ry_plan *plan = &peer->engine->plan;
	if (peer->introduced || hello->rails != ry_shape_rails(peer->paths.shape))
		return;
	peer->introduced = true;
	peer->hello = *hello;
	ry_report_peer(peer);
	peer->immediate = plan->immediate && hello->features & RY_FEATURE_IMMEDIATE;
	peer->max_packet = ry_min(plan->packet_size, hello->max_packet & ~7U);
	peer->eager_limit =
		ry_min(ry_min(plan->eager_limit, hello->max_eager),
		       peer->max_packet - sizeof(struct ry_header) - sizeof(struct ry_eager));
}

void ry_peer_on_endpoint(struct ry_peer *peer, const struct ry_endpoint_record *endpoint)
{
	struct ry_peer_lane lane = { .epoch = endpoint->epoch };
	lane.address.length = endpoint->record.length - sizeof(*endpoint);
	memcpy(lane.address.bytes, endpoint->address, lane.address.length);
	switch (endpoint->record.kind) {
	case RY_ENDPOINT_CONTROL:
		ry_paths_learn(peer, endpoint->index, &lane.address);
		if (!endpoint->index)
			ry_report_peer(peer);
		break;
	case RY_ENDPOINT_IN:
		peer->in_lanes[endpoint->index] = lane;
		if (ry_before(peer->lane_epoch, lane.epoch))
			peer->lane_epoch = lane.epoch;
		if (peer->paths.up)
			ry_paths_choose(peer);
		break;
	default:
		peer->out_lanes[endpoint->index] = lane;
		for (unsigned i = 0; i < peer->engine->lane_count; i++)
			ry_lanes_admit_writer(peer->engine, &peer->engine->in_lanes[i],
					      &lane.address);
		break;
	}
}

void ry_peer_on_goodbye(struct ry_peer *peer)
{
	peer->departed = true;
	ry_list_remove(&peer->patrol_link);
	peer->engine->peer_count--;
	peer->paths.owed_downs = 0;
	peer->owes_hello = peer->paths.owes_wake = false;
	peer->owed_in_lanes = peer->owed_out_lanes = 0;
	ry_outbox_discard(peer);
	RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link) {
		if (comm->closed)
			ry_comm_free(comm);
		else if (!comm->peer_closed)
			ry_comm_on_close(comm, RY_CLOSE_ABORTED);
	}
	ry_outbox_ack_now(peer);
}

void ry_peer_describe(const struct ry_peer *peer, unsigned peer_rail, char text[RY_PEER_TEXT])
{
	char address[128];
	ry_endpoint_describe(peer->engine->rails[0].control, &peer->paths.addresses[peer_rail],
			     address, sizeof(address));
	(void)snprintf(text, RY_PEER_TEXT, "%s (process %u, %s)",
		       *peer->hello.host ? peer->hello.host : "the peer", peer->hello.pid, address);
}
