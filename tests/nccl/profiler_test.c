/* The plugin's side of NCCL's profiler callback. */
#include "rigs/plugin/cases.h"

#define EVENTS 16

/* As a profiler knows it from NCCL's socket transport. */
struct nccl_socket_event {
	uint8_t type;
	struct {
		int fd, op;
		size_t length;
	} socket;
};

static struct event {
	void *parent;
	struct nccl_socket_event details;
	int stops;
} events[EVENTS];
static int calls, started;
static bool wanted = true;
static char parents[2];

static ry_nccl_result profile(void **handle, int type, void *parent, int64_t id, void *details)
{
	calls++;
	if (type == 1) {
		((struct event *)*handle)->stops++;
	} else if (wanted) {
		ck_assert(type == 0 && id == 0x20001 && started < EVENTS);
		events[started] = (struct event){ parent, *(struct nccl_socket_event *)details, 0 };
		*handle = &events[started++];
	}
	return RY_NCCL_SUCCESS;
}

static struct ry_pair open_pair(int abi, const char *profiler)
{
	ry_set("NCCL_PROFILER_PLUGIN", profiler);
	ry_load(abi);
	struct ry_pair pair = { 0 };
	if (abi == 10) {
		RY_OK(ry_plugin.table.init_v10(ry_keep_log, profile));
	} else {
		RY_OK(ry_plugin.table.init(&pair.sending, 1, NULL, ry_keep_log, profile));
		RY_OK(ry_plugin.table.init(&pair.receiving, 1, NULL, ry_keep_log, profile));
	}
	pair.link = ry_connection_open(pair.sending, pair.receiving, ry_room_for(2, RY_LARGE));
	return pair;
}

static void *post_send(const struct ry_end *end, size_t size, int tag)
{
	void *request = NULL;
	RY_AWAIT((RY_OK(ry_plugin.table.isend(end->comm, end->memory, size, tag, end->region,
					      &parents[tag], &request)),
		  request));
	return request;
}

static void *post_group(const struct ry_end *end)
{
	void *request = NULL;
	RY_OK(ry_plugin.table.irecv(end->comm, 2, (void *[]){ end->memory, end->memory + RY_LARGE },
				    (size_t[]){ RY_LARGE, RY_SMALL }, (int[]){ 0, 1 },
				    (void *[]){ end->region, end->region },
				    (void *[]){ parents, parents + 1 }, &request));
	return request;
}

static void transfer_group(const struct ry_connection *link)
{
	void *receive = post_group(&link->receiver);
	ry_expect_pending(receive);
	ck_assert_int_eq(events[0].stops + events[1].stops, 0);
	void *large = post_send(&link->sender, RY_LARGE, 0);
	void *small = post_send(&link->sender, RY_SMALL, 1);
	int sizes[2];
	RY_OK(ry_outcome(small, sizes));
	RY_OK(ry_outcome(large, sizes));
	RY_OK(ry_outcome(receive, sizes));
	ck_assert(sizes[0] == RY_LARGE && sizes[1] == RY_SMALL);
}

START_TEST(each_message_starts_and_stops_once_under_its_parent)
{
	struct ry_pair pair = open_pair(10 + _i, "example");
	transfer_group(&pair.link);
	ck_assert_int_eq(started, 4);
	for (int i = 0; i < started; i++) {
		ck_assert_ptr_eq(events[i].parent, &parents[i % 2]);
		ck_assert_int_eq(events[i].details.type, 1);
		ck_assert_int_eq(events[i].details.socket.op, i < 2);
		ck_assert_uint_eq(events[i].details.socket.length, i % 2 ? RY_SMALL : RY_LARGE);
		ck_assert_int_eq(events[i].stops, 1);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(without_a_profiler_the_callback_is_never_called)
{
	struct ry_pair pair = open_pair(RY_NET_ABI_NEWEST, _i ? "None" : "");
	transfer_group(&pair.link);
	ry_pair_close(&pair);
	ck_assert_int_eq(calls, 0);
}
END_TEST

START_TEST(an_event_that_the_profiler_declines_is_not_stopped)
{
	wanted = false;
	struct ry_pair pair = open_pair(RY_NET_ABI_NEWEST, "example");
	transfer_group(&pair.link);
	ry_pair_close(&pair);
	ck_assert_int_eq(calls, 4);
}
END_TEST

START_TEST(a_failure_stops_events_once_and_an_abort_calls_nobody)
{
	bool tested = _i;
	struct ry_pair pair = open_pair(RY_NET_ABI_NEWEST, "example");
	void *receive = post_group(&pair.link.receiver);
	ry_end_close(&pair.link.sender);
	for (int i = 0; tested && i < 2; i++)
		RY_EXPECT_RESULT(ry_outcome(receive, NULL), RY_NCCL_REMOTE_ERROR);
	ry_end_close(&pair.link.receiver);
	ry_communicator_close(pair.sending);
	ry_communicator_close(pair.receiving);
	ck_assert(started == 2 && events[0].stops == tested && events[1].stops == tested);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ each_message_starts_and_stops_once_under_its_parent, 3 },
		{ without_a_profiler_the_callback_is_never_called, 2 },
		{ an_event_that_the_profiler_declines_is_not_stopped, 1 },
		{ a_failure_stops_events_once_and_an_abort_calls_nobody, 2 },
	};
	return ry_run_cases("profiler", cases, RY_COUNT(cases));
}
