/* A peer that is killed, stopped, or merely late. No provider reports any of these. */
#include <signal.h>

#include "rigs/plugin/cases.h"

#define MESSAGE_SIZE (16 * RY_MIB)
#define LINK_BYTES ry_room_for(1, MESSAGE_SIZE)
#define TIMEOUT "1"
#define WELL_PAST_TIMEOUT_SECONDS 2.2

/* This process's side of a session: a comm each way, and the handle of a listener of the peer's. */
struct session {
	void *context;
	struct ry_end in, out;
	void *listener;
	char handle[RY_NCCL_HANDLE_BYTES];
};

static struct session open_session(int line, bool is_peer)
{
	ry_load(RY_NET_ABI_NEWEST);
	struct session session = { .context = ry_communicator_open() };
	for (int i = 0; i < 2; i++) {
		bool sends = i == is_peer;
		struct ry_end *end = sends ? &session.out : &session.in;
		*end = ry_end_open(session.context, line, sends, LINK_BYTES);
		ry_pass_each_kind(end);
	}
	if (is_peer) {
		session.listener = ry_listener_open(session.context, 0, session.handle);
		ry_tell(line, session.handle, sizeof(session.handle));
	} else {
		ry_hear(line, session.handle, sizeof(session.handle));
	}
	return session;
}

static void close_session(const struct session *session)
{
	ry_end_close(&session->in);
	ry_end_close(&session->out);
	RY_OK(ry_plugin.table.close_listen(session->listener));
	ry_communicator_close(session->context);
}

static struct ry_process start_peer(void (*run)(int line, int variant), int variant)
{
	ry_set("RAILYARD_PEER_TIMEOUT", TIMEOUT);
	return ry_process_start(run, variant);
}

static void await_doom(int line, int posts)
{
	struct session session = open_session(line, true);
	if (posts) {
		ry_post(&session.in, ry_nth(0, MESSAGE_SIZE));
		ry_post(&session.out, ry_nth(0, MESSAGE_SIZE));
	}
	ry_meet(line);
	ry_meet(line);
}

static void expect_remote_error(void *request)
{
	RY_EXPECT_RESULT(ry_outcome(request, NULL), RY_NCCL_REMOTE_ERROR);
	/* Some releases go on polling after an error. */
	RY_EXPECT_RESULT(ry_outcome(request, NULL), RY_NCCL_REMOTE_ERROR);
}

/* A peer that had posted its own requests leaves ours half done, with data on the way. */
START_TEST(a_lost_peer_fails_pending_requests_once_and_harms_no_other_peer)
{
	RY_NEEDS_PRIVATE_NETWORK();
	int signal = ry_choose(&_i, 2) ? SIGSTOP : SIGKILL;
	struct ry_process peer = start_peer(await_doom, ry_choose(&_i, 2));
	struct ry_holdings before = ry_holdings_now();
	struct session session = open_session(peer.line, false);
	void *bystander = ry_communicator_open();
	struct ry_connection spared =
		ry_connection_open(session.context, bystander, ry_room_for(1, RY_LARGE));
	ry_meet(peer.line);
	ry_process_signal(peer, SIGSTOP);
	void *send = ry_post(&session.out, ry_nth(0, MESSAGE_SIZE));
	void *receive = ry_post(&session.in, ry_nth(0, MESSAGE_SIZE));
	ry_expect_pending(send);
	if (signal == SIGKILL)
		ry_process_signal(peer, SIGKILL);

	ry_transfer_each_kind(&spared);
	expect_remote_error(receive);
	expect_remote_error(send);
	RY_EXPECT(ry_logged(RY_LOGGED_WARN, ".") == 1, "one lost peer is worth one warning");
	if (signal == SIGSTOP)
		ry_expect_logged(RY_LOGGED_WARN, "for " TIMEOUT " s \\(RAILYARD_PEER_TIMEOUT\\)");
	ry_transfer_each_kind(&spared);

	ry_connection_close(&spared);
	close_session(&session);
	ry_communicator_close(bystander);
	ry_expect_holdings(before);
	if (signal == SIGSTOP)
		ry_process_signal(peer, SIGKILL);
}
END_TEST

static void listen_and_await_doom(int line, int variant)
{
	(void)variant;
	ry_load(RY_NET_ABI_NEWEST);
	char handle[RY_NCCL_HANDLE_BYTES];
	ry_listener_open(ry_communicator_open(), 0, handle);
	ry_tell(line, handle, sizeof(handle));
	ry_meet(line);
}

/* tcp answers each attempt with "try again", for ever, and opens a new socket for it. */
START_TEST(connect_to_a_lost_peer_neither_blocks_nor_waits_for_ever)
{
	RY_NEEDS_PRIVATE_NETWORK();
	struct ry_process peer = start_peer(listen_and_await_doom, 0);
	struct ry_holdings before = ry_holdings_now();
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	char handle[RY_NCCL_HANDLE_BYTES];
	ry_hear(peer.line, handle, sizeof(handle));
	ry_process_signal(peer, _i ? SIGSTOP : SIGKILL);

	if (_i)
		ck_assert_ptr_null(ry_try_connect(context, 0, handle));
	RY_EXPECT_RESULT(ry_connect_failure(context, handle), RY_NCCL_REMOTE_ERROR);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 1);
	ry_communicator_close(context);
	ry_expect_holdings(before);
	if (_i)
		ry_process_signal(peer, SIGKILL);
}
END_TEST

/* With no timeout at all, a call that waited for the peer would never return. */
START_TEST(an_abort_never_waits_for_a_stopped_peer)
{
	RY_NEEDS_PRIVATE_NETWORK();
	struct ry_process peer = start_peer(await_doom, true);
	ry_set("RAILYARD_PEER_TIMEOUT", "0");
	struct ry_holdings before = ry_holdings_now();
	struct session session = open_session(peer.line, false);
	ry_meet(peer.line);
	ry_process_signal(peer, SIGSTOP);
	ry_expect_pending(ry_post(&session.out, ry_nth(0, MESSAGE_SIZE)));
	ry_expect_pending(ry_post(&session.in, ry_nth(0, MESSAGE_SIZE)));
	close_session(&session);
	ry_expect_holdings(before);
	ry_process_signal(peer, SIGKILL);
}
END_TEST

static void exchange(const struct session *session, int line, bool late)
{
	struct ry_parcel message = ry_nth(0, MESSAGE_SIZE);
	ry_meet(line);
	if (late)
		ry_nap(WELL_PAST_TIMEOUT_SECONDS);
	void *send = ry_post(&session->out, message), *receive = ry_post(&session->in, message);
	ry_finish_both(&(struct ry_connection){ session->out, session->in }, message, send,
		       receive);
	close_session(session);
	RY_EXPECT(!ry_logged(RY_LOGGED_WARN, "."), "a late peer drew a warning");
}

static void be_late(int line, int variant)
{
	(void)variant;
	struct session session = open_session(line, true);
	exchange(&session, line, true);
}

START_TEST(a_peer_that_is_merely_late_is_never_declared_lost)
{
	struct ry_process peer = start_peer(be_late, 0);
	struct session session = open_session(peer.line, false);
	exchange(&session, peer.line, false);
	ry_process_join(peer);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_lost_peer_fails_pending_requests_once_and_harms_no_other_peer, 4 },
		{ connect_to_a_lost_peer_neither_blocks_nor_waits_for_ever, 2 },
		{ an_abort_never_waits_for_a_stopped_peer, 1 },
		{ a_peer_that_is_merely_late_is_never_declared_lost, 1 },
	};
	return ry_run_cases("lost peer", cases, RY_COUNT(cases));
}
