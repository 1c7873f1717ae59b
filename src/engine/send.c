#include "engine/send.h"

#include "base/log.h"
#include "engine/chunks.h"
#include "engine/fence.h"
#include "engine/outbox.h"
#include "engine/region.h"

#include <errno.h>
#include <string.h>

#define PROMISES(engine) \
	(const struct ry_promise[]){ { &(engine)->sends, RY_MAX_SENDS }, \
				     { &(engine)->grants, (size_t)RY_MAX_GRANTS } }, \
		2

int ry_send_open(struct ry_send_comm *sender)
{
	ry_list_init(&sender->open_grants);
	ry_list_init(&sender->notices);
	sender->history.read = sender->history.next = RY_FIRST_NUMBER;
	int error = ry_chunks_admit_peer(sender->comm.peer);
	return error ? error : ry_promise_all(PROMISES(sender->comm.engine));
}

void ry_send_drop_grant(struct ry_send_comm *sender, struct ry_grant *grant)
{
	sender->grants--;
	ry_pool_give(&sender->comm.engine->grants, grant);
}

void ry_send_close(struct ry_send_comm *sender)
{
	struct ry_engine *engine = sender->comm.engine;
	RY_LIST_EACH (grant, &sender->open_grants, struct ry_grant, match.link)
		ry_send_drop_grant(sender, grant);
	RY_LIST_EACH (grant, &sender->notices, struct ry_grant, match.link)
		ry_send_drop_grant(sender, grant);
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link)
		if (send->grant)
			ry_send_drop_grant(sender, send->grant);
	ry_comm_free_requests(&sender->comm, &engine->sends);
	ry_unpromise_all(PROMISES(engine));
}

static void finish(struct ry_send *send)
{
	struct ry_comm *comm = send->request.comm;
	if (send->notify && !send->confirmed) {
		ry_list_append(&ry_sender(comm)->notices, &send->grant->match.link);
		ry_comm_owe(comm, true);
	} else {
		ry_send_drop_grant(ry_sender(comm), send->grant);
	}
	ry_list_remove(&send->ready_link);
	ry_region_let_go(&send->region);
	ry_sender(comm)->unfinished_bytes -= send->size;
	comm->peer->bulk_sends--;
	ry_tally_send_ended(&comm->peer->tally, &send->tally);
	ry_request_finish(&send->request);
}

void ry_send_advance(struct ry_send *send)
{
	struct ry_comm *comm = send->request.comm;
	/* The receiver refuses a message that is too large as soon as it reads the ask. */
	if (comm->fault.kind || send->size > send->grant->capacity)
		return;
	if (send->confirmed)
		send->to_do = send->in_doubt = 0;
	if (!send->to_do && !send->in_doubt) {
		if (!send->in_flight)
			finish(send);
	} else if (comm->peer_closed) {
		ry_comm_fail_as_closed(comm);
	} else if (!send->in_doubt) {
		ry_list_append_once(&comm->peer->ready_sends, &send->ready_link);
	} else {
		ry_list_remove(&send->ready_link);
		if (!send->in_flight && send->retry == RY_RETRY_NONE) {
			send->retry = RY_RETRY_OWED;
			ry_sender(comm)->owes_retries = true;
			ry_comm_owe(comm, true);
		}
	}
}

void ry_send_use_grant(struct ry_send *send, struct ry_grant *grant)
{
	struct ry_peer *peer = send->request.comm->peer;
	send->grant = grant;
	peer->bulk_sends++;
	ry_send_advance(send);
	ry_chunks_schedule(peer);
}

static struct ry_grant *take_open_grant(struct ry_send_comm *sender, int32_t tag)
{
	struct ry_tagged *match = ry_match_take(&sender->open_grants, tag);
	return match ? RY_OWNER(match, struct ry_grant, match) : NULL;
}

static struct ry_send *send_eager(struct ry_send_comm *sender, const void *data, uint32_t size,
				  int32_t tag)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_engine *engine = comm->engine;
	struct ry_peer *peer = comm->peer;
	struct ry_eager *eager =
		ry_outbox_add(peer, RY_RECORD_EAGER, comm->remote_id, sizeof(*eager) + size);
	if (!eager)
		return NULL;
	eager->tag = tag;
	ry_outbox_vouch(peer);
	ry_credit_add(&sender->spent, tag, size);
	struct ry_grant *grant = take_open_grant(sender, tag);
	ry_history_add(&sender->history, tag, grant);
	if (RY_UNLIKELY(grant))
		ry_send_drop_grant(sender, grant);
	engine->counters.eager_sends++;
	ry_tally_eager_sent(&peer->tally, size);

	struct ry_send *send = ry_pool_take(&engine->sends);
	send->size = size;
	ry_request_begin(comm, &send->request, true);
	if (engine->plan.batch) {
		send->request.batched = engine->batch_grew = true;
		send->request.packet = peer->channel.opened - 1;
	}
	if (RY_LIKELY(size))
		memcpy(eager->payload, data, size);
	return send;
}

RY_APART RY_FLAT static struct ry_send *send_bulk(struct ry_send_comm *sender, const void *data,
						  uint32_t size, int32_t tag,
						  struct ry_region *region)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_ask *ask =
		ry_outbox_add(comm->peer, RY_RECORD_ASK, comm->remote_id, sizeof(*ask));
	if (!ask)
		return NULL;
	ask->tag = tag;
	ask->size = size;
	ask->chunk_size = ry_chunks_size_for(comm->peer, size, sender->unfinished_bytes);
	ry_outbox_vouch(comm->peer);
	struct ry_grant *grant = take_open_grant(sender, tag);

	struct ry_send *send = ry_pool_take(&comm->engine->sends);
	send->size = size;
	send->position = ry_history_add(&sender->history, tag, grant);
	send->chunk_size = ask->chunk_size;
	send->data = data;
	send->region = size ? ry_region_use(region) : NULL;
	send->grant = NULL;
	send->to_do = ry_low_bits(ry_chunk_count(size, ask->chunk_size));
	send->in_doubt = send->in_flight = send->doubted_lanes = send->doubted_epoch = 0;
	send->retry = RY_RETRY_NONE;
	send->notify = !size || !comm->peer->immediate;
	send->confirmed = false;
	ry_list_init(&send->ready_link);
	ry_request_begin(comm, &send->request, false);
	sender->unfinished_bytes += size;
	comm->engine->counters.bulk_sends++;
	ry_tally_send_began(&comm->peer->tally, &send->tally, size, tag);
	if (grant)
		ry_send_use_grant(send, grant);
	return send;
}

/* Until it has polled, a small message would rather wait for credit than for a round trip. */
static struct ry_send *try_send(struct ry_send_comm *sender, const void *data, uint32_t size,
				int32_t tag, struct ry_region *region, bool has_polled)
{
	const struct ry_comm *comm = &sender->comm;
	if (RY_UNLIKELY(comm->fault.kind || comm->peer_closed || comm->requests == RY_MAX_SENDS ||
			!ry_history_has_room(&sender->history)))
		return NULL;
	bool small = RY_UNLIKELY(!size) ||
		     (size <= comm->peer->eager_limit && !ry_region_on_gpu(region));
	if (small && RY_LIKELY(ry_credit_allows(&sender->spent, tag, size)))
		return send_eager(sender, data, size, tag);
	return small && !has_polled ? NULL : send_bulk(sender, data, size, tag, region);
}

static int check_arguments(const struct ry_comm *comm, const void *data, size_t size,
			   const struct ry_region *region)
{
	if (!comm->sends)
		RY_WARN("cannot send on a comm that accept returned.");
	else if (size > RY_MAX_MESSAGE)
		RY_WARN("cannot send %zu bytes in one message: the limit is %d.", size,
			RY_MAX_MESSAGE);
	else
		return ry_region_check(comm, region, data, size);
	return -EDOM;
}

/* NULL if the message cannot go yet, or ever. */
RY_RARE static struct ry_send *poll_and_send(struct ry_comm *comm, const void *data, uint32_t size,
					     int32_t tag, struct ry_region *region)
{
	ry_engine_progress(comm->engine);
	return try_send(ry_sender(comm), data, size, tag, region, true);
}

RY_RARE static int decline(struct ry_comm *comm)
{
	comm->peer->send_declined |= !comm->fault.kind;
	ry_peer_watch(comm->peer);
	if (comm->peer_closed)
		ry_comm_fail_as_closed(comm);
	return comm->fault.kind ? ry_fault_report(comm) : 0;
}

int ry_send(struct ry_comm *comm, const void *data, size_t size, int tag, struct ry_region *region,
	    struct ry_request **out)
{
	struct ry_engine *engine = comm->engine;
	struct ry_send *send = NULL;
	ry_lock(&engine->lock);
	int error = check_arguments(comm, data, size, region);
	if (!error) {
		send = try_send(ry_sender(comm), data, size, tag, region, false);
		if (!send)
			send = poll_and_send(comm, data, size, tag, region);
		if (!send)
			error = decline(comm);
		else if (ry_comm_is_prompt(comm))
			ry_outbox_flush(engine);
	}
	ry_unlock(&engine->lock);
	*out = send ? &send->request : NULL;
	return error;
}

void ry_send_retire(struct ry_request *request, int *sizes)
{
	if (sizes)
		*sizes = (int)RY_OWNER(request, struct ry_send, request)->size;
	ry_pool_give(&request->comm->engine->sends, request);
}

bool ry_send_uses(const struct ry_request *request, const struct ry_region *region)
{
	return RY_OWNER(request, const struct ry_send, request)->region == region;
}

void ry_send_stop(struct ry_send_comm *sender)
{
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link) {
		ry_list_remove(&send->ready_link);
		if (send->grant)
			sender->comm.peer->bulk_sends--;
	}
}

void ry_send_release_buffers(struct ry_send_comm *sender)
{
	struct ry_comm *comm = &sender->comm;
	if (!comm->unfinished)
		return;
	ry_lanes_fence_for_abort(comm->engine, 0, ry_chunks_lanes_of(comm));
	RY_LIST_EACH (send, &comm->unfinished_requests, struct ry_send, request.link)
		ry_region_let_go(&send->region);
}
