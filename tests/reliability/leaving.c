/* A rank that leaves, in order or not, while something else is wrong. */
#include <signal.h>
#include <string.h>

#include "reliability/job.h"
#include "reliability/rails.h"
#include "reliability/scenario.h"
#include "rigs/plugin/gpu.h"
#include "rigs/plugin/payload.h"

#define PROMISED_ABORT 0.25

enum {
	DOOMED,
	BYSTANDER,
	SUCCESSOR,
};

/* The buffers are overwritten rather than unmapped: a system call would only fail quietly on those,
 * while this way a late read corrupts the peer's data and a late write stays to be seen. */
static void abort_session(struct ry_job_rank *rank, int number)
{
	struct ry_session *session = &rank->sessions[number];
	const struct ry_end *ends[] = { &session->out.end, &session->in.end };
	double start = ry_seconds();
	for (int i = 0; i < 2; i++) {
		RY_OK(ry_plugin.table.dereg_mr(ends[i]->comm, ends[i]->region));
		memset(ry_visible(ends[i]->memory), RY_BLANK, ends[i]->bytes);
	}
	for (int i = 0; i < 2; i++)
		ry_end_close_comm(ends[i]);
	RY_OK(ry_plugin.table.close_listen(session->listener));
	ry_communicator_close(session->context);
	rank->answer = ry_seconds() - start;
	session->state = RY_SESSION_UNUSED;
}

static void cut_or_restore_all(bool cut)
{
	for (int rail = 0; rail < ry_job->fused; rail++)
		if (cut)
			ry_rail_cut(rail, "hold", "both");
		else
			ry_rail_restore(rail);
}

static void expect_others_carry_on(void)
{
	const struct ry_session *told = &ry_job->ranks[1].sessions[DOOMED];
	ry_job_await_messages(BYSTANDER, 4 * RY_FLOW_WINDOW);
	RY_WATCH(told->state == RY_SESSION_FAILED);
	RY_EXPECT_RESULT(told->failure, RY_NCCL_REMOTE_ERROR);
	ry_job_open(SUCCESSOR);
	ry_job_drain(BYSTANDER);
}

/* peer=running, stopped, unreachable or killed. */
void ry_scenario_abort(void)
{
	bool stopped = ry_option_is("peer", "stopped"), killed = ry_option_is("peer", "killed");
	bool unreachable = ry_option_is("peer", "unreachable");
	/* Where a peer cannot tell that we are gone, it takes this long to give up. */
	if (!ry_option_is("peer", "running"))
		ry_set("RAILYARD_PEER_TIMEOUT", "3");
	ry_job_launch(2);
	struct ry_job_rank *quitter = &ry_job->ranks[0], *peer = &ry_job->ranks[1];
	peer->may_fail = true;
	quitter->may_fail = killed;
	ry_job_open(DOOMED);
	if (!killed)
		ry_job_open(BYSTANDER);
	if (stopped || killed)
		ry_job_signal(peer, killed ? SIGKILL : SIGSTOP);
	if (unreachable)
		cut_or_restore_all(true);
	ry_job_watch_for(0.05);

	ry_job_order(quitter, abort_session, DOOMED);
	ry_figure("an abort", quitter->answer, PROMISED_ABORT);
	if (stopped)
		ry_job_signal(peer, SIGCONT);
	if (unreachable)
		cut_or_restore_all(false);
	if (!killed)
		expect_others_carry_on();
	ry_job_order(quitter, ry_rank_expect_blank, DOOMED);
	ry_job_end();
}

static void send_last_and_leave(struct ry_job_rank *rank, int closes)
{
	struct ry_flow *out = &rank->sessions[0].out;
	out->limit += RY_FLOW_WINDOW;
	RY_AWAIT((RY_OK(ry_flow_step(out)), out->finished == out->limit));
	if (closes)
		ry_rank_close(rank, 0);
	ry_rank_exit(rank, 0);
}

/* rail=N fails just before the last sends. by=close, or else just by exit(). */
void ry_scenario_exit(void)
{
	ry_job_launch(2);
	struct ry_job_rank *leaver = &ry_job->ranks[0];
	struct ry_flow *in = &ry_job->ranks[1].sessions[0].in;
	ry_job_open(0);
	ry_job_drain(0);
	ry_rail_cut((int)ry_number("rail", 0), ry_option("how", "drop"), "both");
	in->limit += RY_FLOW_WINDOW;
	leaver->gone = true;
	ry_job_order(leaver, send_last_and_leave, ry_option_is("by", "close"));
	ry_process_join(leaver->process);
	RY_WATCH(in->finished == in->limit);
	ry_job_end();
	const struct ry_logbook *log = &ry_job->ranks[1].log;
	RY_EXPECT(ry_logbook_count(log, RY_LOGGED_WARN, ".") ==
			  ry_logbook_count(log, RY_LOGGED_WARN, "is down"),
		  "the peer complained of more than the rail");
}
