/* The message part as a whole: its pools, and finding the comms that a record or an event
 * is for. */
#include "engine/message/private.h"

#include <stdlib.h>

int ry_messages_open(struct ry_core *core, struct ry_links *links, struct ry_bulk *bulk,
		     struct ry_messages **out)
{
	struct ry_messages *messages = ry_allocate(sizeof(*messages));
	if (!messages)
		return -ENOMEM;
	messages->core = core;
	messages->links = links;
	messages->bulk = bulk;
	ry_list_init(&messages->listeners);
	ry_list_init(&messages->user_comms);
	ry_list_init(&messages->untold);
	ry_list_init(&messages->unstaged);
	ry_list_init(&messages->holding_cts);
	ry_pool_init(&messages->sends, sizeof(struct ry_send));
	ry_pool_init(&messages->receives, sizeof(struct ry_receive));
	ry_pool_init(&messages->clearances, sizeof(struct ry_clearance));
	ry_pool_init(&messages->unexpected, sizeof(struct ry_unexpected));
	ry_pool_init(&messages->blocks, sizeof(struct ry_block));
	ry_pool_init(&messages->gpu_reads, sizeof(struct ry_gpu_read));
	messages->blocks.numa_node = core->config.nics[0]->numa_node;
	if (ry_map_init(&messages->listeners_by_token) ||
	    ry_map_init(&messages->connects_by_token) || ry_table_init(&messages->comms)) {
		ry_messages_close(messages);
		return -ENOMEM;
	}
	*out = messages;
	return 0;
}

void ry_messages_close(struct ry_messages *messages)
{
	if (!messages)
		return;
	RY_ASSERT(!messages->comms.count && ry_list_empty(&messages->listeners));
	ry_pool_destroy(&messages->sends);
	ry_pool_destroy(&messages->receives);
	ry_pool_destroy(&messages->clearances);
	ry_pool_destroy(&messages->unexpected);
	ry_pool_destroy(&messages->blocks);
	ry_pool_destroy(&messages->gpu_reads);
	ry_map_destroy(&messages->listeners_by_token);
	ry_map_destroy(&messages->connects_by_token);
	ry_table_destroy(&messages->comms);
	free(messages);
}

int ry_messages_add_peer(struct ry_peer *peer)
{
	peer->message = ry_allocate(sizeof(*peer->message));
	if (!peer->message)
		return -ENOMEM;
	ry_list_init(&peer->message->comms);
	ry_list_init(&peer->message->pending);
	return 0;
}

void ry_messages_free_peer(struct ry_peer *peer)
{
	if (peer->message)
		RY_LIST_EACH (comm, &peer->message->comms, struct ry_comm, peer_link)
			ry_comm_free(comm);
	free(peer->message);
}

/* All the comms hang up first, so that their lanes are reset together. */
static void evict(struct ry_messages *messages, const void *owner, bool everyone)
{
	struct ry_list evicted;
	ry_list_init(&evicted);
	RY_LIST_EACH (listener, &messages->listeners, struct ry_listener, link)
		if (everyone || listener->owner == owner)
			ry_listener_end(listener);
	RY_LIST_EACH (comm, &messages->user_comms, struct ry_comm, user_link) {
		if (!everyone && comm->owner != owner)
			continue;
		ry_list_unlink(&comm->user_link);
		ry_list_append(&evicted, &comm->user_link);
		ry_comm_hang_up(comm, RY_FAULT_ABORTED);
	}
	RY_LIST_EACH (comm, &evicted, struct ry_comm, user_link)
		ry_comm_end(comm);
}

void ry_messages_evict(struct ry_messages *messages, const void *owner)
{
	evict(messages, owner, false);
}

void ry_messages_evict_all(struct ry_messages *messages)
{
	evict(messages, NULL, true);
}

void ry_messages_hang_up(struct ry_messages *messages)
{
	RY_LIST_EACH (listener, &messages->listeners, struct ry_listener, link)
		ry_listener_report_end(listener);
	RY_LIST_EACH (comm, &messages->user_comms, struct ry_comm, user_link)
		ry_comm_hang_up(comm, RY_FAULT_LEAVING);
}

bool ry_messages_in_use(const struct ry_messages *messages)
{
	return messages->handles;
}

bool ry_messages_were_aborted(const struct ry_messages *messages)
{
	return messages->aborted && !messages->shared;
}

void ry_messages_on_record(struct ry_messages *messages, struct ry_peer *peer,
			   const struct ry_record *record)
{
	const void *body = record;
	struct ry_comm *comm = ry_table_find(&messages->comms, record->comm);
	bool is_theirs = comm && comm->peer == peer, is_open = is_theirs && !comm->peer_close;
	/* A record that finds no comm has crossed a close on the way. */
	if (RY_LIKELY(record->type > RY_RECORD_CLOSE)) {
		if (RY_UNLIKELY(!is_theirs || (comm->peer_close | comm->fault.kind)))
			return;
		if (comm->sends)
			ry_send_on_record(ry_sender(comm), record);
		else
			ry_receive_on_record(ry_receiver(comm), record);
	} else if (record->type == RY_RECORD_CONNECT) {
		ry_connect_on_request(messages, peer, body);
	} else if (is_open && record->type == RY_RECORD_ACCEPT) {
		ry_connect_on_accept(comm, body);
	} else if (is_open) {
		ry_comm_on_close(comm, record->kind);
	}
}

void ry_messages_on_link_events(struct ry_peer *peer, const struct ry_link_events *events)
{
	unsigned losses = events->kinds & (RY_LINK_SILENT | RY_LINK_REFUSED |
					   RY_LINK_PACKETS_STALLED | RY_LINK_WRITES_STALLED);
	if (!losses)
		return;
	struct ry_fault fault = { .kind = RY_FAULT_PEER_LOST, .details = { losses & -losses } };
	RY_LIST_EACH (comm, &peer->message->comms, struct ry_comm, peer_link)
		if (!comm->peer_close &&
		    (losses != RY_LINK_WRITES_STALLED || (comm->sends && comm->unfinished)))
			ry_comm_fail(comm, fault);
}

RY_COLD static void on_lanes_event(struct ry_messages *messages, enum ry_bulk_event_kind kind)
{
	struct ry_fault lost = { .kind = RY_FAULT_LANES_LOST,
				 .details = { -ry_bulk_error(messages->bulk) } };
	RY_LIST_EACH (comm, &messages->user_comms, struct ry_comm, user_link) {
		if (kind == RY_BULK_LANES_LOST && comm->unfinished)
			ry_comm_fail(comm, lost);
		else if (kind == RY_BULK_KEYS_CHANGED && !comm->sends)
			ry_cts_renew(ry_receiver(comm));
	}
}

void ry_messages_on_bulk_event(struct ry_messages *messages, struct ry_bulk_event *event)
{
	if (event->kind == RY_BULK_TRANSFER)
		ry_send_on_transfer(RY_OWNER(event, struct ry_transfer, event));
	else if (event->kind == RY_BULK_SLOT_FULL)
		ry_receive_on_slot_full(RY_OWNER(event, struct ry_slot, event));
	else if (event->kind == RY_BULK_LOOPBACK)
		ry_gpu_on_loopback(RY_OWNER(event, struct ry_loopback, event));
	else
		on_lanes_event(messages, event->kind);
}
