/* bulk.h: the middle part of an engine. It moves registered memory to peers by RDMA writes, cut
 * into chunks and striped over lanes, and ends all access to a buffer by resetting lanes.
 * It knows nothing of sends or comms, and never calls up. Callers embed its descriptors in their
 * own objects, only read their fields, and fetch an event when one has changed its state. */
#pragma once

#include "engine/link.h"
#include "stats/bulk.h"

struct ry_bulk;
struct ry_region;
struct ry_lane;

/* Both drop the lock. Close takes NULL; it expects every region released, and no job active. */
int ry_bulk_open(struct ry_core *core, struct ry_links *links, struct ry_bulk **out);
void ry_bulk_close(struct ry_bulk *bulk);
/* From now on somebody waits for every close of a lane. */
void ry_bulk_hurry_closes(struct ry_bulk *bulk);

/* Hands the lanes to workers, if there are CPUs to spare; and takes them back. */
void ry_bulk_start_workers(struct ry_bulk *bulk);
void ry_bulk_stop_workers(struct ry_bulk *bulk);
void ry_bulk_forget_workers(void); /* in the child of a fork; needs no lock */

/* Whether polling may yield an event. */
bool ry_bulk_is_busy(const struct ry_bulk *bulk);
/* Whether a write has arrived so lately that its sender may not know. */
bool ry_bulk_has_fresh_arrivals(const struct ry_bulk *bulk);

enum ry_lane_choice {
	RY_LANES_LIKELY,    /* as the next, less those that cost a system call and have lain idle */
	RY_LANES_EXPECTING, /* those on which something may finish */
	RY_LANES_ALL,
};

void ry_bulk_poll(struct ry_bulk *bulk, enum ry_lane_choice choice);
/* Runs the timers. Returns whether work is under way that needs polling. */
bool ry_bulk_tick(struct ry_bulk *bulk, uint64_t now);

enum ry_bulk_event_kind {
	RY_BULK_TRANSFER,     /* in a struct ry_transfer */
	RY_BULK_SLOT_FULL,    /* in a struct ry_slot */
	RY_BULK_LOOPBACK,     /* in a struct ry_loopback */
	RY_BULK_KEYS_CHANGED, /* Every open slot must be described to its sender again. */
	RY_BULK_LANES_LOST,   /* Nothing can be sent, or nothing received: see ry_bulk_error. */
};

struct ry_bulk_event {
	struct ry_list link;
	enum ry_bulk_event_kind kind;
};

/* The oldest, or NULL. */
struct ry_bulk_event *ry_bulk_take_event(struct ry_bulk *bulk);
int ry_bulk_error(const struct ry_bulk *bulk);

/* Returns once the resets begun so far have ended all access through their lanes. Drops
 * the lock. */
void ry_bulk_await_resets(struct ry_bulk *bulk);

/* Peers. */

int ry_bulk_add_peer(struct ry_bulk *bulk, struct ry_peer *peer);
void ry_bulk_free_peer(struct ry_peer *peer);
/* For a forgotten peer. Releasing its addresses needs its comms closed. False if a lane is busy. */
bool ry_bulk_hang_up(struct ry_peer *peer, bool releases);
/* Whether writes between us and the peer carry immediates. */
bool ry_bulk_has_immediates(const struct ry_peer *peer);
/* Sets aside what transfers to the peer need, so that starting one cannot fail. */
int ry_bulk_prepare_sending(struct ry_peer *peer);

/* Adds the records that tell the peer of our lanes. False if they do not fit. */
bool ry_bulk_add_pending(struct ry_peer *peer);
void ry_bulk_on_lane_record(struct ry_peer *peer, const struct ry_endpoint_record *record);
void ry_bulk_on_link_events(struct ry_peer *peer, const struct ry_link_events *events);

/* Regions: registered ranges. Those who register the very same range share one. */

enum ry_direction {
	RY_FOR_SENDING = 1,
	RY_FOR_RECEIVING = 2,
};

/* Takes a reference. Returns 0, -ENOMEM, or why a dma-buf's descriptor cannot be kept. */
int ry_region_get(struct ry_bulk *bulk, const struct ry_memory *memory, struct ry_region **out);
/* These two drop the lock. Nothing may use a region when its last reference goes. */
int ry_region_register(struct ry_region *region, enum ry_direction direction);
void ry_region_put(struct ry_region *region);
bool ry_region_is_shared(const struct ry_region *region);

enum ry_region_use {
	RY_SEND_FROM_HOST = RY_FOR_SENDING,
	RY_RECEIVE_IN_HOST = RY_FOR_RECEIVING,
	RY_SEND_FROM_GPU = 4 * RY_FOR_SENDING,
	RY_RECEIVE_IN_GPU = 4 * RY_FOR_RECEIVING,
};

/* These two take NULL. The first: whether it is that engine's, and ready for one of these uses. */
bool ry_region_serves(const struct ry_region *region, const struct ry_core *core, unsigned uses);
bool ry_region_on_gpu(const struct ry_region *region);
const struct ry_memory *ry_region_memory(const struct ry_region *region);

/* Counts the unfinished work in a region. Letting go clears the pointer, which may be NULL. */
struct ry_region *ry_region_use(struct ry_region *region);
void ry_region_let_go(struct ry_region **region);
bool ry_region_in_use(const struct ry_region *region);

/* Slots: our buffers that a peer may write to. */

struct ry_slot {
	struct ry_bulk_event event;
	struct ry_peer *peer;
	uint32_t id; /* its name on the wire; 0 unless it is open */
	uint32_t epoch;
	uint64_t expected, arrived; /* a bit per chunk */
	uint32_t last_length;	    /* of the last chunk, if its immediate said that it is that */
	uint8_t rails;		    /* that have written to it */
	struct ry_receive_stats stats;
};

static inline void ry_slot_init(struct ry_slot *slot)
{
	slot->id = 0;
	slot->expected = 0;
}

/* Whether slots may be opened ahead of need; and whether this one can be described now. After a
 * sender's retry, that must wait until the lanes in doubt are closed. */
bool ry_bulk_has_spare_slots(const struct ry_bulk *bulk);
bool ry_slot_is_ready(const struct ry_bulk *bulk, const struct ry_slot *slot, bool for_retry);

/* Opens the slot, unless it is open, and fills in what a sender needs to write to it. The record
 * has room for that many keys. `region` is NULL for an empty buffer. */
unsigned ry_slot_key_count(const struct ry_region *region);
void ry_slot_describe(struct ry_slot *slot, struct ry_peer *peer, const struct ry_region *region,
		      const void *data, struct ry_cts *record);

/* Tells what will be written. Returns whether it all has been; otherwise an event follows when it
 * has, if the writes carry immediates. */
bool ry_slot_expect(struct ry_slot *slot, uint32_t size, uint32_t chunk_size);
/* For one that has become full without being told. 0 if the provider has lost the length. */
uint64_t ry_slot_written_size(const struct ry_slot *slot);
struct ry_slot *ry_slot_find(const struct ry_bulk *bulk, uint32_t id);
void ry_slot_close(struct ry_slot *slot);
/* Begins to reset the lanes through which the open slot can be written. */
void ry_slot_revoke(const struct ry_slot *slot);
/* Likewise for these incoming lanes, unless they have been reset since that epoch. */
void ry_bulk_end_writes(struct ry_bulk *bulk, uint32_t lanes, uint32_t epoch);

/* Transfers: our writes to a peer's slot.
 * Each chunk is to do, in flight, delivered, or in doubt. One in doubt may still land, so it is
 * repeated only after the receiver has reset its lane and said so. */

/* A peer's slot, as it last described it. */
struct ry_target {
	uint32_t slot, epoch;
	unsigned key_count;
	uint64_t address;
	uint64_t keys[RY_MAX_LANES];
};

enum ry_transfer_state {
	RY_TRANSFER_NEW,
	RY_TRANSFER_MOVING,
	RY_TRANSFER_IN_DOUBT, /* Nothing is in flight, and the receiver must be asked. */
	RY_TRANSFER_DELIVERED,
	RY_TRANSFER_CANCELLED, /* by us, or because its target closed with chunks missing */
};

/* It must stay until it is delivered, or cancelled with nothing in flight. */
struct ry_transfer {
	struct ry_bulk_event event; /* While it moves, this links it among its peer's ready ones. */
	enum ry_transfer_state state;
	uint32_t size, chunk_size;
	struct ry_peer *peer;
	const char *data;
	struct ry_region *region;
	const struct ry_target *target;
	uint64_t to_do, in_doubt; /* a bit per chunk */
	unsigned in_flight;
	unsigned marked_chunk; /* the one that tells the peer where the message ends, if any */
	uint32_t doubted_lanes, doubted_epoch;
	bool confirmed, target_closed;
	struct ry_send_stats stats;
};

void ry_target_read(struct ry_target *target, const struct ry_cts *record);

/* Cuts a message that follows this many unfinished bytes. `label` names it in traces. */
void ry_transfer_init(struct ry_transfer *transfer, struct ry_peer *peer, const void *data,
		      uint32_t size, struct ry_region *region, uint64_t bytes_ahead, int32_t label);
/* Whether its writes announce themselves to the peer. If not, that needs a notice after them. */
bool ry_transfer_has_immediates(const struct ry_transfer *transfer);
/* Whether the peer can learn its size from the immediates, or else from the notice. If so, it need
 * not be told before, and the second call makes the immediates say it. */
bool ry_transfer_can_tell_size(const struct ry_transfer *transfer);
void ry_transfer_tell_size(struct ry_transfer *transfer);
/* The target is borrowed. Call resume after changing it, or repeat if the receiver has also ended
 * the writes in doubt and says that these chunks arrived. */
void ry_transfer_start(struct ry_transfer *transfer, const struct ry_target *target);
void ry_transfer_resume(struct ry_transfer *transfer);
void ry_transfer_repeat(struct ry_transfer *transfer, uint64_t arrived);
/* What the receiver says: that it has everything; and that it takes no more. */
void ry_transfer_confirm(struct ry_transfer *transfer);
void ry_transfer_on_target_closed(struct ry_transfer *transfer, bool has_everything);
/* Both withdraw its event. The first is for one that is delivered. */
void ry_transfer_finish(struct ry_transfer *transfer);
void ry_transfer_cancel(struct ry_transfer *transfer);
/* Begins to reset the lanes that still have chunks of cancelled transfers. */
void ry_bulk_revoke_cancelled(struct ry_bulk *bulk);

/* Loopback reads: by an incoming lane from itself, the only way to reach GPU memory without CUDA.
 * One from the staging area puts data into a GPU buffer. One from a GPU buffer flushes, since it
 * cannot pass the writes that the same NIC made before it. */

/* One write or read, as a lane sees it. All of it is private to this part. */
struct ry_lane_op {
	struct ry_op op;
	struct ry_rma rma;
	struct ry_lane_op *next;
	struct ry_list queue_link;
	size_t written; /* of a write that is longer than the provider takes at once */
	enum ry_op_fate {
		RY_OP_UNSENT, /* The target cannot take it for done, and none of it is under way. */
		RY_OP_IN_DOUBT, /* posted, and not known to have arrived */
		RY_OP_DELIVERED,
	} fate;
	uint64_t refused_since, retry_at, return_at;
	struct ry_list link;
};

enum ry_loopback_state {
	RY_LOOPBACK_WAITING, /* for an open lane */
	RY_LOOPBACK_POSTED,
	RY_LOOPBACK_SPOILT,	/* Its try failed, and may still write until its lane is reset. */
	RY_LOOPBACK_CANCELLING, /* Its lane is being reset. */
	RY_LOOPBACK_DONE,	/* An event comes with this and the next two. */
	RY_LOOPBACK_FAILED,
	RY_LOOPBACK_CANCELLED,
};

struct ry_loopback {
	struct ry_lane_op op;
	struct ry_bulk_event event;
	enum ry_loopback_state state;
	const struct ry_region *region;
	char *data;
	uint32_t size;
	char *staged; /* NULL for a flush */
	unsigned rail;
	uint8_t rails; /* that it has been tried on */
	uint8_t lane;  /* that it was last posted on */
	unsigned failures;
	uint64_t begun_at, tried_at; /* its first try; the first tick of its latest, or 0 */
};

/* Needs traits.self_read. Drops the lock. */
int ry_bulk_prepare_loopback(struct ry_bulk *bulk);
/* Room for one eager message, or NULL until a copy ends. It must go to ry_loopback_copy. */
char *ry_bulk_take_staging(struct ry_bulk *bulk);
void ry_loopback_copy(struct ry_bulk *bulk, struct ry_loopback *loopback, char *staged,
		      const struct ry_region *region, char *data, uint32_t size);
/* The rails to read on, in order to flush what the peer wrote over `rails`. Never none. */
uint8_t ry_bulk_flush_rails(const struct ry_peer *peer, uint8_t rails);
void ry_loopback_flush(struct ry_bulk *bulk, struct ry_loopback *loopback, unsigned rail,
		       const struct ry_region *region, char *data, uint32_t size);
/* Begins to reset its lane, if it is on one. */
void ry_loopback_cancel(struct ry_bulk *bulk, struct ry_loopback *loopback);
/* For one that has ended: withdraws its event, and frees its staging room. */
void ry_loopback_finish(struct ry_bulk *bulk, struct ry_loopback *loopback);
