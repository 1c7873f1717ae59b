/* Traffic from the plugin's first device to its last, while the process forks or a comm aborts.
 * Where there is one device, both ends use it. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rigs/plugin/cases.h"
#include "rigs/traffic/stream.h"

#define MESSAGES 120
#define BUFFER_BYTES (4 * RY_MIB + 4 * RY_KIB)
#define BURST 4
#define BURST_SIZE (2 * RY_MIB)

static uint64_t seed;

static int last_device(void)
{
	int count = 0;
	RY_OK(ry_plugin.table.devices(&count));
	return count - 1;
}

/* Like a data loader, it shares the parent's pages and sockets for a while, then runs the
 * library's destructor. */
static void linger(int line, int variant)
{
	(void)variant;
	ry_meet(line);
}

static void dismiss(struct ry_process child)
{
	ry_meet(child.line);
	ry_process_join(child);
}

/* A connection each way, all driven by this thread. */
struct crossing {
	void *contexts[2];
	struct ry_noticeboard boards[2];
	struct ry_stream streams[4];
};

static void open_crossing(struct crossing *crossing)
{
	ry_load(RY_NET_ABI_NEWEST);
	ry_list_thresholds();
	for (int side = 0; side < 2; side++)
		crossing->contexts[side] = ry_communicator_open();
	for (int i = 0; i < RY_COUNT(crossing->streams); i++) {
		struct ry_stream *stream = &crossing->streams[i];
		int connection = i / 2, side = i % 2;
		stream->role = side == connection ? RY_SENDER : RY_RECEIVER;
		stream->context = crossing->contexts[side];
		stream->device = side ? last_device() : 0;
		stream->board = &crossing->boards[connection];
		stream->plan.style = RY_STYLE_MIXED;
		stream->plan.buffer_bytes = BUFFER_BYTES;
		stream->plan.messages_left = MESSAGES;
		stream->plan.random = stream->order = 2 * seed + (uint64_t)connection;
		(void)snprintf(stream->name, sizeof(stream->name),
			       "TEST_SEED=%" PRIu64 ", connection %d", seed, connection);
	}
}

static bool is_in_flight(const struct ry_stream *stream)
{
	for (int i = 0; i < RY_COUNT(stream->queues); i++)
		if (stream->queues[i].posted != stream->queues[i].retired)
			return true;
	return false;
}

/* Stops at the end, or else once the first stream has requests in flight and at most `left`
 * messages still to plan. */
static void drive(struct crossing *crossing, long left)
{
	const struct ry_stream *first = &crossing->streams[0];
	double last_move = ry_seconds();
	for (bool open = true; open;) {
		open = false;
		for (int i = 0; i < RY_COUNT(crossing->streams); i++) {
			if (ry_stream_step(&crossing->streams[i]))
				last_move = ry_seconds();
			if (first->plan.messages_left <= left && is_in_flight(first))
				return;
			open |= crossing->streams[i].phase != RY_CLOSED;
		}
		ry_keep_waiting(last_move, "any request to finish", __FILE__, __LINE__);
	}
}

START_TEST(forking_during_traffic_harms_nothing)
{
	static struct crossing crossing;
	open_crossing(&crossing);
	drive(&crossing, MESSAGES);
	struct ry_process early = ry_process_start(linger, 0);
	drive(&crossing, MESSAGES / 4);
	RY_EXPECT(is_in_flight(&crossing.streams[0]), "the traffic ended before the second fork");
	struct ry_process late = ry_process_start(linger, 0);
	dismiss(early);
	drive(&crossing, LONG_MIN);

	for (int side = 0; side < 2; side++)
		ry_communicator_close(crossing.contexts[side]);
	for (int i = 0; i < RY_COUNT(crossing.streams); i++)
		ry_stream_release(&crossing.streams[i]);
	dismiss(late);
	RY_EXPECT(!ry_logged(RY_LOGGED_WARN, "."), "the plugin warned");
}
END_TEST

static struct ry_connection open_link(void *sending, void *receiving, size_t bytes)
{
	char handle[RY_NCCL_HANDLE_BYTES] = { 0 };
	void *listener = ry_listener_open(receiving, last_device(), handle);
	struct ry_connection link = ry_connection_join(sending, 0, handle, listener, bytes);
	ry_transfer_each_kind(&link);
	return link;
}

static char *heap_start;

static void expect_whole_heap(int line, int variant)
{
	(void)line, (void)variant;
	size_t bytes = (size_t)((char *)sbrk(0) - heap_start);
	RY_EXPECT(!msync(heap_start, bytes, MS_ASYNC),
		  "a part of the heap is missing in the child");
}

/* A provider may register memory from malloc, whose last page also holds the next block. */
START_TEST(a_forked_child_has_the_whole_heap)
{
	/* Once a process has freed a large block, malloc takes later ones from the heap. */
	RY_SKIP_UNLESS(mallopt(M_MMAP_MAX, 0) == 1 && mallopt(M_ARENA_MAX, 1) == 1,
		       "a sanitizer has replaced malloc");
	heap_start = sbrk(0);
	heap_start -= (uintptr_t)heap_start % (uintptr_t)getpagesize();
	ry_load(RY_NET_ABI_NEWEST);
	void *sending = ry_communicator_open(), *receiving = ry_communicator_open();
	struct ry_connection link = open_link(sending, receiving, ry_room_for(1, RY_LARGE));
	ry_process_join(ry_process_start(expect_whole_heap, 0));
	ry_transfer_each_kind(&link);
	ry_connection_close(&link);
	ry_communicator_close(sending);
	ry_communicator_close(receiving);
}
END_TEST

/* Closing an endpoint is what ends its writes, and a child keeps that endpoint's
 * descriptors open. */
START_TEST(an_abort_ends_all_access_even_while_a_forked_child_lives)
{
	ry_load(RY_NET_ABI_NEWEST);
	void *sending = ry_communicator_open(), *receiving = ry_communicator_open();
	struct ry_connection doomed =
		open_link(sending, receiving, ry_room_for(BURST + 1, BURST_SIZE));
	struct ry_connection spared = open_link(sending, receiving, ry_room_for(1, RY_LARGE));
	const struct ry_end *quitter = _i ? &doomed.sender : &doomed.receiver;
	const struct ry_end *peer = _i ? &doomed.receiver : &doomed.sender;
	struct ry_process child = ry_process_start(linger, 0);

	void *sends[BURST], *receives[BURST];
	for (int i = 0; i < BURST; i++) {
		receives[i] = ry_post(&doomed.receiver, ry_nth(i, BURST_SIZE));
		sends[i] = ry_post(&doomed.sender, ry_nth(i, BURST_SIZE));
	}
	/* These two never match, so each end has work left however fast the burst is. */
	struct ry_parcel last = ry_nth(BURST, BURST_SIZE);
	void *unmatched = ry_post(peer, last);
	last.tag++;
	ry_post(quitter, last);
	ry_finish_both(&doomed, ry_nth(0, BURST_SIZE), sends[0], receives[0]);
	RY_OK(ry_plugin.table.dereg_mr(quitter->comm, quitter->region));
	memset(quitter->memory, quitter->sends ? RY_SCRIBBLE : RY_BLANK, quitter->bytes);

	RY_EXPECT_RESULT(ry_outcome(unmatched, NULL), RY_NCCL_REMOTE_ERROR);
	ry_transfer_each_kind(&spared);
	if (quitter->sends)
		RY_EXPECT(!memchr(peer->memory, RY_SCRIBBLE, peer->bytes),
			  "a send buffer was read after its abort");
	else
		ry_blank_expect(quitter->memory, quitter->bytes, "a buffer of an aborted comm");

	dismiss(child);
	ry_blank_unmap(quitter->memory, quitter->bytes);
	ry_end_close_comm(quitter);
	ry_end_close(peer);
	ry_connection_close(&spared);
	ry_communicator_close(sending);
	ry_communicator_close(receiving);
}
END_TEST

int main(void)
{
	const char *text = getenv("TEST_SEED");
	seed = text ? strtoull(text, NULL, 0) : 1;
	const struct ry_case cases[] = {
		{ forking_during_traffic_harms_nothing, 1 },
		{ a_forked_child_has_the_whole_heap, 1 },
		{ an_abort_ends_all_access_even_while_a_forked_child_lives, 2 },
	};
	return ry_run_cases("crossing", cases, RY_COUNT(cases));
}
