/* One rank: connects to all the others, and keeps checked messages flowing both ways. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "load/job.h"
#include "rigs/plugin/link.h"
#include "rigs/plugin/payload.h"

#define WAITING_SECONDS 5e-3

/* One end of a connection. A receive takes a group of messages, and a send one of them. */
struct flow {
	struct ry_end end;
	void *context, *listener, *handle;
	uint64_t name; /* the same at both ends */
	int communicator, peer;
	bool healthy, failed;
	long posted, finished; /* messages */
	void *requests[RY_MOST_DEPTH * RY_NET_MAX_GROUP];
};

static const struct ry_load_job *job;
static struct ry_load_rank *self;
static struct flow flows[2 * RY_MOST_COMMUNICATORS * RY_MOST_RANKS];
static int flow_count, device;

static int window(void)
{
	return job->depth * job->group;
}

static unsigned char *place_of(const struct flow *flow, long message)
{
	return flow->end.memory + ry_room_for((int)(message % window()), job->size);
}

static size_t size_of(long message)
{
	static const size_t divisors[] = { 1000, 10, 1000, 3, 1 };
	return job->size / (job->mixed ? divisors[message % RY_COUNT(divisors)] : 1);
}

static uint64_t id_of(const struct flow *flow, long message)
{
	return flow->name << 32 | (uint32_t)message;
}

static void add_flow(int communicator, void *context, int from, int to, bool sends)
{
	struct flow *flow = &flows[flow_count++];
	*flow = (struct flow){ .end.sends = sends,
			       .context = context,
			       .handle = ry_load_job->ranks[to].handles[communicator][from],
			       .name = (uint64_t)communicator << 16 | from << 8 | to,
			       .communicator = communicator,
			       .peer = sends ? to : from,
			       .healthy = ry_pair_is_healthy(from, to) };
	if (!sends)
		flow->listener = ry_listener_open(context, device, flow->handle);
}

static void listen_to_all(int number)
{
	char error[RY_NET_ERROR_BYTES];
	RY_EXPECT(!ry_net_load(&ry_plugin, job->library, RY_NET_ABI_NEWEST, error), "%s", error);
	for (int i = 0; i < job->communicators; i++) {
		void *context = NULL;
		RY_OK(ry_net_init(&ry_plugin, &context, i + 1, ry_tally_log));
		device = ry_fuse_first(job->fused);
		for (int step = 1; step < job->rank_count; step++) {
			int peer = (number + step) % job->rank_count;
			if (!ry_ranks_talk(number, peer))
				continue;
			add_flow(i, context, number, peer, true);
			add_flow(i, context, peer, number, false);
		}
	}
}

static bool succeeded(struct flow *flow, ry_nccl_result result)
{
	if (result) {
		flow->failed = true;
		ry_tally(RY_COUNT_FAILED, 1);
		if (self->failed_at == 0)
			self->failed_at = ry_job_time();
	}
	return !result;
}

static bool try_to_connect(struct flow *flow)
{
	void *comm = NULL;
	if (flow->end.comm || flow->failed)
		return true;
	if (flow->end.sends)
		succeeded(flow,
			  ry_net_connect(&ry_plugin, flow->context, device, flow->handle, &comm));
	else if ((comm = ry_try_accept(flow->listener)))
		RY_OK(ry_plugin.table.close_listen(flow->listener));
	if (comm)
		flow->end = ry_end_of(comm, flow->end.sends, ry_room_for(window(), job->size));
	return comm;
}

static void connect_to_all(void)
{
	for (int left = flow_count; left; ry_nap(WAITING_SECONDS)) {
		left = 0;
		for (int i = 0; i < flow_count; i++)
			left += !try_to_connect(&flows[i]);
	}
}

static bool post(struct flow *flow)
{
	void *data[RY_NET_MAX_GROUP], *regions[RY_NET_MAX_GROUP];
	size_t sizes[RY_NET_MAX_GROUP];
	int tags[RY_NET_MAX_GROUP], count = flow->end.sends ? 1 : job->group;
	void **request = &flow->requests[flow->posted % window()];
	if (flow->failed || flow->posted - flow->finished == window())
		return false;
	for (int i = 0; i < count; i++) {
		data[i] = place_of(flow, flow->posted + i);
		regions[i] = flow->end.region;
		sizes[i] = size_of(flow->posted + i);
		tags[i] = (int)((flow->posted + i) % job->group);
	}
	ry_nccl_result result;
	if (flow->end.sends) {
		ry_payload_write(*data, *sizes, id_of(flow, flow->posted));
		result = ry_net_isend(&ry_plugin, flow->end.comm, *data, *sizes, *tags, *regions,
				      request);
	} else {
		result = ry_net_irecv(&ry_plugin, flow->end.comm, count, data, sizes, tags, regions,
				      request);
	}
	if (!succeeded(flow, result) || !*request)
		return false;
	flow->posted += count;
	return true;
}

static void note_gap(const struct flow *flow)
{
	double now = ry_job_time(), *last = &self->arrived_at[flow->communicator][flow->peer];
	double gap = now - (*last > job->warm_at ? *last : job->warm_at);
	*last = now;
	if (gap > self->longest_gap[flow->peer])
		self->longest_gap[flow->peer] = gap;
}

/* The next message in this place differs, so the buffer needs no blanking. */
static void check_arrival(const struct flow *flow, int size)
{
	const unsigned char *data = place_of(flow, flow->finished);
	size_t sent = size_of(flow->finished);
	RY_EXPECT(size == (int)sent, "%zu bytes arrived as %d", sent, size);
	ry_payload_expect(data, sent, id_of(flow, flow->finished));
	ry_blank_expect(data - RY_GUARD, RY_GUARD, "the memory before a message");
	ry_blank_expect(data + job->size, RY_GUARD, "the memory after a message");
	ry_tally(RY_COUNT_BYTES, size);
	ry_tally(RY_COUNT_HEALTHY_BYTES, flow->healthy ? size : 0);
}

static bool finish(struct flow *flow)
{
	int sizes[RY_NET_MAX_GROUP];
	ry_nccl_result result;
	if (flow->failed || flow->finished == flow->posted ||
	    !ry_has_ended(flow->requests[flow->finished % window()], sizes, &result) ||
	    !succeeded(flow, result))
		return false;
	if (flow->end.sends) {
		flow->finished++;
		return true;
	}
	for (int i = 0; i < job->group; i++, flow->finished++)
		check_arrival(flow, sizes[i]);
	note_gap(flow);
	return true;
}

/* Until the conductor kills the process. */
static _Noreturn void exchange(void)
{
	for (;;) {
		bool moved = false;
		for (int i = 0; i < flow_count; i++) {
			while (finish(&flows[i]))
				moved = true;
			while (post(&flows[i]))
				moved = true;
		}
		if (job->nap > 0)
			ry_nap(job->nap);
		else if (!moved)
			(void)sched_yield();
	}
}

static void finish_phase(enum ry_phase phase)
{
	self->finished = phase;
	while (job->phase <= phase)
		ry_nap(WAITING_SECONDS);
}

void ry_load_rank_run(int line, int number)
{
	static char name[32];
	(void)line;
	(void)snprintf(name, sizeof(name), "rank %d", number);
	ry_note(name);
	job = ry_load_job;
	self = &ry_load_job->ranks[number];
	ry_network_enter(ry_host_of(number));
	ry_tally_start(number);
	listen_to_all(number);
	finish_phase(RY_PHASE_LISTENING);
	connect_to_all();
	finish_phase(RY_PHASE_CONNECTING);
	exchange();
}
