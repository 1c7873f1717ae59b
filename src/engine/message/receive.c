/* The receiving end of a comm: matches posted buffers with messages, and finishes them. */
#include "base/log.h"
#include "engine/message/private.h"

#include <string.h>

#define RESERVATIONS(messages) \
	(const struct ry_reservation[]){ { &(messages)->receives, RY_MAX_RECEIVES }, \
					 { &(messages)->unexpected, RY_MAX_UNEXPECTED }, \
					 { &(messages)->blocks, RY_CREDIT_PER_COMM } }, \
		3

int ry_receive_open(struct ry_receive_comm *receiver)
{
	ry_list_init(&receiver->unmatched);
	ry_list_init(&receiver->unexpected);
	ry_list_init(&receiver->pending_cts);
	ry_list_init(&receiver->holding_link);
	ry_list_init(&receiver->gpu_reads);
	receiver->read = receiver->told_read = RY_FIRST_NUMBER;
	receiver->flushed_gpu = -1;
	return ry_reserve_all(RESERVATIONS(receiver->comm.messages));
}

void ry_receive_close(struct ry_receive_comm *receiver)
{
	struct ry_messages *messages = receiver->comm.messages;
	RY_LIST_EACH (message, &receiver->unexpected, struct ry_unexpected, match.link)
		ry_unexpected_free(receiver, message);
	ry_list_unlink(&receiver->holding_link);
	ry_comm_free_requests(&receiver->comm, &messages->receives);
	ry_gpu_reads_close(receiver);
	ry_unreserve_all(RESERVATIONS(messages));
}

static bool match(struct ry_receive_comm *receiver, struct ry_buffer *buffer,
		  const struct ry_envelope *envelope)
{
	if (envelope->size > buffer->capacity) {
		ry_comm_fail(&receiver->comm,
			     (struct ry_fault){
				     .kind = RY_FAULT_OVERSIZE,
				     .details = { envelope->size, buffer->capacity, envelope->tag },
			     });
		return false;
	}
	buffer->state = envelope->chunk_size ? RY_BUFFER_AWAITING_CHUNKS : RY_BUFFER_LOCAL;
	buffer->size = envelope->size;
	return true;
}

/* For a message that had no RTS. */
static bool match_direct(struct ry_receive_comm *receiver, struct ry_buffer *buffer, uint64_t size)
{
	struct ry_envelope envelope = { .tag = buffer->match.tag,
					.size = ry_min(size, UINT32_MAX),
					.chunk_size = RY_CHUNK_ALIGNMENT };
	ry_list_unlink(&buffer->match.link);
	if (!size) /* No such message is empty, and NCCL would not flush one. */
		ry_comm_reject(&receiver->comm, &(struct ry_record){ .type = RY_RECORD_DELIVERED });
	return size && match(receiver, buffer, &envelope);
}

static void count_received(struct ry_buffer *buffer)
{
	ry_stats_bulk_received(&ry_receiver_of(buffer)->comm.peer->stats, &buffer->slot.stats,
			       buffer->slot.arrived, buffer->size, buffer->match.tag);
}

void ry_receive_on_slot_full(struct ry_slot *slot)
{
	struct ry_buffer *buffer = RY_OWNER(slot, struct ry_buffer, slot);
	struct ry_receive_comm *receiver = ry_receiver_of(buffer);
	if (receiver->comm.fault.kind ||
	    (buffer->state == RY_BUFFER_UNMATCHED &&
	     !match_direct(receiver, buffer, ry_slot_written_size(slot))))
		return;
	count_received(buffer);
	receiver->unflushed_rails |= slot->rails;
	ry_buffer_finish(buffer);
	ry_cts_review_held(receiver);
}

/* On the sender's word, and so without knowing the rails. */
static void take_as_delivered(struct ry_buffer *buffer)
{
	struct ry_receive_comm *receiver = ry_receiver_of(buffer);
	count_received(buffer);
	receiver->unflushed_rails = UINT8_MAX;
	/* NCCL was told that a completion follows its data into the GPU, and a notice does not. */
	if (receiver->reads_gpu && receiver->comm.core->plan.immediate && buffer->size &&
	    ry_region_on_gpu(buffer->region)) {
		ry_cts_withdraw(buffer);
		buffer->state = RY_BUFFER_LOCAL;
		ry_gpu_flush_buffer(buffer, UINT8_MAX);
	} else {
		ry_buffer_finish(buffer);
	}
	ry_cts_review_held(receiver);
}

static void await_chunks(struct ry_buffer *buffer, const struct ry_envelope *envelope)
{
	buffer->position = envelope->position;
	if (ry_slot_expect(&buffer->slot, envelope->size, envelope->chunk_size))
		ry_receive_on_slot_full(&buffer->slot);
	else if (!buffer->slot.id)
		ry_cts_send(buffer);
}

static bool cpu_can_fill(const struct ry_receive_comm *receiver, const struct ry_buffer *buffer)
{
	return RY_LIKELY(!receiver->comm.has_gpu_memory) || !buffer->size ||
	       !ry_region_on_gpu(buffer->region);
}

static void finish_eager(struct ry_receive_comm *receiver, struct ry_buffer *buffer,
			 const struct ry_envelope *envelope)
{
	ry_replies_return_credit(receiver, envelope->tag, envelope->size);
	ry_buffer_finish(buffer);
}

/* With a buffer, that is on the GPU. */
static void keep(struct ry_receive_comm *receiver, struct ry_buffer *buffer,
		 const struct ry_record *record, struct ry_envelope envelope,
		 const uint8_t *payload)
{
	struct ry_unexpected *message = ry_unexpected_keep(receiver, &envelope, payload);
	if (!message)
		ry_comm_reject(&receiver->comm, record);
	else if (buffer)
		ry_gpu_copy_eager(buffer, message);
	else
		ry_list_append(&receiver->unexpected, &message->match.link);
	ry_comm_has_news(&receiver->comm);
}

static void on_message(struct ry_receive_comm *receiver, const struct ry_record *record,
		       const struct ry_envelope *envelope, uint64_t first_cts,
		       const uint8_t *payload)
{
	struct ry_tagged *posted = ry_match_take(&receiver->unmatched, envelope->tag, first_cts);
	struct ry_buffer *buffer = posted ? RY_OWNER(posted, struct ry_buffer, match) : NULL;
	if (buffer && !match(receiver, buffer, envelope))
		return;
	if (buffer && payload && cpu_can_fill(receiver, buffer)) {
		/* The lock keeps the buffer ours, and with the call last no register is saved. */
		finish_eager(receiver, buffer, envelope);
		if (RY_LIKELY(envelope->size))
			memcpy(buffer->data, payload, envelope->size);
		return;
	}
	if (buffer && !payload)
		await_chunks(buffer, envelope);
	else
		keep(receiver, buffer, record, *envelope, payload);
	ry_replies_tell_credit(receiver);
}

static void on_eager(struct ry_receive_comm *receiver, const struct ry_eager *eager)
{
	struct ry_envelope envelope = { eager->tag, eager->record.length - sizeof(*eager),
					receiver->read++, 0 };
	if (envelope.size > receiver->comm.core->plan.eager_accepted) {
		ry_comm_reject(&receiver->comm, &eager->record);
		return;
	}
	ry_stats_eager_received(&receiver->comm.peer->stats, envelope.size);
	/* NCCL pads bulk traffic with empty messages. */
	if (envelope.size)
		receiver->carrying_bulk = receiver->comm.has_gpu_memory;
	on_message(receiver, &eager->record, &envelope, eager->first_cts, eager->payload);
}

static void on_rts(struct ry_receive_comm *receiver, const struct ry_rts *rts)
{
	struct ry_envelope envelope = { rts->tag, rts->size, receiver->read++, rts->chunk_size };
	receiver->carrying_bulk = true;
	on_message(receiver, &rts->record, &envelope, rts->first_cts, NULL);
	ry_cts_send_ahead(receiver);
}

RY_NOINLINE static void on_notice(struct ry_receive_comm *receiver,
				  const struct ry_delivered *notice)
{
	struct ry_buffer *buffer = ry_buffer_in_slot(receiver, notice->slot);
	if (buffer && (buffer->state != RY_BUFFER_UNMATCHED ||
		       (notice->size && notice->cts == (uint32_t)buffer->match.cts &&
			match_direct(receiver, buffer, notice->size))))
		take_as_delivered(buffer);
}

void ry_receive_on_record(struct ry_receive_comm *receiver, const struct ry_record *record)
{
	const void *body = record;
	if (record->type == RY_RECORD_EAGER)
		on_eager(receiver, body);
	else if (record->type == RY_RECORD_RTS)
		on_rts(receiver, body);
	else if (record->type == RY_RECORD_DELIVERED)
		on_notice(receiver, body);
	else if (record->type == RY_RECORD_RETRY)
		ry_replies_on_retry(receiver, body);
	else
		ry_comm_reject(&receiver->comm, record);
}

RY_NOINLINE RY_FLATTEN static void take_unexpected(struct ry_receive_comm *receiver,
						   struct ry_buffer *buffer,
						   struct ry_unexpected *message)
{
	if (match(receiver, buffer, &message->envelope)) {
		if (message->envelope.chunk_size) {
			await_chunks(buffer, &message->envelope);
		} else if (cpu_can_fill(receiver, buffer)) {
			ry_unexpected_copy(message, buffer->data);
			finish_eager(receiver, buffer, &message->envelope);
		} else {
			ry_gpu_copy_eager(buffer, message);
			return;
		}
	}
	ry_unexpected_free(receiver, message);
}

static void post_buffer(struct ry_receive_comm *receiver, struct ry_buffer *buffer)
{
	struct ry_tagged *early = ry_match_take(&receiver->unexpected, buffer->match.tag, 0);
	if (early)
		take_unexpected(receiver, buffer, RY_OWNER(early, struct ry_unexpected, match));
	else
		ry_list_append(&receiver->unmatched, &buffer->match.link);
}

static bool needs_peer(struct ry_receive *receive)
{
	RY_EACH_BUFFER (buffer, receive)
		if (buffer->state != RY_BUFFER_LOCAL)
			return true;
	return false;
}

int ry_receive_check(const struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
		     void *const *regions)
{
	if (comm->sends) {
		RY_WARN("cannot receive on a comm that connect returned.");
		return -EDOM;
	}
	if (count < 1 || count > RY_MAX_GROUP) {
		RY_WARN("cannot receive a group of %d messages: it must have 1 to %d.", count,
			RY_MAX_GROUP);
		return -EDOM;
	}
	int error = 0;
	for (int i = 0; i < count && !error; i++)
		error = ry_comm_check_buffer(comm, regions ? regions[i] : NULL, data[i], sizes[i]);
	return error;
}

struct ry_request *ry_receive_post(struct ry_comm *comm, int count, void *const *data,
				   const size_t *sizes, const int *tags, void *const *regions)
{
	struct ry_receive_comm *receiver = ry_receiver(comm);
	if (comm->fault.kind || comm->requests - receiver->flushes == RY_MAX_RECEIVES)
		return NULL;
	struct ry_receive *receive = ry_pool_take(&comm->messages->receives);
	receive->count = receive->unfilled = count;
	receive->is_flush = false;
	ry_request_begin(comm, &receive->request, false);
	for (int i = 0; i < count; i++) {
		struct ry_buffer *buffer = &receive->buffers[i];
		size_t size = sizes[i];
		buffer->match.tag = tags[i];
		buffer->match.cts = RY_NO_CTS;
		buffer->receive = receive;
		buffer->data = data[i];
		buffer->region = RY_LIKELY(size) ? ry_region_use(regions[i]) : NULL;
		buffer->capacity = ry_min(size, RY_MAX_MESSAGE);
		buffer->state = RY_BUFFER_UNMATCHED;
		ry_list_init(&buffer->cts_link);
		ry_slot_init(&buffer->slot);
		if (!i || !comm->fault.kind)
			post_buffer(receiver, buffer);
	}
	if (RY_UNLIKELY(comm->peer_close) && needs_peer(receive))
		ry_comm_fail_as_closed(comm);
	else if (receiver->carrying_bulk)
		ry_cts_send_ahead(receiver);
	return &receive->request;
}

void ry_receive_retire(struct ry_request *request, int *sizes)
{
	const struct ry_receive *receive = RY_OWNER(request, struct ry_receive, request);
	struct ry_pool *pool = &request->comm->messages->receives;
	if (RY_UNLIKELY(receive->is_flush)) {
		ry_receiver(request->comm)->flushes--;
	} else if (RY_LIKELY(sizes)) {
		sizes[0] = (int)receive->buffers[0].size;
		for (size_t i = receive->count; --i;)
			sizes[i] = (int)receive->buffers[i].size;
	}
	ry_pool_give(pool, request);
}

void ry_receive_release_buffers(struct ry_receive_comm *receiver)
{
	ry_gpu_reads_cancel(receiver);
	RY_LIST_EACH (receive, &receiver->comm.unfinished_requests, struct ry_receive,
		      request.link) {
		RY_EACH_BUFFER (buffer, receive) {
			if (buffer->slot.id)
				ry_slot_revoke(&buffer->slot);
			ry_cts_withdraw(buffer);
			ry_region_let_go(&buffer->region);
		}
	}
}

bool ry_receive_on_close(struct ry_receive_comm *receiver, bool orderly)
{
	bool can_finish = true;
	RY_LIST_EACH (receive, &receiver->comm.unfinished_requests, struct ry_receive,
		      request.link) {
		RY_EACH_BUFFER (buffer, receive) {
			if (orderly && buffer->slot.id &&
			    buffer->state == RY_BUFFER_AWAITING_CHUNKS)
				take_as_delivered(buffer);
			else if (orderly)
				ry_cts_withdraw(buffer);
		}
		can_finish &= !needs_peer(receive);
	}
	return can_finish;
}
