/* Bad one-sided operations, closed windows and lost ranks, in whichever way the environment gives.
 */
#include "rma/group.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#define BYTES (3 * RY_MIB)
#define SIGNAL_BYTES 64

static struct ry_test_rank ranks[RY_TEST_RANKS];
static struct ry_test_window data[RY_TEST_RANKS], signals[RY_TEST_RANKS];

/* The last rank's window is a byte shorter. */
static void open_all(void)
{
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, RY_TEST_RANKS);
	for (int i = 0; i < RY_TEST_RANKS; i++) {
		data[i] = ry_window_new(&ranks[i], true, BYTES - (i == 2), 0);
		signals[i] = ry_window_new(&ranks[i], true, SIGNAL_BYTES, 1);
	}
	ry_payload_write(data[0].memory, BYTES, 1);
}

static const struct {
	struct ry_test_put put;
	int refuser;
	const char *warning;
} bad_puts[] = {
	{ { 2, .size = BYTES },
	  2,
	  "put by rank 0 .* 3145728 bytes at offset 0 are outside .* 3145727" },
	{ { 2, .to = SIZE_MAX, .size = 2 }, 2, "put by rank 0 .* are outside" },
	{ { 2, .size = BYTES - 1, .signal = SIGNAL_BYTES },
	  2,
	  "signal by rank 0 .* 64 are outside" },
	{ { 2, .size = 16, .signal = 4 }, 2, "signal by rank 0 .* offset 4 are not aligned" },
	{ { 2, .from = 1, .size = BYTES }, 0, "a put: 3145728 bytes at offset 1 are outside" },
	{ { 3, .size = 1 }, 0, "no rank 3 in this group of 3" },
};

/* Every rank learns of it, since any of their kernels may be waiting. */
START_TEST(a_bad_put_is_an_error_everywhere_and_writes_nothing)
{
	open_all();
	struct ry_test_put put = bad_puts[_i].put;
	void *request;
	put.source = put.target = data;
	put.signals = signals;
	RY_EXPECT_RESULT(ry_try_put(ranks, put, &request),
			 bad_puts[_i].refuser ? RY_NCCL_SUCCESS : RY_NCCL_INVALID_ARGUMENT);
	for (int i = 0; i < RY_TEST_RANKS; i++)
		RY_EXPECT_RESULT(ry_await_error(ranks, RY_TEST_RANKS, i),
				 i == bad_puts[_i].refuser ? RY_NCCL_INVALID_ARGUMENT
							   : RY_NCCL_REMOTE_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, bad_puts[_i].warning);
	RY_EXPECT_RESULT(
		ry_try_put(&ranks[1], (struct ry_test_put){ .signals = &signals[1] }, &request),
		RY_NCCL_REMOTE_ERROR);
	ry_ranks_close(ranks, RY_TEST_RANKS);
	ry_blank_expect(data[2].memory, BYTES - 1, "the target's window");
	ck_assert_uint_eq(ry_signal_value(&signals[2], 0) | ry_signal_value(&signals[2], 8), 0);
}
END_TEST

START_TEST(a_put_to_a_closed_window_is_dropped_and_a_get_is_an_error)
{
	open_all();
	RY_OK(ry_setup->dereg_mr(ranks[1].group, data[1].handle));
	void *request =
		ry_put(ranks, (struct ry_test_put){ 1, data, data, signals, .size = BYTES });
	RY_AWAIT(ry_ranks_progress(ranks, RY_TEST_RANKS) && ry_is_over(ranks, &request) &&
		 ry_signal_value(&signals[1], 0));
	ry_blank_expect(data[1].memory, BYTES, "a closed window");
	RY_OK(ry_one_sided->get(ranks[0].contexts, 0, 0, data->handle, 8, 0, data->handle, 1,
				&request));
	RY_EXPECT_RESULT(ry_await_error(ranks, RY_TEST_RANKS, 0), RY_NCCL_REMOTE_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, "get by rank 0 .* has deregistered the window");
	ry_ranks_close(ranks, RY_TEST_RANKS);
}
END_TEST

/* NCCL deregisters windows before it stops the thread that takes puts from its queues. */
START_TEST(a_put_from_a_closed_window_is_an_error)
{
	open_all();
	void *request;
	RY_OK(ry_setup->dereg_mr(ranks->group, data->handle));
	ry_put(ranks, (struct ry_test_put){ 1, signals, data, signals, .size = SIGNAL_BYTES });
	RY_AWAIT(ry_ranks_progress(ranks, RY_TEST_RANKS) && ry_signal_value(&signals[1], 0));
	RY_EXPECT_RESULT(
		ry_try_put(ranks, (struct ry_test_put){ 1, data, data, .size = 9 }, &request),
		RY_NCCL_INVALID_ARGUMENT);
	ry_expect_logged(RY_LOGGED_WARN, "memory that is not registered");
	ry_ranks_close(ranks, RY_TEST_RANKS);
}
END_TEST

/* NCCL tries again on that rank alone. */
START_TEST(a_failed_registration_does_not_count_as_a_window)
{
	ry_load_table(RY_RMA_V14);
	ry_ranks_open(ranks, 2);
	void *handle;
	RY_EXPECT_RESULT(ry_setup->reg_mr(ranks[1].group, &handle, 8, RY_NCCL_PTR_CUDA, 0, &handle),
			 RY_NCCL_INVALID_ARGUMENT);
	for (int i = 0; i < 2; i++)
		signals[i] = ry_window_new(&ranks[i], true, SIGNAL_BYTES, 1);
	ry_put(ranks, (struct ry_test_put){ 1, .signals = signals });
	RY_AWAIT(ry_ranks_progress(ranks, 2) && ry_signal_value(&signals[1], 0) == 1);
	ry_ranks_close(ranks, 2);
}
END_TEST

static ry_nccl_result connect_over(int line, int index)
{
	char other[RY_NCCL_HANDLE_BYTES];
	void *handles[2] = { other, other };
	ry_load_table(RY_RMA_V14);
	ry_rank_listen(ranks, index);
	ry_tell(line, ranks->handle, sizeof(other));
	ry_hear(line, other, sizeof(other));
	handles[index] = ranks->handle;
	return ry_try_rank_connect(ranks, handles, 2);
}

static void connect_and_idle(int line, int is_staged)
{
	if (is_staged)
		ry_set("RAILYARD_GIN", "staged");
	connect_over(line, 1);
	ry_nap(RY_PATIENCE_SECONDS);
}

/* Its kernel may be waiting for a signal, of which the plugin knows nothing. */
START_TEST(a_rank_with_nothing_in_flight_learns_that_a_peer_was_killed)
{
	RY_NEEDS_PRIVATE_NETWORK();
	ry_set("RAILYARD_PEER_TIMEOUT", "2");
	struct ry_process peer = ry_process_start(connect_and_idle, false);
	RY_OK(connect_over(peer.line, 0));
	ry_process_signal(peer, SIGKILL);
	RY_EXPECT_RESULT(ry_await_error(ranks, 1, 0), RY_NCCL_REMOTE_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, "process [0-9]+");
	ry_ranks_close(ranks, 1);
}
END_TEST

static void put_and_exit(int line, int status)
{
	RY_OK(connect_over(line, 1));
	data[0] = ry_window_new(ranks, true, BYTES, 0);
	signals[0] = ry_window_new(ranks, true, SIGNAL_BYTES, 1);
	ry_payload_write(data->memory, BYTES, 1);
	ry_meet(line);
	if (!status)
		ry_put(ranks, (struct ry_test_put){ 0, data, data, signals, .size = BYTES });
	exit(status);
}

START_TEST(a_rank_that_exits_delivers_its_puts_or_else_with_a_failure_fails_its_peers)
{
	int status;
	struct ry_process peer = ry_process_start(put_and_exit, _i);
	RY_OK(connect_over(peer.line, 0));
	data[0] = ry_window_new(ranks, true, BYTES, 0);
	signals[0] = ry_window_new(ranks, true, SIGNAL_BYTES, 1);
	ry_meet(peer.line);
	ck_assert(waitpid(peer.pid, &status, 0) == peer.pid && WEXITSTATUS(status) == _i);
	if (_i) {
		RY_EXPECT_RESULT(ry_await_error(ranks, 1, 0), RY_NCCL_REMOTE_ERROR);
	} else {
		RY_AWAIT(ry_ranks_progress(ranks, 1) && ry_signal_value(signals, 0));
		ry_payload_expect(data->memory, BYTES, 1);
	}
	ry_ranks_close(ranks, 1);
}
END_TEST

START_TEST(ranks_that_go_different_ways_refuse_each_other)
{
	RY_SKIP_UNLESS(!getenv("RAILYARD_GIN"), "this needs a provider with GPUDirect");
	struct ry_process peer = ry_process_start(connect_and_idle, true);
	ry_nccl_result result = connect_over(peer.line, 0);
	ry_process_signal(peer, SIGKILL);
	/* Whichever end notices first tells why. */
	ck_assert(result == RY_NCCL_REMOTE_ERROR ||
		  (result == RY_NCCL_INVALID_USAGE &&
		   ry_logged(RY_LOGGED_WARN, "direct here, but staged on rank 1")));
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_bad_put_is_an_error_everywhere_and_writes_nothing, RY_COUNT(bad_puts) },
		{ a_put_to_a_closed_window_is_dropped_and_a_get_is_an_error, 1 },
		{ a_put_from_a_closed_window_is_an_error, 1 },
		{ a_rank_that_exits_delivers_its_puts_or_else_with_a_failure_fails_its_peers, 2 },
		{ a_failed_registration_does_not_count_as_a_window, 1 },
		{ a_rank_with_nothing_in_flight_learns_that_a_peer_was_killed, 1 },
		{ ranks_that_go_different_ways_refuse_each_other, 1 },
	};
	return ry_run_one_sided_cases("one-sided refusals", cases, RY_COUNT(cases));
}
