#include "engine/lane.h"

#include "base/numbers.h"
#include "base/system.h"
#include "engine/worker.h"

/* Then the engine may know a better route, or a newer address. */
#define RETURN_REFUSED_AFTER (50 * RY_MS)

void ry_lane_init(struct ry_lane *lane, unsigned number, bool outgoing)
{
	lane->number = number;
	lane->outgoing = outgoing;
	ry_list_init(&lane->chunks);
	ry_list_init(&lane->queue);
}

static void push(_Atomic(struct ry_chunk *) *stack, struct ry_chunk *chunk)
{
	chunk->next = atomic_load_explicit(stack, memory_order_relaxed);
	while (!atomic_compare_exchange_weak(stack, &chunk->next, chunk))
		;
}

/* The pause grows with the wait, because on tcp each try at a dead peer opens a socket. */
static void put_off(struct ry_chunk *chunk, uint64_t now)
{
	if (!chunk->refused_since)
		chunk->refused_since = now;
	if (!chunk->return_at)
		chunk->return_at = now + RETURN_REFUSED_AFTER;
	chunk->retry_at = now + (now - chunk->refused_since) / 4;
}

/* Any failure to post counts as "not now": a route that stays that way meets the deadline. */
static bool post_queued(struct ry_lane *lane)
{
	bool posted = false, refused = false;
	uint64_t now = 0, refused_target = 0;
	RY_LIST_EACH (chunk, &lane->queue, struct ry_chunk, queue_link) {
		if (chunk->return_at) {
			now = now ? now : ry_now();
			if (now >= chunk->return_at) {
				ry_list_remove(&chunk->queue_link);
				push(&lane->returned, chunk);
				continue;
			}
			if (now < chunk->retry_at)
				continue;
		}
		if ((refused && chunk->write.target == refused_target) ||
		    ry_endpoint_write(lane->endpoint, &chunk->write, &chunk->op)) {
			refused = true;
			refused_target = chunk->write.target;
			now = now ? now : ry_now();
			put_off(chunk, now);
			continue;
		}
		chunk->fate = RY_CHUNK_IN_DOUBT;
		ry_list_remove(&chunk->queue_link);
		lane->posted++;
		posted = true;
		/* A worker copies as it posts; meanwhile earlier chunks may have been delivered. */
		if (lane->worker)
			break;
	}
	return posted;
}

void ry_lane_submit(struct ry_lane *lane, struct ry_chunk *chunk)
{
	chunk->fate = RY_CHUNK_UNSENT;
	chunk->return_at = 0;
	if (lane->worker) {
		push(&lane->submitted, chunk);
		ry_worker_wake(lane->worker);
	} else {
		ry_list_append(&lane->queue, &chunk->queue_link);
		post_queued(lane);
	}
}

static void queue_submitted(struct ry_lane *lane)
{
	struct ry_list *successor = &lane->queue;
	for (struct ry_chunk *chunk = ry_chunk_stack_take(&lane->submitted); chunk;
	     chunk = chunk->next) {
		ry_list_append(successor, &chunk->queue_link);
		successor = &chunk->queue_link;
	}
}

static bool arrivals_have_room(const struct ry_lane *lane)
{
	return atomic_load_explicit(&lane->arrivals_added, memory_order_relaxed) -
		       atomic_load_explicit(&lane->arrivals_taken, memory_order_acquire) <=
	       RY_ARRIVALS - RY_POLL_MAX;
}

static bool poll_endpoint(struct ry_lane *lane)
{
	struct ry_completion completions[RY_POLL_MAX];
	int count = ry_endpoint_poll(lane->endpoint, completions);
	if (count < 0)
		lane->broken = true;
	for (int i = 0; i < count; i++) {
		if (completions[i].op) {
			struct ry_chunk *chunk = RY_OWNER(completions[i].op, struct ry_chunk, op);
			if (!completions[i].error)
				chunk->fate = RY_CHUNK_DELIVERED;
			lane->posted--;
			push(&lane->returned, chunk);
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
	if (!lane->outgoing)
		return arrivals_have_room(lane) && poll_endpoint(lane);
	queue_submitted(lane);
	bool posted = post_queued(lane);
	return poll_endpoint(lane) || posted;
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
	lane->posted = 0;
	ry_list_init(&lane->queue);
	ry_unlock(&lane->lock);
	if (lane->worker)
		ry_worker_rescan(lane->worker);
}
