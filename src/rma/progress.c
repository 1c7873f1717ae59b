/* A group's data path: posting and testing operations, and the passes that move them. */
#include "base/log.h"
#include "rma/private.h"

#include <inttypes.h>
#include <string.h>

#define NEWS_PER_PASS 32

static const char *name_of(unsigned way)
{
	return way == RY_RMA_STAGED ? "staged" : "direct";
}

static int take_news(struct ry_rma_group *group, const struct ry_news *news)
{
	unsigned rank = news->member / 2, way = news->member % 2;
	if (way != group->config.way) {
		RY_WARN("one-sided operations are %s here, but %s on rank %u of the group. Give "
			"RAILYARD_GIN one value on every rank.",
			name_of(group->config.way), name_of(way), rank);
		return -EPROTO;
	}
	struct ry_rma_peer *peer = rank < group->ranks ? ry_rma_wake_peer(group, rank) : NULL;
	if (!peer && rank < group->ranks)
		return -ENOMEM;
	struct ry_rma_flow *flow = !peer ? NULL : news->sends ? &peer->out : &peer->in;
	if (!flow || (flow->comm && flow->comm != news->comm)) {
		RY_WARN("a peer connects as rank %u, which this group of %u %s.", rank,
			group->ranks, flow ? "has already" : "does not have");
		return -EPROTO;
	}
	flow->comm = news->comm;
	flow->has_news = true;
	peer->has_finished |= news->has_finished;
	return 0;
}

static bool owes_answers(const struct ry_rma_peer *peer)
{
	return peer->has_finished && !ry_list_empty(&peer->gets);
}

/* A get may cross its target's close. Whatever answers there are came before that. */
static int check_gets(const struct ry_rma_group *group, const struct ry_rma_peer *peer)
{
	if (!owes_answers(peer) || peer->in.has_news || peer->in.parcel_count ||
	    group->uploading_answers)
		return 0;
	RY_WARN("a get cannot end: rank %u of the group has finished without answering it.",
		peer->rank);
	return -EREMOTEIO;
}

static bool has_work(const struct ry_rma_peer *peer)
{
	return peer->out.has_news || peer->in.has_news || peer->out.parcel_count ||
	       peer->in.parcel_count || !ry_list_empty(&peer->queue) || owes_answers(peer);
}

static int advance_peers(struct ry_rma_group *group, bool has_all_news)
{
	RY_LIST_EACH (peer, &group->active, struct ry_rma_peer, active_link) {
		int error = ry_target_advance(group, peer);
		if (!error)
			error = ry_origin_advance(group, peer);
		if (!error && has_all_news)
			error = check_gets(group, peer);
		if (error)
			return error;
		if (!has_work(peer))
			ry_list_remove(&peer->active_link);
	}
	/* When parcels are short, the peers take turns at being first. */
	struct ry_list *first = group->active.next;
	if (first != &group->active) {
		ry_list_unlink(first);
		ry_list_append(&group->active, first);
	}
	return 0;
}

static int connect_anchor(struct ry_rma_group *group)
{
	struct ry_anchor *anchor = &group->anchor;
	int error = 0;
	if (!anchor->sender)
		error = ry_connect(group->config.engine, anchor, anchor->handle, &anchor->sender);
	if (!error && anchor->sender)
		error = ry_accept(anchor->listener, &anchor->receiver);
	return error || !anchor->receiver ? error : ry_window_register(&group->buffer);
}

static int pass(struct ry_rma_group *group)
{
	if (!group->anchor.receiver)
		return connect_anchor(group);
	struct ry_news news[NEWS_PER_PASS];
	int count = ry_hub_poll(group->hub, news, NEWS_PER_PASS), error = count < 0 ? count : 0;
	for (int i = 0; i < count && !error; i++)
		error = take_news(group, &news[i]);
	if (!error)
		error = advance_peers(group, count < NEWS_PER_PASS);
	if (!error && group->signal_count)
		error = ry_signals_apply(group);
	if (!error && group->posted)
		ry_hub_flush(group->hub);
	group->posted = false;
	return error ? error : ry_target_finish_uploads(group);
}

static int progress(struct ry_rma_group *group)
{
	atomic_store_explicit(&group->passes, group->passes + 1, memory_order_relaxed);
	int error = group->error ? group->error : pass(group);
	return error ? ry_rma_fail(group, error) : 0;
}

int ry_rma_progress(struct ry_rma_group *group)
{
	ry_lock(&group->lock);
	int error = progress(group);
	ry_unlock(&group->lock);
	return error;
}

int ry_rma_progress_for_a_rank(struct ry_rma_group *group)
{
	unsigned turn = atomic_load_explicit(&group->turn, memory_order_relaxed) + 1;
	atomic_store_explicit(&group->turn, turn < group->ranks ? turn : 0, memory_order_relaxed);
	return turn < group->ranks ? group->error : ry_rma_progress(group);
}

static bool is_idle(const struct ry_rma_group *group)
{
	return group->error || (ry_list_empty(&group->active) && !group->uploading_answers &&
				!group->unfinished_ops);
}

bool ry_rma_visit(struct ry_rma_group *group)
{
	if (!ry_try_lock(&group->lock))
		return false;
	bool alone = group->passes == group->visited_at;
	if (alone)
		progress(group);
	group->visited_at = group->passes;
	bool busy = alone && !is_idle(group);
	ry_unlock(&group->lock);
	return busy;
}

bool ry_rma_is_idle(struct ry_rma_group *group)
{
	ry_lock(&group->lock);
	bool idle = is_idle(group);
	ry_unlock(&group->lock);
	return idle;
}

int ry_rma_error(const struct ry_rma_group *group)
{
	return group->error;
}

static bool belongs(const struct ry_rma_group *group, struct ry_place place)
{
	return place.window && place.window->group == group;
}

/* Only the target knows how large its own windows are. */
static int check(const struct ry_rma_group *group, const struct ry_rma_request *request)
{
	const char *what = request->is_get ? "get" : "put";
	struct ry_place local = request->local;
	if (request->rank >= group->ranks)
		RY_WARN("refusing a %s: there is no rank %" PRIu32 " in this group of %u.", what,
			request->rank, group->ranks);
	else if ((request->size && (!belongs(group, local) || local.window->is_closed ||
				    !belongs(group, request->remote))) ||
		 (request->signal.window && !belongs(group, request->signal)))
		RY_WARN("refusing a %s: it names memory that is not registered with this group.",
			what);
	else if (request->size && !ry_window_holds(local.window, local.offset, request->size))
		RY_WARN("refusing a %s: %" PRIu64 " bytes at offset %" PRIu64
			" are outside this rank's window of %zu bytes.",
			what, request->size, local.offset, local.window->memory.length);
	else
		return 0;
	return -EDOM;
}

static uint32_t number_of(struct ry_place place)
{
	return place.window ? (uint32_t)place.window->by_number.key : 0;
}

static struct ry_rma_op *queue(struct ry_rma_group *group, const struct ry_rma_request *request)
{
	const struct ry_place none = { 0 };
	struct ry_place local = request->size ? request->local : none;
	struct ry_place remote = request->size ? request->remote : none;
	struct ry_place other = request->is_get ? local : request->signal;
	struct ry_piece whole = { .kind = request->is_get ? RY_PIECE_GET : RY_PIECE_PUT,
				  .window = number_of(remote),
				  .offset = remote.offset,
				  .other_window = number_of(other),
				  .other_offset = other.offset,
				  .rest = request->size,
				  .addend = request->addend };
	/* NCCL's putValue comes from a host array, which it frees before deregistering it. */
	if (!request->is_get && local.window && !ry_window_on_gpu(local.window) &&
	    request->size <= sizeof(whole.value)) {
		whole.kind = RY_PIECE_VALUE;
		memcpy(&whole.value, ry_address_of(local), request->size);
		local = none;
	}
	struct ry_rma_peer *peer = ry_rma_wake_peer(group, request->rank);
	return peer ? ry_rma_queue(group, peer, &whole, local) : NULL;
}

int ry_rma_post(struct ry_rma_group *group, const struct ry_rma_request *request,
		struct ry_rma_op **out)
{
	*out = NULL;
	ry_lock(&group->lock);
	int error = group->error ? group->error : check(group, request);
	if (!error && !(*out = queue(group, request)))
		error = -ENOMEM;
	if (error)
		error = ry_rma_fail(group, error);
	ry_unlock(&group->lock);
	return error;
}

/* NCCL tests hundreds of operations for each pass. Now and then it has no pass between two tests of
 * one, and then we do. */
int ry_rma_test(struct ry_rma_group *group, struct ry_rma_op *op, int *done)
{
	unsigned passes = group->passes;
	*done = 0;
	if (!op->done && op->tested_at != passes && !group->error) {
		op->tested_at = passes;
		return 0;
	}
	ry_lock(&group->lock);
	if (!op->done)
		progress(group);
	op->tested_at = group->passes;
	*done = op->done;
	int error = op->done ? 0 : group->error;
	if (op->done)
		ry_rma_free_op(group, op);
	ry_unlock(&group->lock);
	return error;
}
