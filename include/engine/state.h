/* state.h: an engine's insides, shared by the files of this layer.
 * Threads: the engine's lock guards everything here, and every function that this layer's private
 *          headers declare expects it held, unless it says otherwise. */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/map.h"
#include "base/pool.h"
#include "base/speed.h"
#include "base/table.h"
#include "engine/engine.h"

#include <errno.h>

struct ry_rail {
	struct ry_endpoint *control;
	unsigned posted_receives;
};

struct ry_crew {
	bool hired;
	bool spares_first_lane; /* With workers enough, NCCL's thread had better stay responsive. */
	bool busy;		/* It is counted among the workers' clients. */
	unsigned workers;	/* that the process should have */
	unsigned threads; /* that can copy in the process: those, and one of NCCL's for each rank */
	unsigned width, most_width; /* how many lanes of a rail one path uses */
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
	bool hurried;	 /* The next tick should come soon. */
	uint8_t shape;
	/* Masks of rails. The channel's are polled every time, and the rest now and then. */
	uint8_t channel_rails, recent_channel_rails;
	uint8_t polls;
	uint8_t mute_rails; /* A read from self has failed there, and no probe has come since. */
	uint8_t unpaired_rails; /* reported as reaching nothing */
	int plain_polls;	/* This many more may look at that rail alone: */
	struct ry_rail *plain_rail;
	unsigned prompt_requests; /* A comm with more than these sends its records at a test. */
	unsigned transfers_out;
	struct ry_list peers_to_flush;
	struct ry_rail rails[RY_MAX_RAILS];
	struct ry_plan plan;
	uint64_t token;

	unsigned lane_count; /* in each direction */
	struct ry_crew crew;
	struct ry_lane *in_lanes, *out_lanes;	    /* one array, in this order */
	uint32_t epoch;				    /* grows whenever lanes open */
	uint32_t fenced_in_lanes, fenced_out_lanes; /* closed, and about to reopen */
	uint32_t dormant_lanes; /* by number: closed, and the peers are told so */
	bool standby_wanted;
	uint64_t laneless_since; /* 0 while each direction has a lane */
	uint64_t fenced_at, reopen_at, revive_at;

	/* Timers run on this clock, which stands still while the process is suspended. */
	uint64_t clock;
	uint64_t ticked_at, stirred_at;

	struct ry_map peers_by_token, listeners_by_token, connects_by_token, regions_by_range;
	struct ry_list peers, watched_peers, listeners, regions;
	struct ry_table comms, slots;
	struct ry_list patrol; /* the peers that have not departed, next heartbeat first */
	unsigned peer_count;   /* of those */
	unsigned knocks;
	uint64_t patrol_at;
	unsigned user_objects;
	const void *last_owner;

	struct ry_pool packets, sends, receives, grants, chunks, parked, blocks, fetches;
	struct ry_staging *staging; /* NULL until GPU memory is registered for receiving */
	unsigned shared_packets_out, spare_packets_out;

	struct ry_ledger *ledger;
	struct ry_counters counters;
	struct ry_engine_config config;
};

/* Whether the process is out of something, as opposed to a NIC being at fault. */
static inline bool ry_is_shortage(int error)
{
	return error == -ENOMEM || error == -EMFILE || error == -ENFILE;
}

static inline void ry_engine_use_rail(struct ry_engine *engine, unsigned rail)
{
	engine->channel_rails |= 1U << rail;
	engine->recent_channel_rails |= 1U << rail;
}

static inline bool ry_engine_lanes_busy(const struct ry_engine *engine)
{
	return engine->transfers_out || engine->slots.count;
}

/* Call on giving a lane a transfer, or a peer a grant. */
static inline void ry_engine_watch_lanes(struct ry_engine *engine)
{
	engine->plain_polls = 0;
}

/* Sends what is due, polls every queue that may have something, and sends what that made due.
 * False if it is sure that nothing came. */
bool ry_engine_progress(struct ry_engine *engine);
