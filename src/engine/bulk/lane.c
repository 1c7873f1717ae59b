/* Drives one lane: posts its writes or reads, and collects their completions. */
#include "engine/bulk/lane.h"

#include "base/numbers.h"
#include "base/speed.h"
#include "base/system.h"
#include "engine/bulk/worker.h"
#include "proto/wire.h"

#include <errno.h>

/* A refused operation goes back to the engine, which may know a better route or a newer address. */
#define RETURN_REFUSED_AFTER (50 * RY_MS)

void ry_lane_init(struct ry_lane *lane, unsigned number, unsigned rail, bool outgoing,
		  size_t max_write)
{
	lane->max_write = max_write / RY_CHUNK_ALIGNMENT * RY_CHUNK_ALIGNMENT;
	lane->number = number;
	lane->rail = rail;
	lane->outgoing = outgoing;
	ry_list_init(&lane->ops);
	ry_list_init(&lane->queue);
}

bool ry_lane_resolve(struct ry_lane *lane, const void *owner, const struct ry_address *address,
		     uint64_t *target)
{
	RY_ASSERT(ry_lane_is_usable(lane));
	ry_lock(&lane->lock);
	int error = ry_endpoint_hold(lane->endpoint, owner, address, target);
	ry_unlock(&lane->lock);
	return !error;
}

static void push(_Atomic(struct ry_lane_op *) *stack, struct ry_lane_op *op)
{
	op->next = atomic_load_explicit(stack, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(stack, &op->next, op))
		;
}

/* The pause grows with the wait, because on tcp each try at a dead peer opens a socket. */
static void put_off(struct ry_lane_op *op, uint64_t now)
{
	if (!op->refused_since)
		op->refused_since = now;
	if (!op->return_at)
		op->return_at = now + RETURN_REFUSED_AFTER;
	op->retry_at = now + (now - op->refused_since) / 4;
}

static bool at_last_piece(const struct ry_lane *lane, const struct ry_lane_op *op)
{
	return RY_LIKELY(op->rma.length - op->written <= lane->max_write) || !lane->outgoing;
}

/* Pieces go one after another, so the immediate of the last speaks for all. */
static int post_piece(struct ry_lane *lane, struct ry_lane_op *op)
{
	if (!lane->outgoing)
		return ry_endpoint_read(lane->endpoint, &op->rma, &op->op);
	if (op->rma.length <= lane->max_write)
		return ry_endpoint_write(lane->endpoint, &op->rma, &op->op);
	struct ry_rma piece = op->rma;
	piece.local = (char *)piece.local + op->written;
	piece.remote_address += op->written;
	piece.length = ry_min(piece.length - op->written, lane->max_write);
	piece.with_immediate &= at_last_piece(lane, op);
	return ry_endpoint_write(lane->endpoint, &piece, &op->op);
}

RY_NOINLINE static int post_metered(struct ry_lane *lane, struct ry_lane_op *op)
{
	uint64_t began = ry_now();
	int error = post_piece(lane, op);
	ry_meter_call(lane->meter, began, !error);
	lane->meter->unfinished_writes += !error && lane->outgoing;
	return error;
}

static int post(struct ry_lane *lane, struct ry_lane_op *op)
{
	int error = lane->meter ? post_metered(lane, op) : post_piece(lane, op);
	if (!error)
		lane->room--;
	return error;
}

/* Any failure to post counts as "not now": a route that stays that way meets the deadline. A full
 * lane is not asked, since its refusals would be held against healthy routes, and it would lie idle
 * in their pauses. */
RY_NOINLINE static bool post_queued(struct ry_lane *lane)
{
	bool posted = false, refused = false;
	uint64_t now = 0, refused_target = 0;
	RY_LIST_EACH (op, &lane->queue, struct ry_lane_op, queue_link) {
		if (!lane->room)
			break;
		if (op->return_at) {
			now = now ? now : ry_now();
			if (now >= op->return_at) {
				ry_list_remove(&op->queue_link);
				push(&lane->returned, op);
				continue;
			}
			if (now < op->retry_at)
				continue;
		}
		uint64_t target = op->rma.target;
		if ((refused && target == refused_target) || post(lane, op)) {
			refused = true;
			refused_target = target;
			now = now ? now : ry_now();
			put_off(op, now);
			continue;
		}
		op->fate = RY_OP_IN_DOUBT;
		ry_list_remove(&op->queue_link);
		posted = true;
		/* A post copies for a long time, so a worker polls between two. */
		if (lane->worker)
			break;
	}
	return posted;
}

void ry_lane_submit(struct ry_lane *lane, struct ry_lane_op *op)
{
	RY_ASSERT(lane->state == RY_LANE_OPEN);
	op->fate = RY_OP_UNSENT;
	op->return_at = op->written = 0;
	ry_list_append(&lane->ops, &op->link);
	if (lane->worker || lane->claimed) {
		push(&lane->submitted, op);
		if (lane->worker)
			ry_worker_wake(lane->worker);
	} else if (!ry_list_empty(&lane->queue) || !lane->room) {
		ry_list_append(&lane->queue, &op->queue_link);
		post_queued(lane);
	} else if (post(lane, op)) {
		ry_list_append(&lane->queue, &op->queue_link);
		put_off(op, ry_now());
	} else {
		op->fate = RY_OP_IN_DOUBT;
	}
}

static void queue_submitted(struct ry_lane *lane)
{
	struct ry_list *successor = &lane->queue;
	for (struct ry_lane_op *op = ry_lane_take_stack(&lane->submitted); op; op = op->next) {
		ry_list_append(successor, &op->queue_link);
		successor = &op->queue_link;
	}
}

static bool arrivals_have_room(const struct ry_lane *lane)
{
	return atomic_load_explicit(&lane->arrivals_added, memory_order_relaxed) -
		       atomic_load_explicit(&lane->arrivals_taken, memory_order_acquire) <=
	       RY_ARRIVALS - RY_POLL_MAX;
}

/* A piece whose immediate was left behind goes again. */
bool ry_lane_complete(struct ry_lane *lane, struct ry_lane_op *op, int error)
{
	lane->room++;
	if (lane->meter && lane->outgoing)
		ry_meter_write_ended(lane->meter,
				     error || !at_last_piece(lane, op) ? 0 : op->rma.length);
	if (error ? error == EAGAIN : !at_last_piece(lane, op)) {
		op->written += error ? 0 : lane->max_write;
		op->fate = RY_OP_UNSENT;
		op->refused_since = op->return_at = 0;
		ry_list_append(lane->queue.next, &op->queue_link);
		return false;
	}
	if (!error)
		op->fate = RY_OP_DELIVERED;
	return true;
}

int ry_lane_poll(struct ry_lane *lane, struct ry_completion completions[RY_POLL_MAX])
{
	uint64_t began = lane->meter ? ry_now() : 0;
	int count = ry_endpoint_poll(lane->endpoint, completions);
	if (began)
		ry_meter_call(lane->meter, began, count > 0);
	if (count < 0)
		lane->broken = true;
	return count;
}

static bool poll_endpoint(struct ry_lane *lane)
{
	struct ry_completion completions[RY_POLL_MAX];
	int count = ry_lane_poll(lane, completions);
	for (int i = 0; i < count; i++) {
		if (completions[i].op) {
			struct ry_lane_op *op = RY_OWNER(completions[i].op, struct ry_lane_op, op);
			if (ry_lane_complete(lane, op, completions[i].error))
				push(&lane->returned, op);
		} else if (!lane->outgoing) {
			unsigned added =
				atomic_load_explicit(&lane->arrivals_added, memory_order_relaxed);
			lane->arrivals[added % RY_ARRIVALS] =
				(struct ry_arrival){ completions[i].value, completions[i].length };
			atomic_store_explicit(&lane->arrivals_added, added + 1,
					      memory_order_release);
		}
	}
	return count > 0;
}

bool ry_lane_post(struct ry_lane *lane)
{
	queue_submitted(lane);
	return !ry_list_empty(&lane->queue) && post_queued(lane);
}

bool ry_lane_drive(struct ry_lane *lane)
{
	if (!lane->endpoint)
		return false;
	bool posted = ry_lane_post(lane);
	return (arrivals_have_room(lane) && poll_endpoint(lane)) || posted;
}

bool ry_lane_needs_polling(const struct ry_lane *lane)
{
	return !ry_list_empty(&lane->queue) || !arrivals_have_room(lane);
}

struct ry_endpoint *ry_lane_swap_endpoint(struct ry_lane *lane, struct ry_endpoint *endpoint)
{
	struct ry_endpoint *old = lane->endpoint;
	RY_ASSERT(!lane->claimed);
	ry_lock(&lane->lock);
	lane->endpoint = endpoint;
	lane->room = endpoint ? ry_endpoint_depth(endpoint) : 0;
	lane->submitted = NULL;
	lane->returned = NULL;
	lane->broken = lane->draining = false;
	lane->own_meter.unfinished_writes = 0;
	ry_list_init(&lane->queue);
	ry_unlock(&lane->lock);
	if (lane->worker)
		ry_worker_rescan(lane->worker);
	return old;
}
