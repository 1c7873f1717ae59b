/* Prints a finished job: a line for each second, the first warnings, and lines of NAME: FIGURE. */
#include <stdio.h>

#include "load/job.h"

#define MEGABYTE 1e6
#define BEFORE_TRAFFIC (-1)

/* What the ranks counted in some time. */
struct sum {
	long all, most, least;
};

static int slot_at(double seconds)
{
	return seconds < 0 ? 0 : 1 + (int)(seconds * RY_SLOTS_A_SECOND + 0.5);
}

static struct sum sum_of(enum ry_count what, double from, double to)
{
	struct sum sum = { .least = LONG_MAX };
	for (int i = 0; i < ry_load_job->rank_count; i++) {
		long own = 0;
		for (int slot = slot_at(from); slot < slot_at(to); slot++)
			own += ry_load_job->ranks[i].counts[what][slot];
		sum.all += own;
		sum.most = own > sum.most ? own : sum.most;
		sum.least = own < sum.least ? own : sum.least;
	}
	return sum;
}

static double rate_of(enum ry_count what, double from, double to)
{
	return (double)sum_of(what, from, to).all / MEGABYTE / (to - from);
}

/* The most that any process did in any second of the traffic. */
static long peak_of(enum ry_count what)
{
	long peak = 0;
	for (int slot = 1; slot <= (int)(ry_load_job->ended_at * RY_SLOTS_A_SECOND); slot++) {
		double to = (double)slot / RY_SLOTS_A_SECOND;
		long most = sum_of(what, to > 1 ? to - 1 : 0, to).most;
		peak = most > peak ? most : peak;
	}
	return peak;
}

static void print_seconds(void)
{
	(void)printf("%16s %19s %15s %28s\n", "", "MB/s", "whole job", "busiest process");
	(void)printf("%16s %9s %9s %8s %6s %8s %8s %10s\n", "second", "all", "healthy", "warnings",
		     "failed", "probes", "connects", "provider's");
	for (int at = 0; at + 1 <= ry_load_job->ended_at; at++)
		(void)printf("%16d %9.1f %9.1f %8ld %6ld %8ld %8ld %10ld\n", at + 1,
			     rate_of(RY_COUNT_BYTES, at, at + 1),
			     rate_of(RY_COUNT_HEALTHY_BYTES, at, at + 1),
			     sum_of(RY_COUNT_WARNINGS, at, at + 1).all,
			     sum_of(RY_COUNT_FAILED, at, at + 1).all,
			     sum_of(RY_COUNT_PROBES, at, at + 1).most,
			     sum_of(RY_COUNT_PLAIN_CONNECTS, at, at + 1).most,
			     sum_of(RY_COUNT_PROVIDER_CONNECTS, at, at + 1).most);
}

static void print_warnings(void)
{
	for (int i = 0; i < ry_load_job->rank_count; i++) {
		const struct ry_load_rank *rank = &ry_load_job->ranks[i];
		for (int k = 0; k < rank->warning_count && k < RY_KEPT_WARNINGS; k++)
			(void)printf("rank %d on host%d, warning %d of %d: %s\n", i, ry_host_of(i),
				     k + 1, rank->warning_count, rank->warnings[k]);
	}
}

static double later(double one, double other)
{
	return one > other ? one : other;
}

/* The longest that any connection to the rank from the peer delivered nothing. */
static double stall_of(const struct ry_load_rank *rank, int peer)
{
	const struct ry_load_job *job = ry_load_job;
	double stall = rank->longest_gap[peer];
	for (int i = 0; i < job->communicators; i++)
		stall = later(stall,
			      job->ended_at - later(job->warm_at, rank->arrived_at[i][peer]));
	return stall;
}

static double longest_stall(bool only_healthy)
{
	double stall = 0;
	for (int to = 0; to < ry_load_job->rank_count; to++)
		for (int from = 0; from < ry_load_job->rank_count; from++)
			if (ry_ranks_talk(from, to) &&
			    (!only_healthy || ry_pair_is_healthy(from, to)))
				stall = later(stall, stall_of(&ry_load_job->ranks[to], from));
	return stall;
}

int ry_starved_connections(void)
{
	int count = 0;
	for (int to = 0; to < ry_load_job->rank_count; to++)
		for (int from = 0; from < ry_load_job->rank_count; from++)
			for (int i = 0; i < ry_load_job->communicators; i++)
				count += ry_ranks_talk(from, to) &&
					 ry_load_job->ranks[to].arrived_at[i][from] <=
						 ry_load_job->awaited_from;
	return count;
}

int ry_ranks_without_warning(void)
{
	int count = 0;
	for (int i = 0; i < ry_load_job->rank_count; i++)
		count += !ry_load_job->ranks[i].warning_count;
	return count;
}

int ry_ranks_without_failure(void)
{
	int count = 0;
	for (int i = 0; i < ry_load_job->rank_count; i++)
		count += ry_load_job->ranks[i].failed_at == 0;
	return count;
}

static double last_first_failure(void)
{
	double time = 0;
	for (int i = 0; i < ry_load_job->rank_count; i++)
		time = later(time, ry_load_job->ranks[i].failed_at ?: ry_load_job->ended_at);
	return time;
}

void ry_load_report(void)
{
	const struct ry_load_job *job = ry_load_job;
	print_seconds();
	print_warnings();
	(void)printf("ranks: %d\nwarm-up: %.1f\nstarved-connections: %d\n", job->rank_count,
		     job->warm_at, ry_starved_connections());
	(void)printf("stall: %.3f\nhealthy-stall: %.3f\n", longest_stall(false),
		     longest_stall(true));
	/* Up to the fault, if there is one. */
	(void)printf("rate: %.1f\nunprovoked-warnings: %ld\n",
		     rate_of(RY_COUNT_BYTES, job->warm_at, job->fault_at),
		     sum_of(RY_COUNT_WARNINGS, BEFORE_TRAFFIC, job->fault_at).all);
	(void)printf("cores: %.2f\n", job->cores_before);
	if (job->fault)
		(void)printf("cores-after: %.2f\n", job->cores_after);
	if (job->fault)
		(void)printf("healthy-rate-before: %.1f\nhealthy-rate-after: %.1f\n",
			     rate_of(RY_COUNT_HEALTHY_BYTES, job->warm_at, job->fault_at),
			     rate_of(RY_COUNT_HEALTHY_BYTES, job->fault_at, job->ended_at));
	if (job->mtu > RY_SWITCH_MTU)
		(void)printf("ranks-without-failure: %d\nall-failed-by: %.2f\n",
			     ry_ranks_without_failure(), last_first_failure());
	struct sum warnings = sum_of(RY_COUNT_WARNINGS, BEFORE_TRAFFIC, RY_MOST_SECONDS);
	(void)printf("failed: %ld\ncalled-down: %ld\n",
		     sum_of(RY_COUNT_FAILED, BEFORE_TRAFFIC, RY_MOST_SECONDS).all,
		     sum_of(RY_COUNT_DOWNS, BEFORE_TRAFFIC, RY_MOST_SECONDS).all);
	(void)printf("warnings: %ld\nmost-warnings: %ld\nfewest-warnings: %ld\n", warnings.all,
		     warnings.most, warnings.least);
	(void)printf("peak-probes: %ld\npeak-connects: %ld\npeak-provider-connects: %ld\n",
		     peak_of(RY_COUNT_PROBES), peak_of(RY_COUNT_PLAIN_CONNECTS),
		     peak_of(RY_COUNT_PROVIDER_CONNECTS));
}
