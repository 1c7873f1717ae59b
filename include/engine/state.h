/* state.h: an engine's insides, shared by the files of this layer.
 * Threads: the engine's lock guards everything here, and every function that this layer's private
 *          headers declare expects it held, unless it says otherwise. */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/map.h"
#include "base/pool.h"
#include "base/table.h"
#include "engine/engine.h"

struct ry_rail {
	struct ry_endpoint *control;
	unsigned posted_receives;
};

struct ry_engine {
	struct ry_lock lock;
	_Alignas(8) atomic_bool polled; /* since the housekeeper last looked */
	atomic_bool tick_due; /* It found NCCL polling, and left the timers to that thread. */
	_Alignas(8) bool exiting;
	bool leaving, left;
	bool aborted;	 /* A comm ended with work in flight, and none has opened since. */
	bool shared;	 /* It has served more than one communicator. */
	bool stirred;	 /* Something completed since the last tick. */
	bool batch_grew; /* since a batched send was last tested */
	bool lanes_staffed;
	unsigned transfers_out;
	struct ry_list peers_to_flush;
	struct ry_rail rails[RY_MAX_RAILS];
	struct ry_plan plan;
	uint64_t token;

	unsigned lane_count;		      /* in each direction */
	unsigned width;			      /* how many lanes of a rail one path uses */
	struct ry_lane *in_lanes, *out_lanes; /* one array, in this order */
	uint32_t epoch;			      /* grows whenever lanes open */
	uint32_t fenced_in_lanes, fenced_out_lanes;
	uint64_t fenced_at, reopen_at;

	/* Timers run on this clock, which stands still while the process is suspended. */
	uint64_t clock;
	uint64_t ticked_at, stirred_at;

	struct ry_map peers_by_token, listeners_by_token, connects_by_token, regions_by_range;
	struct ry_list peers, watched_peers, listeners, regions;
	struct ry_table comms, slots;
	unsigned user_objects;
	const void *last_owner;

	struct ry_pool packets, sends, receives, grants, chunks, parked, blocks, fetches;
	struct ry_staging *staging; /* NULL until GPU memory is registered for receiving */
	unsigned shared_packets_out, spare_packets_out;

	struct ry_counters counters;
	struct ry_engine_config config;
};

/* Polls every queue that may have something, and sends what that made due. */
void ry_engine_progress(struct ry_engine *engine);
