/* Peers, operations and parcels, as both directions use them; and failing. */
#include "base/log.h"
#include "base/system.h"
#include "rma/private.h"

#include <string.h>

#define OPS_AT_A_TIME 1024

int ry_rma_explain_memory(void)
{
	RY_WARN("one-sided operations are out of memory. Check ulimit -v and the job's memory limit.");
	return -ENOMEM;
}

int ry_rma_explain_gpu(int error)
{
	if (error < 0)
		RY_WARN("a one-sided operation cannot reach the GPU's memory: %s. Was a window freed "
			"while it was registered?",
			strerror(-error));
	return error;
}

int ry_rma_fail(struct ry_rma_group *group, int error)
{
	if (group->error)
		return group->error;
	ry_hub_abort(group->hub);
	ry_engine_evict(group->config.engine, group);
	for (int i = 0; group->copier && i < RY_COPY_DIRECTIONS; i++)
		ry_copier_wait(group->copier, i);
	group->error = error;
	return error;
}

struct ry_rma_peer *ry_rma_wake_peer(struct ry_rma_group *group, unsigned rank)
{
	struct ry_rma_peer *peer = group->peers[rank];
	if (!peer) {
		peer = group->peers[rank] = ry_allocate(sizeof(*peer));
		if (!peer) {
			ry_rma_explain_memory();
			return NULL;
		}
		peer->rank = rank;
		ry_list_init(&peer->active_link);
		ry_list_init(&peer->out.parcels);
		ry_list_init(&peer->in.parcels);
		ry_list_init(&peer->queue);
		ry_list_init(&peer->gets);
	}
	ry_list_append_once(&group->active, &peer->active_link);
	return peer;
}

/* NCCL bounds what is in flight for each peer and context, but room for all of it at once could be
 * gigabytes. So the pool grows with what is used. */
struct ry_rma_op *ry_rma_queue(struct ry_rma_group *group, struct ry_rma_peer *peer,
			       const struct ry_piece *whole, struct ry_place local)
{
	if (group->op_count == group->ops.reserved && ry_pool_reserve(&group->ops, OPS_AT_A_TIME)) {
		ry_rma_explain_memory();
		return NULL;
	}
	struct ry_rma_op *op = ry_pool_take(&group->ops);
	group->op_count++;
	group->unfinished_ops++;
	*op = (struct ry_rma_op){ .next = *whole, .local = local, .tested_at = group->passes - 1 };
	if (local.window)
		local.window->uses++;
	ry_list_append(&peer->queue, &op->link);
	return op;
}

void ry_rma_free_op(struct ry_rma_group *group, struct ry_rma_op *op)
{
	ry_pool_give(&group->ops, op);
	group->op_count--;
}

void ry_rma_finish(struct ry_rma_group *group, struct ry_rma_op *op)
{
	if (op->local.window)
		op->local.window->uses--;
	atomic_store_explicit(&op->done, true, memory_order_release);
	group->unfinished_ops--;
	if (op->next.kind == RY_PIECE_ANSWER)
		ry_rma_free_op(group, op);
}

struct ry_parcel *ry_parcel_take(struct ry_list *free_parcels, struct ry_rma_flow *flow,
				 enum ry_parcel_state state)
{
	/* The one that was used last is likely to be in the cache. */
	struct ry_parcel *parcel =
		RY_LIST_ITEM(free_parcels, free_parcels->prev, struct ry_parcel, link);
	if (!parcel || flow->parcel_count == RY_PARCELS_PER_PEER)
		return NULL;
	ry_list_unlink(&parcel->link);
	ry_list_append(&flow->parcels, &parcel->link);
	flow->parcel_count++;
	parcel->state = state;
	parcel->count = parcel->staged = parcel->posted = parcel->finished = 0;
	parcel->data_size = parcel->answers = 0;
	parcel->mark = 0;
	parcel->has_uploads = false;
	return parcel;
}

void ry_parcel_give(struct ry_list *to, struct ry_rma_flow *flow, struct ry_parcel *parcel)
{
	ry_list_unlink(&parcel->link);
	ry_list_append(to, &parcel->link);
	flow->parcel_count--;
}

int ry_rma_settle(struct ry_request **request)
{
	int done = 0, error = *request ? ry_test(*request, &done, NULL) : 0;
	if (done)
		*request = NULL;
	return error;
}

int ry_parcel_settle(struct ry_parcel *parcel)
{
	for (; parcel->finished < parcel->posted; parcel->finished++) {
		struct ry_request **request = &parcel->states[parcel->finished].request;
		int error = ry_rma_settle(request);
		if (error || *request)
			return error;
	}
	return 0;
}

int ry_flow_prepare(struct ry_rma_flow *flow, const struct ry_window *window)
{
	if (flow->shares_gpu_regions || !ry_window_on_gpu(window))
		return 0;
	flow->shares_gpu_regions = true;
	return ry_comm_share_gpu_regions(flow->comm) ? ry_rma_explain_memory() : 0;
}

bool ry_rma_stage(struct ry_rma_group *group, enum ry_copy_direction direction,
		  struct ry_place place, char *staged, size_t length)
{
	char *to = direction == RY_UPLOAD ? ry_address_of(place) : staged;
	const char *from = direction == RY_UPLOAD ? staged : ry_address_of(place);
	if (!ry_window_on_gpu(place.window)) {
		memcpy(to, from, length);
		return false;
	}
	/* A kernel may be polling such a word. */
	if (direction == RY_UPLOAD && (length == 4 || length == 8) && (uintptr_t)to % length == 0) {
		uint64_t value = 0;
		memcpy(&value, from, length);
		ry_copier_store(group->copier, to, value, length);
		return true;
	}
	ry_copier_copy(group->copier, direction, to, from, length,
		       group->last_copied[direction] == place.window);
	group->last_copied[direction] = place.window;
	return true;
}
