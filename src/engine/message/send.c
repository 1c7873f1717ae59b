/* The sending end of a comm: eager messages, and bulk ones from their RTS to their delivery. */
#include "base/log.h"
#include "engine/message/private.h"

#include <string.h>

#define RESERVATIONS(messages) \
	(const struct ry_reservation[]){ { &(messages)->sends, RY_MAX_SENDS }, \
					 { &(messages)->clearances, (size_t)RY_MAX_CLEARANCES } }, \
		2

int ry_send_open(struct ry_send_comm *sender)
{
	ry_list_init(&sender->unused_clearances);
	ry_list_init(&sender->notices);
	ry_list_init(&sender->unconfirmed);
	ry_list_init(&sender->unannounced);
	sender->history.read = sender->history.next = RY_FIRST_NUMBER;
	int error = ry_bulk_prepare_sending(sender->comm.peer);
	return error ? error : ry_reserve_all(RESERVATIONS(sender->comm.messages));
}

void ry_send_close(struct ry_send_comm *sender)
{
	struct ry_messages *messages = sender->comm.messages;
	RY_LIST_EACH (clearance, &sender->unused_clearances, struct ry_clearance, match.link)
		ry_clearance_drop(sender, clearance);
	RY_LIST_EACH (clearance, &sender->notices, struct ry_clearance, match.link)
		ry_clearance_drop(sender, clearance);
	RY_LIST_EACH (clearance, &sender->unconfirmed, struct ry_clearance, match.link)
		ry_clearance_drop(sender, clearance);
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link) {
		RY_ASSERT(send->transfer.state == RY_TRANSFER_CANCELLED &&
			  !send->transfer.in_flight);
		if (send->clearance)
			ry_clearance_drop(sender, send->clearance);
	}
	RY_ASSERT(!sender->clearances);
	ry_comm_free_requests(&sender->comm, &messages->sends);
	ry_unreserve_all(RESERVATIONS(messages));
}

static void finish(struct ry_send *send)
{
	struct ry_send_comm *sender = ry_sender(send->request.comm);
	if (send->transfer.confirmed || !(send->notify || send->clearance->direct_size)) {
		ry_clearance_drop(sender, send->clearance);
	} else if (send->notify) {
		ry_list_append(&sender->notices, &send->clearance->match.link);
		ry_comm_want_flush(&sender->comm, true);
	} else {
		ry_list_append(&sender->unconfirmed, &send->clearance->match.link);
	}
	ry_transfer_finish(&send->transfer);
	ry_region_let_go(&send->region);
	sender->unfinished_bytes -= send->size;
	ry_request_finish(&send->request);
}

void ry_send_on_transfer(struct ry_transfer *transfer)
{
	struct ry_send *send = RY_OWNER(transfer, struct ry_send, transfer);
	struct ry_comm *comm = send->request.comm;
	if (RY_LIKELY(transfer->state == RY_TRANSFER_DELIVERED)) {
		finish(send);
	} else if (transfer->state == RY_TRANSFER_CANCELLED) {
		ry_comm_fail_as_closed(comm);
	} else if (transfer->state == RY_TRANSFER_IN_DOUBT && send->retry == RY_RETRY_NONE) {
		send->retry = RY_RETRY_PENDING;
		ry_sender(comm)->has_retries = true;
		ry_comm_want_flush(comm, true);
	}
}

static struct ry_clearance *take_unused_clearance(struct ry_send_comm *sender, int32_t tag)
{
	struct ry_tagged *match = ry_match_take(&sender->unused_clearances, tag, 0);
	return match ? RY_OWNER(match, struct ry_clearance, match) : NULL;
}

/* The receiver refuses a message that is too large as soon as it reads the RTS. */
static void start(struct ry_send *send)
{
	if (send->size <= send->clearance->capacity)
		ry_transfer_start(&send->transfer, &send->clearance->target);
}

static bool start_directly(struct ry_send_comm *sender, struct ry_send *send)
{
	if (send->size > send->clearance->capacity || sender->direct_clearances == RY_MAX_SENDS ||
	    !ry_transfer_can_tell_size(&send->transfer))
		return false;
	sender->direct_clearances++;
	send->clearance->direct_size = send->size;
	ry_transfer_tell_size(&send->transfer);
	ry_transfer_start(&send->transfer, &send->clearance->target);
	return true;
}

void ry_send_clear(struct ry_send *send, struct ry_clearance *clearance)
{
	struct ry_send_comm *sender = ry_sender(send->request.comm);
	send->clearance = clearance;
	send->match.cts = 0;
	if (!ry_list_linked(&send->match.link))
		start(send);
	else if (start_directly(sender, send))
		ry_list_remove(&send->match.link);
	else
		ry_comm_want_flush(&sender->comm, true);
}

/* Adds the RTS of each unannounced send. False if some are left. */
RY_NOINLINE RY_FLATTEN static bool announce(struct ry_send_comm *sender)
{
	struct ry_comm *comm = &sender->comm;
	RY_LIST_EACH (send, &sender->unannounced, struct ry_send, match.link) {
		struct ry_rts *rts = ry_history_has_room(&sender->history)
					     ? ry_link_add_record(comm->peer, RY_RECORD_RTS,
								  comm->remote_id, sizeof(*rts))
					     : NULL;
		if (!rts)
			return false;
		ry_link_need_ack(comm->peer);
		ry_list_remove(&send->match.link);
		sender->gets_cts_ahead = true;
		send->position = ry_history_add(&sender->history, send->match.tag, send->clearance);
		rts->tag = send->match.tag;
		rts->first_cts = send->clearance ? send->clearance->match.cts : sender->next_cts;
		rts->size = send->size;
		rts->chunk_size = send->transfer.chunk_size;
		if (send->clearance)
			start(send);
	}
	return true;
}

static struct ry_request *send_eager(struct ry_send_comm *sender, const void *data, uint32_t size,
				     int32_t tag)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_peer *peer = comm->peer;
	if (RY_UNLIKELY(!ry_history_has_room(&sender->history)))
		return NULL;
	struct ry_eager *eager =
		ry_link_add_record(peer, RY_RECORD_EAGER, comm->remote_id, sizeof(*eager) + size);
	if (!eager)
		return NULL;
	eager->tag = tag;
	eager->first_cts = sender->next_cts;
	ry_link_need_ack(peer);
	ry_credit_add(&sender->spent, tag, size);
	struct ry_clearance *clearance = take_unused_clearance(sender, tag);
	ry_history_add(&sender->history, tag, clearance);
	if (RY_UNLIKELY(clearance)) {
		eager->first_cts = clearance->match.cts;
		ry_clearance_drop(sender, clearance);
	}
	ry_stats_eager_sent(&peer->stats, size);

	struct ry_send *send = ry_pool_take(&comm->messages->sends);
	send->size = size;
	ry_request_begin(comm, &send->request, true);
	if (comm->core->plan.batch) {
		send->request.batched = comm->messages->batch_grew = true;
		send->request.packet = ry_link_last_packet(peer);
	}
	if (RY_LIKELY(size))
		memcpy(eager->payload, data, size);
	return &send->request;
}

/* If the CTS will come unasked, the RTS waits for a packet that leaves anyway, or is spared. */
RY_NOINLINE RY_FLATTEN static struct ry_request *send_bulk(struct ry_send_comm *sender,
							   const void *data, uint32_t size,
							   int32_t tag, struct ry_region *region)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_send *send = ry_pool_take(&comm->messages->sends);
	send->size = size;
	send->match.tag = tag;
	send->region = size ? ry_region_use(region) : NULL;
	send->retry = RY_RETRY_NONE;
	ry_transfer_init(&send->transfer, comm->peer, data, size, region, sender->unfinished_bytes,
			 tag);
	send->notify = !ry_transfer_has_immediates(&send->transfer);
	ry_request_begin(comm, &send->request, false);
	sender->unfinished_bytes += size;
	send->clearance = take_unused_clearance(sender, tag);
	if (send->clearance && start_directly(sender, send)) {
		ry_list_init(&send->match.link);
		return &send->request;
	}
	send->match.cts = send->clearance ? 0 : RY_NO_CTS;
	ry_list_append(&sender->unannounced, &send->match.link);
	sender->amid_bulk = true;
	/* A hub posts no receive before it has the RTS. */
	bool urgent = send->clearance || !sender->gets_cts_ahead || comm->hub;
	if (!urgent || !announce(sender))
		ry_comm_want_flush(comm, urgent);
	return &send->request;
}

int ry_send_check(const struct ry_comm *comm, const void *data, size_t size,
		  const struct ry_region *region)
{
	if (!comm->sends)
		RY_WARN("cannot send on a comm that accept returned.");
	else if (size > RY_MAX_MESSAGE)
		RY_WARN("cannot send %zu bytes in one message: the limit is %d.", size,
			RY_MAX_MESSAGE);
	else
		return ry_comm_check_buffer(comm, region, data, size);
	return -EDOM;
}

/* An eager message must follow the RTS of earlier ones, and stops the CTS records ahead of a comm
 * in host memory. */
RY_NOINLINE RY_FLATTEN static struct ry_request *
send_small_amid_bulk(struct ry_send_comm *sender, const void *data, uint32_t size, int32_t tag,
		     struct ry_region *region, bool has_polled)
{
	const struct ry_tagged *cts = ry_match_find(&sender->unused_clearances, tag, 0);
	if (size && cts && RY_OWNER(cts, struct ry_clearance, match)->prefers_write)
		return send_bulk(sender, data, size, tag, region);
	if ((size && !cts && sender->writes_preferred && !has_polled) || !announce(sender))
		return NULL;
	if (size && !sender->writes_preferred)
		sender->amid_bulk = sender->gets_cts_ahead = false;
	return send_eager(sender, data, size, tag);
}

struct ry_request *ry_send_post(struct ry_comm *comm, const void *data, uint32_t size, int32_t tag,
				struct ry_region *region, bool has_polled)
{
	struct ry_send_comm *sender = ry_sender(comm);
	if (RY_UNLIKELY((comm->fault.kind | comm->peer_close) || comm->requests == RY_MAX_SENDS))
		return NULL;
	bool small = RY_UNLIKELY(!size) ||
		     RY_LIKELY(size <= sender->eager_limit &&
			       (RY_LIKELY(!comm->has_gpu_memory) || !ry_region_on_gpu(region)));
	if (small && RY_LIKELY(ry_credit_allows(&sender->spent, tag, size)))
		return RY_UNLIKELY(sender->amid_bulk)
			       ? send_small_amid_bulk(sender, data, size, tag, region, has_polled)
			       : send_eager(sender, data, size, tag);
	return small && !has_polled ? NULL : send_bulk(sender, data, size, tag, region);
}

RY_COLD int ry_send_decline(struct ry_comm *comm)
{
	if (comm->peer_close)
		ry_comm_fail_as_closed(comm);
	if (!comm->fault.kind)
		ry_link_on_declined_send(comm->peer);
	return ry_comm_error(comm);
}

void ry_send_retire(struct ry_request *request, int *sizes)
{
	struct ry_pool *pool = &request->comm->messages->sends;
	if (sizes)
		*sizes = (int)RY_OWNER(request, struct ry_send, request)->size;
	ry_pool_give(pool, request);
}

void ry_send_release_buffers(struct ry_send_comm *sender)
{
	bool in_flight = false;
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link) {
		in_flight |= send->transfer.in_flight;
		ry_region_let_go(&send->region);
	}
	if (in_flight)
		ry_bulk_revoke_cancelled(sender->comm.messages->bulk);
}

bool ry_send_on_close(struct ry_send_comm *sender, bool orderly)
{
	bool can_finish = sender->comm.handshake == RY_HANDSHAKE_DONE;
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link) {
		ry_transfer_on_target_closed(&send->transfer, orderly);
		if (send->transfer.state == RY_TRANSFER_DELIVERED)
			finish(send);
		else
			can_finish &= send->transfer.state != RY_TRANSFER_NEW &&
				      send->transfer.state != RY_TRANSFER_CANCELLED;
	}
	return can_finish;
}

RY_COLD static bool add_retries(struct ry_send_comm *sender)
{
	struct ry_comm *comm = &sender->comm;
	RY_LIST_EACH (send, &comm->unfinished_requests, struct ry_send, request.link) {
		if (send->retry != RY_RETRY_PENDING)
			continue;
		struct ry_retry *retry = ry_link_add_record(comm->peer, RY_RECORD_RETRY,
							    comm->remote_id, sizeof(*retry));
		if (!retry)
			return false;
		retry->slot = send->clearance->target.slot;
		retry->epoch = send->transfer.doubted_epoch;
		retry->lanes = send->transfer.doubted_lanes;
		send->retry = RY_RETRY_ASKED;
		comm->core->counters->retries++;
	}
	sender->has_retries = false;
	return true;
}

bool ry_send_add_pending(struct ry_send_comm *sender)
{
	if (!ry_clearances_add_notices(sender))
		return false;
	return sender->comm.state != RY_COMM_OPEN ||
	       ((!sender->has_retries || add_retries(sender)) &&
		(ry_list_empty(&sender->unannounced) || announce(sender)));
}
