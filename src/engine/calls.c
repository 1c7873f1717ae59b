/* The calls that NCCL makes on listeners, comms and requests. Each takes the engine's lock, asks
 * the message part, and polls or flushes as that calls for. */
#include "engine/private.h"

/* Data that arrives in parts needs many polls, however many requests there are. */
#define MOST_TESTS_PER_POLL 8

static struct ry_engine *enter(struct ry_core *core)
{
	ry_lock(&core->lock);
	return ry_engine_of(core);
}

static void leave(struct ry_engine *engine)
{
	ry_unlock(&engine->core.lock);
}

static void flush_and_leave(struct ry_engine *engine)
{
	ry_engine_flush(engine);
	leave(engine);
}

/* For a call that may drop the lock to register or release memory. NULL once exit() has silenced
 * the engine: libfabric's destructor comes next. */
static struct ry_engine *enter_slow_call(struct ry_core *core)
{
	struct ry_engine *engine = enter(core);
	if (core->exiting && core->stage == RY_STAGE_LEFT) {
		leave(engine);
		return NULL;
	}
	engine->slow_calls++;
	return engine;
}

static void leave_slow_call(struct ry_engine *engine)
{
	engine->slow_calls--;
	flush_and_leave(engine);
}

void ry_engine_evict(struct ry_engine *engine, const void *owner)
{
	if (!enter_slow_call(&engine->core))
		return;
	ry_messages_evict(engine->messages, owner);
	leave_slow_call(engine);
}

struct ry_engine *ry_listener_engine(const struct ry_listener *listener)
{
	return ry_engine_of(ry_listener_core(listener));
}

struct ry_engine *ry_comm_engine(const struct ry_comm *comm)
{
	return ry_engine_of(ry_comm_core(comm));
}

int ry_listen(struct ry_engine *engine, const void *owner, void *bytes, struct ry_listener **out)
{
	enter(&engine->core);
	int error = ry_listener_new(engine->messages, owner, false, bytes, out);
	leave(engine);
	return error;
}

int ry_accept(struct ry_listener *listener, struct ry_comm **out)
{
	struct ry_engine *engine = enter(ry_listener_core(listener));
	if (!ry_listener_was_reached(listener))
		ry_engine_progress(engine);
	int error = ry_listener_take_comm(listener, out);
	leave(engine);
	return error;
}

void ry_listener_close(struct ry_listener *listener)
{
	struct ry_engine *engine = enter(ry_listener_core(listener));
	ry_listener_end(listener);
	flush_and_leave(engine);
}

static int begin_connecting(struct ry_engine *engine, const void *owner,
			    const struct ry_handle *handle, struct ry_comm **out)
{
	struct ry_peer *peer;
	int error = ry_engine_get_peer(engine, handle->engine, handle->rail_config, &peer);
	if (error)
		return ry_messages_explain_no_room(engine->messages, error);
	error = ry_link_learn_handle(peer, handle);
	return error ? error : ry_connect_begin(engine->messages, peer, owner, handle, out);
}

int ry_connect(struct ry_engine *engine, const void *owner, const void *bytes, struct ry_comm **out)
{
	struct ry_handle handle;
	*out = NULL;
	int error = ry_connect_read_handle(&engine->core, bytes, &handle);
	if (error)
		return error;
	enter(&engine->core);
	struct ry_comm *comm = ry_connect_find(engine->messages, &handle);
	if (!comm && engine->core.stage == RY_STAGE_RUNNING)
		error = begin_connecting(engine, owner, &handle, &comm);
	if (comm) {
		ry_engine_progress(engine);
		error = ry_connect_check(comm, out);
	}
	leave(engine);
	return error;
}

void ry_comm_close(struct ry_comm *comm)
{
	struct ry_engine *engine = enter_slow_call(ry_comm_core(comm));
	if (!engine)
		return;
	ry_comm_end(comm);
	leave_slow_call(engine);
}

int ry_register(struct ry_comm *comm, const struct ry_memory *memory, struct ry_region **out)
{
	struct ry_engine *engine = enter_slow_call(ry_comm_core(comm));
	if (!engine)
		return -ESHUTDOWN;
	int error = ry_comm_register(comm, memory, out);
	leave_slow_call(engine);
	return error;
}

void ry_deregister(struct ry_comm *comm, struct ry_region *region)
{
	struct ry_engine *engine = enter_slow_call(ry_comm_core(comm));
	if (!engine)
		return;
	ry_comm_deregister(comm, region);
	leave_slow_call(engine);
}

RY_COLD static struct ry_request *poll_and_send(struct ry_comm *comm, const void *data,
						uint32_t size, int32_t tag,
						struct ry_region *region)
{
	ry_engine_progress(ry_comm_engine(comm));
	return ry_send_post(comm, data, size, tag, region, true);
}

int ry_send(struct ry_comm *comm, const void *data, size_t size, int tag, struct ry_region *region,
	    struct ry_request **out)
{
	struct ry_engine *engine = enter(ry_comm_core(comm));
	struct ry_request *request = NULL;
	int error = ry_send_check(comm, data, size, region);
	if (!error) {
		request = ry_send_post(comm, data, size, tag, region, false);
		if (!request)
			request = poll_and_send(comm, data, size, tag, region);
		if (!request)
			error = ry_send_decline(comm);
		else if (ry_comm_is_prompt(comm))
			ry_engine_flush(engine);
	}
	leave(engine);
	*out = request;
	return error;
}

RY_COLD static int decline_receive(struct ry_comm *comm)
{
	ry_engine_progress(ry_comm_engine(comm));
	return ry_comm_error(comm);
}

static int receive_group(struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
			 const int *tags, void *const *regions, struct ry_request **out)
{
	struct ry_engine *engine = enter(ry_comm_core(comm));
	struct ry_request *request = NULL;
	int error = ry_receive_check(comm, count, data, sizes, regions);
	if (!error) {
		request = ry_receive_post(comm, count, data, sizes, tags, regions);
		if (!request)
			error = decline_receive(comm);
		else if (ry_comm_is_prompt(comm))
			ry_engine_flush(engine);
	}
	leave(engine);
	*out = request;
	return error;
}

RY_NOINLINE RY_FLATTEN static int receive_several(struct ry_comm *comm, int count,
						  void *const *data, const size_t *sizes,
						  const int *tags, void *const *regions,
						  struct ry_request **out)
{
	return receive_group(comm, count, data, sizes, tags, regions, out);
}

/* Most groups are of one, for which the compiler can drop the loops. */
int ry_receive(struct ry_comm *comm, int count, void *const *data, const size_t *sizes,
	       const int *tags, void *const *regions, struct ry_request **out)
{
	return count == 1 ? receive_group(comm, 1, data, sizes, tags, regions, out)
			  : receive_several(comm, count, data, sizes, tags, regions, out);
}

int ry_flush(struct ry_comm *comm, int count, void *const *data, const int *sizes,
	     void *const *regions, struct ry_request **out)
{
	struct ry_engine *engine = enter(ry_comm_core(comm));
	*out = NULL;
	int error = ry_flush_post(comm, count, data, sizes, regions, out);
	leave(engine);
	return error;
}

/* NCCL stops calling once its sends are done, and the progress thread would take milliseconds. */
RY_COLD static bool polls_for_room(struct ry_engine *engine, const struct ry_request *request)
{
	if (!ry_request_awaits_turn(request))
		return false;
	ry_engine_progress(engine);
	return true;
}

static bool may_report(struct ry_engine *engine, const struct ry_request *request)
{
	if (RY_LIKELY(ry_list_empty(&engine->core.peers_to_flush)))
		return true;
	enum ry_batch_state batch = ry_request_batch(request);
	if (batch != RY_BATCH_NONE)
		return batch == RY_BATCH_POSTED;
	ry_engine_flush(engine);
	return ry_list_empty(&engine->core.peers_to_flush) || !polls_for_room(engine, request);
}

/* NCCL tests its requests in turn, and one poll serves them all. So a request that has not been
 * tested since the last poll does without one. */
RY_NOINLINE static bool takes_over_polling(struct ry_engine *engine, struct ry_request *request)
{
	uint8_t *tested_after = ry_request_tested_after(request), poll = engine->test_polls | 1;
	bool polls = *tested_after == poll || !*tested_after ||
		     ++engine->tests_without_poll % MOST_TESTS_PER_POLL == 0;
	*tested_after = poll;
	if (polls)
		engine->poller = request;
	else
		ry_engine_flush(engine);
	return polls;
}

/* Returns false if nothing can have finished. */
static bool poll_in_turn(struct ry_engine *engine, struct ry_request *request)
{
	if (RY_UNLIKELY(request != engine->poller) && !takes_over_polling(engine, request))
		return false;
	engine->test_polls += 2;
	return ry_engine_progress(engine);
}

int ry_test(struct ry_request *request, int *done, int *sizes)
{
	struct ry_engine *engine = enter(ry_comm_core(ry_request_comm(request)));
	int error = 0;
	if (ry_request_is_done(request)
		    ? may_report(engine, request)
		    : poll_in_turn(engine, request) && ry_request_is_done(request)) {
		*done = 1;
		ry_request_retire(request, sizes);
	} else {
		*done = 0;
		error = ry_comm_error(ry_request_comm(request));
	}
	leave(engine);
	return error;
}
