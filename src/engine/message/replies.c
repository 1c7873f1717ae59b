/* What a receiver tells its sender: where to write (CTS), what has arrived, and what credit for
 * eager messages it has again. */
#include "engine/message/private.h"

#include <string.h>

/* Credit and positions go back with other traffic once there is this much, and alone at 4 times. */
#define WORTH_TELLING 32
#define MUST_TELL (4 * WORTH_TELLING)
_Static_assert(!(WORTH_TELLING & (WORTH_TELLING - 1)), "see untold");

static bool has_cts(const struct ry_buffer *buffer)
{
	return buffer->slot.id || ry_list_linked(&buffer->cts_link);
}

void ry_cts_send(struct ry_buffer *buffer)
{
	struct ry_receive_comm *receiver = ry_receiver_of(buffer);
	if (!buffer->slot.id)
		buffer->retry_asked = false;
	ry_list_append_once(&receiver->pending_cts, &buffer->cts_link);
	ry_comm_want_flush(&receiver->comm, true);
}

/* Whether the sender knows of more empty buffers than it has yet to be told of. */
static bool sender_is_supplied(const struct ry_receive_comm *receiver)
{
	int surplus = 0;
	RY_LIST_EACH (buffer, &receiver->unmatched, struct ry_buffer, match.link)
		surplus += buffer->slot.id ? 1 : -1;
	return surplus > 0;
}

/* Where a packet costs both ends a system call, CTS records gather while the sender has work. */
RY_NOINLINE static void send_or_hold(struct ry_receive_comm *receiver)
{
	bool holds = sender_is_supplied(receiver);
	if (holds)
		ry_list_append_once(&receiver->comm.messages->holding_cts, &receiver->holding_link);
	else
		ry_list_remove(&receiver->holding_link);
	ry_comm_want_flush(&receiver->comm, !holds);
}

void ry_messages_release_cts(struct ry_messages *messages)
{
	RY_LIST_EACH (receiver, &messages->holding_cts, struct ry_receive_comm, holding_link) {
		ry_list_remove(&receiver->holding_link);
		if (!ry_list_empty(&receiver->pending_cts))
			ry_comm_want_flush(&receiver->comm, true);
	}
}

/* The sender pairs these with its messages by counting, so they go in posting order with
 * no gaps. */
void ry_cts_send_ahead(struct ry_receive_comm *receiver)
{
	struct ry_comm *comm = &receiver->comm;
	if (comm->fault.kind || !ry_bulk_has_spare_slots(comm->messages->bulk))
		return;
	struct ry_list *list = &receiver->unmatched, *link = list->prev;
	while (link != list && !has_cts(RY_OWNER(link, struct ry_buffer, match.link)))
		link = link->prev;
	if (link->next == list)
		return;
	for (link = link->next; link != list; link = link->next) {
		struct ry_buffer *buffer = RY_OWNER(link, struct ry_buffer, match.link);
		buffer->retry_asked = false;
		ry_list_append(&receiver->pending_cts, &buffer->cts_link);
	}
	if (comm->core->plan.batch)
		send_or_hold(receiver);
	else
		ry_comm_want_flush(comm, true);
}

void ry_cts_review_held(struct ry_receive_comm *receiver)
{
	if (ry_list_linked(&receiver->holding_link) && !ry_list_empty(&receiver->pending_cts))
		send_or_hold(receiver);
}

void ry_cts_renew(struct ry_receive_comm *receiver)
{
	if (receiver->comm.fault.kind)
		return;
	RY_LIST_EACH (receive, &receiver->comm.unfinished_requests, struct ry_receive, request.link)
		RY_EACH_BUFFER (buffer, receive)
			if (buffer->slot.id)
				ry_cts_send(buffer);
}

/* An honest sender has one doubt per send, so the array has room. */
RY_COLD static void confirm(struct ry_receive_comm *receiver, uint32_t slot)
{
	if (receiver->confirmation_count < RY_MAX_SENDS)
		receiver->confirmations[receiver->confirmation_count++] = slot;
	ry_comm_want_flush(&receiver->comm, true);
}

void ry_cts_withdraw(struct ry_buffer *buffer)
{
	ry_list_remove(&buffer->cts_link);
	if (!buffer->slot.id)
		return;
	if (buffer->retry_asked && !ry_receiver_of(buffer)->comm.fault.kind)
		confirm(ry_receiver_of(buffer), buffer->slot.id);
	ry_slot_close(&buffer->slot);
}

void ry_buffer_finish(struct ry_buffer *buffer)
{
	if (has_cts(buffer))
		ry_cts_withdraw(buffer);
	struct ry_receive *receive = buffer->receive;
	buffer->state = RY_BUFFER_LOCAL;
	ry_region_let_go(&buffer->region);
	if (RY_LIKELY(!--receive->unfilled))
		ry_request_finish(&receive->request);
}

struct ry_buffer *ry_buffer_in_slot(struct ry_receive_comm *receiver, uint32_t slot)
{
	struct ry_slot *found = ry_slot_find(receiver->comm.messages->bulk, slot);
	if (!found)
		return NULL;
	struct ry_buffer *buffer = RY_OWNER(found, struct ry_buffer, slot);
	return ry_receiver_of(buffer) == receiver ? buffer : NULL;
}

RY_COLD void ry_replies_on_retry(struct ry_receive_comm *receiver, const struct ry_retry *retry)
{
	struct ry_buffer *buffer = ry_buffer_in_slot(receiver, retry->slot);
	if (!buffer) {
		confirm(receiver, retry->slot);
		return;
	}
	buffer->retry_asked = true;
	ry_cts_send(buffer);
	ry_bulk_end_writes(receiver->comm.messages->bulk, retry->lanes, retry->epoch);
}

/* Reaches a power of two when the greater of the two does. */
static unsigned untold(const struct ry_receive_comm *receiver)
{
	return receiver->returnable.total | (receiver->read - receiver->told_read);
}

void ry_replies_tell_credit(struct ry_receive_comm *receiver)
{
	unsigned count = untold(receiver);
	if (RY_UNLIKELY(count >= WORTH_TELLING) &&
	    (count >= MUST_TELL || !ry_list_linked(&receiver->comm.pending_link)))
		ry_comm_want_flush(&receiver->comm, count >= MUST_TELL);
}

void ry_replies_return_credit(struct ry_receive_comm *receiver, int32_t tag, uint32_t size)
{
	ry_credit_add(&receiver->returnable, tag, size);
	ry_replies_tell_credit(receiver);
}

static enum ry_cts_kind kind_of_cts(const struct ry_buffer *buffer)
{
	if (buffer->slot.id)
		return buffer->retry_asked ? RY_CTS_RETRY : RY_CTS_RENEWAL;
	return buffer->state == RY_BUFFER_UNMATCHED ? RY_CTS_AHEAD : RY_CTS_ANSWER;
}

static bool add_cts(struct ry_receive_comm *receiver, struct ry_buffer *buffer)
{
	struct ry_comm *comm = &receiver->comm;
	if (!ry_slot_is_ready(comm->messages->bulk, &buffer->slot, buffer->retry_asked))
		return false;
	size_t keys = ry_slot_key_count(buffer->region);
	struct ry_cts *cts = ry_link_add_record(comm->peer, RY_RECORD_CTS, comm->remote_id,
						sizeof(*cts) + keys * sizeof(cts->keys[0]));
	if (!cts)
		return false;
	cts->record.kind = kind_of_cts(buffer);
	buffer->retry_asked = false;
	cts->tag = buffer->match.tag;
	cts->capacity = buffer->capacity;
	ry_slot_describe(&buffer->slot, comm->peer, buffer->region, buffer->data, cts);
	if (cts->record.kind == RY_CTS_AHEAD) {
		buffer->position = receiver->told_read = receiver->read;
		buffer->match.cts = receiver->next_cts++;
		cts->oldest_open = RY_OWNER(receiver->unmatched.next, struct ry_tagged, link)->cts;
		if (comm->has_gpu_memory && ry_region_on_gpu(buffer->region) &&
		    ry_bulk_has_immediates(comm->peer))
			cts->record.flags = RY_CTS_PREFERS_WRITE;
	}
	cts->position = buffer->position;
	return true;
}

static bool add_confirmations(struct ry_receive_comm *receiver)
{
	struct ry_comm *comm = &receiver->comm;
	while (receiver->confirmation_count) {
		struct ry_delivered *confirmation = ry_link_add_record(
			comm->peer, RY_RECORD_DELIVERED, comm->remote_id, sizeof(*confirmation));
		if (!confirmation)
			return false;
		confirmation->slot = receiver->confirmations[--receiver->confirmation_count];
		confirmation->size = confirmation->cts = 0;
		ry_link_need_ack(comm->peer);
	}
	return true;
}

static bool add_credit(struct ry_receive_comm *receiver)
{
	struct ry_comm *comm = &receiver->comm;
	struct ry_credit_record *credit =
		ry_link_add_record(comm->peer, RY_RECORD_CREDIT, comm->remote_id, sizeof(*credit));
	if (!credit)
		return false;
	credit->position = receiver->told_read = receiver->read;
	memcpy(credit->returned, receiver->returnable.by_class, sizeof(credit->returned));
	receiver->returnable = (struct ry_credit){ 0 };
	return true;
}

bool ry_replies_add_pending(struct ry_receive_comm *receiver)
{
	if (!add_confirmations(receiver))
		return false;
	/* One for a retry may wait seconds for a lane to close, and is not counted in the order. */
	RY_LIST_EACH (buffer, &receiver->pending_cts, struct ry_buffer, cts_link) {
		if (add_cts(receiver, buffer))
			ry_list_remove(&buffer->cts_link);
		else if (!buffer->retry_asked)
			break;
	}
	return (untold(receiver) < WORTH_TELLING || add_credit(receiver)) &&
	       ry_list_empty(&receiver->pending_cts);
}
