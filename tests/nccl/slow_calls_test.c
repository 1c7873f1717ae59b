/* Opening, closing and registering can take seconds. Here one such call is held at a gate, and
 * other work must finish before the gate opens. */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "rigs/plugin/cases.h"
#include "rigs/plugin/gate.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)

/* Far more than an exit() that does not wait would take, and far less than its patience. */
#define EXIT_SECONDS 0.5

/* What a second thread does to a pair of communicators, and the call that it gets held in. */
struct errand {
	void (*run)(struct ry_pair *pair);
	enum ry_gated_call call;
	struct ry_pair *pair;
};

static void *run_errand(void *argument)
{
	const struct errand *errand = argument;
	ry_gate_shut(errand->call);
	errand->run(errand->pair);
	return NULL;
}

/* Returns once the call is held. */
static pthread_t start_errand(struct errand *errand, struct ry_pair *pair)
{
	pthread_t thread;
	errand->pair = pair;
	RY_EXPECT(!pthread_create(&thread, NULL, run_errand, errand), "cannot start a thread");
	ry_gate_await_call();
	return thread;
}

static void finish_errand(pthread_t thread)
{
	ry_gate_open();
	RY_EXPECT(!pthread_join(thread, NULL), "cannot join a thread");
}

static void start_a_communicator(struct ry_pair *pair)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	void *context = ry_communicator_open();
	(void)pair;
	RY_OK(ry_plugin.table.close_listen(ry_listener_open(context, 0, handle)));
	RY_OK(ry_net_finalize(&ry_plugin, context)); /* without the rig's lock */
}

/* The lane that the sender was told to write to closes, and opens again. */
static void abort_a_receive(struct ry_pair *pair)
{
	struct ry_connection link = ry_connection_open(pair->sending, pair->receiving, LINK_BYTES);
	ry_transfer_each_kind(&link);
	ry_expect_pending(ry_post(&link.receiver, ry_nth(0, RY_LARGE)));
	ry_end_close(&link.receiver);
	ry_end_close(&link.sender);
}

static struct errand endpoint_errands[] = {
	{ .run = start_a_communicator, .call = RY_GATED_OPEN },
	{ .run = start_a_communicator, .call = RY_GATED_CLOSE },
	{ .run = abort_a_receive, .call = RY_GATED_OPEN },
	{ .run = abort_a_receive, .call = RY_GATED_CLOSE },
};

/* The receiver is not tested meanwhile, so a thread of the plugin's must poll its engine. */
static void send_to_idle_receiver(const struct ry_connection *link)
{
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	void *receive = ry_post(&link->receiver, message);
	ry_finish(&link->sender, message, ry_post(&link->sender, message));
	ry_finish(&link->receiver, message, receive);
}

static void listen_until_killed(int line, int variant)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	(void)variant;
	ry_load(RY_NET_ABI_NEWEST);
	ry_listener_open(ry_communicator_open(), 0, handle);
	ry_tell(line, handle, sizeof(handle));
	ry_meet(line);
}

START_TEST(other_communicators_listen_and_run_their_timers_while_an_endpoint_opens_or_closes)
{
	RY_NEEDS_PRIVATE_NETWORK();
	char dead_handle[RY_NCCL_HANDLE_BYTES];
	struct ry_process peer = ry_process_start(listen_until_killed, 0);
	struct ry_pair slow = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_pair older = { .sending = ry_communicator_open() };
	older.receiving = ry_communicator_open();
	older.link = ry_connection_open(older.sending, older.receiving, LINK_BYTES);
	void *newer = ry_communicator_open();
	ry_hear(peer.line, dead_handle, sizeof(dead_handle));
	pthread_t thread = start_errand(&endpoint_errands[_i], &slow);

	struct ry_connection link = ry_connection_open(older.sending, newer, LINK_BYTES);
	send_to_idle_receiver(&link);
	send_to_idle_receiver(&older.link);
	/* Only timers find out that a peer is gone. */
	ry_process_signal(peer, SIGKILL);
	RY_EXPECT_RESULT(ry_connect_failure(older.sending, dead_handle), RY_NCCL_REMOTE_ERROR);
	ry_connection_close(&link);
	ry_communicator_close(newer);

	finish_errand(thread);
	ry_transfer_each_kind(&slow.link);
	ry_connection_close(&older.link);
	ry_communicator_close(older.sending);
	ry_communicator_close(older.receiving);
	ry_pair_close(&slow);
}
END_TEST

static int count_workers(void)
{
	glob_t names;
	int count = 0;
	ck_assert(!glob("/proc/self/task/*/comm", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		char name[32];
		count += ry_read_line(name, sizeof(name), "%s", names.gl_pathv[i]) &&
			 !strcmp(name, "railyard-work");
	}
	globfree(&names);
	return count;
}

static void register_more(struct ry_pair *pair)
{
	struct ry_end end = ry_end_of(pair->link.receiver.comm, false, LINK_BYTES);
	RY_OK(ry_plugin.table.dereg_mr(end.comm, end.region));
	ry_blank_unmap(end.memory, end.bytes);
}

/* With these settings, one worker drives every lane of the process. */
START_TEST(a_registration_holds_up_neither_the_workers_nor_small_messages)
{
	ry_set("RAILYARD_WORKERS", "1");
	ry_set("RAILYARD_LANES", "1");
	struct ry_pair slow = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&slow.link);
	struct errand errand = { .run = register_more, .call = RY_GATED_REGISTER };
	pthread_t thread = start_errand(&errand, &slow);

	/* A worker that gets new lanes looks at all of its old ones too. */
	void *other = ry_communicator_open();
	struct ry_connection link = ry_connection_open(other, other, LINK_BYTES);
	ry_transfer_each_kind(&link);
	ck_assert_int_eq(count_workers(), 1);
	ry_transfer(&slow.link, ry_nth(0, RY_SMALL));

	finish_errand(thread);
	ry_transfer_each_kind(&slow.link);
	ry_connection_close(&link);
	ry_communicator_close(other);
	ry_pair_close(&slow);
}
END_TEST

static void finalize_sender(struct ry_pair *pair)
{
	ry_communicator_close(pair->sending);
}

/* In finalize, an engine first polls as it lingers, and then closes its endpoints. */
static struct errand parting_errands[] = {
	{ .run = finalize_sender, .call = RY_GATED_POLL },
	{ .run = finalize_sender, .call = RY_GATED_CLOSE },
};

static void *open_gate_when_told(void *line)
{
	ry_meet(*(int *)line);
	ry_gate_open();
	return NULL;
}

static void exit_during_finalize(int line, int variant)
{
	static struct ry_pair pair;
	static int lasting_line;
	ry_load(RY_NET_ABI_NEWEST);
	pair.sending = ry_communicator_open();
	struct ry_end end = ry_end_open(pair.sending, line, true, LINK_BYTES);
	ry_pass_each_kind(&end);
	ry_finish(&end, ry_nth(0, RY_SMALL), ry_post(&end, ry_nth(0, RY_SMALL)));
	ry_end_close(&end);
	pthread_t thread = start_errand(&parting_errands[variant], &pair);
	(void)pthread_detach(thread);
	ry_meet(line);
	lasting_line = line;
	RY_EXPECT(!pthread_create(&thread, NULL, open_gate_when_told, &lasting_line), "no thread");
	(void)pthread_detach(thread);
}

START_TEST(exit_waits_for_an_engine_that_another_thread_is_ending)
{
	struct ry_process peer = ry_process_start(exit_during_finalize, _i);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = ry_end_open(context, peer.line, false, LINK_BYTES);
	ry_pass_each_kind(&end);
	ry_meet(peer.line);

	ry_nap(EXIT_SECONDS);
	ck_assert_msg(!waitpid(peer.pid, NULL, WNOHANG), "exit() did not wait");
	ry_meet(peer.line);
	ry_process_join(peer);
	ry_finish(&end, ry_nth(0, RY_SMALL), ry_post(&end, ry_nth(0, RY_SMALL)));
	ry_end_close(&end);
	ry_communicator_close(context);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ other_communicators_listen_and_run_their_timers_while_an_endpoint_opens_or_closes,
		  RY_COUNT(endpoint_errands) },
		{ a_registration_holds_up_neither_the_workers_nor_small_messages, 1 },
		{ exit_waits_for_an_engine_that_another_thread_is_ending,
		  RY_COUNT(parting_errands) },
	};
	return ry_run_cases("slow calls", cases, RY_COUNT(cases));
}
