/* Peers that fall silent: those that must be reported, and those that must not. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>

#include "reliability/job.h"
#include "reliability/rails.h"
#include "reliability/scenario.h"

#define PROMISED_KILL_NOTICE 5
#define PROMISED_LATENESS 2
#define DEFAULT_TIMEOUT 30
#define MOST_HOGS 32

/* timeout=SECONDS */
static int set_timeout(int fallback)
{
	int seconds = (int)ry_number("timeout", fallback);
	char text[16];
	(void)snprintf(text, sizeof(text), "%d", seconds);
	ry_set("RAILYARD_PEER_TIMEOUT", seconds == DEFAULT_TIMEOUT ? "" : text);
	return seconds;
}

static void expect_later_requests_fail(struct ry_job_rank *rank, int session)
{
	const struct ry_flow *flows[] = { &rank->sessions[session].in,
					  &rank->sessions[session].out };
	for (int i = 0; i < 2; i++)
		if (flows[i]->end.comm)
			RY_EXPECT_RESULT(ry_flow_try_again(flows[i]), RY_NCCL_REMOTE_ERROR);
}

/* Returns when it failed. */
static double await_remote_error(struct ry_job_rank *rank)
{
	const struct ry_session *session = rank->sessions;
	RY_WATCH(session->state == RY_SESSION_FAILED);
	RY_EXPECT_RESULT(session->failure, RY_NCCL_REMOTE_ERROR);
	ry_job_order(rank, expect_later_requests_fail, 0);
	return session->failed_at;
}

static void expect_warned(const struct ry_job_rank *rank, const char *pattern)
{
	RY_EXPECT(ry_logbook_count(&rank->log, RY_LOGGED_WARN, pattern) == 1,
		  "rank %d has no single warning like /%s/", rank->number, pattern);
}

/* Before the handshake, nothing is known of a peer but its address. */
static void expect_peer_named(const struct ry_job_rank *rank, bool met)
{
	const struct ry_job_rank *peer = &ry_job->ranks[!rank->number];
	char pattern[128];
	/* Its own accept waits too. */
	int others = ry_logbook_count(&rank->log, RY_LOGGED_WARN, "no peer has connected");
	RY_EXPECT(ry_logbook_count(&rank->log, RY_LOGGED_WARN, ".") == 1 + (met ? 0 : others),
		  "rank %d has no single warning of its peer", rank->number);
	(void)snprintf(pattern, sizeof(pattern), "%s.*\\<%d\\>", peer->host, peer->process.pid);
	if (met)
		expect_warned(rank, pattern);
	(void)snprintf(pattern, sizeof(pattern), "10\\.77\\.[0-9]\\.%d", peer->number + 1);
	if (ry_rails_are_tcp())
		expect_warned(rank, pattern);
}

/* pending=traffic, receive (and nothing else) or connect. Returns whether the ranks have met. */
static bool get_work_pending(void)
{
	if (ry_option_is("pending", "connect")) {
		ry_job_listen(0);
		return false;
	}
	ry_job_open(0);
	if (ry_option_is("pending", "receive")) {
		ry_job_drain(0);
		RY_EACH_RANK (rank)
			rank->sessions[0].in.limit++;
		ry_job_watch_for(0.3);
	}
	return true;
}

void ry_scenario_killed(void)
{
	int timeout = set_timeout(DEFAULT_TIMEOUT);
	ry_job_launch(2);
	struct ry_job_rank *survivor = &ry_job->ranks[0];
	survivor->may_fail = true;
	bool met = get_work_pending();
	ry_job_signal(&ry_job->ranks[1], SIGKILL);
	double killed_at = ry_seconds();
	if (!met)
		survivor->sessions[0].state = RY_SESSION_CONNECTING;
	double delay = await_remote_error(survivor) - killed_at;
	if (ry_rails_are_tcp())
		ry_figure("a killed peer is reported", delay, PROMISED_KILL_NOTICE);
	else
		ry_figure("a killed peer is reported, past the timeout", delay - timeout,
			  PROMISED_LATENESS);
	expect_peer_named(survivor, met);
	ry_job_end();
}

void ry_scenario_timeout(void)
{
	int timeout = set_timeout(2);
	ry_job_launch(2);
	RY_EACH_RANK (rank)
		rank->may_fail = true;
	bool met = get_work_pending();
	/* A rail that died alone would be worth a warning of its own. */
	RY_EACH_RANK (rank)
		ry_job_signal(rank, SIGSTOP);
	for (int rail = 0; rail < ry_job->fused; rail++)
		ry_rail_cut(rail, ry_option("how", "drop"), "both");
	double cut_at = ry_seconds();
	RY_EACH_RANK (rank)
		ry_job_signal(rank, SIGCONT);
	if (!met)
		ry_job_start_connecting(0);

	RY_EACH_RANK (rank) {
		double lateness = await_remote_error(rank) - cut_at - timeout;
		ry_figure("an unreachable peer is reported, past the timeout", lateness,
			  PROMISED_LATENESS);
		RY_EXPECT(lateness > -0.75, "that is before the timeout");
		expect_peer_named(rank, met);
		char pattern[128];
		for (int rail = 0; rail < ry_job->fused; rail++) {
			(void)snprintf(pattern, sizeof(pattern), "not answered.*%s",
				       rank->rail_names[rail]);
			expect_warned(rank, pattern);
		}
		(void)snprintf(pattern, sizeof(pattern), "not answered.*\\<%d(\\.[0-9]+)? s\\>",
			       timeout);
		expect_warned(rank, pattern);
	}
	ry_job_end();
}

static void end_undisturbed(void)
{
	ry_job_await_messages(0, 4 * RY_FLOW_WINDOW);
	ry_job_drain(0);
	ry_job_expect_warnings(0, ".");
	ry_job_end();
}

/* for=SECONDS one rank makes no calls while the other waits for it; then neither has any work. */
void ry_scenario_idle(void)
{
	double seconds = ry_number("for", set_timeout(2) + 0.5);
	ry_job_launch(2);
	ry_job_open(0);
	ry_job->ranks[1].resting = true;
	ry_job_watch_for(seconds);
	ry_job->ranks[1].resting = false;
	ry_job_drain(0);
	ry_job_watch_for(seconds);
	ry_job_resume(0);
	end_undisturbed();
}

/* for=SECONDS. As under a batch system, the ranks do not stop or wake at quite the same time. */
void ry_scenario_suspended(void)
{
	double seconds = ry_number("for", set_timeout(2) + 0.5);
	ry_job_launch(2);
	ry_job_open(0);
	for (int round = 0; round < 2; round++) {
		RY_EACH_RANK (rank) {
			ry_job_signal(rank, round ? SIGCONT : SIGSTOP);
			ry_nap(0.3);
		}
		ry_nap(round ? 0 : seconds);
	}
	end_undisturbed();
}

static void hog(int line, int seconds)
{
	(void)line;
	for (double end = ry_seconds() + seconds; ry_seconds() < end;)
		continue;
}

/* The ranks share one core with hogs=N spinning processes for=SECONDS. */
void ry_scenario_busy(void)
{
	cpu_set_t one;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	RY_EXPECT(!sched_setaffinity(0, sizeof(one), &one), "cannot keep to one core");
	ry_job_launch(2);
	ry_job_open(0);
	struct ry_process hogs[MOST_HOGS];
	int count = (int)ry_number("hogs", 8), seconds = (int)ry_number("for", 1);
	RY_EXPECT(count <= MOST_HOGS, "too many hogs");
	for (int i = 0; i < count; i++)
		hogs[i] = ry_process_start(hog, seconds);
	ry_job_watch_for(seconds);
	for (int i = 0; i < count; i++)
		ry_process_join(hogs[i]);
	end_undisturbed();
}
