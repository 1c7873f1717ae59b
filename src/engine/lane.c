#include "engine/lane.h"

#include "base/numbers.h"
#include "base/speed.h"
#include "base/system.h"
#include "engine/worker.h"
#include "proto/wire.h"

/* Then the engine may know a better route, or a newer address. */
#define RETURN_REFUSED_AFTER (50 * RY_MS)

void ry_lane_init(struct ry_lane *lane, unsigned number, unsigned rail, bool outgoing,
		  size_t max_write)
{
	lane->max_write = max_write / RY_CHUNK_ALIGNMENT * RY_CHUNK_ALIGNMENT;
	lane->number = number;
	lane->rail = rail;
	lane->outgoing = outgoing;
	ry_list_init(&lane->transfers);
	ry_list_init(&lane->queue);
}

bool ry_lane_resolve(struct ry_lane *lane, const struct ry_address *address, uint64_t *target)
{
	ry_lock(&lane->lock);
	int error = ry_endpoint_resolve(lane->endpoint, address, target);
	ry_unlock(&lane->lock);
	return !error;
}

static void push(_Atomic(struct ry_transfer *) *stack, struct ry_transfer *transfer)
{
	transfer->next = atomic_load_explicit(stack, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(stack, &transfer->next, transfer))
		;
}

/* The pause grows with the wait, because on tcp each try at a dead peer opens a socket. */
static void put_off(struct ry_transfer *transfer, uint64_t now)
{
	if (!transfer->refused_since)
		transfer->refused_since = now;
	if (!transfer->return_at)
		transfer->return_at = now + RETURN_REFUSED_AFTER;
	transfer->retry_at = now + (now - transfer->refused_since) / 4;
}

static bool at_last_piece(const struct ry_lane *lane, const struct ry_transfer *transfer)
{
	return !lane->outgoing || transfer->write.length - transfer->written <= lane->max_write;
}

/* Pieces go one after another, so the immediate of the last speaks for all. */
static int post(struct ry_lane *lane, struct ry_transfer *transfer)
{
	if (!lane->outgoing)
		return ry_endpoint_read(lane->endpoint, &transfer->read, &transfer->op);
	if (transfer->write.length <= lane->max_write)
		return ry_endpoint_write(lane->endpoint, &transfer->write, &transfer->op);
	struct ry_write piece = transfer->write;
	piece.source = (const char *)piece.source + transfer->written;
	piece.remote_address += transfer->written;
	piece.length = ry_min(piece.length - transfer->written, lane->max_write);
	piece.with_immediate &= at_last_piece(lane, transfer);
	return ry_endpoint_write(lane->endpoint, &piece, &transfer->op);
}

/* Any failure to post counts as "not now": a route that stays that way meets the deadline. */
RY_APART static bool post_queued(struct ry_lane *lane)
{
	bool posted = false, refused = false;
	uint64_t now = 0, refused_target = 0;
	RY_LIST_EACH (transfer, &lane->queue, struct ry_transfer, queue_link) {
		if (transfer->return_at) {
			now = now ? now : ry_now();
			if (now >= transfer->return_at) {
				ry_list_remove(&transfer->queue_link);
				push(&lane->returned, transfer);
				continue;
			}
			if (now < transfer->retry_at)
				continue;
		}
		uint64_t target = lane->outgoing ? transfer->write.target : transfer->read.target;
		if ((refused && target == refused_target) || post(lane, transfer)) {
			refused = true;
			refused_target = target;
			now = now ? now : ry_now();
			put_off(transfer, now);
			continue;
		}
		transfer->fate = RY_TRANSFER_IN_DOUBT;
		ry_list_remove(&transfer->queue_link);
		posted = true;
		/* A worker copies as it posts; meanwhile earlier transfers may have been delivered.
		 */
		if (lane->worker)
			break;
	}
	return posted;
}

void ry_lane_submit(struct ry_lane *lane, struct ry_transfer *transfer)
{
	transfer->fate = RY_TRANSFER_UNSENT;
	transfer->return_at = transfer->written = 0;
	ry_list_append(&lane->transfers, &transfer->link);
	if (lane->worker) {
		push(&lane->submitted, transfer);
		ry_worker_wake(lane->worker);
	} else if (!ry_list_empty(&lane->queue)) {
		ry_list_append(&lane->queue, &transfer->queue_link);
		post_queued(lane);
	} else if (post(lane, transfer)) {
		ry_list_append(&lane->queue, &transfer->queue_link);
		put_off(transfer, ry_now());
	} else {
		transfer->fate = RY_TRANSFER_IN_DOUBT;
	}
}

static void queue_submitted(struct ry_lane *lane)
{
	struct ry_list *successor = &lane->queue;
	for (struct ry_transfer *transfer = ry_transfer_stack_take(&lane->submitted); transfer;
	     transfer = transfer->next) {
		ry_list_append(successor, &transfer->queue_link);
		successor = &transfer->queue_link;
	}
}

static bool arrivals_have_room(const struct ry_lane *lane)
{
	return atomic_load_explicit(&lane->arrivals_added, memory_order_relaxed) -
		       atomic_load_explicit(&lane->arrivals_taken, memory_order_acquire) <=
	       RY_ARRIVALS - RY_POLL_MAX;
}

static void complete(struct ry_lane *lane, struct ry_transfer *transfer, int error)
{
	if (!error && !at_last_piece(lane, transfer)) {
		transfer->written += lane->max_write;
		transfer->fate = RY_TRANSFER_UNSENT;
		transfer->refused_since = transfer->return_at = 0;
		ry_list_append(lane->queue.next, &transfer->queue_link);
		return;
	}
	if (!error)
		transfer->fate = RY_TRANSFER_DELIVERED;
	push(&lane->returned, transfer);
}

static bool poll_endpoint(struct ry_lane *lane)
{
	struct ry_completion completions[RY_POLL_MAX];
	int count = ry_endpoint_poll(lane->endpoint, completions);
	if (count < 0)
		lane->broken = true;
	for (int i = 0; i < count; i++) {
		if (completions[i].op) {
			complete(lane, RY_OWNER(completions[i].op, struct ry_transfer, op),
				 completions[i].error);
		} else if (!lane->outgoing) {
			unsigned added =
				atomic_load_explicit(&lane->arrivals_added, memory_order_relaxed);
			lane->arrivals[added % RY_ARRIVALS] = completions[i].value;
			atomic_store_explicit(&lane->arrivals_added, added + 1,
					      memory_order_release);
		}
	}
	return count > 0;
}

bool ry_lane_drive(struct ry_lane *lane)
{
	if (!lane->endpoint)
		return false;
	queue_submitted(lane);
	bool posted = !ry_list_empty(&lane->queue) && post_queued(lane);
	return (arrivals_have_room(lane) && poll_endpoint(lane)) || posted;
}

bool ry_lane_restless(const struct ry_lane *lane)
{
	return !ry_list_empty(&lane->queue) || !arrivals_have_room(lane);
}

void ry_lane_shut(struct ry_lane *lane)
{
	ry_lock(&lane->lock);
	ry_endpoint_close(lane->endpoint);
	lane->endpoint = NULL;
	lane->submitted = NULL;
	lane->returned = NULL;
	lane->broken = false;
	ry_list_init(&lane->queue);
	ry_unlock(&lane->lock);
	if (lane->worker)
		ry_worker_rescan(lane->worker);
}
