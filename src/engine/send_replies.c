/* The sender's side of the conversation about bulk messages and credit. */
#include "engine/chunks.h"
#include "engine/outbox.h"
#include "engine/send.h"

#include <string.h>

static void read_grant(struct ry_grant *grant, const struct ry_grant_record *record)
{
	grant->match.tag = record->tag;
	grant->slot = record->slot;
	grant->capacity = record->capacity;
	grant->epoch = record->epoch;
	grant->address = record->address;
	grant->key_count = ry_grant_key_count(record);
	memcpy(grant->keys, record->keys, grant->key_count * sizeof(grant->keys[0]));
}

static struct ry_grant *new_grant(struct ry_send_comm *sender, const struct ry_grant_record *record)
{
	struct ry_grant *grant = ry_pool_take(&sender->comm.engine->grants);
	sender->grants++;
	read_grant(grant, record);
	return grant;
}

static struct ry_send *find_ungranted(struct ry_send_comm *sender, uint32_t position)
{
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link)
		if (send->position == position && !send->grant)
			return send;
	return NULL;
}

static struct ry_send *find_by_slot(struct ry_send_comm *sender, uint32_t slot)
{
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link)
		if (send->grant && send->grant->slot == slot)
			return send;
	return NULL;
}

static struct ry_grant *find_grant(const struct ry_list *grants, uint32_t slot)
{
	RY_LIST_EACH (grant, grants, struct ry_grant, match.link)
		if (grant->slot == slot)
			return grant;
	return NULL;
}

static bool on_first_grant(struct ry_send_comm *sender, const struct ry_grant_record *record)
{
	uint32_t position = record->position;
	if (record->record.kind == RY_GRANT_AHEAD) {
		if (!ry_history_advance(&sender->history, record->position))
			return false;
		if (!ry_history_claim(&sender->history, record->tag, &position)) {
			ry_list_append(&sender->open_grants,
				       &new_grant(sender, record)->match.link);
			return true;
		}
	}
	struct ry_send *send = find_ungranted(sender, position);
	if (send)
		ry_send_use_grant(send, new_grant(sender, record));
	/* A grant sent ahead is not needed if its message went eagerly. */
	return send || record->record.kind == RY_GRANT_AHEAD;
}

/* The receiver has fenced a lane, and may have lost the news of chunks that we saw delivered. */
RY_RARE static void on_renewal(struct ry_send_comm *sender, const struct ry_grant_record *record)
{
	struct ry_send *send = find_by_slot(sender, record->slot);
	if (send) {
		read_grant(send->grant, record);
		send->notify = true;
		if (record->record.kind == RY_GRANT_RETRY && send->retry == RY_RETRY_ASKED) {
			send->to_do |= send->in_doubt & ~record->arrived;
			send->in_doubt = send->doubted_lanes = 0;
			send->retry = RY_RETRY_NONE;
		}
		ry_send_advance(send);
		ry_chunks_schedule(sender->comm.peer);
		return;
	}
	struct ry_grant *open = find_grant(&sender->open_grants, record->slot);
	if (open) {
		read_grant(open, record);
	} else if (!find_grant(&sender->notices, record->slot)) {
		ry_list_append(&sender->notices, &new_grant(sender, record)->match.link);
		ry_comm_owe(&sender->comm, true);
	}
}

RY_APART RY_FLAT void ry_send_on_grant(struct ry_send_comm *sender,
				       const struct ry_grant_record *record)
{
	const struct ry_hello *hello = &sender->comm.peer->hello;
	unsigned keys = ry_grant_key_count(record);
	bool valid = sender->grants < RY_MAX_GRANTS &&
		     (keys == 1 || keys == (unsigned)hello->rails * hello->lanes_per_rail);
	if (valid && record->record.kind >= RY_GRANT_RENEWAL)
		on_renewal(sender, record);
	else if (!valid || !on_first_grant(sender, record))
		ry_comm_reject(&sender->comm, &record->record);
}

RY_APART RY_FLAT void ry_send_on_credit(struct ry_send_comm *sender,
					const struct ry_credit_record *record)
{
	if (!ry_history_advance(&sender->history, record->position) ||
	    !ry_credit_refund(&sender->spent, record->returned))
		ry_comm_reject(&sender->comm, &record->record);
}

RY_APART RY_FLAT void ry_send_on_delivered(struct ry_send_comm *sender,
					   const struct ry_delivered *record)
{
	struct ry_send *send = find_by_slot(sender, record->slot);
	if (send) {
		send->confirmed = true;
		ry_send_advance(send);
	}
}

bool ry_send_on_close(struct ry_send_comm *sender, bool orderly)
{
	bool can_finish = !sender->connecting || sender->comm.remote_id;
	RY_LIST_EACH (send, &sender->comm.unfinished_requests, struct ry_send, request.link) {
		if (send->grant && send->size <= send->grant->capacity) {
			send->confirmed |= orderly;
			ry_send_advance(send);
		} else {
			can_finish = false;
		}
	}
	return can_finish;
}

RY_RARE static bool send_retries(struct ry_send_comm *sender)
{
	struct ry_comm *comm = &sender->comm;
	RY_LIST_EACH (send, &comm->unfinished_requests, struct ry_send, request.link) {
		if (send->retry != RY_RETRY_OWED)
			continue;
		struct ry_retry *retry =
			ry_outbox_add(comm->peer, RY_RECORD_RETRY, comm->remote_id, sizeof(*retry));
		if (!retry)
			return false;
		retry->slot = send->grant->slot;
		retry->epoch = send->doubted_epoch;
		retry->lanes = send->doubted_lanes;
		send->retry = RY_RETRY_ASKED;
		comm->engine->counters.retries++;
	}
	sender->owes_retries = false;
	return true;
}

bool ry_send_settle(struct ry_send_comm *sender)
{
	struct ry_comm *comm = &sender->comm;
	RY_LIST_EACH (grant, &sender->notices, struct ry_grant, match.link) {
		struct ry_delivered *notice = ry_outbox_add(comm->peer, RY_RECORD_DELIVERED,
							    comm->remote_id, sizeof(*notice));
		if (!notice)
			return false;
		notice->slot = grant->slot;
		ry_outbox_vouch(comm->peer);
		ry_list_remove(&grant->match.link);
		ry_send_drop_grant(sender, grant);
	}
	return !sender->owes_retries || comm->hung_up || send_retries(sender);
}
