/* Closing, in order or in the middle of things. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define PARTING_COUNT 40
#define PARTING_SIZE (3 * RY_KIB) /* eager on every provider */

enum departure {
	CLOSES,
	FINALIZES,
	CLOSES_BEFORE_V11,
	EXITS,
	DEPARTURES,
};

static void send_and_depart(int line, int departure)
{
	ry_load(departure == CLOSES_BEFORE_V11 ? 10 : RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = ry_end_open(context, line, true, LINK_BYTES);
	ry_pass_each_kind(&end);
	for (int i = 0; i < PARTING_COUNT; i++)
		ry_finish(&end, ry_nth(i, PARTING_SIZE), ry_post(&end, ry_nth(i, PARTING_SIZE)));
	if (departure == EXITS)
		return;
	ry_end_close(&end);
	if (departure == CLOSES) {
		ry_meet(line); /* closed */
		ry_meet(line); /* received */
	}
	ry_communicator_close(context);
	_exit(0); /* Runs no destructor that could make up for what was left undone. */
}

START_TEST(data_reported_sent_arrives_after_the_sender_has_gone)
{
	ry_set("RAILYARD_EAGER", "4K");
	struct ry_process peer = ry_process_start(send_and_depart, _i);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = ry_end_open(context, peer.line, false, LINK_BYTES);
	ry_pass_each_kind(&end);
	if (_i == CLOSES)
		ry_meet(peer.line);
	else
		ry_process_join(peer);
	for (int i = 0; i < PARTING_COUNT; i++)
		ry_finish(&end, ry_nth(i, PARTING_SIZE), ry_post(&end, ry_nth(i, PARTING_SIZE)));
	if (_i == CLOSES) {
		ry_meet(peer.line);
		ry_process_join(peer);
	}
	ry_end_close(&end);
	ry_communicator_close(context);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

/* The error may come from the post or from test. */
static ry_nccl_result post_and_wait(const struct ry_end *end, struct ry_parcel message)
{
	void *request;
	ry_nccl_result result = ry_post_result(end, message, &request);
	RY_EXPECT(result || request, "an idle comm declined a post");
	return result ? result : ry_outcome(request, NULL);
}

START_TEST(a_request_that_a_closed_peer_can_never_answer_fails)
{
	bool sender_stays = ry_choose(&_i, 2), posted_before = ry_choose(&_i, 2);
	ry_set("RAILYARD_PEER_TIMEOUT", "0"); /* The close itself must be what tells. */
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_connection link = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	const struct ry_end *staying = sender_stays ? &link.sender : &link.receiver;
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	ry_transfer_each_kind(&link);

	void *request = posted_before ? ry_post(staying, message) : NULL;
	ry_end_close(sender_stays ? &link.receiver : &link.sender);
	ry_transfer_each_kind(&pair.link);
	RY_EXPECT_RESULT(request ? ry_outcome(request, NULL) : post_and_wait(staying, message),
			 RY_NCCL_REMOTE_ERROR);
	ry_end_close(staying);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

#define BURST 6
#define BURST_SIZE (2 * RY_MIB)
#define BURST_BYTES ry_room_for(BURST + 1, BURST_SIZE)

struct burst {
	struct ry_connection link;
	void *sends[BURST], *receives[BURST];
};

static void open_burst(struct burst *burst, const struct ry_pair *pair)
{
	burst->link = ry_connection_open(pair->sending, pair->receiving, BURST_BYTES);
	ry_transfer_each_kind(&burst->link);
}

static void post_bursts(struct burst *bursts, int count)
{
	for (int i = 0; i < BURST * count; i++) {
		struct burst *burst = &bursts[i % count];
		struct ry_parcel message = ry_nth(i / count, BURST_SIZE);
		burst->sends[i / count] = ry_post(&burst->link.sender, message);
	}
	for (int i = 0; i < BURST * count; i++) {
		struct burst *burst = &bursts[i % count];
		struct ry_parcel message = ry_nth(i / count, BURST_SIZE);
		burst->receives[i / count] = ry_post(&burst->link.receiver, message);
	}
}

static void finish_burst(const struct burst *burst, int count)
{
	for (int i = 0; i < count; i++)
		ry_finish_both(&burst->link, ry_nth(i, BURST_SIZE), burst->sends[i],
			       burst->receives[i]);
}

/* Each request from `first` on is done, and then rightly, until one fails. */
static void expect_peer_fails(const struct ry_end *end, void *const *requests, int first,
			      void *unmatched)
{
	ry_nccl_result result = RY_NCCL_SUCCESS;
	for (int i = first, size = 0; i < BURST && !result; i++)
		if (!(result = ry_outcome(requests[i], &size)))
			ry_retire(end, ry_nth(i, BURST_SIZE), size);
	RY_EXPECT_RESULT(result ? result : ry_outcome(unmatched, NULL), RY_NCCL_REMOTE_ERROR);
}

/* NCCL frees a buffer right after deregMr. It is overwritten here rather than unmapped, since a
 * system call that used it would only fail quietly. */
START_TEST(an_abort_frees_the_buffer_at_once_fails_the_peer_and_spares_other_comms)
{
	bool sender_aborts = ry_choose(&_i, 2), by_close = ry_choose(&_i, 2);
	ry_set("RAILYARD_WORKERS", ry_choose(&_i, 2) ? "2" : "0");
	ry_set("RAILYARD_PEER_TIMEOUT", "0");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct burst bursts[2], *doomed = &bursts[0], *sibling = &bursts[1];
	open_burst(doomed, &pair);
	open_burst(sibling, &pair);
	const struct ry_end *quitter =
		sender_aborts ? &doomed->link.sender : &doomed->link.receiver;
	const struct ry_end *peer = sender_aborts ? &doomed->link.receiver : &doomed->link.sender;

	post_bursts(bursts, RY_COUNT(bursts));
	/* However fast the burst goes, each end still has work in flight. */
	struct ry_parcel stray = ry_nth(BURST, BURST_SIZE);
	stray.tag = 1;
	ry_post(quitter, stray);
	stray.tag = 2;
	void *unmatched = ry_post(peer, stray);
	finish_burst(doomed, 1);
	if (by_close)
		ry_end_close_comm(quitter);
	else
		RY_OK(ry_plugin.table.dereg_mr(quitter->comm, quitter->region));
	memset(ry_visible(quitter->memory), sender_aborts ? RY_SCRIBBLE : RY_BLANK, quitter->bytes);

	expect_peer_fails(peer, sender_aborts ? doomed->receives : doomed->sends, 1, unmatched);
	finish_burst(sibling, BURST);
	ry_transfer_each_kind(&pair.link);
	if (sender_aborts)
		RY_EXPECT(!memchr(ry_visible(peer->memory), RY_SCRIBBLE, peer->bytes),
			  "a send buffer was read after its abort");
	else
		ry_blank_expect(quitter->memory, quitter->bytes, "a buffer of an aborted comm");

	ry_blank_unmap(quitter->memory, quitter->bytes);
	if (!by_close)
		ry_end_close_comm(quitter);
	ry_end_close(peer);
	ry_transfer_each_kind(&sibling->link);
	ry_connection_close(&sibling->link);
	ry_pair_close(&pair);
}
END_TEST

/* A sender that holds a CTS can write without an RTS. */
START_TEST(a_receive_that_was_aborted_before_its_send_is_never_written)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_connection link = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	for (int i = 0; i < 4; i++)
		ry_transfer(&link, ry_nth(0, RY_LARGE));
	ry_expect_pending(ry_post(&link.receiver, ry_nth(0, RY_LARGE)));
	ry_transfer(&pair.link, ry_nth(0, RY_SMALL)); /* The sender has now heard all there is. */
	RY_OK(ry_plugin.table.dereg_mr(link.receiver.comm, link.receiver.region));
	link.receiver.region = NULL;

	ry_nccl_result result = post_and_wait(&link.sender, ry_nth(0, _i ? RY_LARGE : RY_SMALL));
	RY_EXPECT_RESULT(result, _i || result ? RY_NCCL_REMOTE_ERROR : RY_NCCL_SUCCESS);
	ry_transfer_each_kind(&pair.link);
	ry_blank_expect(link.receiver.memory, link.receiver.bytes, "a deregistered buffer");
	ry_connection_close(&link);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(aborting_a_communicator_spares_the_others_and_leaks_nothing)
{
	ry_set("RAILYARD_WORKERS", _i ? "2" : "0");
	struct ry_holdings before = ry_holdings_now();
	struct ry_pair pairs[] = { ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB),
				   ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB) };
	struct burst bursts[2];
	open_burst(&bursts[0], &pairs[0]);
	open_burst(&bursts[1], &pairs[1]);
	post_bursts(bursts, RY_COUNT(bursts));
	finish_burst(&bursts[0], 1);

	ry_connection_close(&bursts[0].link);
	ry_connection_close(&pairs[0].link);
	ry_communicator_close(pairs[0].sending);
	ry_communicator_close(pairs[0].receiving);
	finish_burst(&bursts[1], BURST);
	ry_connection_close(&bursts[1].link);
	ry_pair_close(&pairs[1]);
	ry_expect_holdings(before);
}
END_TEST

/* The receiver sends a CTS ahead and stops, so its chunks are under way when the sender aborts. */
static void receive_across_a_pause(int line, int variant)
{
	(void)variant;
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = ry_end_open(context, line, false, LINK_BYTES);
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	ry_pass_each_kind(&end);
	void *request = ry_post(&end, message);
	ry_expect_pending(request);
	ry_meet(line);
	int size;
	if (ry_outcome(request, &size) == RY_NCCL_SUCCESS)
		ry_retire(&end, message, size);
	ry_end_close(&end);
	ry_communicator_close(context);
}

START_TEST(what_an_aborted_sender_writes_next_is_never_delivered)
{
	struct ry_process peer = ry_process_start(receive_across_a_pause, 0);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = ry_end_open(context, peer.line, true, LINK_BYTES);
	ry_pass_each_kind(&end);
	ry_meet(peer.line);
	ry_process_signal(peer, SIGSTOP);
	ry_expect_pending(ry_post(&end, ry_nth(0, RY_LARGE)));
	RY_OK(ry_plugin.table.dereg_mr(end.comm, end.region));
	memset(ry_visible(end.memory), 0xdd, end.bytes);
	ry_process_signal(peer, SIGCONT);
	ry_process_join(peer);
	end.region = NULL;
	ry_end_close(&end);
	ry_communicator_close(context);
}
END_TEST

/* The handler below is unsafe on purpose. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "report_signal_unsafe=0";
}

static void exit_now(int signal)
{
	(void)signal;
	exit(0); /* NOLINT(bugprone-signal-handler,cert-sig30-c): programs do, so we must cope. */
}

/* Nearly all of a polling thread's time is spent under the plugin's lock. */
static void poll_until_signalled(int line, int variant)
{
	(void)line, (void)variant;
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	void *request = ry_post(&pair.link.receiver, ry_nth(0, RY_SMALL));
	RY_EXPECT(signal(SIGVTALRM, exit_now) != SIG_ERR, "no handler");
	setitimer(ITIMER_VIRTUAL, &(struct itimerval){ .it_value.tv_usec = 20000 }, NULL);
	for (int done = 0; !done;)
		RY_OK(ry_plugin.table.test(request, &done, NULL));
	RY_FAIL("a receive finished with no send");
}

START_TEST(exit_from_a_signal_handler_does_not_wait_for_its_own_thread)
{
	ry_process_join(ry_process_start(poll_until_signalled, 0));
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ data_reported_sent_arrives_after_the_sender_has_gone, DEPARTURES },
		{ a_request_that_a_closed_peer_can_never_answer_fails, 4 },
		{ an_abort_frees_the_buffer_at_once_fails_the_peer_and_spares_other_comms, 8 },
		{ a_receive_that_was_aborted_before_its_send_is_never_written, 2 },
		{ what_an_aborted_sender_writes_next_is_never_delivered, 1 },
		{ exit_from_a_signal_handler_does_not_wait_for_its_own_thread, 2 },
		{ aborting_a_communicator_spares_the_others_and_leaks_nothing, 2 },
	};
	return ry_run_cases("teardown", cases, RY_COUNT(cases));
}
