#include "engine/connect.h"

#include "base/log.h"
#include "base/system.h"
#include "engine/outbox.h"
#include "engine/send.h"
#include "proto/handle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int explain_no_room(const struct ry_engine *engine, int error)
{
	const char *device = engine->config.nics[0]->name;
	if (error == -EMLINK)
		RY_WARN("cannot open another connection on %s: the limit is %u.", device,
			RY_TABLE_CAPACITY);
	else
		RY_WARN("cannot open another connection on %s: %s. Check ulimit -v and ulimit -l.",
			device, strerror(-error));
	return -ENOMEM;
}

int ry_listen(struct ry_engine *engine, const void *owner, void *bytes, struct ry_listener **out)
{
	struct ry_listener *listener = ry_allocate(sizeof(*listener));
	if (!listener)
		return explain_no_room(engine, -ENOMEM);
	listener->by_token.key = ry_random();
	listener->engine = engine;
	listener->owner = owner;
	struct ry_handle handle = {
		.version = RY_WIRE_VERSION,
		.dialect = engine->config.nics[0]->protocol_id,
		.engine = engine->token,
		.listener = listener->by_token.key,
		.shape = engine->shape,
		.address_count = engine->config.rail_count,
		.pid = engine->config.host.pid,
	};
	memcpy(handle.host, engine->config.host.name, sizeof(handle.host));
	ry_lock(&engine->lock);
	for (unsigned rail = 0; rail < handle.address_count; rail++)
		handle.addresses[rail] = *ry_endpoint_address(engine->rails[rail].control);
	ry_map_add(&engine->listeners_by_token, &listener->by_token);
	ry_list_append(&engine->listeners, &listener->link);
	engine->user_objects++;
	ry_unlock(&engine->lock);
	ry_handle_encode(&handle, bytes);
	*out = listener;
	return 0;
}

struct ry_engine *ry_listener_engine(const struct ry_listener *listener)
{
	return listener->engine;
}

void ry_listener_end(struct ry_listener *listener)
{
	if (listener->comm)
		ry_comm_end(listener->comm);
	ry_map_remove(&listener->engine->listeners_by_token, &listener->by_token);
	ry_list_remove(&listener->link);
	listener->engine->user_objects--;
	free(listener);
}

void ry_listener_close(struct ry_listener *listener)
{
	struct ry_engine *engine = listener->engine;
	ry_lock(&engine->lock);
	ry_listener_end(listener);
	ry_outbox_flush(engine);
	ry_unlock(&engine->lock);
}

int ry_accept(struct ry_listener *listener, struct ry_comm **out)
{
	struct ry_engine *engine = listener->engine;
	ry_lock(&engine->lock);
	if (!listener->connected)
		ry_engine_progress(engine);
	int error = listener->error ? explain_no_room(engine, listener->error) : 0;
	*out = NULL;
	if (listener->comm && !listener->comm->remote_id) {
		error = ry_fault_report(listener->comm);
	} else {
		*out = listener->comm;
		listener->comm = NULL;
	}
	ry_unlock(&engine->lock);
	return error;
}

bool ry_connect_send_close(struct ry_peer *peer, uint32_t remote_id, enum ry_close_kind kind)
{
	struct ry_record *record = ry_outbox_add(peer, RY_RECORD_CLOSE, remote_id, sizeof(*record));
	if (record)
		record->kind = kind;
	return record;
}

/* With no comm to remember it, a refusal that finds no room is left to the other end's deadline. */
static void refuse(struct ry_peer *peer, uint32_t remote_id, enum ry_close_kind kind)
{
	if (ry_peer_settle(peer))
		ry_connect_send_close(peer, remote_id, kind);
}

void ry_connect_on_request(struct ry_peer *peer, const struct ry_connect *request)
{
	struct ry_engine *engine = peer->engine;
	struct ry_listener *listener = ry_map_find(&engine->listeners_by_token, request->listener);
	if (!listener || listener->connected || engine->leaving) {
		refuse(peer, request->send_comm, RY_CLOSE_NO_LISTENER);
		return;
	}
	listener->connected = true;
	listener->error = ry_comm_new(peer, false, listener->owner, &listener->comm);
	if (listener->error) {
		refuse(peer, request->send_comm, RY_CLOSE_NO_ROOM);
	} else if (ry_peer_disagrees_on_ll128(peer)) {
		/* The comm stays only to tell accept why. */
		listener->comm->owes_greeting = false;
		ry_comm_fail(listener->comm, (struct ry_fault){ .kind = RY_FAULT_LL128_CONFLICT });
		refuse(peer, request->send_comm, RY_CLOSE_LL128_CONFLICT);
	} else {
		listener->comm->remote_id = request->send_comm;
	}
}

bool ry_connect_greet(struct ry_comm *comm)
{
	if (comm->sends) {
		struct ry_connect *request =
			ry_outbox_add(comm->peer, RY_RECORD_CONNECT, 0, sizeof(*request));
		if (!request)
			return false;
		request->send_comm = comm->id;
		request->listener = ry_sender(comm)->by_listener.key;
	} else {
		struct ry_accept *accept = ry_outbox_add(comm->peer, RY_RECORD_ACCEPT,
							 comm->remote_id, sizeof(*accept));
		if (!accept)
			return false;
		accept->receive_comm = comm->id;
		/* accept() may return before this has left. */
		ry_outbox_vouch(comm->peer);
	}
	comm->owes_greeting = false;
	return true;
}

void ry_connect_on_accept(struct ry_comm *comm, const struct ry_accept *accept)
{
	if (!comm->sends || comm->remote_id || !accept->receive_comm) {
		ry_comm_reject(comm, &accept->record);
	} else {
		comm->remote_id = accept->receive_comm;
		if (comm->owes_close)
			ry_comm_owe(comm, true);
	}
}

void ry_connect_forget(struct ry_comm *comm)
{
	if (!comm->sends || !ry_sender(comm)->connecting)
		return;
	ry_sender(comm)->connecting = false;
	comm->peer->pending--;
	ry_map_remove(&comm->engine->connects_by_token, &ry_sender(comm)->by_listener);
}

static int read_handle(const struct ry_engine *engine, const void *bytes, struct ry_handle *handle)
{
	const struct ry_nic *nic = engine->config.nics[0];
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
	else if (handle->dialect != nic->protocol_id)
		RY_WARN("cannot connect: this rank uses the %s provider on %s, and the peer another "
			"provider or address family. Compare the ranks' start lines (NCCL_DEBUG=INFO), "
			"and set FI_PROVIDER and NCCL_SOCKET_FAMILY alike on all.",
			nic->provider, nic->name);
	else
		return 0;
	return -EPROTO;
}

static int learn_from_handle(struct ry_peer *peer, const struct ry_handle *handle)
{
	if (!peer->introduced) {
		peer->hello.pid = handle->pid;
		memcpy(peer->hello.host, handle->host, sizeof(handle->host));
	}
	for (unsigned rail = 0; rail < handle->address_count; rail++)
		ry_paths_learn(peer, rail, &handle->addresses[rail]);
	int error = ry_path_resolve(peer, peer->paths.control);
	if (error)
		RY_WARN("cannot connect: %s does not take the address in the peer's handle: %s.",
			peer->engine->config.nics[0]->name, strerror(-error));
	return error ? -EPROTO : 0;
}

static int start_connect(struct ry_engine *engine, const void *owner,
			 const struct ry_handle *handle, struct ry_send_comm **out)
{
	struct ry_peer *peer;
	int error = ry_peer_get(engine, handle->engine, handle->shape, &peer);
	if (error)
		return explain_no_room(engine, error);
	error = learn_from_handle(peer, handle);
	if (error)
		return error;
	struct ry_comm *comm;
	error = ry_comm_new(peer, true, owner, &comm);
	if (error)
		return explain_no_room(engine, error);
	struct ry_send_comm *sender = ry_sender(comm);
	sender->connecting = true;
	sender->connecting_since = engine->clock;
	sender->by_listener.key = handle->listener;
	ry_map_add(&engine->connects_by_token, &sender->by_listener);
	peer->pending++;
	if (peer->departed)
		ry_comm_on_close(comm, RY_CLOSE_NO_LISTENER);
	*out = sender;
	return 0;
}

static int continue_connect(struct ry_send_comm *sender, struct ry_comm **out)
{
	struct ry_comm *comm = &sender->comm;
	struct ry_engine *engine = comm->engine;
	ry_engine_progress(engine);
	/* Whichever rail answers first will do, without waiting for a tick. */
	if (!comm->peer->paths.up && !comm->peer->departed && !engine->left)
		ry_paths_tick(comm->peer);
	if (comm->remote_id) {
		ry_connect_forget(comm);
		*out = comm;
		return 0;
	}
	uint64_t timeout = engine->config.settings.peer_timeout * RY_SECOND;
	if (timeout && engine->clock - sender->connecting_since > timeout + RY_SECOND)
		ry_comm_fail(comm, (struct ry_fault){ .kind = RY_FAULT_UNREACHABLE });
	int error = comm->fault.kind ? ry_fault_report(comm) : 0;
	if (error)
		ry_comm_end(comm);
	return error;
}

/* A pending connect is found by its listener's token, so the handle is never written to. */
int ry_connect(struct ry_engine *engine, const void *owner, const void *bytes, struct ry_comm **out)
{
	struct ry_handle handle;
	*out = NULL;
	int error = read_handle(engine, bytes, &handle);
	if (error)
		return error;
	ry_lock(&engine->lock);
	struct ry_map_node *pending = ry_map_find(&engine->connects_by_token, handle.listener);
	struct ry_send_comm *sender = NULL;
	if (pending)
		sender = RY_OWNER(pending, struct ry_send_comm, by_listener);
	else if (!engine->leaving)
		error = start_connect(engine, owner, &handle, &sender);
	if (sender)
		error = continue_connect(sender, out);
	ry_unlock(&engine->lock);
	return error;
}
