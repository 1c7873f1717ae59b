/* exit() while NCCL's threads are still at work. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "rigs/plugin/cases.h"
#include "rigs/plugin/gate.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define POLLERS 3

static void start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;
	RY_EXPECT(!pthread_create(&thread, NULL, run, argument), "cannot start a thread");
	(void)pthread_detach(thread);
}

static void *poll_for_ever(void *request)
{
	for (;;)
		RY_EXPECT(!ry_is_done(request, NULL), "a receive finished with no send");
}

/* With several threads queueing for it, the engine's lock is never free. */
static void exit_among_pollers(int line, int variant)
{
	(void)variant;
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	static struct ry_end end;
	end = ry_end_open(context, line, false, ry_room_for(POLLERS, RY_SMALL));
	for (int i = 0; i < POLLERS; i++)
		start_thread(poll_for_ever, ry_post(&end, ry_nth(i, RY_SMALL)));
	ry_end_open(context, line, true, LINK_BYTES);
	ry_meet(line);
}

START_TEST(a_process_says_goodbye_however_many_threads_poll)
{
	struct ry_process peer = ry_process_start(exit_among_pollers, 0);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end sender = ry_end_open(context, peer.line, true, LINK_BYTES);
	struct ry_end receiver = ry_end_open(context, peer.line, false, LINK_BYTES);
	void *request = ry_post(&receiver, ry_nth(0, RY_SMALL));
	ry_meet(peer.line);
	RY_EXPECT_RESULT(ry_outcome(request, NULL), RY_NCCL_REMOTE_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, "closed its connection");
	ry_process_join(peer);
	ry_end_close(&sender);
	ry_end_close(&receiver);
	ry_communicator_close(context);
}
END_TEST

static ssize_t run_and_succeed(void *run, const char *bytes, size_t size)
{
	(void)bytes, (void)size;
	((void (*)(void))run)();
	_exit(0);
}

/* exit() flushes streams last of all, after the plugin's destructor and libfabric's. */
static void run_after_destructors(void (*run)(void))
{
	FILE *stream =
		fopencookie((void *)run, "w", (cookie_io_functions_t){ .write = run_and_succeed });
	RY_EXPECT(stream && fputc('.', stream) != EOF, "cannot open a stream");
}

static struct ry_pair pair;

static void register_and_abort(void)
{
	static char memory[RY_SMALL];
	void *region;
	ry_gate_shut(RY_GATED_REGISTER);
	RY_EXPECT(ry_try_region(pair.link.receiver.comm, memory, sizeof(memory), &region),
		  "memory was registered after exit()");
	ry_gate_shut(RY_GATED_CLOSE);
	ry_pair_close(&pair);
}

static void exit_with_a_receive(int line, int variant)
{
	(void)line, (void)variant;
	pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	ry_post(&pair.link.receiver, ry_nth(0, RY_LARGE));
	run_after_destructors(register_and_abort);
}

START_TEST(calls_after_exit_stay_out_of_libfabric)
{
	ry_process_join(ry_process_start(exit_with_a_receive, 0));
}
END_TEST

static void listen_and_close(void)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	RY_OK(ry_plugin.table.close_listen(ry_listener_open(NULL, 0, handle)));
}

static atomic_bool exited, listened;

static void await_another_listen(void)
{
	exited = true;
	RY_AWAIT(listened);
}

/* Before version 11, a thread's engine closes with its last handle, and polls as it lingers. */
static void *close_the_engine(void *unused)
{
	ry_gate_shut(RY_GATED_POLL);
	listen_and_close();
	RY_AWAIT(exited);
	listen_and_close();
	listened = true;
	return unused;
}

static void *open_gate_during_exit(void *unused)
{
	ry_nap(0.3);
	ry_gate_open();
	return unused;
}

static void exit_while_an_engine_lingers(int line, int variant)
{
	(void)line, (void)variant;
	ry_load(10);
	ry_communicator_open();
	start_thread(close_the_engine, NULL);
	ry_gate_await_call();
	start_thread(open_gate_during_exit, NULL);
	run_after_destructors(await_another_listen);
}

START_TEST(an_engine_that_was_closing_at_exit_can_still_be_called)
{
	ry_process_join(ry_process_start(exit_while_an_engine_lingers, 0));
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_process_says_goodbye_however_many_threads_poll, 1 },
		{ calls_after_exit_stay_out_of_libfabric, 1 },
		{ an_engine_that_was_closing_at_exit_can_still_be_called, 1 },
	};
	return ry_run_cases("exit", cases, RY_COUNT(cases));
}
