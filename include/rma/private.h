/* private.h: the state of a group, and what its files offer each other.
 *
 * An operation is cut into pieces. Their descriptions travel in parcels, which are ordinary
 * messages on the comm from origin to target. A staged parcel also holds the pieces' data. In the
 * direct way each piece's data follows as a message of its own, which the target receives into its
 * window. A receive ends only when no stale write to it is possible, and the target takes parcels
 * in order. That is all that a signal needs. */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "base/map.h"
#include "base/pool.h"
#include "gpu/copier.h"
#include "gpu/gdrcopy.h"
#include "proto/handle.h"
#include "rma/rma.h"

#include <errno.h>

enum ry_rma_tag {
	RY_TAG_PARCEL,
	RY_TAG_DATA,
};

enum ry_piece_kind {
	RY_PIECE_PUT,
	RY_PIECE_VALUE,	 /* a put whose few bytes are in `value` */
	RY_PIECE_GET,	 /* of `rest` bytes, into `other` */
	RY_PIECE_ANSWER, /* to the oldest get: a put in reverse */
	RY_PIECE_KINDS,
};

/* On the wire. Windows are numbered from 1. */
struct ry_piece {
	uint32_t kind, length;
	uint32_t window, other_window; /* The other is the signal's, or a get's destination. */
	uint64_t offset, other_offset;
	uint64_t rest; /* of the operation, after this piece. The last piece has the signal. */
	uint64_t addend;
	uint64_t value; /* or else where its data is in a staged parcel */
};

/* A parcel is the data of its pieces, each padded; then their descriptions; then their count. */
#define RY_PARCEL_PIECES 64
#define RY_PIECE_ALIGNMENT 16
#define RY_PARCEL_TRAILER (RY_PARCEL_PIECES * sizeof(struct ry_piece) + sizeof(uint64_t))
/* Few enough to leave a comm receives for data, and the group parcels for other peers. */
#define RY_PARCELS_PER_PEER 16

struct ry_window {
	struct ry_map_node by_number;
	struct ry_list link;
	struct ry_rma_group *group;
	struct ry_memory memory;
	bool is_open, is_closed; /* It is neither while it drains. */
	unsigned uses;		 /* by operations, and by receives */
	struct ry_region *for_sending, *for_receiving;
	struct ry_gpu_mapping mapping;
	struct ry_known_word *known_words; /* one for each of its own, if it owns its signals */
	bool has_puts;
};

struct ry_known_word {
	uint64_t value;
	bool is_known;
};

struct ry_rma_op {
	struct ry_list link;
	struct ry_piece next; /* `rest` is all that is left */
	struct ry_place local;
	atomic_bool done;
	unsigned tested_at; /* the group's pass */
};

enum ry_parcel_state {
	RY_PARCEL_FILLING,
	RY_PARCEL_FULL,
	RY_PARCEL_SENT,
	RY_PARCEL_COMING,
	RY_PARCEL_OPENED,
	RY_PARCEL_FLUSHED, /* or its flush is the request */
};

struct ry_parcel {
	struct ry_list link;
	char *bytes;
	uint64_t mark; /* behind its copies, or 0 */
	uint64_t gathers_until;
	enum ry_parcel_state state;
	struct ry_request *request;
	uint32_t size, data_size;
	unsigned count, staged, posted, finished; /* pieces */
	bool has_uploads;
	struct ry_rma_peer *peer;
	unsigned answers; /* that end in it */
	struct ry_piece pieces[RY_PARCEL_PIECES];
	struct ry_piece_state {
		struct ry_place local;
		struct ry_request *request;
		struct ry_rma_op *ends; /* the operation whose last piece it is */
	} states[RY_PARCEL_PIECES];
};

/* One direction of the traffic with a peer. */
struct ry_rma_flow {
	struct ry_comm *comm;
	bool has_news, shares_gpu_regions;
	struct ry_list parcels;
	unsigned parcel_count;
};

struct ry_rma_peer {
	struct ry_list active_link;
	unsigned rank;
	bool has_finished;
	struct ry_rma_flow out, in;
	struct ry_list queue; /* operations with pieces left to pack */
	struct ry_list gets;  /* those that await their answers */
};

struct ry_due_signal {
	struct ry_place place;
	uint64_t addend;
};

struct ry_rma_group {
	struct ry_lock lock;
	struct ry_rma_config config;
	_Atomic int error;
	atomic_uint passes, turn;
	unsigned visited_at;
	bool posted; /* something to the engine, in this pass */

	struct ry_listener *hub;
	unsigned rank, ranks;
	char (*handles)[RY_HANDLE_BYTES];
	struct ry_rma_peer **peers;
	struct ry_list active;
	struct ry_pool ops;
	size_t op_count, unfinished_ops;

	/* Both ends of a connection to itself, which hold all registrations. */
	struct ry_anchor {
		struct ry_listener *listener;
		char handle[RY_HANDLE_BYTES];
		struct ry_comm *sender, *receiver;
	} anchor;

	struct ry_map windows_by_number;
	struct ry_list windows;
	struct ry_list closed_windows; /* NCCL may still have queued puts that name them. */
	uint32_t last_window;
	atomic_bool lacks_a_window; /* The last one failed to open. */

	struct ry_copier *copier;
	const struct ry_window *last_copied[RY_COPY_DIRECTIONS];
	/* The parcels' bytes and then, in the direct way, room for a piece that is dropped. */
	struct ry_window buffer;
	uint32_t parcel_bytes;
	struct ry_parcel *parcels;
	struct ry_list free_out, free_in, uploading;
	unsigned uploading_answers;

	unsigned signal_count;
	struct ry_due_signal signals[RY_MOST_LOADS];
};

static inline bool ry_is_staged(const struct ry_rma_group *group)
{
	return group->config.way == RY_RMA_STAGED;
}

static inline bool ry_window_on_gpu(const struct ry_window *window)
{
	return window->memory.kind != RY_MEMORY_HOST;
}

static inline char *ry_address_of(struct ry_place place)
{
	return (char *)place.window->memory.start + place.offset;
}

static inline bool ry_window_holds(const struct ry_window *window, uint64_t offset, uint64_t size)
{
	return offset <= window->memory.length && size <= window->memory.length - offset;
}

/* Beside its description. */
static inline bool ry_piece_has_data(const struct ry_piece *piece)
{
	return piece->length && piece->kind != RY_PIECE_VALUE;
}

/* A rank's number at the hubs also tells its way. */
static inline uint32_t ry_member_of(const struct ry_rma_group *group, unsigned rank)
{
	return 2 * rank + group->config.way;
}

/* parts.c: what both directions use. The group's lock is held from here on. */

/* Finds or makes it, and has the next pass look at it. NULL after a warning. */
struct ry_rma_peer *ry_rma_wake_peer(struct ry_rma_group *group, unsigned rank);
/* Queues an operation for the peer. NULL after a warning. */
struct ry_rma_op *ry_rma_queue(struct ry_rma_group *group, struct ry_rma_peer *peer,
			       const struct ry_piece *whole, struct ry_place local);
void ry_rma_free_op(struct ry_rma_group *group, struct ry_rma_op *op);
void ry_rma_finish(struct ry_rma_group *group, struct ry_rma_op *op);
/* NULL if there is none, or the flow has its share. */
struct ry_parcel *ry_parcel_take(struct ry_list *free_parcels, struct ry_rma_flow *flow,
				 enum ry_parcel_state state);
void ry_parcel_give(struct ry_list *to, struct ry_rma_flow *flow, struct ry_parcel *parcel);
/* Clears a request that is done. Takes one that is NULL. */
int ry_rma_settle(struct ry_request **request);
/* Settles the pieces' requests in order, and counts them as finished. */
int ry_parcel_settle(struct ry_parcel *parcel);
int ry_flow_prepare(struct ry_rma_flow *flow, const struct ry_window *window);
/* Between a window and a parcel. Returns whether it is left to the copier. */
bool ry_rma_stage(struct ry_rma_group *group, enum ry_copy_direction direction,
		  struct ry_place place, char *staged, size_t length);
int ry_rma_explain_gpu(int error);
int ry_rma_explain_memory(void);
/* Aborts the group's connections and copies. Returns the group's error, which is the first. */
int ry_rma_fail(struct ry_rma_group *group, int error);

/* origin.c and target.c: one pass over each direction. */

int ry_origin_advance(struct ry_rma_group *group, struct ry_rma_peer *peer);
int ry_target_advance(struct ry_rma_group *group, struct ry_rma_peer *peer);
int ry_target_finish_uploads(struct ry_rma_group *group);

/* signal.c: signals gather during a pass, and are applied in order. */

int ry_signal_add(struct ry_rma_group *group, struct ry_place place, uint64_t addend);
int ry_signals_apply(struct ry_rma_group *group);

/* window.c. These two need no lock. */

int ry_window_register(struct ry_window *window);
void ry_window_release(struct ry_window *window);
