/* The conductor's side of a job: starts the ranks, gives them orders and waits for them. */
#include "reliability/job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "reliability/rails.h"
#include "reliability/scenario.h"

#define GLANCE_SECONDS 2e-3
#define WARM_UP_MESSAGES 12

struct ry_job *ry_job;

static void explain(void)
{
	(void)fprintf(stderr, "It is now %.3f.\n", ry_seconds());
	RY_EACH_RANK (rank) {
		const struct ry_session *first = rank->sessions;
		(void)fprintf(stderr, "Rank %d has sent %ld of %ld and received %ld of %ld:\n",
			      rank->number, first->out.finished, first->out.posted,
			      first->in.finished, first->in.posted);
		ry_logbook_print(&rank->log);
	}
}

void ry_job_keep_watching(double since, const char *what, const char *file, int line)
{
	RY_EACH_RANK (rank) {
		int status = 0;
		if (!rank->gone && waitpid(rank->process.pid, &status, WNOHANG))
			ry_fail(file, line, "rank %d ended with wait status %#x", rank->number,
				status);
		for (int i = 0; i < RY_SESSIONS && !rank->may_fail; i++)
			if (rank->sessions[i].state == RY_SESSION_FAILED)
				ry_fail(file, line, "rank %d got %s", rank->number,
					ry_net_result_name(rank->sessions[i].failure));
	}
	if (ry_seconds() - since > RY_PATIENCE_SECONDS)
		ry_fail(file, line, "still waiting after %d s for %s", RY_PATIENCE_SECONDS, what);
	ry_nap(GLANCE_SECONDS);
}

void ry_job_watch_for(double seconds)
{
	for (double end = ry_seconds() + seconds; ry_seconds() < end;)
		ry_job_keep_watching(ry_seconds(), "", __FILE__, __LINE__);
}

void ry_job_start_rank(int number)
{
	struct ry_job_rank *rank = memset(&ry_job->ranks[number], 0, sizeof(*rank));
	rank->number = number;
	rank->process = ry_process_start(ry_rank_run, number);
}

void ry_job_launch(int fused)
{
	ry_rails_prepare();
	ry_job = mmap(NULL, sizeof(*ry_job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	RY_EXPECT(ry_job != MAP_FAILED, "cannot map shared memory");
	ry_job->fused = (int)ry_number("fuse", fused);
	ry_job->mix = ry_option_is("mix", "eager")  ? RY_MIX_EAGER
		      : ry_option_is("mix", "both") ? RY_MIX_BOTH
						    : RY_MIX_BULK;
	for (int i = 0; i < RY_RANKS; i++)
		ry_job_start_rank(i);
	ry_on_failure(explain);
}

void ry_job_order(struct ry_job_rank *rank, ry_order *order, int argument)
{
	rank->argument = argument;
	rank->order = order;
	RY_WATCH(!rank->order);
}

void ry_job_signal(struct ry_job_rank *rank, int signal)
{
	rank->gone |= signal == SIGKILL;
	ry_process_signal(rank->process, signal);
}

void ry_job_order_both(ry_order *order, int argument)
{
	RY_EACH_RANK (rank) {
		rank->argument = argument;
		rank->order = order;
	}
	RY_EACH_RANK (rank)
		RY_WATCH(!rank->order);
}

void ry_job_listen(int session)
{
	ry_job_order_both(ry_rank_listen, session);
	RY_EACH_RANK (rank)
		memcpy(rank->sessions[session].peer_handle,
		       ry_job->ranks[!rank->number].sessions[session].handle, RY_NCCL_HANDLE_BYTES);
}

void ry_job_start_connecting(int session)
{
	RY_EACH_RANK (rank)
		rank->sessions[session].state = RY_SESSION_CONNECTING;
}

void ry_job_await_connection(int session)
{
	RY_EACH_RANK (rank)
		RY_WATCH(rank->sessions[session].state == RY_SESSION_FLOWING);
}

void ry_job_open(int session)
{
	ry_job_listen(session);
	ry_job_start_connecting(session);
	ry_job_await_messages(session, WARM_UP_MESSAGES);
}

void ry_job_await_messages(int session, long count)
{
	long goals[RY_RANKS];
	RY_EACH_RANK (rank)
		goals[rank->number] = rank->sessions[session].in.finished + count;
	RY_EACH_RANK (rank)
		RY_WATCH(rank->sessions[session].in.finished >= goals[rank->number]);
}

static void stop_posting(struct ry_job_rank *rank, int session)
{
	rank->sessions[session].out.limit = rank->sessions[session].in.limit = 0;
}

void ry_job_drain(int session)
{
	ry_job_order_both(stop_posting, session);
	RY_EACH_RANK (rank) {
		struct ry_flow *out = &rank->sessions[session].out;
		struct ry_flow *in = &ry_job->ranks[!rank->number].sessions[session].in;
		out->limit = in->limit = out->posted > in->posted ? out->posted : in->posted;
	}
	RY_EACH_RANK (rank) {
		const struct ry_session *own = &rank->sessions[session];
		RY_WATCH(own->out.finished == own->out.limit && own->in.finished == own->in.limit);
	}
}

void ry_job_resume(int session)
{
	RY_EACH_RANK (rank) {
		struct ry_session *own = &rank->sessions[session];
		own->in.finished_at = ry_seconds();
		own->out.limit = own->in.limit = RY_ENDLESS;
	}
}

double ry_job_take_stall(void)
{
	double longest = 0;
	RY_EACH_RANK (rank) {
		for (int i = 0; i < RY_SESSIONS; i++) {
			double gap = atomic_exchange(&rank->sessions[i].in.longest_gap, 0);
			longest = gap > longest ? gap : longest;
		}
	}
	return longest;
}

void ry_job_expect_warnings(int count, const char *pattern)
{
	RY_EACH_RANK (rank) {
		int all = ry_logbook_count(&rank->log, RY_LOGGED_WARN, ".");
		RY_EXPECT(all == count &&
				  ry_logbook_count(&rank->log, RY_LOGGED_WARN, pattern) == count,
			  "rank %d has %d warnings, instead of %d like /%s/", rank->number, all,
			  count, pattern);
	}
}

void ry_job_end(void)
{
	struct ry_job_rank *ranks = ry_job->ranks;
	for (int i = 0; i < RY_SESSIONS; i++) {
		if (!ranks[0].gone && !ranks[1].gone &&
		    ranks[0].sessions[i].state == RY_SESSION_FLOWING &&
		    ranks[1].sessions[i].state == RY_SESSION_FLOWING)
			ry_job_drain(i);
		RY_EACH_RANK (rank)
			if (!rank->gone && rank->sessions[i].state != RY_SESSION_UNUSED)
				ry_job_order(rank, ry_rank_close, i);
	}
	RY_EACH_RANK (rank) {
		if (rank->gone)
			continue;
		rank->gone = true;
		ry_job_order(rank, ry_rank_exit, 0);
		ry_process_join(rank->process);
	}
	if (getenv("TEST_VERBOSE"))
		explain();
}
