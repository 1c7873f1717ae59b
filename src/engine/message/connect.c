/* Listeners, the handshake, and closing a comm for its user. */
#include "base/log.h"
#include "engine/message/private.h"

#include <stdlib.h>
#include <string.h>

static void end_connecting(struct ry_comm *comm)
{
	if (!comm->sends || !ry_sender(comm)->connecting)
		return;
	ry_sender(comm)->connecting = false;
	ry_link_count_waits(comm->peer, -1);
	ry_map_remove(&comm->messages->connects_by_token, &ry_sender(comm)->by_listener);
}

void ry_comm_end(struct ry_comm *comm)
{
	ry_comm_hang_up(comm, RY_FAULT_ABORTED);
	if (comm->unfinished)
		ry_bulk_await_resets(comm->messages->bulk);
	ry_comm_deregister_all(comm);
	end_connecting(comm);
	ry_list_remove(&comm->user_link);
	comm->messages->handles--;
	ry_link_count_users(comm->peer, -1);
	ry_stats_comm(&comm->peer->stats, comm->id, comm->sends, false);
	ry_comm_want_flush(comm, true);
}

int ry_messages_explain_no_room(const struct ry_messages *messages, int error)
{
	const char *device = messages->core->config.nics[0]->name;
	if (error == -EMLINK)
		RY_WARN("cannot open another connection on %s: the limit is %u.", device,
			RY_TABLE_CAPACITY);
	else
		RY_WARN("cannot open another connection on %s: %s. Check ulimit -v and ulimit -l.",
			device, strerror(-error));
	return -ENOMEM;
}

int ry_listener_new(struct ry_messages *messages, const void *owner, bool is_hub, void *handle,
		    struct ry_listener **out)
{
	struct ry_listener *listener = ry_allocate(sizeof(*listener));
	if (!listener)
		return ry_messages_explain_no_room(messages, -ENOMEM);
	listener->by_token.key = is_hub ? ry_random() & -RY_HUB_MEMBERS : ry_random();
	listener->is_hub = is_hub;
	ry_list_init(&listener->news);
	listener->messages = messages;
	listener->owner = owner;
	ry_map_add(&messages->listeners_by_token, &listener->by_token);
	ry_list_append(&messages->listeners, &listener->link);
	messages->handles++;
	messages->abort_is_reported = false;
	struct ry_handle fields = { .listener = listener->by_token.key };
	ry_links_fill_handle(messages->links, &fields);
	ry_handle_encode(&fields, handle);
	*out = listener;
	return 0;
}

struct ry_core *ry_listener_core(const struct ry_listener *listener)
{
	return listener->messages->core;
}

/* A comm that was never collected has neither requests nor registrations, so this keeps
 * the lock. */
void ry_listener_end(struct ry_listener *listener)
{
	ry_listener_report_end(listener);
	if (listener->comm)
		ry_comm_end(listener->comm);
	if (listener->is_hub)
		ry_members_release(listener);
	ry_map_remove(&listener->messages->listeners_by_token, &listener->by_token);
	ry_list_remove(&listener->link);
	listener->messages->handles--;
	free(listener);
}

bool ry_listener_was_reached(const struct ry_listener *listener)
{
	return listener->reached;
}

/* The peer may only be late, so this is no error. One warning covers the accepts begun
 * before it. */
static void keep_waiting(struct ry_listener *listener)
{
	struct ry_messages *messages = listener->messages;
	const struct ry_core *core = messages->core;
	uint64_t timeout = ry_core_timeout(core);
	listener->asked_at = core->clock;
	if (!listener->first_asked_at)
		listener->first_asked_at = core->clock;
	if (!timeout || core->clock - listener->first_asked_at < timeout ||
	    listener->first_asked_at < messages->warned_of_accept_at)
		return;
	messages->warned_of_accept_at = core->clock;
	RY_WARN("no peer has connected to an accept on %s for %u s (RAILYARD_PEER_TIMEOUT). This "
		"rank goes on waiting. The peer is late, has ended or cannot reach this host; look for "
		"the cause in its log.",
		core->config.nics[0]->name, (unsigned)(timeout / RY_SECOND));
}

static void note_joined(const struct ry_comm *comm)
{
	comm->core->stats->joined_at = ry_stats_clock(comm->core->stats);
}

int ry_listener_take_comm(struct ry_listener *listener, struct ry_comm **out)
{
	*out = NULL;
	if (!listener->reached)
		keep_waiting(listener);
	if (listener->error)
		return ry_messages_explain_no_room(listener->messages, listener->error);
	if (listener->comm && listener->comm->handshake == RY_HANDSHAKE_REFUSED)
		return ry_comm_error(listener->comm);
	*out = listener->comm;
	listener->comm = NULL;
	if (*out)
		note_joined(*out);
	return 0;
}

int ry_hub_error(const struct ry_listener *hub)
{
	return hub->error ? ry_messages_explain_no_room(hub->messages, hub->error) : 0;
}

/* With no comm to remember it, a refusal that finds no room is left to the other end's deadline. */
static void refuse(struct ry_peer *peer, uint32_t remote_id, enum ry_close_kind kind)
{
	if (ry_link_add_pending(peer))
		ry_add_close_record(peer, remote_id, kind);
}

static struct ry_listener *find_listener(const struct ry_messages *messages, uint64_t token)
{
	struct ry_listener *hub =
		ry_map_find(&messages->listeners_by_token, token & -RY_HUB_MEMBERS);
	return hub && hub->is_hub ? hub : ry_map_find(&messages->listeners_by_token, token);
}

RY_COLD void ry_connect_on_request(struct ry_messages *messages, struct ry_peer *peer,
				   const struct ry_connect *request)
{
	struct ry_listener *listener = find_listener(messages, request->listener);
	if (!listener || listener->reached || messages->core->stage != RY_STAGE_RUNNING) {
		refuse(peer, request->send_comm, RY_CLOSE_NO_LISTENER);
		return;
	}
	struct ry_comm *comm;
	listener->reached = !listener->is_hub;
	int error = ry_comm_new(messages, peer, false, listener->owner, &comm);
	if (error) {
		listener->error = error;
		refuse(peer, request->send_comm, RY_CLOSE_NO_ROOM);
		return;
	}
	if (listener->is_hub)
		ry_members_add(listener, comm, request->listener % RY_HUB_MEMBERS, RY_WATCH_SENT);
	else
		listener->comm = comm;
	if (ry_peer_conflicts(peer)) {
		/* The comm stays only to tell accept why. */
		comm->handshake = RY_HANDSHAKE_REFUSED;
		ry_comm_fail(comm, (struct ry_fault){ .kind = RY_FAULT_CONFLICT });
		refuse(peer, request->send_comm, RY_CLOSE_CONFLICT);
	} else {
		comm->remote_id = request->send_comm;
	}
}

RY_COLD void ry_connect_on_accept(struct ry_comm *comm, const struct ry_accept *accept)
{
	if (!comm->sends || comm->handshake != RY_HANDSHAKE_SENT || !accept->receive_comm) {
		ry_comm_reject(comm, &accept->record);
		return;
	}
	comm->handshake = RY_HANDSHAKE_DONE;
	comm->remote_id = accept->receive_comm;
	ry_sender(comm)->eager_limit =
		ry_min(ry_min(comm->core->plan.eager_limit, comm->peer->hello.max_eager),
		       ry_link_longest_record(comm->peer) - sizeof(struct ry_eager));
	if (comm->state == RY_COMM_CLOSING)
		ry_comm_want_flush(comm, true);
}

int ry_connect_read_handle(const struct ry_core *core, const void *bytes, struct ry_handle *handle)
{
	const struct ry_nic *nic = core->config.nics[0];
	enum ry_handle_verdict verdict = ry_handle_decode(bytes, handle);
	if (verdict == RY_HANDLE_FOREIGN)
		RY_WARN("cannot connect: the peer's handle is not Railyard's, so that rank uses another "
			"network plugin. Set NCCL_NET=Railyard on every rank to find which.");
	else if (verdict == RY_HANDLE_OTHER_VERSION)
		RY_WARN("cannot connect: the peer speaks wire version %u, and this rank version %u. "
			"Install the same Railyard release on every host.",
			handle->version, RY_WIRE_VERSION);
	else if (verdict == RY_HANDLE_DAMAGED)
		RY_WARN("cannot connect: the peer's handle was damaged on its way here.");
	else if (handle->protocol_id != nic->protocol_id)
		RY_WARN("cannot connect: this rank uses the %s provider on %s, and the peer another "
			"provider or address family. Compare the ranks' start lines (NCCL_DEBUG=INFO), "
			"and set FI_PROVIDER and NCCL_SOCKET_FAMILY alike on all.",
			nic->provider, nic->name);
	else
		return 0;
	return -EPROTO;
}

/* A pending connect is found by its listener's token, so the handle is never written to. */
struct ry_comm *ry_connect_find(struct ry_messages *messages, const struct ry_handle *handle)
{
	struct ry_map_node *node = ry_map_find(&messages->connects_by_token, handle->listener);
	return node ? &RY_OWNER(node, struct ry_send_comm, by_listener)->comm : NULL;
}

/* A second later than the link's, which knows more about the cause. */
static void set_deadline(struct ry_send_comm *sender)
{
	const struct ry_core *core = sender->comm.core;
	uint64_t timeout = ry_core_timeout(core);
	sender->connect_deadline = timeout ? core->clock + timeout + RY_SECOND : UINT64_MAX;
}

int ry_connect_begin(struct ry_messages *messages, struct ry_peer *peer, const void *owner,
		     const struct ry_handle *handle, struct ry_comm **out)
{
	int error = ry_comm_new(messages, peer, true, owner, out);
	if (error)
		return ry_messages_explain_no_room(messages, error);
	struct ry_send_comm *sender = ry_sender(*out);
	sender->connecting = true;
	sender->connecting_since = messages->core->clock;
	sender->by_listener.key = handle->listener;
	set_deadline(sender);
	ry_map_add(&messages->connects_by_token, &sender->by_listener);
	ry_link_count_waits(peer, 1);
	if (peer->state == RY_PEER_DEPARTED)
		ry_comm_on_close(*out, RY_CLOSE_NO_LISTENER);
	return 0;
}

int ry_connect_check(struct ry_comm *comm, struct ry_comm **out)
{
	if (comm->handshake == RY_HANDSHAKE_DONE) {
		end_connecting(comm);
		note_joined(comm);
		*out = comm;
		return 0;
	}
	/* Whichever rail answers first will do, without waiting for a tick. */
	ry_link_seek_path(comm->peer);
	if (ry_link_is_paused(comm->peer))
		set_deadline(ry_sender(comm));
	if (comm->core->clock > ry_sender(comm)->connect_deadline)
		ry_comm_fail(comm, (struct ry_fault){ .kind = RY_FAULT_PEER_LOST,
						      .details = { RY_LINK_SILENT } });
	/* If the peer had forgotten us, the next call starts again. */
	int error = comm->peer->forgotten ? 0 : ry_comm_error(comm);
	if (error || comm->peer->forgotten)
		ry_comm_end(comm);
	return error;
}
