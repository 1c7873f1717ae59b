/* Drives a Railyard library through NCCL's ABI on the free provider, for callgrind to count.
 * Each kind of work gets a dump named "WORK REPEATS". */
#include "cli/net_plugin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define CALLGRIND_START_INSTRUMENTATION fail("finding valgrind's headers at build time")
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS_AT(name) (void)(name)
#endif

#define NCCL_DEPTH 8
#define REPEATS 1024
#define SMALL 8
#define LARGE (512 << 10)
#define MOST_POLLS 1000

#define MUST(call) ((call) == RY_NCCL_SUCCESS ? (void)0 : fail(#call))

/* The two ends belong to different communicators, and so to different engines. */
struct workload_link {
	struct end {
		void *context, *comm, *region;
		char *memory;
	} sender, receiver;
};

static struct ry_net_plugin plugin;
static const struct ry_nccl_net *const net = &plugin.table;

__attribute__((noreturn)) static void fail(const char *what)
{
	(void)fprintf(stderr, "workload: %s failed\n", what);
	_Exit(EXIT_FAILURE);
}

/* Timers cost by the millisecond and not by the message, so the progress thread is kept asleep. */
__attribute__((visibility("default"))) int
pthread_cond_timedwait(pthread_cond_t *cond, pthread_mutex_t *mutex, const struct timespec *abstime)
{
	(void)abstime;
	/* NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions,cert-con36-c,cert-con54-cpp) */
	return pthread_cond_wait(cond, mutex);
}

static void open_end(struct end *end)
{
	static uint64_t communicators;
	MUST(ry_net_init(&plugin, &end->context, ++communicators, NULL));
	end->memory = calloc(NCCL_DEPTH, LARGE);
}

static void register_end(struct end *end)
{
	MUST(net->reg_mr(end->comm, end->memory, (size_t)NCCL_DEPTH * LARGE, RY_NCCL_PTR_HOST,
			 &end->region));
}

static struct workload_link join(int rails, int first)
{
	struct workload_link link = { 0 };
	char handle[128];
	void *listener;
	int device = first, devices;
	open_end(&link.sender);
	open_end(&link.receiver);
	MUST(net->devices(&devices));
	struct ry_nccl_members_v12 members = { rails, { first, first + 1, first + 2, first + 3 } };
	if (rails > 1)
		MUST(ry_net_fuse(&plugin, &members, &device));
	MUST(ry_net_listen(&plugin, link.receiver.context, device, handle, &listener));
	for (int polls = 0; !link.sender.comm || !link.receiver.comm; polls++) {
		if (polls == MOST_POLLS)
			fail("connecting");
		if (!link.sender.comm)
			MUST(ry_net_connect(&plugin, link.sender.context, device, handle,
					    &link.sender.comm));
		if (!link.receiver.comm)
			MUST(ry_net_accept(&plugin, listener, &link.receiver.comm));
	}
	MUST(net->close_listen(listener));
	register_end(&link.sender);
	register_end(&link.receiver);
	return link;
}

static void *post_receive(struct end *end, int slot, size_t size)
{
	void *request, *data = end->memory + (size_t)slot * LARGE;
	MUST(net->irecv(end->comm, 1, &data, &size, (int[]){ 0 }, &end->region, NULL, &request));
	if (!request)
		fail("posting a receive");
	return request;
}

static void *post_send(struct end *end, int slot, size_t size)
{
	void *request;
	MUST(net->isend(end->comm, end->memory + (size_t)slot * LARGE, size, 0, end->region, NULL,
			&request));
	if (!request)
		fail("posting a send");
	return request;
}

/* Tests the oldest request for as long as that finishes one. Returns how many are finished. */
static int reap(void **requests, int finished, int count, size_t size)
{
	for (int done = 1, moved; done && finished < count; finished += done) {
		MUST(net->test(requests[finished], &done, &moved));
		if (done && (size_t)moved != size)
			fail("the size of a message");
	}
	return finished;
}

static void move(struct workload_link *link, size_t size, int depth)
{
	void *sends[NCCL_DEPTH], *receives[NCCL_DEPTH];
	for (int i = 0; i < depth; i++)
		receives[i] = post_receive(&link->receiver, i, size);
	for (int i = 0; i < depth; i++)
		sends[i] = post_send(&link->sender, i, size);
	for (int polls = 0, sent = 0, received = 0; sent < depth || received < depth; polls++) {
		if (polls == MOST_POLLS)
			fail("moving a message");
		sent = reap(sends, sent, depth, size);
		received = reap(receives, received, depth, size);
	}
}

static void count_messages(const char *dump, struct workload_link *link, size_t size, int depth)
{
	for (int round = 0; round < 2; round++) { /* The first warms up. */
		CALLGRIND_ZERO_STATS;
		for (int i = 0; i < REPEATS; i += depth)
			move(link, size, depth);
	}
	CALLGRIND_DUMP_STATS_AT(dump);
}

static void count_empty_tests(const char *dump, struct workload_link *link)
{
	void *receive = post_receive(&link->receiver, 0, SMALL);
	for (int round = 0; round < 2; round++) {
		CALLGRIND_ZERO_STATS;
		for (int i = 0; i < REPEATS; i++)
			if (reap(&receive, 0, 1, SMALL))
				fail("waiting for nothing");
	}
	CALLGRIND_DUMP_STATS_AT(dump);
}

#define TEXT(number) #number
#define DUMP(work, repeats) work " " TEXT(repeats)

int main(int argc, char **argv)
{
	char error[RY_NET_ERROR_BYTES] = "naming one library";
	if (argc != 2 || ry_net_load(&plugin, argv[1], RY_NET_ABI_NEWEST, error))
		fail(error);
	struct workload_link one = join(1, 0), four = join(4, 0), four_slow = join(4, 4);
	CALLGRIND_START_INSTRUMENTATION;
	count_messages(DUMP("eager", REPEATS), &one, SMALL, NCCL_DEPTH);
	count_messages(DUMP("eager-alone", REPEATS), &one, SMALL, 1);
	count_empty_tests(DUMP("empty-test", REPEATS), &one);
	count_messages(DUMP("bulk", REPEATS), &four, LARGE, NCCL_DEPTH);
	count_messages(DUMP("bulk-alone", REPEATS), &four, LARGE, 1);
	count_messages(DUMP("bulk-slow", REPEATS), &four_slow, LARGE, NCCL_DEPTH);
	/* An orderly end would linger for peers that nobody polls. */
	_Exit(EXIT_SUCCESS);
}
