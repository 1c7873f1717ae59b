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
	sender->history.read = sender->history.next = RY_FIRST_NUMBER;
	int error = ry_bulk_prepare_sending(sender->comm.peer);
	return error ? error : ry_reserve_all(RESERVATIONS(sender->comm.messages));
}

static void drop_clearance(struct ry_send_comm *sender, struct ry_clearance *clearance)
{
	sender->clearances--;
	ry_pool_give(&sender->comm.messages->clearances, clearance);
}

void ry_send_close(struct ry_send_comm *sender)
{
	struct ry_messages *messages = sender->comm.messages;
	RY_LIST_EACH (clearance, &sender->unused_clearances, struct ry_clearance, match.link)
		drop_clearance(sender, clearance);
	RY_LIST_EACH (clearance, &sender->notices, struct ry_clearance, match.link)
		drop_clearance(sender, clearance);
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link) {
		RY_ASSERT(send->transfer.state == RY_TRANSFER_CANCELLED &&
			  !send->transfer.in_flight);
		if (send->clearance)
			drop_clearance(sender, send->clearance);
	}
	RY_ASSERT(!sender->clearances);
	ry_comm_free_requests(&sender->comm, &messages->sends);
	ry_unreserve_all(RESERVATIONS(messages));
}

static void finish(struct ry_send *send)
{
	struct ry_send_comm *sender = ry_sender(send->request.comm);
	if (send->notify && !send->transfer.confirmed) {
		ry_list_append(&sender->notices, &send->clearance->match.link);
		ry_comm_want_flush(&sender->comm, true);
	} else {
		drop_clearance(sender, send->clearance);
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

/* The receiver refuses a message that is too large as soon as it reads the RTS. */
static void use_clearance(struct ry_send *send, struct ry_clearance *clearance)
{
	send->clearance = clearance;
	if (send->size <= clearance->capacity)
		ry_transfer_start(&send->transfer, &clearance->target);
}

static struct ry_clearance *take_unused_clearance(struct ry_send_comm *sender, int32_t tag)
{
	struct ry_tagged *match = ry_match_take(&sender->unused_clearances, tag);
	return match ? RY_OWNER(match, struct ry_clearance, match) : NULL;
}

static struct ry_request *send_eager(struct ry_send_comm *sender, const void *data, uint32_t size,
				     int32_t tag)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_peer *peer = comm->peer;
	struct ry_eager *eager =
		ry_link_add_record(peer, RY_RECORD_EAGER, comm->remote_id, sizeof(*eager) + size);
	if (!eager)
		return NULL;
	eager->tag = tag;
	ry_link_need_ack(peer);
	ry_credit_add(&sender->spent, tag, size);
	struct ry_clearance *clearance = take_unused_clearance(sender, tag);
	ry_history_add(&sender->history, tag, clearance);
	if (RY_UNLIKELY(clearance))
		drop_clearance(sender, clearance);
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

RY_NOINLINE RY_FLATTEN static struct ry_request *send_bulk(struct ry_send_comm *sender,
							   const void *data, uint32_t size,
							   int32_t tag, struct ry_region *region)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_peer *peer = comm->peer;
	struct ry_rts *rts = ry_link_add_record(peer, RY_RECORD_RTS, comm->remote_id, sizeof(*rts));
	if (!rts)
		return NULL;
	ry_link_need_ack(peer);
	struct ry_clearance *clearance = take_unused_clearance(sender, tag);
	struct ry_send *send = ry_pool_take(&comm->messages->sends);
	send->size = size;
	send->position = ry_history_add(&sender->history, tag, clearance);
	send->region = size ? ry_region_use(region) : NULL;
	send->clearance = NULL;
	send->retry = RY_RETRY_NONE;
	ry_transfer_init(&send->transfer, peer, data, size, region, sender->unfinished_bytes, tag);
	send->notify = !ry_transfer_has_immediates(&send->transfer);
	rts->tag = tag;
	rts->size = size;
	rts->chunk_size = send->transfer.chunk_size;
	ry_request_begin(comm, &send->request, false);
	sender->unfinished_bytes += size;
	if (clearance)
		use_clearance(send, clearance);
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

struct ry_request *ry_send_post(struct ry_comm *comm, const void *data, uint32_t size, int32_t tag,
				struct ry_region *region, bool has_polled)
{
	struct ry_send_comm *sender = ry_sender(comm);
	if (RY_UNLIKELY(comm->fault.kind || comm->peer_close || comm->requests == RY_MAX_SENDS ||
			!ry_history_has_room(&sender->history)))
		return NULL;
	bool small =
		RY_UNLIKELY(!size) || (size <= sender->eager_limit && !ry_region_on_gpu(region));
	if (small && RY_LIKELY(ry_credit_allows(&sender->spent, tag, size)))
		return send_eager(sender, data, size, tag);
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
	if (sizes)
		*sizes = (int)RY_OWNER(request, struct ry_send, request)->size;
	ry_pool_give(&request->comm->messages->sends, request);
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

static struct ry_clearance *new_clearance(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	struct ry_clearance *clearance = ry_pool_take(&sender->comm.messages->clearances);
	sender->clearances++;
	clearance->match.tag = cts->tag;
	clearance->capacity = cts->capacity;
	ry_target_read(&clearance->target, cts);
	return clearance;
}

static struct ry_send *find_uncleared(struct ry_send_comm *sender, uint32_t position)
{
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link)
		if (send->position == position && !send->clearance)
			return send;
	return NULL;
}

static struct ry_send *find_by_slot(struct ry_send_comm *sender, uint32_t slot)
{
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link)
		if (send->clearance && send->clearance->target.slot == slot)
			return send;
	return NULL;
}

static struct ry_clearance *find_clearance(const struct ry_list *list, uint32_t slot)
{
	RY_LIST_EACH (clearance, list, struct ry_clearance, match.link)
		if (clearance->target.slot == slot)
			return clearance;
	return NULL;
}

static bool on_first_cts(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	uint32_t position = cts->position;
	if (cts->record.kind == RY_CTS_AHEAD) {
		if (!ry_history_advance(&sender->history, cts->position))
			return false;
		if (!ry_history_claim(&sender->history, cts->tag, &position)) {
			ry_list_append(&sender->unused_clearances,
				       &new_clearance(sender, cts)->match.link);
			return true;
		}
	}
	struct ry_send *send = find_uncleared(sender, position);
	if (send)
		use_clearance(send, new_clearance(sender, cts));
	/* A CTS sent ahead is not needed if its message went eagerly. */
	return send || cts->record.kind == RY_CTS_AHEAD;
}

/* The receiver has reset a lane, and may have lost the news of chunks that we saw delivered. */
RY_COLD static void on_renewal(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	struct ry_send *send = find_by_slot(sender, cts->slot);
	struct ry_clearance *clearance =
		send ? send->clearance : find_clearance(&sender->unused_clearances, cts->slot);
	if (clearance) {
		ry_target_read(&clearance->target, cts);
	} else if (!find_clearance(&sender->notices, cts->slot)) {
		ry_list_append(&sender->notices, &new_clearance(sender, cts)->match.link);
		ry_comm_want_flush(&sender->comm, true);
	}
	if (!send)
		return;
	send->notify = true;
	if (cts->record.kind == RY_CTS_RETRY && send->retry == RY_RETRY_ASKED) {
		send->retry = RY_RETRY_NONE;
		ry_transfer_repeat(&send->transfer, cts->arrived);
	} else {
		ry_transfer_resume(&send->transfer);
	}
}

RY_NOINLINE RY_FLATTEN static bool on_cts(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	const struct ry_peer *peer = sender->comm.peer;
	unsigned keys = ry_cts_key_count(cts);
	if (sender->clearances == RY_MAX_CLEARANCES ||
	    (keys != 1 && keys != ry_peer_first_lane(peer, ry_rail_count(peer->rail_config))))
		return false;
	if (cts->record.kind < RY_CTS_RENEWAL)
		return on_first_cts(sender, cts);
	on_renewal(sender, cts);
	return true;
}

RY_NOINLINE RY_FLATTEN static bool on_credit(struct ry_send_comm *sender,
					     const struct ry_credit_record *credit)
{
	return ry_history_advance(&sender->history, credit->position) &&
	       ry_credit_refund(&sender->spent, credit->returned);
}

RY_COLD static void on_confirmation(struct ry_send_comm *sender, const struct ry_delivered *record)
{
	struct ry_send *send = find_by_slot(sender, record->slot);
	if (send)
		ry_transfer_confirm(&send->transfer);
}

void ry_send_on_record(struct ry_send_comm *sender, const struct ry_record *record)
{
	const void *body = record;
	bool valid = record->type == RY_RECORD_DELIVERED;
	if (record->type == RY_RECORD_CTS)
		valid = on_cts(sender, body);
	else if (record->type == RY_RECORD_CREDIT)
		valid = on_credit(sender, body);
	else if (valid)
		on_confirmation(sender, body);
	if (!valid)
		ry_comm_reject(&sender->comm, record);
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
	struct ry_comm *comm = &sender->comm;
	RY_LIST_EACH (clearance, &sender->notices, struct ry_clearance, match.link) {
		struct ry_delivered *notice = ry_link_add_record(comm->peer, RY_RECORD_DELIVERED,
								 comm->remote_id, sizeof(*notice));
		if (!notice)
			return false;
		notice->slot = clearance->target.slot;
		ry_link_need_ack(comm->peer);
		ry_list_remove(&clearance->match.link);
		drop_clearance(sender, clearance);
	}
	return !sender->has_retries || comm->state != RY_COMM_OPEN || add_retries(sender);
}
