/* job.h: two rank processes, and what the process that conducts them can see and order.
 * The conductor never loads the plugin, so it may kill or stop either rank. */
#pragma once

#include "reliability/flow.h"
#include "rigs/plugin/log.h"
#include "rigs/plugin/peer.h"

#define RY_RANKS 2
#define RY_SESSIONS 3
#define RY_MOST_RAILS 8

enum ry_session_state {
	RY_SESSION_UNUSED,
	RY_SESSION_LISTENING,
	RY_SESSION_CONNECTING,
	RY_SESSION_FLOWING,
	RY_SESSION_FAILED,
};

/* A communicator with a flow each way. */
struct ry_session {
	_Atomic enum ry_session_state state;
	void *context, *listener;
	char handle[RY_NCCL_HANDLE_BYTES], peer_handle[RY_NCCL_HANDLE_BYTES];
	struct ry_flow out, in;
	ry_nccl_result failure;
	double failed_at;
};

struct ry_job_rank;
typedef void ry_order(struct ry_job_rank *rank, int argument);

struct ry_job_rank {
	int number;
	struct ry_process process;
	bool gone, may_fail;
	struct ry_logbook log;
	char host[64], rail_names[RY_MOST_RAILS][64];
	int device;
	ry_order *_Atomic order;
	int argument;
	atomic_bool resting; /* It makes no calls to the plugin. */
	double answer;	     /* for an order to fill in */
	struct ry_session sessions[RY_SESSIONS];
};

struct ry_job {
	int fused; /* How many devices each rank fuses; with 1, it uses the first as it is. */
	enum ry_mix mix;
	void (*_Atomic also)(
		struct ry_job_rank *rank); /* more work for each turn of a rank's loop */
	struct ry_job_rank ranks[RY_RANKS];
};

/* In memory that all three processes share. */
extern struct ry_job *ry_job;

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument forms a declaration. */
#define RY_EACH_RANK(rank) \
	for (struct ry_job_rank *rank = ry_job->ranks; rank < ry_job->ranks + RY_RANKS; rank++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Sleeps until the condition holds. A rank that ends or fails unasked fails the scenario. */
#define RY_WATCH(condition) \
	for (double ry_since = ry_seconds(); !(condition);) \
	ry_job_keep_watching(ry_since, #condition, __FILE__, __LINE__)
void ry_job_keep_watching(double since, const char *what, const char *file, int line);
void ry_job_watch_for(double seconds);

/* Options: fuse=N, mix=bulk|eager|both. The argument is the default of the first. */
void ry_job_launch(int fused);
/* Again, after a kill. */
void ry_job_start_rank(int number);
/* Has the rank run the function between two turns of its loop, and waits for that. */
void ry_job_order(struct ry_job_rank *rank, ry_order *order, int argument);
void ry_job_order_both(ry_order *order, int argument);
void ry_job_signal(struct ry_job_rank *rank, int signal);

/* The steps of opening a session. The last does them all, and waits for some traffic. */
void ry_job_listen(int session);
void ry_job_start_connecting(int session);
void ry_job_await_connection(int session);
void ry_job_open(int session);

/* Waits until that many more messages have arrived at each rank. */
void ry_job_await_messages(int session, long count);
/* Lets every request finish and no new one start, until the session is resumed. */
void ry_job_drain(int session);
void ry_job_resume(int session);
/* The longest that a rank has waited for a message since the last call. */
double ry_job_take_stall(void);
void ry_job_expect_warnings(int count, const char *pattern);
/* Drains and closes what still flows. The ranks that are left must exit with success. */
void ry_job_end(void);

/* rank.c: the process, and the orders that it needs. An order's `number` is a session's. */
void ry_rank_run(int line, int number);
void ry_session_fail(struct ry_session *session, ry_nccl_result failure);
void ry_rank_listen(struct ry_job_rank *rank, int number);
void ry_rank_expect_blank(struct ry_job_rank *rank, int number);
void ry_rank_close(struct ry_job_rank *rank, int number);
void ry_rank_exit(struct ry_job_rank *rank, int unused);
