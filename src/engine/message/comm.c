/* What the two ends of a comm share: requests, records that wait for room, and failing. */
#include "base/log.h"
#include "engine/message/private.h"

struct ry_core *ry_comm_core(const struct ry_comm *comm)
{
	return comm->core;
}

bool ry_comm_is_prompt(const struct ry_comm *comm)
{
	return comm->requests <= comm->core->plan.prompt_requests;
}

void ry_request_begin(struct ry_comm *comm, struct ry_request *request, bool done)
{
	RY_ASSERT_LOCKED(comm->core);
	if (!done) {
		request->since = comm->core->clock;
		comm->unfinished++;
		ry_link_count_waits(comm->peer, 1);
	}
	request->comm = comm;
	request->done = done;
	request->batched = false;
	request->tested_after = 0;
	comm->requests++;
	ry_list_append(done ? &comm->finished_requests : &comm->unfinished_requests,
		       &request->link);
}

void ry_request_finish(struct ry_request *request)
{
	struct ry_comm *comm = request->comm;
	RY_ASSERT(!comm->fault.kind && !request->done);
	request->done = true;
	comm->unfinished--;
	ry_link_count_waits(comm->peer, -1);
	ry_list_unlink(&request->link);
	ry_list_append(&comm->finished_requests, &request->link);
}

struct ry_comm *ry_request_comm(const struct ry_request *request)
{
	return request->comm;
}

bool ry_request_is_done(const struct ry_request *request)
{
	return request->done;
}

uint8_t *ry_request_tested_after(struct ry_request *request)
{
	return &request->tested_after;
}

enum ry_batch_state ry_request_batch(const struct ry_request *request)
{
	const struct ry_comm *comm = request->comm;
	if (!request->batched)
		return RY_BATCH_NONE;
	if (ry_link_has_posted(comm->peer, request->packet))
		return RY_BATCH_POSTED;
	if (!comm->messages->batch_grew || comm->fault.kind)
		return RY_BATCH_NONE;
	comm->messages->batch_grew = false;
	return RY_BATCH_GROWING;
}

bool ry_request_awaits_turn(const struct ry_request *request)
{
	const struct ry_comm *comm = request->comm;
	return comm->sends && !comm->fault.kind && ry_link_awaits_turn(comm->peer);
}

void ry_comm_free_requests(struct ry_comm *comm, struct ry_pool *pool)
{
	RY_LIST_EACH (request, &comm->unfinished_requests, struct ry_request, link)
		ry_pool_give(pool, request);
	RY_LIST_EACH (request, &comm->finished_requests, struct ry_request, link)
		ry_pool_give(pool, request);
}

void ry_comm_want_flush(struct ry_comm *comm, bool urgent)
{
	ry_list_append_once(&comm->peer->message->pending, &comm->pending_link);
	ry_link_want_flush(comm->peer, urgent);
}

void ry_comm_begin_closing(struct ry_comm *comm, enum ry_close_kind kind)
{
	if (comm->state != RY_COMM_OPEN)
		return;
	comm->state = RY_COMM_CLOSING;
	comm->close_kind = kind;
	ry_comm_want_flush(comm, true);
}

RY_COLD void ry_comm_stop_watching(struct ry_comm *comm)
{
	if (!comm->hub)
		return;
	ry_link_count_watchers(comm->peer, comm->watch, -1);
	comm->watch = RY_WATCH_NONE;
	ry_comm_has_news(comm);
}

RY_COLD void ry_comm_fail(struct ry_comm *comm, struct ry_fault fault)
{
	if (comm->fault.kind || !ry_comm_has_user(comm))
		return;
	comm->fault = fault;
	ry_comm_note_fault(comm);
	ry_comm_stop_watching(comm);
	ry_link_count_waits(comm->peer, -(int)comm->unfinished);
	if (comm->sends)
		RY_LIST_EACH (send, &comm->unfinished_requests, struct ry_send, request.link)
			ry_transfer_cancel(&send->transfer);
	ry_comm_begin_closing(comm, fault.kind == RY_FAULT_OVERSIZE ? RY_CLOSE_OVERSIZE
								    : RY_CLOSE_ABORTED);
}

RY_COLD void ry_comm_fail_as_closed(struct ry_comm *comm)
{
	ry_comm_fail(comm, (struct ry_fault){ .kind = comm->peer_close });
}

RY_COLD void ry_comm_reject(struct ry_comm *comm, const struct ry_record *record)
{
	ry_comm_fail(comm,
		     (struct ry_fault){ .kind = RY_FAULT_BAD_RECORD, .details = { record->type } });
}

static bool may_use(const struct ry_comm *comm, const struct ry_region *region)
{
	return ry_region_serves(region, comm->core, comm->region_uses);
}

RY_COLD static void refuse_buffer(const struct ry_comm *comm, const struct ry_region *region,
				  const void *data, size_t size)
{
	const char *verb = comm->sends ? "send" : "receive";
	if (!may_use(comm, region))
		RY_WARN("cannot %s %zu bytes at %p: they were not registered on this comm.", verb,
			size, data);
	else
		RY_WARN("cannot %s %zu bytes at %p: their registration covers only %zu bytes at %p.",
			verb, size, data, ry_region_memory(region)->length,
			ry_region_memory(region)->start);
}

int ry_comm_check_buffer(const struct ry_comm *comm, const struct ry_region *region,
			 const void *data, size_t size)
{
	if (RY_UNLIKELY(!size))
		return 0;
	if (RY_LIKELY(may_use(comm, region))) {
		const struct ry_memory *memory = ry_region_memory(region);
		size_t offset = (uintptr_t)data - (uintptr_t)memory->start;
		size_t end;
		if (RY_LIKELY(!__builtin_add_overflow(offset, size, &end) && end <= memory->length))
			return 0;
	}
	refuse_buffer(comm, region, data, size);
	return -EDOM;
}
