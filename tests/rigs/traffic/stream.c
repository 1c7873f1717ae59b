/* Posts and checks the messages of one end, a step at a time. */
#include "rigs/traffic/stream.h"

#include <stdio.h>
#include <string.h>

#include "rigs/plugin/payload.h"

/* The board's counters are relaxed, so that they hide no race in the plugin from a sanitizer. */
static void announce(atomic_int by_role[2], const struct ry_stream *stream)
{
	atomic_store_explicit(&by_role[stream->role], stream->plan.episode.number,
			      memory_order_relaxed);
}

static bool other_end_reached(atomic_int by_role[2], const struct ry_stream *stream)
{
	return atomic_load_explicit(&by_role[!stream->role], memory_order_relaxed) >=
	       stream->plan.episode.number;
}

static void *try_connect(struct ry_stream *stream)
{
	if (!stream->board->has_handle)
		return NULL;
	if (!stream->handle[0]) /* connect may keep its state in this copy. */
		memcpy(stream->handle, stream->board->handle, sizeof(stream->handle));
	return ry_try_connect(stream->context, stream->device, stream->handle);
}

static void *try_accept(struct ry_stream *stream)
{
	if (!stream->listener) {
		stream->listener =
			ry_listener_open(stream->context, stream->device, stream->board->handle);
		stream->board->has_handle = true;
	}
	void *comm = ry_try_accept(stream->listener);
	if (comm)
		RY_OK(ry_plugin.table.close_listen(stream->listener));
	return comm;
}

static bool try_open(struct ry_stream *stream)
{
	bool sends = stream->role == RY_SENDER;
	void *comm = sends ? try_connect(stream) : try_accept(stream);
	if (!comm)
		return false;
	for (int i = 0; i < RY_STREAM_BUFFERS; i++)
		stream->buffers[i] = ry_end_of(comm, sends, stream->plan.buffer_bytes);
	stream->phase = RY_BETWEEN_EPISODES;
	return true;
}

static void close_comm(struct ry_stream *stream)
{
	for (int i = 0; i < RY_STREAM_BUFFERS; i++)
		RY_OK(ry_plugin.table.dereg_mr(stream->buffers[i].comm, stream->buffers[i].region));
	ry_end_close_comm(&stream->buffers[0]);
	stream->phase = RY_CLOSED;
}

static void expect_no_late_write(const struct ry_stream *stream, int buffer)
{
	if (stream->role == RY_RECEIVER)
		ry_blank_expect(stream->buffers[buffer].memory, stream->used_bytes[buffer],
				"a buffer whose receives were all done");
}

static void describe_episode(struct ry_stream *stream)
{
	static const char *const roles[] = { "sender", "receiver", "neither" };
	const struct ry_episode *episode = &stream->plan.episode;
	(void)snprintf(stream->note, sizeof(stream->note),
		       "%s, %s, episode %d (%d messages in %d groups, %d tags, depths %d and %d, "
		       "%s late%s%s)",
		       stream->name, roles[stream->role], episode->number, episode->message_count,
		       episode->group_count, episode->flow_count, episode->send_depth,
		       episode->receive_depth, roles[episode->late],
		       episode->runaway ? ", one tag ahead" : "",
		       episode->silent ? ", silent" : "");
}

static bool try_next_episode(struct ry_stream *stream)
{
	const struct ry_episode *episode = &stream->plan.episode;
	if (episode->silent && !other_end_reached(stream->board->finished, stream))
		return false;
	if (!ry_script_next(&stream->plan)) {
		close_comm(stream);
		return true;
	}
	describe_episode(stream);
	int buffer = episode->number % RY_STREAM_BUFFERS;
	expect_no_late_write(stream, buffer);
	stream->used_bytes[buffer] = episode->bytes;
	memset(stream->queues, 0, sizeof(stream->queues));
	stream->messages_done = 0;
	stream->others_held = episode->runaway;
	stream->phase = episode->late == stream->role ? RY_HOLDING_BACK : RY_MOVING;
	return true;
}

static bool move(struct ry_stream *stream)
{
	const struct ry_episode *episode = &stream->plan.episode;
	const struct ry_end *end = &stream->buffers[episode->number % RY_STREAM_BUFFERS];
	bool moved = end->sends ? ry_move_sends(stream, end) : ry_move_receives(stream, end);
	bool finished = stream->messages_done == episode->message_count;
	if (!moved || finished) {
		announce(stream->board->stalled_in, stream);
		stream->others_held = false;
	}
	if (finished) {
		announce(stream->board->finished, stream);
		stream->phase = RY_BETWEEN_EPISODES;
	}
	return moved;
}

bool ry_stream_step(struct ry_stream *stream)
{
	ry_note(stream->note[0] ? stream->note : stream->name);
	switch (stream->phase) {
	case RY_CONNECTING:
		return try_open(stream);
	case RY_BETWEEN_EPISODES:
		return try_next_episode(stream);
	case RY_HOLDING_BACK:
		if (other_end_reached(stream->board->stalled_in, stream))
			stream->phase = RY_MOVING;
		return stream->phase == RY_MOVING;
	case RY_MOVING:
		return move(stream);
	default:
		return false;
	}
}

void ry_stream_release(struct ry_stream *stream)
{
	ry_note(stream->name);
	for (int i = 0; i < RY_STREAM_BUFFERS; i++) {
		expect_no_late_write(stream, i);
		ry_blank_unmap(stream->buffers[i].memory, stream->buffers[i].bytes);
	}
}
