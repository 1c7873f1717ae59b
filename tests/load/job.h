/* job.h: what the many ranks of a job share with the process that conducts them. */
#pragma once

#include <stdatomic.h>

#include "rigs/plugin/library.h"
#include "rigs/plugin/peer.h"

#define RY_MOST_RANKS 128
#define RY_MOST_COMMUNICATORS 8
#define RY_MOST_DEPTH 8
#define RY_MOST_SECONDS 200
#define RY_SLOTS_A_SECOND 10
#define RY_KEPT_WARNINGS 4
#define RY_SWITCH_MTU 1500
#define RY_SKIPPED 77

/* A fault befalls rank 0, or a rail of its host. */
enum ry_fault {
	RY_FAULT_NONE,
	RY_FAULT_CUT,
	RY_FAULT_PAUSE,
};

enum ry_phase {
	RY_PHASE_STARTING,
	RY_PHASE_LISTENING,
	RY_PHASE_CONNECTING,
	RY_PHASE_FLOWING,
};

/* A pair is healthy unless the fault befalls one of its ends. */
enum ry_count {
	RY_COUNT_BYTES,
	RY_COUNT_HEALTHY_BYTES,
	RY_COUNT_FAILED,
	RY_COUNT_WARNINGS,
	RY_COUNT_DOWNS, /* warnings that a rail is down */
	RY_COUNT_PROBES,
	RY_COUNT_PLAIN_CONNECTS,
	RY_COUNT_PROVIDER_CONNECTS,
	RY_COUNTS,
};

struct ry_load_rank {
	struct ry_process process;
	_Atomic enum ry_phase finished;
	char handles[RY_MOST_COMMUNICATORS][RY_MOST_RANKS][RY_NCCL_HANDLE_BYTES];
	/* Slot 0 has what came before the traffic. */
	atomic_long counts[RY_COUNTS][1 + RY_MOST_SECONDS * RY_SLOTS_A_SECOND];
	/* Of the latest receive from each rank; 0 before the first, or if they are
	 * not connected. */
	double arrived_at[RY_MOST_COMMUNICATORS][RY_MOST_RANKS];
	double longest_gap[RY_MOST_RANKS];
	_Atomic double failed_at; /* first; 0 if never */
	atomic_int warning_count;
	char warnings[RY_KEPT_WARNINGS][600];
};

/* all_pairs.c describes the options. */
struct ry_load_job {
	const char *library;
	int rank_count, hosts, rails, fused, communicators, group, depth;
	size_t size;
	int mtu; /* of the hosts; the switch's is RY_SWITCH_MTU */
	bool local, mixed, verbose;
	double nap;
	enum ry_fault fault;
	int cut_rail;
	_Atomic enum ry_phase phase;
	_Atomic double started_at;
	/* In seconds of traffic. Rates and stalls leave out the warm-up. */
	_Atomic double warm_at, fault_at, ended_at;
	double cores_before, cores_after; /* that the ranks got; other programs may take some */
	double awaited_from;		  /* Each connection must deliver something after this. */
	struct ry_load_rank ranks[RY_MOST_RANKS];
};

extern struct ry_load_job *ry_load_job;

static inline int ry_host_of(int rank)
{
	return rank * ry_load_job->hosts / ry_load_job->rank_count;
}

static inline bool ry_ranks_talk(int one, int other)
{
	return ry_load_job->local ? one != other : ry_host_of(one) != ry_host_of(other);
}

static inline bool ry_pair_is_healthy(int one, int other)
{
	if (ry_load_job->fault == RY_FAULT_CUT)
		return ry_host_of(one) && ry_host_of(other);
	return ry_load_job->fault == RY_FAULT_NONE || (one && other);
}

/* Negative before the traffic. */
static inline double ry_job_time(void)
{
	double started_at = ry_load_job->started_at;
	return started_at > 0 ? ry_seconds() - started_at : -1;
}

/* Says why this machine cannot run the job, and exits. */
_Noreturn void ry_load_skip(const char *why);

/* network.c. The conductor lives on the switch. */
void ry_network_build(double port_mbits, double queue_ms, double loss_percent);
void ry_network_enter(int host);
void ry_network_cut(int host, int rail);

/* quota.c: one cgroup for all the ranks. */
void ry_quota_open(double cores);
void ry_quota_impose(pid_t process);
long ry_quota_throttled_periods(void);
void ry_quota_close(void);

/* rank.c */
void ry_load_rank_run(int line, int number);

/* tally.c, in a rank. */
void ry_tally_start(int number);
void ry_tally(enum ry_count what, long amount);
__attribute__((format(printf, 5, 6))) void ry_tally_log(int level, unsigned long subsystems,
							const char *file, int line,
							const char *format, ...);

/* paths.c, while the ranks are stopped. */
void ry_report_given_up_paths(void);

/* report.c */
int ry_starved_connections(void);
int ry_ranks_without_warning(void);
int ry_ranks_without_failure(void);
void ry_load_report(void);
