/* peer.h: another engine, and our paths to it.
 * A peer stays known for the life of our engine, so its channel never has to start again. */
#pragma once

#include "engine/state.h"
#include "proto/channel.h"
#include "proto/stripe.h"

/* One of our rails and one of the peer's. */
struct ry_path {
	uint8_t rail, peer_rail;
	bool resolved;
	uint8_t unfinished_spares; /* so that a dead path cannot collect them all */
	uint64_t target;
	struct ry_pace pace;
};

/* One of our outgoing lanes and one of the peer's incoming ones, along a path. */
struct ry_route {
	struct ry_lane *lane;
	struct ry_path *path;
	unsigned peer_lane;
	unsigned chunks;
	bool resolved;
	uint32_t resolved_epoch, resolved_peer_epoch;
	uint64_t target;
	uint64_t refused_since;
};

struct ry_peer_lane {
	uint32_t epoch;
	struct ry_address address;
};

struct ry_peer {
	struct ry_map_node by_token;
	struct ry_engine *engine;
	struct ry_channel channel;

	/* Sending on the channel. */
	struct ry_list flush_link;
	struct ry_list unacked;
	struct ry_packet *unsent; /* the first of those never posted */
	struct ry_packet *open;	  /* the last, while records may be added to it */
	struct ry_list owing_comms;
	uint32_t max_packet, eager_limit;
	uint32_t vouched_until;	     /* Packets before this number hold what we reported as sent. */
	uint32_t writers_told_until; /* And before this one, the addresses of our outgoing lanes. */
	unsigned packets_out;
	unsigned control_path;
	unsigned refusals;
	uint64_t refused_since, post_again_at;
	uint32_t owed_in_lanes, owed_out_lanes;
	bool owes_hello, owes_goodbye, owes_ack, wants_ack, short_of_room;

	/* Receiving on it. */
	struct ry_list early_packets;
	bool introduced, departed;

	/* Liveness. */
	struct ry_list watch_link;
	unsigned pending; /* unfinished requests and connects */
	bool heard, bulk_moved;
	bool send_declined; /* since it was last heard: that send waits for it too */
	bool unreachable, unreachable_logged;
	uint64_t heard_at, pinged_at, bulk_moved_at; /* 0 until the first tick */

	/* Bulk. */
	struct ry_list ready_sends;
	unsigned bulk_sends; /* granted and unfinished */
	bool immediate, chunks_promised;
	uint32_t lane_epoch; /* its newest incoming lane's; older grants are void */
	unsigned path_count, routes_per_path;
	struct ry_path paths[RY_MAX_RAILS];
	struct ry_route routes[RY_MAX_LANES];
	struct ry_peer_lane in_lanes[RY_MAX_LANES], out_lanes[RY_MAX_LANES];

	struct ry_list link, comms;
	struct ry_address address; /* of its first rail, for messages */
	struct ry_hello hello;
};

/* Finds or makes the peer with this token. */
int ry_peer_get(struct ry_engine *engine, uint64_t token, struct ry_peer **out);
void ry_peer_free(struct ry_peer *peer);

void ry_peer_lay_paths(struct ry_peer *peer, unsigned peer_rails);
int ry_peer_learn_control(struct ry_peer *peer, unsigned peer_rail,
			  const struct ry_address *address);

/* Adds the records about our engine that the peer lacks. False if there was no room for them. */
bool ry_peer_settle(struct ry_peer *peer);

bool ry_peer_disagrees_on_ll128(const struct ry_peer *peer);

void ry_peer_on_hello(struct ry_peer *peer, const struct ry_hello *hello);
void ry_peer_on_endpoint(struct ry_peer *peer, const struct ry_endpoint_record *endpoint);
void ry_peer_on_goodbye(struct ry_peer *peer);

/* Such as "node7 (process 4242, 10.0.0.7:41234)". */
void ry_peer_describe(const struct ry_peer *peer, char *text, size_t size);

/* Ticks look only at watched peers, so that idle ones cost nothing. */
static inline void ry_peer_watch(struct ry_peer *peer)
{
	ry_list_append_once(&peer->engine->watched_peers, &peer->watch_link);
}

/* Runs the timers of the watched peers. Returns whether one of them has a packet to post. */
bool ry_peers_tick(struct ry_engine *engine);
