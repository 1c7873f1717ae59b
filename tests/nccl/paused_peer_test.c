/* A peer that is stopped, as by a debugger, under default settings. This has to outlast the default
 * timeout. lost_peer_test.c stops a peer under a timeout that the user has set. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>

#include "rigs/plugin/cases.h"

#define PAUSE_SECONDS 34
#define LINK_BYTES ry_room_for(1, RY_LARGE)

/* A comm each way, used once. */
static struct ry_connection open_both_ways(void *context, int line, bool sends_first)
{
	struct ry_connection ends;
	for (int i = 0; i < 2; i++) {
		bool sends = i != sends_first;
		struct ry_end *end = sends ? &ends.sender : &ends.receiver;
		*end = ry_end_open(context, line, sends, LINK_BYTES);
		ry_pass_each_kind(end);
	}
	return ends;
}

static void be_paused(int line, int variant)
{
	(void)variant;
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_connection ends = open_both_ways(context, line, true);
	ry_meet(line);
	/* The pause must not count towards the deadline of ry_meet. */
	(void)poll(&(struct pollfd){ .fd = line, .events = POLLIN }, 1, -1);
	ry_meet(line);
	ry_transfer(&ends, ry_nth(0, RY_LARGE));
	ry_meet(line);
	ry_connection_close(&ends);
	ry_communicator_close(context);
	RY_EXPECT(!ry_logged(RY_LOGGED_WARN, "."), "the paused process blamed its peer");
}

static bool is_reported_paused(void *send, void *receive)
{
	ry_expect_pending(send);
	ry_expect_pending(receive);
	ry_nap(0.2);
	return ry_logged(RY_LOGGED_WARN, "has not answered for 30 s, but its host does.*paused");
}

START_TEST(a_stopped_peer_is_reported_as_paused_and_the_job_goes_on)
{
	ck_assert(!unsetenv("RAILYARD_PEER_TIMEOUT"));
	struct ry_process peer = ry_process_start(be_paused, 0);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_connection ends = open_both_ways(context, peer.line, false);
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	ry_meet(peer.line);
	ry_process_signal(peer, SIGSTOP);
	void *send = ry_post(&ends.sender, message), *receive = ry_post(&ends.receiver, message);
	for (double since = ry_seconds(); ry_seconds() - since < PAUSE_SECONDS;)
		is_reported_paused(send, receive);
	RY_AWAIT(is_reported_paused(send, receive));

	ry_process_signal(peer, SIGCONT);
	ry_meet(peer.line);
	ry_finish_both(&ends, message, send, receive);
	RY_AWAIT(ry_logged(RY_LOGGED_INFO, "answers again after its pause"));
	ry_meet(peer.line);
	ry_connection_close(&ends);
	ry_communicator_close(context);
	ry_process_join(peer);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 1);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_stopped_peer_is_reported_as_paused_and_the_job_goes_on, 1 },
	};
	return ry_run_cases("paused peer", cases, RY_COUNT(cases));
}
