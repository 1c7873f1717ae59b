#include "engine/receive.h"

#include "base/log.h"
#include "engine/fence.h"
#include "engine/fetch.h"
#include "engine/outbox.h"
#include "engine/parking.h"
#include "engine/region.h"

#include <errno.h>
#include <string.h>

/* Credit and positions go back with other traffic once there is this much, and alone at 4 times. */
#define WORTH_TELLING 32
#define MUST_TELL (4 * WORTH_TELLING)

#define PROMISES(engine) \
	(const struct ry_promise[]){ { &(engine)->receives, RY_MAX_RECEIVES }, \
				     { &(engine)->parked, RY_MAX_PARKED }, \
				     { &(engine)->blocks, RY_CREDIT_PER_COMM } }, \
		3

int ry_receive_open(struct ry_receive_comm *receiver)
{
	ry_list_init(&receiver->unmatched);
	ry_list_init(&receiver->parked);
	ry_list_init(&receiver->owed_grants);
	receiver->read = receiver->told_read = RY_FIRST_NUMBER;
	return ry_promise_all(PROMISES(receiver->comm.engine));
}

void ry_receive_close(struct ry_receive_comm *receiver)
{
	struct ry_engine *engine = receiver->comm.engine;
	RY_LIST_EACH (parked, &receiver->parked, struct ry_parked, match.link)
		ry_parked_free(receiver, parked);
	ry_fetches_close(receiver);
	ry_comm_free_requests(&receiver->comm, &engine->receives);
	ry_unpromise_all(PROMISES(engine));
}

void ry_buffer_finish(struct ry_buffer *buffer)
{
	if (buffer->slot || ry_list_linked(&buffer->grant_link))
		ry_grants_withdraw(buffer);
	buffer->state = RY_BUFFER_LOCAL;
	ry_region_let_go(&buffer->region);
	if (!--buffer->receive->unfilled)
		ry_request_finish(&buffer->receive->request);
}

static unsigned untold(const struct ry_receive_comm *receiver)
{
	return ry_max(receiver->returnable.total, receiver->read - receiver->told_read);
}

static void owe_credit(struct ry_receive_comm *receiver)
{
	if (untold(receiver) >= WORTH_TELLING)
		ry_comm_owe(&receiver->comm, untold(receiver) >= MUST_TELL);
}

void ry_receive_return_credit(struct ry_receive_comm *receiver, int32_t tag, uint32_t size)
{
	ry_credit_add(&receiver->returnable, tag, size);
	owe_credit(receiver);
}

static bool match(struct ry_receive_comm *receiver, struct ry_buffer *buffer,
		  const struct ry_message *message)
{
	if (message->size > buffer->capacity) {
		ry_comm_fail(&receiver->comm,
			     (struct ry_fault){
				     .kind = RY_FAULT_OVERSIZE,
				     .details = { message->size, buffer->capacity, message->tag },
			     });
		return false;
	}
	buffer->state = message->chunk_size ? RY_BUFFER_AWAITING_CHUNKS : RY_BUFFER_LOCAL;
	buffer->size = message->size;
	return true;
}

static bool cpu_can_fill(const struct ry_buffer *buffer)
{
	return !buffer->size || !ry_region_on_gpu(buffer->region);
}

static void finish_eager(struct ry_receive_comm *receiver, struct ry_buffer *buffer)
{
	ry_receive_return_credit(receiver, buffer->match.tag, buffer->size);
	ry_buffer_finish(buffer);
}

/* With a buffer, that is on the GPU. */
static void park(struct ry_receive_comm *receiver, struct ry_buffer *buffer,
		 const struct ry_record *record, struct ry_message message, const uint8_t *payload)
{
	struct ry_parked *parked = ry_park(receiver, &message, payload);
	if (!parked)
		ry_comm_reject(&receiver->comm, record);
	else if (buffer)
		ry_fetch_eager(buffer, parked);
	else
		ry_list_append(&receiver->parked, &parked->match.link);
}

static void on_message(struct ry_receive_comm *receiver, const struct ry_record *record,
		       const struct ry_message *message, const uint8_t *payload)
{
	struct ry_tagged *posted = ry_match_take(&receiver->unmatched, message->tag);
	struct ry_buffer *buffer = posted ? RY_OWNER(posted, struct ry_buffer, match) : NULL;
	if (buffer && !match(receiver, buffer, message))
		return;
	if (buffer && payload && cpu_can_fill(buffer)) {
		if (RY_LIKELY(message->size))
			memcpy(buffer->data, payload, message->size);
		finish_eager(receiver, buffer);
		return;
	}
	if (buffer && !payload)
		ry_grants_answer(buffer, message);
	else
		park(receiver, buffer, record, *message, payload);
	owe_credit(receiver);
}

void ry_receive_on_eager(struct ry_receive_comm *receiver, const struct ry_eager *eager)
{
	struct ry_message message = { eager->tag, eager->record.length - sizeof(*eager),
				      receiver->read++, 0 };
	if (message.size > receiver->comm.engine->plan.eager_accepted) {
		ry_comm_reject(&receiver->comm, &eager->record);
		return;
	}
	ry_tally_eager_received(&receiver->comm.peer->tally, message.size);
	/* NCCL pads bulk traffic with empty messages. */
	if (message.size)
		receiver->carrying_bulk = false;
	on_message(receiver, &eager->record, &message, eager->payload);
}

void ry_receive_on_ask(struct ry_receive_comm *receiver, const struct ry_ask *ask)
{
	struct ry_message message = { ask->tag, ask->size, receiver->read++, ask->chunk_size };
	receiver->carrying_bulk = true;
	on_message(receiver, &ask->record, &message, NULL);
	ry_grants_offer_ahead(receiver);
}

RY_APART RY_FLAT static void take_parked(struct ry_receive_comm *receiver, struct ry_buffer *buffer,
					 struct ry_parked *parked)
{
	if (match(receiver, buffer, &parked->message)) {
		if (parked->message.chunk_size) {
			ry_grants_answer(buffer, &parked->message);
		} else if (cpu_can_fill(buffer)) {
			ry_parked_copy(parked, buffer->data);
			finish_eager(receiver, buffer);
		} else {
			ry_fetch_eager(buffer, parked);
			return;
		}
	}
	ry_parked_free(receiver, parked);
}

static void post_buffer(struct ry_receive_comm *receiver, struct ry_buffer *buffer)
{
	struct ry_tagged *early = ry_match_take(&receiver->parked, buffer->match.tag);
	if (early)
		take_parked(receiver, buffer, RY_OWNER(early, struct ry_parked, match));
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

static struct ry_request *post(struct ry_receive_comm *receiver, int count, void *const *data,
			       const size_t *sizes, const int *tags, void *const *regions)
{
	struct ry_comm *comm = &receiver->comm;
	struct ry_receive *receive = ry_pool_take(&comm->engine->receives);
	receive->count = receive->unfilled = count;
	receive->is_flush = false;
	receive->rails_written = 0;
	ry_request_begin(comm, &receive->request, false);
	for (int i = 0; i < count; i++) {
		struct ry_buffer *buffer = &receive->buffers[i];
		size_t size = sizes[i];
		buffer->match.tag = tags[i];
		buffer->receive = receive;
		buffer->data = data[i];
		buffer->region = RY_LIKELY(size) ? ry_region_use(regions[i]) : NULL;
		buffer->capacity = ry_min(size, RY_MAX_MESSAGE);
		buffer->slot = 0;
		buffer->state = RY_BUFFER_UNMATCHED;
		buffer->retry_asked = false;
		ry_list_init(&buffer->grant_link);
		if (!comm->fault.kind)
			post_buffer(receiver, buffer);
	}
	if (RY_UNLIKELY(comm->peer_closed) && needs_peer(receive))
		ry_comm_fail_as_closed(comm);
	else if (receiver->carrying_bulk)
		ry_grants_offer_ahead(receiver);
	return &receive->request;
}

static int check_arguments(const struct ry_comm *comm, int count, void *const *data,
			   const size_t *sizes, void *const *regions)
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
		error = ry_region_check(comm, regions ? regions[i] : NULL, data[i], sizes[i]);
	return error;
}

RY_RARE static int decline(struct ry_comm *comm)
{
	if (comm->fault.kind)
		return ry_fault_report(comm);
	ry_engine_progress(comm->engine);
	return 0;
}

static int receive_group(struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
			 const int *tags, void *const *regions, struct ry_request **out)
{
	struct ry_engine *engine = comm->engine;
	*out = NULL;
	ry_lock(&engine->lock);
	int error = check_arguments(comm, count, data, sizes, regions);
	if (!error &&
	    (comm->fault.kind || comm->requests - ry_receiver(comm)->flushes == RY_MAX_RECEIVES)) {
		error = decline(comm);
	} else if (!error) {
		*out = post(ry_receiver(comm), count, data, sizes, tags, regions);
		if (ry_comm_is_prompt(comm))
			ry_outbox_flush(engine);
	}
	ry_unlock(&engine->lock);
	return error;
}

RY_APART RY_FLAT static int receive_several(struct ry_comm *comm, int count, void *const *data,
					    const size_t *sizes, const int *tags,
					    void *const *regions, struct ry_request **out)
{
	return receive_group(comm, count, data, sizes, tags, regions, out);
}

/* Most groups are of one, for which the compiler can drop the loops. */
int ry_receive(struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
	       const int *tags, void *const *regions, struct ry_request **out)
{
	return count == 1 ? receive_group(comm, 1, data, sizes, tags, regions, out)
			  : receive_several(comm, count, data, sizes, tags, regions, out);
}

void ry_receive_retire(struct ry_request *request, int *sizes)
{
	const struct ry_receive *receive = RY_OWNER(request, struct ry_receive, request);
	struct ry_receive_comm *receiver = ry_receiver(request->comm);
	if (receive->is_flush)
		receiver->flushes--;
	else if (receiver->flush_notes)
		ry_flush_note(receiver, receive);
	if (sizes && !receive->is_flush) {
		const struct ry_buffer *buffer = receive->buffers;
		for (unsigned left = receive->count; left; left--)
			*sizes++ = (int)buffer++->size;
	}
	ry_pool_give(&request->comm->engine->receives, request);
}

bool ry_receive_uses(const struct ry_request *request, const struct ry_region *region)
{
	const struct ry_receive *receive = RY_OWNER(request, const struct ry_receive, request);
	for (unsigned i = 0; i < receive->count; i++)
		if (receive->buffers[i].region == region)
			return true;
	return false;
}

void ry_receive_release_buffers(struct ry_receive_comm *receiver)
{
	struct ry_engine *engine = receiver->comm.engine;
	if (!receiver->comm.unfinished)
		return;
	uint32_t lanes = 0;
	RY_LIST_EACH (receive, &receiver->comm.unfinished_requests, struct ry_receive,
		      request.link) {
		RY_EACH_BUFFER (buffer, receive) {
			if (buffer->slot)
				lanes |= ry_lanes_open_since(engine, buffer->epoch);
			ry_grants_withdraw(buffer);
			ry_region_let_go(&buffer->region);
		}
	}
	ry_lanes_fence_for_abort(engine, lanes | ry_fetches_lanes_of(receiver), 0);
	ry_fetches_drop(receiver);
}

bool ry_receive_on_close(struct ry_receive_comm *receiver, bool orderly)
{
	struct ry_comm *comm = &receiver->comm;
	bool can_finish = true;
	ry_lanes_collect(comm->engine, RY_LANES_EXPECTING);
	RY_LIST_EACH (receive, &comm->unfinished_requests, struct ry_receive, request.link) {
		RY_EACH_BUFFER (buffer, receive) {
			if (!orderly || comm->fault.kind)
				break;
			if (buffer->slot && buffer->state == RY_BUFFER_AWAITING_CHUNKS)
				ry_grants_take_as_delivered(buffer);
			else
				ry_grants_withdraw(buffer);
		}
		can_finish &= !needs_peer(receive);
	}
	return can_finish;
}

bool ry_receive_settle(struct ry_receive_comm *receiver)
{
	struct ry_comm *comm = &receiver->comm;
	bool granted = ry_grants_settle(receiver);
	if (untold(receiver) < WORTH_TELLING)
		return granted;
	struct ry_credit_record *credit =
		ry_outbox_add(comm->peer, RY_RECORD_CREDIT, comm->remote_id, sizeof(*credit));
	if (!credit)
		return false;
	credit->position = receiver->told_read = receiver->read;
	memcpy(credit->returned, receiver->returnable.by_class, sizeof(credit->returned));
	receiver->returnable = (struct ry_credit){ 0 };
	return granted;
}
