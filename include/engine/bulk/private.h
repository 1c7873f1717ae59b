/* private.h: the state of the bulk part, and what its files offer each other. */
#pragma once

#include "base/pool.h"
#include "base/system.h"
#include "base/table.h"
#include "engine/bulk/lane.h"
#include "ofi/reach.h"
#include "proto/pairing.h"

#define RY_CHUNKS_PER_ROUTE 16
#define RY_CHUNKS_PER_PEER ((size_t)RY_MAX_LANES * RY_CHUNKS_PER_ROUTE)

/* How an engine's lanes are shared among threads, on a software provider. */
struct ry_assignment {
	bool made;
	bool spares_first_lane; /* With workers enough, NCCL's thread had better stay responsive. */
	bool busy;		/* It is counted among the workers' clients. */
	unsigned workers;	/* that the process should have */
	unsigned threads; /* that can copy in the process: those, and one of NCCL's for each rank */
	unsigned width, most_width; /* how many lanes of a rail one path uses */
	struct ry_width gainful;
	struct ry_lane_work counted[RY_MAX_LANES];
};

struct ry_staging {
	struct ry_memory memory; /* a line for flushes to land in, then room for copies */
	struct ry_region *region;
	size_t copy_bytes;
	uint64_t free_copies;
	unsigned last_rail;
	uint8_t mute_rails; /* A loopback read has failed there, and no probe has come since. */
	struct ry_list waiting;
	struct ry_self_target {
		bool resolved;
		bool connected; /* It needs no connection, or a read has ended since. */
		uint32_t epoch;
		uint64_t target;
	} selves[RY_MAX_LANES];
};

struct ry_bulk {
	struct ry_core *core;
	struct ry_links *links;
	unsigned ops_out;
	struct ry_table slots;
	struct ry_list events;
	struct ry_list blocked_peers; /* with chunks to do that no route could take */
	struct ry_pool chunks;
	struct ry_assignment assignment;

	unsigned lane_count;		      /* in each direction */
	struct ry_lane *in_lanes, *out_lanes; /* one array, in this order */
	uint32_t epoch;			      /* grows whenever a lane is announced anew */
	/* Masks of lanes, by number. */
	uint32_t closing;
	uint32_t unannounced;	 /* reset, and the peers are not yet told what comes of it */
	uint32_t out_of_service; /* They failed to open, or their reset is slow. */
	uint32_t missed_writers; /* They were claimed when a peer announced a lane. */
	uint8_t sending_rails;
	bool standby_wanted;
	int error;		 /* of the last lane that failed to open */
	uint64_t laneless_since; /* 0 while each direction has a lane */
	uint64_t aborted_at, reopen_at, retry_at;
	uint64_t ticked_at;
	struct ry_bulk_event keys_changed, lanes_lost;

	struct ry_map regions_by_range;
	struct ry_list regions;
	struct ry_staging staging;
};

/* One of our outgoing lanes and one of the peer's incoming ones, along a path. */
struct ry_lane_route {
	struct ry_lane *lane;
	struct ry_path *path;
	unsigned peer_rail, peer_lane;
	unsigned chunks;
	bool resolved;
	uint32_t resolved_epoch, resolved_peer_epoch;
	uint64_t target;
	uint64_t refused_since, abandoned_at;
	uint64_t evicted_at; /* Its chunks are recalled, unless the peer has been heard since. */
	uint64_t seen_posting_at; /* the last tick that found its write in a full lane */
};

struct ry_peer_lane {
	uint32_t epoch;
	struct ry_address address;
};

struct ry_bulk_peer {
	struct ry_bulk *bulk;
	uint32_t pending_lanes;	 /* ours that it has yet to be told of, by number */
	uint32_t writers_packet; /* the last that told it of an outgoing one */
	uint32_t epoch;		 /* its newest incoming lane's; older targets are void */
	struct ry_list ready;	 /* transfers with chunks to do */
	struct ry_list blocked_link;
	struct ry_peer *peer;
	uint64_t held_back_at; /* Unless it is 0, no chunk starts until the peer is next heard. */
	unsigned chunks, routes_per_path, peer_rails;
	bool immediates;
	uint32_t longest_measured;    /* chunk, whose length it would learn with the immediate */
	struct ry_lane_route *routes; /* NULL until sending is prepared */
	struct ry_peer_lane in_lanes[RY_MAX_LANES];
	struct ry_peer_lane out_lanes[]; /* as many, where a target must know its writers */
};

struct ry_region {
	struct ry_map_node by_range;
	struct ry_list link;
	struct ry_bulk *bulk;
	const struct ry_core *core;
	struct ry_memory memory;
	unsigned references, uses;
	uint8_t wanted, ready; /* enum ry_direction; they differ while a thread registers it */
	uint8_t allowed;       /* enum ry_region_use */
	uint32_t lanes;	       /* whose entry in `mrs` may be read */
	unsigned key_count;    /* 1 if all those incoming lanes know it by the same key */
	uint64_t keys[RY_MAX_LANES]; /* by incoming lane; 0 for one that lacks it */
	struct ry_mr mrs[];	     /* by lane number */
};

#define RY_EACH_LANE(lane, bulk) \
	for (struct ry_lane *lane = (bulk)->in_lanes; /* NOLINT(bugprone-macro-parentheses) */ \
	     (lane) < (bulk)->out_lanes + (bulk)->lane_count; (lane)++)

static inline uint32_t ry_incoming_lanes(const struct ry_bulk *bulk)
{
	return (UINT32_C(1) << bulk->lane_count) - 1;
}

static inline unsigned ry_our_first_lane(const struct ry_core *core, unsigned rail)
{
	return ry_first_lane(core->rail_config, core->plan.lanes_per_rail, rail);
}

static inline bool ry_lane_on_standby(const struct ry_lane *lane)
{
	return ry_standby_mask(lane->bulk->core->rail_config) >> lane->rail & 1;
}

/* How a write or a read names this place in the region. */
static inline uint64_t ry_region_address(const struct ry_region *region, const void *place)
{
	bool by_address = ry_core_traits(region->core)->virtual_addresses;
	return (uintptr_t)place - (by_address ? 0 : (uintptr_t)region->memory.start);
}

static inline void ry_bulk_raise(struct ry_bulk *bulk, struct ry_bulk_event *event)
{
	ry_list_append_once(&bulk->events, &event->link);
	bulk->core->plain_polls = 0;
}

static inline void ry_bulk_submit(struct ry_bulk *bulk, struct ry_lane *lane, struct ry_lane_op *op)
{
	bulk->ops_out++;
	bulk->core->plain_polls = 0;
	ry_lane_submit(lane, op);
}

/* claim.c: slow calls on a lane's endpoint, which hold up that lane and nothing else. */

/* The lane must be unclaimed, and have an endpoint. Between the two calls the caller has the lane's
 * lock instead of the engine's. */
void ry_lane_claim(struct ry_lane *lane);
void ry_lane_unclaim(struct ry_lane *lane);
/* Some providers take writes only from endpoints that the target knows. The mask is of the peer's
 * outgoing lanes. */
void ry_lanes_admit_writers(const struct ry_peer *peer, uint32_t writers);

/* reset.c: asks for lanes to be closed and opened. The masks are of lane numbers. */

/* The open ones come back under a new epoch: at once, or after an abort a little later, since more
 * aborts are likely to follow. */
void ry_lanes_reset(struct ry_bulk *bulk, uint32_t lanes);
void ry_lanes_reset_for_abort(struct ry_bulk *bulk, uint32_t lanes);
/* The standby's lanes open, and stay open. */
void ry_lanes_want_standby(struct ry_bulk *bulk);
/* Whether a closed lane should open now; if so, it is then opening. */
bool ry_lane_begin_opening(struct ry_lane *lane);

/* reopen.c: closes and opens them, on control threads. */

bool ry_lane_step(struct ry_control_job *job);
/* For a lane that is opening. Drops the lock. */
int ry_lane_open(struct ry_lane *lane);
void ry_lanes_tick(struct ry_bulk *bulk);

/* assign.c */

/* For the two lanes with this index, one of which has just opened. */
void ry_assign_lanes(struct ry_bulk *bulk, unsigned index);
void ry_assignment_tick(struct ry_bulk *bulk);

/* region.c */

/* Registers the regions that an opening lane lacks. Drops the lock, and returns 0 only if none is
 * missing at that moment. */
int ry_regions_register_on(struct ry_lane *lane);
/* Whenever a lane has opened, or begun to close. */
void ry_regions_update_keys(const struct ry_lane *lane);

/* peer.c */

/* Tells every peer what has become of the lane. */
void ry_peers_announce(struct ry_lane *lane);

/* slot.c */

void ry_slots_on_arrival(struct ry_lane *lane, struct ry_arrival arrival);
void ry_slots_take_arrivals(struct ry_lane *lane);

/* route.c: which lanes join us to a peer, and which of them takes a chunk. */

uint32_t ry_routes_chunk_size(struct ry_bulk_peer *to, uint32_t size, uint64_t bytes_ahead);
/* NULL if the chunk has to wait. */
struct ry_lane_route *ry_route_choose(struct ry_bulk_peer *to, size_t length, uint64_t now);
/* Has the next tick recall the chunks on these paths. */
void ry_routes_abandon(const struct ry_bulk_peer *to, uint64_t pairs);

/* transfer.c */

struct ry_chunk {
	struct ry_lane_op op;
	struct ry_transfer *transfer;
	struct ry_lane_route *route;
	unsigned index;
	uint32_t epoch; /* of its target */
	uint64_t began, recall_at;
};

/* Start as many chunks as the routes have room for. */
void ry_chunks_schedule(struct ry_bulk_peer *to);
void ry_chunks_schedule_blocked(struct ry_bulk *bulk);
/* Chunks that return together share one reading of the clock, in `now`. It starts at 0. */
void ry_chunk_on_return(struct ry_lane_op *op, uint64_t *now);
void ry_chunks_on_close(struct ry_lane *lane);
/* Whether its target no longer exists. */
bool ry_chunk_is_orphaned(const struct ry_chunk *chunk);

/* recall.c. Returns whether the outgoing lane must be reset. */
bool ry_chunks_tick(struct ry_lane *lane);

/* loopback.c */

void ry_loopback_on_return(struct ry_lane *lane, struct ry_lane_op *op);
void ry_loopbacks_on_close(struct ry_lane *lane);
void ry_loopbacks_resume(struct ry_bulk *bulk);
/* Returns whether the incoming lane has a read that is in doubt. */
bool ry_loopbacks_tick(struct ry_lane *lane);
void ry_staging_close(struct ry_bulk *bulk);
