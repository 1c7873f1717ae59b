/* The calls on a hub and its comms. Each takes the engine's lock and asks the message part. */
#include "engine/hub.h"

#include "engine/private.h"

int ry_hub_open(struct ry_engine *engine, const void *owner, void *handle, struct ry_listener **out)
{
	ry_lock(&engine->core.lock);
	int error = ry_listener_new(engine->messages, owner, true, handle, out);
	ry_unlock(&engine->core.lock);
	return error;
}

/* A bad handle stays as it is, for ry_connect to explain. */
void ry_hub_address(void *handle, uint32_t member)
{
	struct ry_handle fields;
	if (ry_handle_decode(handle, &fields) != RY_HANDLE_GOOD)
		return;
	fields.listener |= member;
	ry_handle_encode(&fields, handle);
}

void ry_hub_adopt(struct ry_listener *hub, struct ry_comm *comm, uint32_t member, bool always)
{
	struct ry_core *core = ry_listener_core(hub);
	ry_lock(&core->lock);
	ry_members_add(hub, comm, member, always ? RY_WATCH_ALWAYS : RY_WATCH_SENT);
	ry_unlock(&core->lock);
}

int ry_hub_poll(struct ry_listener *hub, struct ry_news *news, int room)
{
	struct ry_core *core = ry_listener_core(hub);
	ry_lock(&core->lock);
	ry_engine_progress(ry_engine_of(core));
	int count = 0, error = ry_hub_error(hub);
	for (struct ry_news *next = news; count < room; next++, count++) {
		if (!(next->comm = ry_members_take_news(hub, &next->member, &next->sends)))
			break;
		next->has_finished = ry_comm_peer_has_finished(next->comm);
	}
	ry_unlock(&core->lock);
	return error ? error : count;
}

void ry_hub_flush(struct ry_listener *hub)
{
	struct ry_core *core = ry_listener_core(hub);
	ry_lock(&core->lock);
	ry_engine_flush(ry_engine_of(core));
	ry_unlock(&core->lock);
}

void ry_hub_abort(struct ry_listener *hub)
{
	struct ry_core *core = ry_listener_core(hub);
	ry_lock(&core->lock);
	ry_members_abort(hub);
	ry_unlock(&core->lock);
}

int ry_peek(struct ry_comm *comm, int tag, int *size)
{
	struct ry_core *core = ry_comm_core(comm);
	ry_lock(&core->lock);
	int error = ry_comm_peek(comm, tag, size);
	ry_unlock(&core->lock);
	return error;
}

int ry_comm_share_gpu_regions(struct ry_comm *comm)
{
	struct ry_core *core = ry_comm_core(comm);
	ry_lock(&core->lock);
	int error = ry_comm_expect_gpu(comm);
	ry_unlock(&core->lock);
	return error;
}
