/* The receiver's side of the conversation about bulk messages. */
#include "engine/fence.h"
#include "engine/fetch.h"
#include "engine/outbox.h"
#include "engine/receive.h"
#include "engine/region.h"

/* Grants sent ahead must leave slots for the messages that are already waiting. */
#define MOST_SLOTS_AHEAD (RY_TABLE_CAPACITY / 2)

static struct ry_receive_comm *receiver_of(const struct ry_buffer *buffer)
{
	return ry_receiver(buffer->receive->request.comm);
}

static bool offered(const struct ry_buffer *buffer)
{
	return buffer->slot || ry_list_linked(&buffer->grant_link);
}

static void owe_grant(struct ry_buffer *buffer)
{
	struct ry_receive_comm *receiver = receiver_of(buffer);
	ry_list_append_once(&receiver->owed_grants, &buffer->grant_link);
	ry_comm_owe(&receiver->comm, true);
}

/* The sender pairs grants with messages by counting, so they go in posting order with no gaps. */
void ry_grants_offer_ahead(struct ry_receive_comm *receiver)
{
	if (receiver->comm.fault.kind || receiver->comm.engine->slots.count > MOST_SLOTS_AHEAD)
		return;
	struct ry_list *list = &receiver->unmatched, *link = list->prev;
	while (link != list && !offered(RY_OWNER(link, struct ry_buffer, match.link)))
		link = link->prev;
	for (link = link->next; link != list; link = link->next)
		owe_grant(RY_OWNER(link, struct ry_buffer, match.link));
}

static void count_received(const struct ry_buffer *buffer)
{
	ry_tally_bulk_received(&receiver_of(buffer)->comm.peer->tally, &buffer->tally,
			       buffer->arrived, buffer->size, buffer->match.tag);
}

/* An empty message has no chunk to announce it, and waits for the sender's notice. */
static void finish_if_whole(struct ry_buffer *buffer)
{
	if (buffer->state == RY_BUFFER_AWAITING_CHUNKS && buffer->expected &&
	    (buffer->arrived & buffer->expected) == buffer->expected &&
	    !receiver_of(buffer)->comm.fault.kind) {
		count_received(buffer);
		ry_buffer_finish(buffer);
	}
}

void ry_grants_answer(struct ry_buffer *buffer, const struct ry_message *message)
{
	buffer->position = message->position;
	buffer->tally.chunk_size = message->chunk_size;
	buffer->expected = ry_low_bits(ry_chunk_count(message->size, message->chunk_size));
	if (buffer->slot)
		finish_if_whole(buffer);
	else
		owe_grant(buffer);
}

void ry_grants_renew(struct ry_receive_comm *receiver)
{
	if (receiver->comm.fault.kind)
		return;
	RY_LIST_EACH (receive, &receiver->comm.unfinished_requests, struct ry_receive, request.link)
		RY_EACH_BUFFER (buffer, receive)
			if (buffer->slot)
				owe_grant(buffer);
}

/* An honest sender has one doubt per send, so the array has room. */
RY_RARE static void owe_confirmation(struct ry_receive_comm *receiver, uint32_t slot)
{
	if (receiver->confirmation_count < RY_MAX_SENDS)
		receiver->confirmations[receiver->confirmation_count++] = slot;
	ry_comm_owe(&receiver->comm, true);
}

void ry_grants_withdraw(struct ry_buffer *buffer)
{
	struct ry_receive_comm *receiver = receiver_of(buffer);
	ry_list_remove(&buffer->grant_link);
	if (!buffer->slot)
		return;
	if (buffer->retry_asked && !receiver->comm.fault.kind)
		owe_confirmation(receiver, buffer->slot);
	ry_table_remove(&receiver->comm.engine->slots, buffer->slot);
	buffer->slot = 0;
}

void ry_grants_on_arrival(struct ry_engine *engine, uint32_t immediate, unsigned rail)
{
	struct ry_buffer *buffer = ry_table_find_part(&engine->slots, immediate >> RY_CHUNK_BITS,
						      UINT32_MAX >> RY_CHUNK_BITS);
	if (!buffer)
		return; /* The sender's notice came first, or the comm was aborted. */
	buffer->arrived |= RY_BIT(immediate % RY_MAX_CHUNKS);
	buffer->tally.rail_of_chunk[immediate % RY_MAX_CHUNKS] = rail;
	buffer->receive->rails_written |= RY_BIT(rail);
	receiver_of(buffer)->comm.peer->heard = true;
	finish_if_whole(buffer);
}

static struct ry_buffer *find_matched(struct ry_receive_comm *receiver, uint32_t slot)
{
	struct ry_buffer *buffer = ry_table_find(&receiver->comm.engine->slots, slot);
	return buffer && receiver_of(buffer) == receiver &&
			       buffer->state == RY_BUFFER_AWAITING_CHUNKS
		       ? buffer
		       : NULL;
}

void ry_grants_take_as_delivered(struct ry_buffer *buffer)
{
	count_received(buffer);
	buffer->receive->rails_written = UINT8_MAX; /* for all we know */
	const struct ry_receive_comm *receiver = receiver_of(buffer);
	/* NCCL was told that a completion follows its data into the GPU, and a notice does not. */
	if (receiver->flush_notes && receiver->comm.engine->plan.immediate && buffer->size &&
	    ry_region_on_gpu(buffer->region)) {
		ry_grants_withdraw(buffer);
		buffer->state = RY_BUFFER_LOCAL;
		ry_fetch_flush(buffer, UINT8_MAX);
	} else {
		ry_buffer_finish(buffer);
	}
}

RY_APART void ry_grants_on_delivered(struct ry_receive_comm *receiver,
				     const struct ry_delivered *notice)
{
	struct ry_buffer *buffer = find_matched(receiver, notice->slot);
	if (buffer)
		ry_grants_take_as_delivered(buffer);
}

RY_RARE void ry_grants_on_retry(struct ry_receive_comm *receiver, const struct ry_retry *retry)
{
	struct ry_engine *engine = receiver->comm.engine;
	struct ry_buffer *buffer = find_matched(receiver, retry->slot);
	if (!buffer) {
		owe_confirmation(receiver, retry->slot);
		return;
	}
	buffer->retry_asked = true;
	owe_grant(buffer);
	ry_lanes_fence(engine, retry->lanes & ry_lanes_open_since(engine, retry->epoch), 0);
}

static enum ry_grant_kind kind_of_grant(const struct ry_buffer *buffer)
{
	if (buffer->slot)
		return buffer->retry_asked ? RY_GRANT_RETRY : RY_GRANT_RENEWAL;
	return buffer->state == RY_BUFFER_UNMATCHED ? RY_GRANT_AHEAD : RY_GRANT_ANSWER;
}

static bool send_grant(struct ry_receive_comm *receiver, struct ry_buffer *buffer)
{
	struct ry_comm *comm = &receiver->comm;
	struct ry_engine *engine = comm->engine;
	const struct ry_region *region = buffer->region;
	unsigned keys = !region || region->one_key ? 1 : engine->lane_count;
	if (engine->fenced_in_lanes || (!buffer->slot && engine->slots.count == RY_TABLE_CAPACITY))
		return false;
	struct ry_grant_record *grant =
		ry_outbox_add(comm->peer, RY_RECORD_GRANT, comm->remote_id,
			      sizeof(*grant) + keys * sizeof(grant->keys[0]));
	if (!grant)
		return false;
	grant->record.kind = kind_of_grant(buffer);
	if (!buffer->slot) {
		buffer->slot = ry_table_add(&engine->slots, buffer);
		buffer->arrived = 0;
		ry_engine_watch_lanes(engine);
	}
	if (grant->record.kind == RY_GRANT_AHEAD)
		buffer->position = receiver->told_read = receiver->read;
	buffer->epoch = engine->epoch;
	buffer->retry_asked = false;
	grant->slot = buffer->slot;
	grant->tag = buffer->match.tag;
	grant->position = buffer->position;
	grant->capacity = buffer->capacity;
	grant->epoch = buffer->epoch;
	grant->address = region ? ry_region_address(region, buffer->data) : 0;
	grant->arrived = buffer->arrived;
	grant->keys[0] = region ? region->key : 0;
	for (unsigned lane = 0; keys > 1 && lane < keys; lane++)
		grant->keys[lane] = region->mrs[lane].key;
	return true;
}

bool ry_grants_settle(struct ry_receive_comm *receiver)
{
	struct ry_comm *comm = &receiver->comm;
	while (receiver->confirmation_count) {
		struct ry_delivered *confirmation = ry_outbox_add(
			comm->peer, RY_RECORD_DELIVERED, comm->remote_id, sizeof(*confirmation));
		if (!confirmation)
			return false;
		confirmation->slot = receiver->confirmations[--receiver->confirmation_count];
	}
	RY_LIST_EACH (buffer, &receiver->owed_grants, struct ry_buffer, grant_link) {
		if (!send_grant(receiver, buffer))
			return false;
		ry_list_remove(&buffer->grant_link);
	}
	return true;
}
