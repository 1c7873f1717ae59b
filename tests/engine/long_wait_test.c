/* The snapshot that a long wait leaves stays if the job hangs, and goes if it does not. */
#include "base/file.h"
#include "rigs/sim/job.h"
#include "rigs/support/suite.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ours sim_hosts[0]
#define theirs sim_hosts[1]

#define LONG_ENOUGH (32 * RY_SECOND)

static char parent[] = "/tmp/railyard-wait-XXXXXX";
static struct sim_flow *flow;

static size_t count_snapshots(bool removes)
{
	glob_t found;
	if (glob(ry_path("%s/left/snapshot-*.json", parent).text, 0, NULL, &found))
		return 0;
	size_t count = found.gl_pathc;
	for (size_t i = 0; removes && i < count; i++)
		ck_assert(!unlink(found.gl_pathv[i]));
	globfree(&found);
	return count;
}

static bool snapshot_has(const char *words)
{
	glob_t found;
	char text[4096] = "";
	ck_assert(!glob(ry_path("%s/left/snapshot-*.json", parent).text, 0, NULL, &found));
	FILE *file = fopen(found.gl_pathv[0], "re");
	ck_assert(file && fread(text, 1, sizeof(text) - 1, file) && !fclose(file));
	globfree(&found);
	return strstr(text, words);
}

static void start(void)
{
	ck_assert(mkdtemp(parent));
	ck_assert(!setenv("RAILYARD_TRACE_DIR", ry_path("%s/left", parent).text, 1));
	sim_make_plain_world();
	sim_add_host(1)->config.settings.trace_dir = true;
	sim_add_host(1);
	sim_start_engines();
	flow = sim_add_stream(theirs, ours, 1, 30000, 30000);
	sim_run_until_flowing();
}

static void finish(void)
{
	sim_end_job();
	count_snapshots(true);
	ck_assert(!rmdir(ry_path("%s/left", parent).text) && !rmdir(parent));
}

/* Returns as soon as the snapshot is there. */
static void hold_back_the_sender(void)
{
	flow->next_send = flow->sender.asleep_until = UINT64_MAX;
	for (uint64_t began = sim.now; !count_snapshots(false); sim_run_for(10 * RY_MS))
		ck_assert_uint_lt(sim.now - began, LONG_ENOUGH);
}

static void deliver_the_rest(void)
{
	flow->lingers = true;
	flow->next_send = flow->sender.asleep_until = 0;
	sim_flow_wind_down(flow);
	while (flow->receiver.finished < flow->total || flow->sender.finished < flow->total)
		sim_step();
}

static void close_comms(void)
{
	sim_flow_abort(flow, &flow->receiver);
	sim_flow_abort(flow, &flow->sender);
}

enum ending {
	IDLES,
	CLOSES,
	EXITS,
	ENDINGS,
};

START_TEST(a_wait_that_ends_well_leaves_nothing)
{
	hold_back_the_sender();
	deliver_the_rest();
	if (_i == IDLES)
		sim_run_for(RY_SECOND);
	else if (_i == CLOSES)
		close_comms();
	else
		ry_engine_leave(ours->engine, sim.now);
	ck_assert_uint_eq(count_snapshots(false), 0);
	if (_i != CLOSES)
		close_comms();
}
END_TEST

START_TEST(a_wait_that_is_aborted_keeps_its_snapshot)
{
	hold_back_the_sender();
	close_comms();
	sim_run_for(RY_SECOND);
	ck_assert_uint_eq(count_snapshots(false), 1);
}
END_TEST

/* In the second run, the other comm has traffic until it closes. */
START_TEST(so_does_an_accept_that_nobody_reaches)
{
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *comm;
	flow->gap = 100 * RY_MS;
	if (!_i)
		deliver_the_rest();
	ck_assert(!ry_listen(ours->engine, NULL, handle, &listener));
	for (uint64_t began = sim.now; sim.now - began < LONG_ENOUGH; sim_run_for(100 * RY_MS))
		ck_assert(!ry_accept(listener, &comm) && !comm);
	if (_i) {
		deliver_the_rest();
		close_comms();
	}
	ry_listener_close(listener);
	if (!_i)
		close_comms();
	ck_assert_uint_eq(count_snapshots(false), 1);
}
END_TEST

START_TEST(a_late_connection_that_is_never_used_leaves_nothing)
{
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *receiver = NULL, *sender = NULL;
	deliver_the_rest();
	close_comms();
	ck_assert(!ry_listen(ours->engine, NULL, handle, &listener));
	for (uint64_t began = sim.now; !receiver || !sender; sim_pass(100 * RY_MS)) {
		ck_assert(receiver || !ry_accept(listener, &receiver));
		if (sim.now - began < LONG_ENOUGH || sender)
			continue;
		ck_assert(receiver || count_snapshots(false));
		ck_assert(!ry_connect(theirs->engine, NULL, handle, &sender));
	}
	ry_listener_close(listener);
	ry_comm_close(receiver);
	ry_comm_close(sender);
	ck_assert_uint_eq(count_snapshots(false), 0);
}
END_TEST

/* Watchdogs abort all ranks at about the same time, and NCCL then stops testing. */
START_TEST(a_wait_is_shown_though_its_peer_has_ended_first)
{
	flow->next_send = flow->sender.asleep_until = UINT64_MAX;
	sim_run_for(5 * RY_SECOND);
	flow->receiver.asleep_until = UINT64_MAX;
	sim_flow_abort(flow, &flow->sender);
	sim_run_for(RY_SECOND);
	ck_assert_uint_eq(count_snapshots(false), 0);
	sim_flow_abort(flow, &flow->receiver);
	ck_assert(!snapshot_has("\"stance\":\"idle\""));
	ck_assert(snapshot_has("\"state\":\"closed\""));
	ck_assert(snapshot_has("\"waiting_for\":\"the peer to send\""));
}
END_TEST

/* The first run has not asked for long enough to be taken for stuck. */
START_TEST(an_accept_that_is_given_up_early_leaves_one_too)
{
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *comm;
	deliver_the_rest();
	close_comms();
	ck_assert(!ry_listen(ours->engine, NULL, handle, &listener));
	for (uint64_t end = sim.now + (_i ? 4 : 1) * RY_SECOND; sim.now < end;
	     sim_pass(100 * RY_MS))
		ck_assert(!ry_accept(listener, &comm) && !comm);
	sim_pass(2 * RY_SECOND);
	if (_i == EXITS)
		ry_engine_leave(ours->engine, sim.now);
	else
		ry_listener_close(listener);
	ck_assert_uint_eq(count_snapshots(false), _i > 0);
	ck_assert(_i ||
		  !mkdir(ry_path("%s/left", parent).text, S_IRWXU)); /* Nothing has made it. */
	ck_assert(!_i || !snapshot_has("\"accept_ms\":0,"));
}
END_TEST

START_TEST(a_failed_write_is_warned_of_once_and_tried_again)
{
	ck_assert(!rmdir(parent));
	flow->next_send = flow->sender.asleep_until = UINT64_MAX;
	sim_run_for(LONG_ENOUGH + 12 * RY_SECOND);
	ck_assert_uint_eq(ours->warnings, 1);
	ck_assert(strstr(ours->last_warning, "cannot write a snapshot"));
	ck_assert(!mkdir(parent, S_IRWXU));
	sim_run_for(6 * RY_SECOND);
	ck_assert_uint_eq(count_snapshots(false), 1);
	close_comms();
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("long_wait");
	TCase *tests = tcase_create("long_wait");
	tcase_set_timeout(tests, 60);
	tcase_add_checked_fixture(tests, start, finish);
	tcase_add_loop_test(tests, a_wait_that_ends_well_leaves_nothing, 0, ENDINGS);
	tcase_add_test(tests, a_wait_that_is_aborted_keeps_its_snapshot);
	tcase_add_loop_test(tests, so_does_an_accept_that_nobody_reaches, 0, 2);
	tcase_add_test(tests, a_late_connection_that_is_never_used_leaves_nothing);
	tcase_add_test(tests, a_wait_is_shown_though_its_peer_has_ended_first);
	tcase_add_loop_test(tests, an_accept_that_is_given_up_early_leaves_one_too, 0, ENDINGS);
	tcase_add_test(tests, a_failed_write_is_warned_of_once_and_tried_again);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
