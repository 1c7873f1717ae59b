/* path.h: one of our rails and one of a peer's, and the set of them that a peer has.
 * paths.c keeps their states and picks those that carry traffic; probe.c finds out the states. */
#pragma once

#include "engine/state.h"
#include "ofi/reach.h"
#include "proto/health.h"
#include "proto/pairing.h"
#include "proto/stripe.h"

struct ry_peer;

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

struct ry_path {
	uint8_t rail, peer_rail, pair;
	bool resolved;
	uint8_t unfinished_spares; /* so that a dead path cannot collect them all */
	uint8_t echo_tries;
	bool outage; /* A knock has failed since its last answer. */
	uint64_t target;
	struct ry_route *routes;
	struct ry_pace pace;
	uint64_t moved_at; /* when it last delivered a chunk, or got one while it had none */
	uint64_t answering_since;
	struct ry_path_health health;

	uint64_t probe_at;
	uint64_t hurried_at; /* Probes grow rarer from here on. */
	int knock;	     /* negative unless one is open */
	enum ry_tcp_probe_result knock_answer;
	uint64_t knocked_at, unstuck_at;
};

/* The masks are sets of pairs. */
struct ry_paths {
	struct ry_path *control; /* carries the channel */
	uint64_t carrying;	 /* those of the chosen that get new chunks */
	uint64_t chosen;
	uint64_t up;
	uint64_t answered; /* at any time */
	uint64_t doubted;  /* until their next answer */
	uint64_t warned;   /* of their last failure */
	uint64_t owed_echoes, owed_downs;
	bool owes_wake, woke_standby;
	bool reported; /* the rails that reach nothing */
	uint8_t shape; /* the peer's */
	uint64_t first_answer_at;
	struct ry_pairing pairing;
	struct ry_path *by_pair;
	struct ry_address addresses[RY_MAX_RAILS]; /* of its control endpoints */
};

static inline struct ry_path *ry_path_of(const struct ry_paths *paths, unsigned pair)
{
	return &paths->by_pair[ry_rail_of(pair) * ry_shape_rails(paths->shape) +
			       ry_peer_rail_of(pair)];
}

static inline bool ry_paths_several(const struct ry_paths *paths)
{
	return paths->pairing.all != 1;
}

void ry_paths_lay(struct ry_peer *peer, uint8_t shape, struct ry_path *room);
void ry_paths_learn(struct ry_peer *peer, unsigned peer_rail, const struct ry_address *address);

/* Makes the path's target. -ENOENT if the peer has yet to tell that address. */
int ry_path_resolve(struct ry_peer *peer, struct ry_path *path);

/* Picks the paths anew; call it when lanes have opened or closed, here or at the peer. */
void ry_paths_choose(struct ry_peer *peer);

/* Moves the channel: to a path on which the peer was heard, while none is known to work; or on to
 * the next one, when its packets are lost or refused. */
void ry_paths_follow(struct ry_peer *peer, struct ry_path *path);
void ry_paths_rotate(struct ry_peer *peer);

void ry_path_on_echo(struct ry_peer *peer, struct ry_path *path);
void ry_path_on_failed_write(struct ry_peer *peer, struct ry_path *path);
void ry_paths_on_record(struct ry_peer *peer, const struct ry_path_record *record);
bool ry_paths_settle(struct ry_peer *peer);

enum ry_path_fault {
	RY_PATH_SILENT,
	RY_PATH_WRITES_FAIL,
	RY_PATH_WRITES_STALL,
	RY_PATH_PEER_SAYS,
};

void ry_path_fail(struct ry_peer *peer, struct ry_path *path, enum ry_path_fault fault);
void ry_paths_report_unpaired(struct ry_peer *peer);

/* Asks every working path for a sign of life. */
void ry_paths_ping(struct ry_peer *peer);

/* Sends the probes that are due, and judges. Returns whether an answer is still worth waiting for.
 */
bool ry_paths_tick(struct ry_peer *peer);
void ry_paths_end_knocks(struct ry_peer *peer);
