/* lane.h: an endpoint that carries bulk data in one direction, and the queues round it.
 * Were a lane two-way, resetting it for one peer would put our own writes to others in doubt, and
 * their resets would set off the next.
 *
 * Threads: the engine submits operations and takes results under its own lock, without the lane's.
 *          The lane is driven by a worker that holds the lane's lock or, if it has none and is not
 *          claimed, by the engine. Its endpoint is replaced only under both locks. */
#pragma once

#include "engine/bulk.h"
#include "engine/bulk/meter.h"

#define RY_ARRIVALS 1024

/* Of a peer's write. */
struct ry_arrival {
	uint32_t immediate, length;
};

enum ry_lane_state {
	RY_LANE_CLOSED,
	RY_LANE_OPENING,
	RY_LANE_OPEN,
	RY_LANE_CLOSING, /* It may still touch memory. */
};

struct ry_lane {
	/* The engine's. */
	struct ry_endpoint *endpoint;
	struct ry_worker *worker;
	struct ry_meter *meter; /* NULL unless the engine has workers */
	enum ry_lane_state state;
	bool outgoing;
	bool claimed;	     /* by a thread that has dropped the engine's lock for a slow call */
	bool failed;	     /* to open, the last time */
	bool draining;	     /* It gets no new chunks, since it is about to be reset. */
	bool writer_news;    /* Some outgoing lanes of peers are not resolved on it. */
	atomic_bool awaited; /* Somebody waits for it to close. */
	size_t max_write;
	unsigned number; /* among the engine's lanes of both directions */
	unsigned rail;
	uint32_t epoch;
	uint64_t backlog;
	uint64_t used_at;   /* of its latest arrival, on the engine's clock */
	struct ry_list ops; /* submitted, and not yet taken back */
	atomic_uint arrivals_taken;
	uint64_t changing_since, inspected_at;
	struct ry_bulk *bulk;
	struct ry_control_job job;

	_Alignas(64) _Atomic(struct ry_lane_op *) submitted;

	_Alignas(64) _Atomic(struct ry_lane_op *) returned;
	atomic_uint arrivals_added;
	atomic_bool broken;

	/* The driver's. */
	_Alignas(64) struct ry_lock lock;
	struct ry_list queue;
	unsigned room;		   /* for further posts */
	struct ry_meter own_meter; /* An outgoing lane's serves its incoming one too. */

	/* The worker's. */
	struct ry_list worker_link;
	unsigned position;
	bool warm;
	int wait_fd;
	uint64_t spin, warm_until;

	struct ry_arrival arrivals[RY_ARRIVALS];
};

void ry_lane_init(struct ry_lane *lane, unsigned number, unsigned rail, bool outgoing,
		  size_t max_write);

static inline bool ry_lane_is_usable(const struct ry_lane *lane)
{
	return lane->state == RY_LANE_OPEN && !lane->claimed;
}

/* For a usable lane; takes its lock. False if the provider refuses the address. */
bool ry_lane_resolve(struct ry_lane *lane, const void *owner, const struct ry_address *address,
		     uint64_t *target);
/* The operation is the driver's until it is returned; only its `link` stays the engine's. */
void ry_lane_submit(struct ry_lane *lane, struct ry_lane_op *op);

/* Posts and polls once. Returns whether anything moved. */
bool ry_lane_drive(struct ry_lane *lane);

/* Its steps, for the engine to drive an open lane and take the results itself. They return whether
 * anything was posted; the number of completions, or -errno; and whether the operation is over. */
bool ry_lane_post(struct ry_lane *lane);
int ry_lane_poll(struct ry_lane *lane, struct ry_completion completions[RY_POLL_MAX]);
bool ry_lane_complete(struct ry_lane *lane, struct ry_lane_op *op, int error);

/* Whether the lane has work that its wait descriptor would not announce. */
bool ry_lane_needs_polling(const struct ry_lane *lane);

/* Gives an unclaimed lane another endpoint, or none, and returns the old one. Every operation is
 * the engine's again, with its fate set. */
struct ry_endpoint *ry_lane_swap_endpoint(struct ry_lane *lane, struct ry_endpoint *endpoint);

static inline struct ry_lane_op *ry_lane_take_stack(_Atomic(struct ry_lane_op *) *stack)
{
	return atomic_load_explicit(stack, memory_order_relaxed) ? atomic_exchange(stack, NULL)
								 : NULL;
}

static inline bool ry_lane_has_results(const struct ry_lane *lane)
{
	return atomic_load_explicit(&lane->returned, memory_order_relaxed) ||
	       atomic_load_explicit(&lane->arrivals_added, memory_order_relaxed) !=
		       atomic_load_explicit(&lane->arrivals_taken, memory_order_relaxed);
}

static inline bool ry_lane_take_arrival(struct ry_lane *lane, struct ry_arrival *arrival)
{
	unsigned taken = atomic_load_explicit(&lane->arrivals_taken, memory_order_relaxed);
	if (taken == atomic_load_explicit(&lane->arrivals_added, memory_order_acquire))
		return false;
	*arrival = lane->arrivals[taken % RY_ARRIVALS];
	atomic_store_explicit(&lane->arrivals_taken, taken + 1, memory_order_release);
	return true;
}
