/* A comm from its making to its freeing, and the records that open and close it. */
#include "engine/message/private.h"
#include "stats/snapshot.h"

#include <stdlib.h>

int ry_comm_new(struct ry_messages *messages, struct ry_peer *peer, bool sends, const void *owner,
		struct ry_comm **out)
{
	struct ry_comm *comm =
		ry_allocate(sends ? sizeof(struct ry_send_comm) : sizeof(struct ry_receive_comm));
	if (!comm)
		return -ENOMEM;
	comm->core = messages->core;
	comm->messages = messages;
	comm->peer = peer;
	comm->sends = sends;
	comm->region_uses = sends ? RY_SEND_FROM_HOST : RY_RECEIVE_IN_HOST;
	comm->owner = owner;
	ry_list_init(&comm->unfinished_requests);
	ry_list_init(&comm->finished_requests);
	ry_list_init(&comm->pending_link);
	ry_list_init(&comm->untold_link);
	ry_list_init(&comm->registrations);
	comm->id = ry_table_add(&messages->comms, comm);
	int error = -EMLINK;
	if (comm->id)
		error = sends ? ry_send_open(ry_sender(comm)) : ry_receive_open(ry_receiver(comm));
	if (error) {
		if (comm->id)
			ry_table_remove(&messages->comms, comm->id);
		free(comm);
		return error;
	}
	ry_list_append(&peer->message->comms, &comm->peer_link);
	ry_list_append(&messages->user_comms, &comm->user_link);
	messages->handles++;
	messages->aborted = messages->abort_is_reported = false;
	messages->shared |= messages->last_owner && messages->last_owner != owner;
	messages->last_owner = owner;
	ry_link_count_users(peer, 1);
	ry_comm_want_flush(comm, true);
	ry_stats_comm(&peer->stats, comm->id, sends, true);
	*out = comm;
	return 0;
}

RY_COLD void ry_comm_free(struct ry_comm *comm)
{
	RY_ASSERT(!ry_comm_has_user(comm) && ry_list_empty(&comm->registrations));
	if (comm->sends)
		ry_send_close(ry_sender(comm));
	else
		ry_receive_close(ry_receiver(comm));
	ry_table_remove(&comm->messages->comms, comm->id);
	ry_list_remove(&comm->pending_link);
	ry_list_remove(&comm->peer_link);
	free(comm);
}

/* The process may end before a tick has seen that its long wait ended well. A try looks at all
 * peers, so comms that close together share one. */
RY_COLD static void withdraw_snapshot(const struct ry_comm *comm)
{
	struct ry_peer_stats *peer = &comm->peer->stats;
	uint64_t now = ry_stats_clock(peer->stats);
	ry_peer_stats_tick(peer, peer->counters->presence, peer->counters->pending, 0);
	if (now - comm->messages->withdrawal_tried_at < 10 * RY_MS)
		return;
	comm->messages->withdrawal_tried_at = now;
	if (!ry_messages_have_waits(comm->messages) && ry_snapshot_withdraw(peer->stats, true))
		comm->messages->long_wait_at = 0;
}

void ry_comm_hang_up(struct ry_comm *comm, enum ry_fault_kind reason)
{
	if (comm->messages->long_wait_at && !comm->unfinished)
		withdraw_snapshot(comm);
	ry_comm_report_end(comm);
	comm->messages->aborted |= comm->unfinished && reason == RY_FAULT_ABORTED;
	if (!comm->unfinished && !comm->fault.kind)
		ry_comm_begin_closing(comm, RY_CLOSE_ORDERLY);
	ry_comm_fail(comm, (struct ry_fault){ .kind = reason });
	ry_list_remove(&comm->untold_link);
	if (comm->sends)
		ry_send_release_buffers(ry_sender(comm));
	else
		ry_receive_release_buffers(ry_receiver(comm));
}

RY_COLD void ry_comm_on_close(struct ry_comm *comm, unsigned kind)
{
	static const enum ry_fault_kind faults[RY_CLOSE_KINDS] = {
		[RY_CLOSE_ORDERLY] = RY_FAULT_PEER_CLOSED,
		[RY_CLOSE_ABORTED] = RY_FAULT_PEER_ABORTED,
		[RY_CLOSE_OVERSIZE] = RY_FAULT_PEER_OVERSIZE,
		[RY_CLOSE_NO_LISTENER] = RY_FAULT_NO_LISTENER,
		[RY_CLOSE_NO_ROOM] = RY_FAULT_PEER_FULL,
		[RY_CLOSE_CONFLICT] = RY_FAULT_CONFLICT,
	};
	comm->peer_close = kind < RY_CLOSE_KINDS ? faults[kind] : RY_FAULT_PEER_ABORTED;
	if (comm->sends && comm->handshake != RY_HANDSHAKE_DONE)
		comm->handshake = RY_HANDSHAKE_REFUSED;
	ry_comm_stop_watching(comm);
	if (!ry_comm_has_user(comm))
		ry_comm_want_flush(comm, true);
	if (comm->fault.kind)
		return;
	bool orderly = kind == RY_CLOSE_ORDERLY;
	bool can_finish = comm->sends ? ry_send_on_close(ry_sender(comm), orderly)
				      : ry_receive_on_close(ry_receiver(comm), orderly);
	if (!can_finish)
		ry_comm_fail_as_closed(comm);
}

void ry_messages_on_goodbye(struct ry_peer *peer)
{
	RY_LIST_EACH (comm, &peer->message->comms, struct ry_comm, peer_link)
		if (!comm->peer_close)
			ry_comm_on_close(comm, RY_CLOSE_ABORTED);
}

bool ry_add_close_record(struct ry_peer *peer, uint32_t remote_id, enum ry_close_kind kind)
{
	struct ry_record *record =
		ry_link_add_record(peer, RY_RECORD_CLOSE, remote_id, sizeof(*record));
	if (record)
		record->kind = kind;
	return record;
}

RY_COLD static bool add_greeting(struct ry_comm *comm)
{
	if (comm->sends) {
		struct ry_connect *request =
			ry_link_add_record(comm->peer, RY_RECORD_CONNECT, 0, sizeof(*request));
		if (!request)
			return false;
		request->send_comm = comm->id;
		request->listener = ry_sender(comm)->by_listener.key;
		comm->handshake = RY_HANDSHAKE_SENT;
		return true;
	}
	struct ry_accept *accept =
		ry_link_add_record(comm->peer, RY_RECORD_ACCEPT, comm->remote_id, sizeof(*accept));
	if (!accept)
		return false;
	accept->receive_comm = comm->id;
	/* accept() may return before this has left. */
	ry_link_need_ack(comm->peer);
	comm->handshake = RY_HANDSHAKE_DONE;
	return true;
}

RY_COLD static bool add_close(struct ry_comm *comm)
{
	/* Before the accept there is no id to address, so the close waits for that. */
	if (comm->state == RY_COMM_CLOSED || comm->handshake != RY_HANDSHAKE_DONE)
		return true;
	/* An abort does not imply the notices, and their sends were reported done. */
	if ((comm->sends && !ry_send_add_pending(ry_sender(comm))) ||
	    !ry_add_close_record(comm->peer, comm->remote_id, comm->close_kind))
		return false;
	comm->state = RY_COMM_CLOSED;
	if (comm->close_needs_ack)
		ry_link_need_ack(comm->peer);
	/* A sender whose last completions were lost learns from this that its sends are done. */
	if (!comm->sends && comm->close_kind == RY_CLOSE_ORDERLY &&
	    (ry_bulk_has_fresh_arrivals(comm->messages->bulk) ||
	     ry_receiver(comm)->confirmation_count))
		ry_link_need_ack(comm->peer);
	return true;
}

static bool add_records(struct ry_comm *comm)
{
	if (comm->peer_close)
		return true;
	if (comm->handshake == RY_HANDSHAKE_PENDING && !add_greeting(comm))
		return false;
	if (comm->state != RY_COMM_OPEN)
		return add_close(comm);
	return comm->sends ? ry_send_add_pending(ry_sender(comm))
			   : ry_replies_add_pending(ry_receiver(comm));
}

RY_NOINLINE RY_FLATTEN static bool add_pending(struct ry_list *pending)
{
	RY_LIST_EACH (comm, pending, struct ry_comm, pending_link) {
		if (!add_records(comm))
			continue;
		ry_list_remove(&comm->pending_link);
		if (!ry_comm_has_user(comm) && comm->handshake != RY_HANDSHAKE_SENT)
			ry_comm_free(comm);
	}
	return ry_list_empty(pending);
}

bool ry_messages_add_pending(struct ry_peer *peer)
{
	return ry_list_empty(&peer->message->pending) || add_pending(&peer->message->pending);
}

void ry_request_retire(struct ry_request *request, int *sizes)
{
	struct ry_comm *comm = request->comm;
	ry_list_unlink(&request->link);
	comm->requests--;
	if (comm->sends)
		ry_send_retire(request, sizes);
	else
		ry_receive_retire(request, sizes);
}
