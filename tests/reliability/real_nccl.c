/* Real NCCL fuses two rails by itself, and then loses one of them, or a rank. */
#include <signal.h>
#include <stdio.h>

#include "reliability/all_reduce.h"
#include "reliability/rails.h"
#include "reliability/scenario.h"

#define ROUNDS 24
#define LEAST_SHARE 0.1

static void expect_fused_device_used(const struct ry_job_rank *rank)
{
	const struct ry_logbook *log = &rank->log;
	int channels = ry_logbook_count(log, RY_LOGGED_INFO, "via NET/Railyard/");
	RY_EXPECT(ry_logbook_count(log, RY_LOGGED_INFO, "fused device 2 ") && channels &&
			  channels == ry_logbook_count(log, RY_LOGGED_INFO, "via NET/Railyard/2"),
		  "not all of rank %d's channels use the fused device", rank->number);
}

static void await_both_rails(const char *when)
{
	double share = 0;
	RY_WATCH((share = ry_rail_share(1, 2)) > LEAST_SHARE && share < 1 - LEAST_SHARE);
	(void)printf("# %s, rail 1 carries %.0f%% of the bytes\n", when, 100 * share);
}

static void start_loop(void)
{
	ry_job_order_both(ry_all_reduce_join, 0);
	ry_job_resume(0);
	ry_job_await_messages(0, ROUNDS);
	RY_EACH_RANK (rank)
		expect_fused_device_used(rank);
	await_both_rails("fused by NCCL");
}

static void launch(void)
{
	(void)ry_option("nccl", NULL);
	ry_job_launch(2);
	ry_job->also = ry_all_reduce_step;
	start_loop();
}

static void end(void)
{
	ry_job_drain(0);
	(void)printf("# %ld all-reduces, all correct\n", ry_job->ranks[0].sessions[0].in.finished);
	ry_job_order_both(ry_all_reduce_destroy, 0);
	ry_job_end();
}

/* how= (rails.h). Each rail has its turn. */
void ry_scenario_nccl_cut(void)
{
	launch();
	ry_job_take_stall();
	for (int cuts = 1; cuts <= 2; cuts++) {
		ry_rail_cut(cuts % 2, ry_option("how", "hold"), "both");
		RY_EACH_RANK (rank)
			RY_WATCH(ry_logbook_count(&rank->log, RY_LOGGED_WARN, "is down") >= cuts);
		ry_job_await_messages(0, ROUNDS);
		ry_rail_restore(cuts % 2);
		RY_EACH_RANK (rank)
			RY_WATCH(ry_logbook_count(&rank->log, RY_LOGGED_INFO, "is back") >= cuts);
		await_both_rails("after a return");
	}
	ry_figure("longest all-reduce while rails fail", ry_job_take_stall(), 0.5);
	RY_EACH_RANK (rank)
		RY_EXPECT(ry_logbook_count(&rank->log, RY_LOGGED_WARN, "is down") == 2,
			  "each failure is worth one warning");
	end();
}

void ry_scenario_nccl_killed(void)
{
	launch();
	struct ry_job_rank *survivor = &ry_job->ranks[0];
	const struct ry_session *session = survivor->sessions;
	survivor->may_fail = true;
	ry_job_signal(&ry_job->ranks[1], SIGKILL);
	double killed_at = ry_seconds();
	RY_WATCH(session->state == RY_SESSION_FAILED);
	RY_EXPECT_RESULT(session->failure, RY_NCCL_REMOTE_ERROR);
	ry_figure("ncclCommGetAsyncError reports a killed rank", session->failed_at - killed_at, 5);
	ry_job_order(survivor, ry_all_reduce_abort, 0);
	(void)printf("# ncclCommAbort took %.2f s\n", survivor->answer);

	survivor->may_fail = false;
	ry_job_start_rank(1);
	start_loop();
	end();
}
