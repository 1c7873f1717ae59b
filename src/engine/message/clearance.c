/* What a sender knows of the receiver's buffers: reads the receiver's records, pairs each CTS with
 * its send, and tells which buffers are filled. */
#include "engine/message/private.h"

void ry_clearance_drop(struct ry_send_comm *sender, struct ry_clearance *clearance)
{
	sender->clearances--;
	if (clearance->direct_size)
		sender->direct_clearances--;
	ry_pool_give(&sender->comm.messages->clearances, clearance);
}

static struct ry_clearance *new_clearance(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	struct ry_clearance *clearance = ry_pool_take(&sender->comm.messages->clearances);
	sender->clearances++;
	clearance->match.tag = cts->tag;
	clearance->match.cts = RY_NO_CTS;
	clearance->capacity = cts->capacity;
	clearance->direct_size = 0;
	ry_target_read(&clearance->target, cts);
	return clearance;
}

static struct ry_send *find_uncleared(struct ry_send_comm *sender, uint32_t position)
{
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link)
		if (!send->clearance && !ry_list_linked(&send->match.link) &&
		    send->position == position)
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

/* The newest, since an unconfirmed one may outlast its slot's name. */
static struct ry_clearance *find_clearance(const struct ry_list *list, uint32_t slot)
{
	struct ry_clearance *found = NULL;
	RY_LIST_EACH (clearance, list, struct ry_clearance, match.link)
		if (clearance->target.slot == slot)
			found = clearance;
	return found;
}

/* They finish nearly in order, and the next CTS takes care of any that is passed over. */
static void drop_confirmed(struct ry_send_comm *sender, uint64_t oldest_open)
{
	RY_LIST_EACH (clearance, &sender->unconfirmed, struct ry_clearance, match.link) {
		if (clearance->match.cts >= oldest_open)
			return;
		ry_list_unlink(&clearance->match.link);
		ry_clearance_drop(sender, clearance);
	}
}

static bool on_cts_ahead(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	uint32_t position;
	if (!ry_history_advance(&sender->history, cts->position))
		return false;
	drop_confirmed(sender, cts->oldest_open);
	struct ry_clearance *clearance = new_clearance(sender, cts);
	clearance->match.cts = sender->next_cts++;
	clearance->prefers_write = cts->record.flags & RY_CTS_PREFERS_WRITE;
	if (clearance->prefers_write)
		sender->writes_preferred = sender->gets_cts_ahead = sender->amid_bulk = true;
	if (ry_history_claim(&sender->history, cts->tag, &position)) {
		struct ry_send *send = find_uncleared(sender, position);
		if (send)
			ry_send_clear(send, clearance);
		else /* Its message went eagerly. */
			ry_clearance_drop(sender, clearance);
		return true;
	}
	struct ry_tagged *waiting = ry_match_find(&sender->unannounced, cts->tag, RY_NO_CTS);
	if (waiting)
		ry_send_clear(RY_OWNER(waiting, struct ry_send, match), clearance);
	else
		ry_list_append(&sender->unused_clearances, &clearance->match.link);
	return true;
}

static bool on_answer(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	struct ry_send *send = find_uncleared(sender, cts->position);
	if (send)
		ry_send_clear(send, new_clearance(sender, cts));
	return send;
}

static void give_notice(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	struct ry_clearance *clearance = find_clearance(&sender->unconfirmed, cts->slot);
	if (clearance)
		ry_list_unlink(&clearance->match.link);
	else
		clearance = new_clearance(sender, cts);
	ry_list_append(&sender->notices, &clearance->match.link);
	ry_comm_want_flush(&sender->comm, true);
}

/* The receiver has reset a lane, and may have lost the news of chunks that we saw delivered. */
RY_COLD static void on_renewal(struct ry_send_comm *sender, const struct ry_cts *cts)
{
	struct ry_send *send = find_by_slot(sender, cts->slot);
	struct ry_clearance *clearance =
		send ? send->clearance : find_clearance(&sender->unused_clearances, cts->slot);
	if (clearance)
		ry_target_read(&clearance->target, cts);
	else if (!find_clearance(&sender->notices, cts->slot))
		give_notice(sender, cts);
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
	if (cts->record.kind == RY_CTS_AHEAD)
		return on_cts_ahead(sender, cts);
	if (cts->record.kind == RY_CTS_ANSWER)
		return on_answer(sender, cts);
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

static bool add_notices(struct ry_send_comm *sender, struct ry_list *list)
{
	struct ry_comm *comm = &sender->comm;
	RY_LIST_EACH (clearance, list, struct ry_clearance, match.link) {
		struct ry_delivered *notice = ry_link_add_record(comm->peer, RY_RECORD_DELIVERED,
								 comm->remote_id, sizeof(*notice));
		if (!notice)
			return false;
		notice->slot = clearance->target.slot;
		notice->size = clearance->direct_size;
		notice->cts = (uint32_t)clearance->match.cts;
		if (list == &sender->notices)
			ry_link_need_ack(comm->peer);
		ry_list_unlink(&clearance->match.link);
		ry_clearance_drop(sender, clearance);
	}
	return true;
}

/* A close may overtake the immediates of direct messages, and no renewal is answered after it. */
bool ry_clearances_add_notices(struct ry_send_comm *sender)
{
	return add_notices(sender, &sender->notices) &&
	       (sender->comm.state == RY_COMM_OPEN || add_notices(sender, &sender->unconfirmed));
}
