/* lane.h: an endpoint that carries bulk data in one direction.
 * Were a lane two-way, fencing it against one peer would put our own writes to others in doubt, and
 * their fences would set off the next.
 *
 * Threads: the engine submits transfers and takes results under its own lock, without the lane's.
 * The driver is a worker holding the lane's lock or, with no worker, the engine itself. The
 *          endpoint is replaced only under both locks, and otherwise used under the lane's. */
#pragma once

#include "base/list.h"
#include "base/lock.h"
#include "ofi/endpoint.h"

#define RY_ARRIVALS 1024

enum ry_transfer_fate {
	RY_TRANSFER_UNSENT,   /* Nothing of it is under way, and the target cannot take it for done.
			       */
	RY_TRANSFER_IN_DOUBT, /* posted, and not known to have arrived */
	RY_TRANSFER_DELIVERED,
};

/* The driver's, from submit until it is returned; only `link` stays the engine's. */
struct ry_transfer {
	struct ry_op op;
	union {
		struct ry_write write; /* on an outgoing lane */
		struct ry_read read;   /* on an incoming one, from itself */
	};
	struct ry_transfer *next;
	struct ry_list queue_link;
	size_t written; /* of a write that is longer than the provider takes at once */
	enum ry_transfer_fate fate;
	uint64_t refused_since, retry_at, return_at;
	struct ry_list link;
};

struct ry_lane {
	/* The engine's. */
	struct ry_endpoint *endpoint;
	struct ry_worker *worker;
	bool outgoing;
	bool failed; /* to reopen, the last time */
	size_t max_write;
	unsigned number; /* among the engine's lanes of both directions */
	unsigned rail;
	uint32_t epoch;
	uint64_t backlog;
	uint64_t used_at;	  /* of its latest arrival, on the engine's clock */
	struct ry_list transfers; /* submitted, and not yet taken back */
	atomic_uint arrivals_taken;

	_Alignas(64) _Atomic(struct ry_transfer *) submitted;

	_Alignas(64) _Atomic(struct ry_transfer *) returned;
	atomic_uint arrivals_added;
	atomic_bool broken;

	/* The driver's. */
	_Alignas(64) struct ry_lock lock;
	struct ry_list queue;

	/* The worker's. */
	struct ry_list worker_link;
	unsigned position;
	bool warm;
	int wait_fd;
	uint64_t warm_until;

	uint32_t arrivals[RY_ARRIVALS]; /* the immediates of incoming writes */
};

void ry_lane_init(struct ry_lane *lane, unsigned number, unsigned rail, bool outgoing,
		  size_t max_write);
/* Takes the lane's lock. False if the provider refuses the address. */
bool ry_lane_resolve(struct ry_lane *lane, const struct ry_address *address, uint64_t *target);
void ry_lane_submit(struct ry_lane *lane, struct ry_transfer *transfer);

/* Posts and polls once. Returns whether anything moved. */
bool ry_lane_drive(struct ry_lane *lane);

/* Whether the lane has work that its wait descriptor would not announce. */
bool ry_lane_restless(const struct ry_lane *lane);

/* Closes the endpoint. Every transfer is the engine's again, with its fate set. */
void ry_lane_shut(struct ry_lane *lane);

static inline struct ry_transfer *ry_transfer_stack_take(_Atomic(struct ry_transfer *) *stack)
{
	return atomic_load_explicit(stack, memory_order_relaxed) ? atomic_exchange(stack, NULL)
								 : NULL;
}

static inline bool ry_lane_take_arrival(struct ry_lane *lane, uint32_t *immediate)
{
	unsigned taken = atomic_load_explicit(&lane->arrivals_taken, memory_order_relaxed);
	if (taken == atomic_load_explicit(&lane->arrivals_added, memory_order_acquire))
		return false;
	*immediate = lane->arrivals[taken % RY_ARRIVALS];
	atomic_store_explicit(&lane->arrivals_taken, taken + 1, memory_order_release);
	return true;
}
