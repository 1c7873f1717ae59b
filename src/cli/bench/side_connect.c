/* A side's comms and their buffers. */
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "cli/bench/side.h"

#define TOUCH_BYTES ((size_t)16 << 20)

int ry_side_listen(struct ry_side *side, size_t count, struct ry_handles *handles)
{
	if (side->listener_count)
		return ry_side_fail(side, "told to listen twice in a row");
	for (; side->listener_count < count; side->listener_count++) {
		size_t i = side->listener_count;
		ry_nccl_result result = ry_net_listen(&side->plugin, side->context, side->device,
						      handles->handles[i], &side->listeners[i]);
		if (ry_side_check(side, result, "listen"))
			return -1;
	}
	handles->count = count;
	return 0;
}

/* Connects to the handle, or with none accepts on the listener. */
static int poll_comm(struct ry_side *side, size_t index, struct ry_handles *handles, void **out)
{
	const struct ry_net_plugin *plugin = &side->plugin;
	void *comm = NULL;
	ry_nccl_result result = handles ? ry_net_connect(plugin, side->context, side->device,
							 handles->handles[index], &comm)
					: ry_net_accept(plugin, side->listeners[index], &comm);
	if (ry_side_check(side, result, handles ? "connect" : "accept"))
		return -1;
	*out = comm;
	if (handles || !comm)
		return 0;
	result = ry_net_close_listen(plugin, side->listeners[index]);
	side->listeners[index] = NULL;
	return ry_side_check(side, result, "closeListen");
}

static int add_comms(struct ry_side *side, struct ry_comm_list *list, size_t count,
		     struct ry_handles *handles)
{
	if (count > list->capacity - list->count)
		return ry_side_fail(side, "told to make more comms than were announced");
	struct ry_comm *comms = &list->comms[list->count];
	list->count += count;

	uint64_t last_progress = ry_now();
	for (size_t pending = count; pending;) {
		size_t before = pending;
		for (size_t i = 0; i < count; i++) {
			if (comms[i].handle)
				continue;
			if (poll_comm(side, i, handles, &comms[i].handle))
				return -1;
			pending -= comms[i].handle != NULL;
		}
		if (pending < before)
			last_progress = ry_now();
		else
			sched_yield();
		if (ry_side_keep_watch(side, last_progress, "a comm to connect"))
			return -1;
	}
	return 0;
}

int ry_side_connect(struct ry_side *side, struct ry_handles *handles)
{
	struct ry_comm_list *list = side->setup.is_sender ? &side->forward : &side->back;
	return add_comms(side, list, handles->count, handles);
}

int ry_side_accept(struct ry_side *side)
{
	struct ry_comm_list *list = side->setup.is_sender ? &side->back : &side->forward;
	if (add_comms(side, list, side->listener_count, NULL))
		return -1;
	side->listener_count = 0;
	return 0;
}

static int give_buffer(struct ry_side *side, struct ry_comm *comm, size_t slots)
{
	size_t bytes = slots * ry_slot_bytes(side->workload.largest_message);
	void *buffer =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffer == MAP_FAILED)
		return ry_side_fail(side, "cannot allocate a buffer of %zu bytes: %m", bytes);
	comm->buffer = buffer;
	comm->buffer_bytes = bytes;

	/* Untouched pages would all be the kernel's one page of zeros, always in the cache. */
	for (size_t at = 0; at < bytes; at += TOUCH_BYTES) {
		memset(comm->buffer + at, 1, bytes - at < TOUCH_BYTES ? bytes - at : TOUCH_BYTES);
		if (ry_side_keep_watch(side, ry_now(), "memory"))
			return -1;
	}
	ry_nccl_result result = ry_net_reg_mr(&side->plugin, comm->handle, buffer, bytes,
					      RY_NCCL_PTR_HOST, &comm->region);
	comm->is_registered = result == RY_NCCL_SUCCESS;
	if (result == RY_NCCL_INVALID_ARGUMENT && side->plugin.abi < 8 && bytes > INT_MAX)
		return ry_side_fail(side, "ABI v%d cannot register %zu bytes; lower --depth",
				    side->plugin.abi, bytes);
	return ry_side_check(side, result, "regMr");
}

int ry_side_register(struct ry_side *side)
{
	if (side->is_ready || side->forward.count < side->forward.capacity || !side->back.count)
		return ry_side_fail(side, "told to register buffers out of turn");
	for (size_t i = 0; i < side->workload.comms; i++)
		if (give_buffer(side, &side->forward.comms[i], side->workload.depth))
			return -1;
	if (give_buffer(side, side->back.comms, RY_PING_PONG_DEPTH))
		return -1;
	side->is_ready = true;
	return 0;
}
