#include "engine/comm.h"

#include "base/system.h"
#include "engine/connect.h"
#include "engine/outbox.h"
#include "engine/receive.h"
#include "engine/region.h"
#include "engine/send.h"

#include <errno.h>
#include <stdlib.h>

int ry_comm_new(struct ry_peer *peer, bool sends, const void *owner, struct ry_comm **out)
{
	struct ry_engine *engine = peer->engine;
	struct ry_comm *comm =
		ry_allocate(sends ? sizeof(struct ry_send_comm) : sizeof(struct ry_receive_comm));
	if (!comm)
		return -ENOMEM;
	*comm = (struct ry_comm){ .engine = engine, .peer = peer, .sends = sends, .owner = owner };
	ry_list_init(&comm->unfinished_requests);
	ry_list_init(&comm->finished_requests);
	ry_list_init(&comm->owing_link);
	ry_list_init(&comm->holdings);
	comm->id = ry_table_add(&engine->comms, comm);
	int error = -EMLINK;
	if (comm->id)
		error = sends ? ry_send_open(ry_sender(comm)) : ry_receive_open(ry_receiver(comm));
	if (error) {
		if (comm->id)
			ry_table_remove(&engine->comms, comm->id);
		free(comm);
		return error;
	}
	ry_list_append(&peer->comms, &comm->peer_link);
	engine->user_objects++;
	engine->aborted = false;
	engine->shared |= engine->last_owner && engine->last_owner != owner;
	engine->last_owner = owner;
	comm->owes_greeting = true;
	ry_comm_owe(comm, true);
	ry_tally_comm(&peer->tally, comm->id, sends, true);
	*out = comm;
	return 0;
}

void ry_comm_free_requests(struct ry_comm *comm, struct ry_pool *pool)
{
	RY_LIST_EACH (request, &comm->unfinished_requests, struct ry_request, link)
		ry_pool_give(pool, request);
	RY_LIST_EACH (request, &comm->finished_requests, struct ry_request, link)
		ry_pool_give(pool, request);
}

RY_RARE void ry_comm_free(struct ry_comm *comm)
{
	if (comm->sends)
		ry_send_close(ry_sender(comm));
	else
		ry_receive_close(ry_receiver(comm));
	ry_table_remove(&comm->engine->comms, comm->id);
	ry_list_remove(&comm->owing_link);
	ry_list_remove(&comm->peer_link);
	free(comm);
}

static void owe_close(struct ry_comm *comm, enum ry_close_kind kind)
{
	if (comm->hung_up)
		return;
	comm->hung_up = comm->owes_close = true;
	comm->close_kind = kind;
	ry_comm_owe(comm, true);
}

RY_RARE void ry_comm_fail(struct ry_comm *comm, struct ry_fault fault)
{
	if (comm->fault.kind || comm->closed)
		return;
	comm->fault = fault;
	comm->peer->pending -= comm->unfinished;
	if (comm->sends)
		ry_send_stop(ry_sender(comm));
	owe_close(comm, fault.kind == RY_FAULT_OVERSIZE ? RY_CLOSE_OVERSIZE : RY_CLOSE_ABORTED);
}

RY_RARE void ry_comm_reject(struct ry_comm *comm, const struct ry_record *record)
{
	ry_comm_fail(comm,
		     (struct ry_fault){ .kind = RY_FAULT_BAD_RECORD, .details = { record->type } });
}

RY_RARE void ry_comm_on_close(struct ry_comm *comm, unsigned kind)
{
	static const enum ry_fault_kind faults[RY_CLOSE_KINDS] = {
		[RY_CLOSE_ORDERLY] = RY_FAULT_PEER_CLOSED,
		[RY_CLOSE_ABORTED] = RY_FAULT_PEER_ABORTED,
		[RY_CLOSE_OVERSIZE] = RY_FAULT_PEER_OVERSIZE,
		[RY_CLOSE_NO_LISTENER] = RY_FAULT_NO_LISTENER,
		[RY_CLOSE_NO_ROOM] = RY_FAULT_PEER_FULL,
		[RY_CLOSE_LL128_CONFLICT] = RY_FAULT_LL128_CONFLICT,
	};
	comm->peer_closed = true;
	comm->peer_fault = kind < RY_CLOSE_KINDS ? faults[kind] : RY_FAULT_PEER_ABORTED;
	if (comm->closed)
		ry_comm_owe(comm, true);
	if (comm->fault.kind)
		return;
	bool orderly = kind == RY_CLOSE_ORDERLY;
	bool can_finish = comm->sends ? ry_send_on_close(ry_sender(comm), orderly)
				      : ry_receive_on_close(ry_receiver(comm), orderly);
	if (!can_finish)
		ry_comm_fail_as_closed(comm);
}

RY_RARE void ry_comm_fail_as_closed(struct ry_comm *comm)
{
	ry_comm_fail(comm, (struct ry_fault){ .kind = comm->peer_fault });
}

bool ry_comm_uses(const struct ry_comm *comm, const struct ry_region *region)
{
	RY_LIST_EACH (request, &comm->unfinished_requests, struct ry_request, link)
		if (comm->sends ? ry_send_uses(request, region) : ry_receive_uses(request, region))
			return true;
	return false;
}

void ry_comm_hang_up(struct ry_comm *comm, enum ry_fault_kind reason)
{
	comm->engine->aborted |= comm->unfinished && reason == RY_FAULT_ABORTED;
	if (!comm->unfinished && !comm->fault.kind)
		owe_close(comm, RY_CLOSE_ORDERLY);
	ry_comm_fail(comm, (struct ry_fault){ .kind = reason });
	if (comm->sends)
		ry_send_release_buffers(ry_sender(comm));
	else
		ry_receive_release_buffers(ry_receiver(comm));
}

void ry_comm_end(struct ry_comm *comm)
{
	ry_comm_hang_up(comm, RY_FAULT_ABORTED);
	ry_regions_release_all(comm);
	ry_connect_forget(comm);
	comm->closed = true;
	ry_tally_comm(&comm->peer->tally, comm->id, comm->sends, false);
	comm->engine->user_objects--;
	ry_comm_owe(comm, true);
}

void ry_comm_owe(struct ry_comm *comm, bool urgent)
{
	ry_list_append_once(&comm->peer->owing_comms, &comm->owing_link);
	ry_peer_watch(comm->peer);
	if (urgent)
		ry_outbox_flush_soon(comm->peer);
}

static bool pay(struct ry_comm *comm)
{
	if (comm->peer_closed || comm->peer->departed)
		return true;
	if (comm->owes_greeting && !ry_connect_greet(comm))
		return false;
	if (!comm->hung_up)
		return comm->sends ? ry_send_settle(ry_sender(comm))
				   : ry_receive_settle(ry_receiver(comm));
	/* Before the accept there is no id to address, so the close is owed again then. */
	if (!comm->owes_close || !comm->remote_id)
		return true;
	/* An abort does not imply these notices, and their sends were reported done. */
	if (comm->sends && !ry_send_settle(ry_sender(comm)))
		return false;
	comm->owes_close = !ry_connect_send_close(comm->peer, comm->remote_id, comm->close_kind);
	/* A sender whose last completions were lost learns from this that its sends are done. */
	if (!comm->owes_close && !comm->sends && comm->close_kind == RY_CLOSE_ORDERLY)
		ry_outbox_vouch(comm->peer);
	return !comm->owes_close;
}

RY_APART RY_FLAT void ry_comm_settle(struct ry_comm *comm)
{
	if (!pay(comm))
		return;
	ry_list_remove(&comm->owing_link);
	bool awaits_answer =
		comm->sends && !comm->remote_id && !comm->peer_closed && !comm->peer->departed;
	if (comm->closed && !awaits_answer)
		ry_comm_free(comm);
}

struct ry_engine *ry_comm_engine(const struct ry_comm *comm)
{
	return comm->engine;
}

void ry_comm_close(struct ry_comm *comm)
{
	struct ry_engine *engine = comm->engine;
	ry_lock(&engine->lock);
	ry_comm_end(comm);
	ry_outbox_flush(engine);
	ry_unlock(&engine->lock);
}

/* A batch stays open for as long as the caller adds to it between tests. Until it leaves its sends
 * are not done, so the caller is sure to come back. */
static bool may_report(struct ry_engine *engine, const struct ry_request *request)
{
	if (request->batched) {
		if (ry_before(request->packet, request->comm->peer->channel.sent))
			return true;
		if (engine->batch_grew && !request->comm->fault.kind) {
			engine->batch_grew = false;
			return false;
		}
	}
	ry_outbox_flush(engine);
	return true;
}

static void retire(struct ry_request *request, int *sizes)
{
	struct ry_comm *comm = request->comm;
	ry_list_unlink(&request->link);
	comm->requests--;
	if (comm->sends)
		ry_send_retire(request, sizes);
	else
		ry_receive_retire(request, sizes);
}

int ry_test(struct ry_request *request, int *done, int *sizes)
{
	struct ry_engine *engine = request->comm->engine;
	int error = 0;
	ry_lock(&engine->lock);
	if (request->done ? may_report(engine, request)
			  : ry_engine_progress(engine) && request->done) {
		*done = 1;
		retire(request, sizes);
	} else {
		*done = 0;
		if (RY_UNLIKELY(request->comm->fault.kind))
			error = ry_fault_report(request->comm);
	}
	ry_unlock(&engine->lock);
	return error;
}
