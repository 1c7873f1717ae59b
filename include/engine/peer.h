/* peer.h: another engine, and our paths to it.
 * A peer stays known for the life of our engine, so its channel never has to start again. */
#pragma once

#include "engine/path.h"
#include "proto/channel.h"
#include "stats/bulk.h"

#define RY_PEER_TEXT 256

struct ry_peer_lane {
	uint32_t epoch;
	struct ry_address address;
};

struct ry_idleness {
	uint32_t packets; /* sent and received, when it began */
	uint64_t since, heartbeat_at;
};

struct ry_peer {
	struct ry_map_node by_token;
	struct ry_engine *engine;
	struct ry_channel channel;
	struct ry_tally tally;

	/* Sending on the channel. */
	struct ry_list flush_link;
	struct ry_list unacked;
	struct ry_list in_transit; /* packets that we are done with, but the provider is not */
	struct ry_packet *unsent;  /* the first of those never posted */
	struct ry_packet *open;	   /* the last, while records may be added to it */
	struct ry_list owing_comms;
	uint32_t max_packet, eager_limit;
	uint32_t vouched_until;	     /* Packets before this number hold what we reported as sent. */
	uint32_t writers_told_until; /* And before this one, the addresses of our outgoing lanes. */
	unsigned packets_out;
	unsigned refusals;
	uint64_t refused_since, post_again_at;
	uint32_t owed_in_lanes, owed_out_lanes;
	bool owes_hello, owes_goodbye, owes_ack, short_of_room;
	bool greeted; /* It has acknowledged our hello. */
	bool resending;
	uint32_t resend_from;

	/* Receiving on it. */
	struct ry_list early_packets;
	bool introduced, departed;

	/* Liveness. */
	struct ry_list watch_link, patrol_link;
	struct ry_idleness idle;
	unsigned pending; /* unfinished requests and connects */
	bool heard, acked,
		bulk_moved; /* since the last tick; heard only by proof that it hears us */
	bool was_awaited;
	bool refused;	    /* Its host says that its endpoints are gone. */
	bool send_declined; /* since it was last heard: that send waits for it too */
	bool unreachable, unreachable_logged;
	uint64_t heard_at;     /* 0 until the first tick */
	uint64_t silent_since; /* 0 unless it owes an answer */
	uint64_t acked_at, stuck_since, bulk_moved_at;

	/* Bulk. */
	struct ry_list ready_sends;
	unsigned bulk_sends; /* granted and unfinished */
	bool immediate;
	uint32_t lane_epoch; /* its newest incoming lane's; older grants are void */
	unsigned chunks, routes_per_path;
	struct ry_route *routes; /* NULL until there is a comm that sends */
	struct ry_paths paths;
	struct ry_peer_lane in_lanes[RY_MAX_LANES], out_lanes[RY_MAX_LANES];

	struct ry_list link, comms;
	struct ry_hello
		hello; /* Until it is introduced, only the host and process from a handle. */
	struct ry_path room_for_paths[];
};

/* Finds or makes the peer with this token. */
int ry_peer_get(struct ry_engine *engine, uint64_t token, uint8_t shape, struct ry_peer **out);
void ry_peer_free(struct ry_peer *peer);

/* Adds the records about our engine that the peer lacks. False if there was no room for them. */
bool ry_peer_settle(struct ry_peer *peer);

bool ry_peer_disagrees_on_ll128(const struct ry_peer *peer);

void ry_peer_on_hello(struct ry_peer *peer, const struct ry_hello *hello);
void ry_peer_on_endpoint(struct ry_peer *peer, const struct ry_endpoint_record *endpoint);
void ry_peer_on_goodbye(struct ry_peer *peer);

/* Such as "node7 (process 4242, 10.0.0.7:41234)", with the address of that rail of its. */
void ry_peer_describe(const struct ry_peer *peer, unsigned peer_rail, char text[RY_PEER_TEXT]);

/* Whether NCCL waits for it; and whether anything does. */
static inline bool ry_peer_awaited(const struct ry_peer *peer)
{
	return peer->pending || peer->send_declined;
}

static inline bool ry_peer_waiting(const struct ry_peer *peer)
{
	return ry_peer_awaited(peer) || peer->channel.acked != peer->channel.opened;
}

/* Ticks look only at watched peers, so that idle ones cost nothing. */
static inline void ry_peer_watch(struct ry_peer *peer)
{
	ry_list_append_once(&peer->engine->watched_peers, &peer->watch_link);
}

/* Runs the timers of the watched peers. */
void ry_peers_tick(struct ry_engine *engine);
