/* trial.h: a lock-step job with one planted fault, as its ranks and their conductor share it. */
#pragma once

#include "load/job.h"

#define RY_MOST_OPERATIONS 64
#define RY_LONGEST_CYCLE 3

enum ry_pattern {
	RY_PATTERN_RING,
	RY_PATTERN_TREE,
	RY_PATTERN_ALL_TO_ALL,
};

/* What the victim does from the fault's step on. */
enum ry_mischief {
	RY_MISCHIEF_NONE,
	RY_MISCHIEF_LATE,
	RY_MISCHIEF_STOP,
	RY_MISCHIEF_CYCLE,
	RY_MISCHIEF_SHORT_RECEIVE, /* from the rank that is its `other` */
	RY_MISCHIEF_NEVER_STARTS,
	RY_MISCHIEF_NEVER_CONNECTS,
};

struct ry_trial_rank {
	struct ry_process process;
	char handles[RY_MOST_RANKS][RY_NCCL_HANDLE_BYTES]; /* by the rank that is to connect */
	atomic_bool listening, connected;
	/* The ranks of a host wait for each other, as over NVLink. */
	atomic_long begun, ended;  /* steps */
	_Atomic uint64_t received; /* the operations of this step */
};

struct ry_trial {
	const char *library, *job;
	enum ry_pattern pattern;
	int hosts, per_host, rails, ring_chunks;
	size_t size;
	double compute, jitter, delay, nap; /* seconds */
	bool ahead;			    /* Receives are posted before the step's computing. */
	bool on_gpu;			    /* The victim's mischief comes after that. */
	bool lingers;			    /* A rank stays after an error, and does not abort. */
	enum ry_mischief mischief;
	int victim, other, cycle[RY_LONGEST_CYCLE], cycle_length;
	bool cycle_sends;
	atomic_long fault_step;
	_Atomic double began_at;
	atomic_bool abort_now;
	struct ry_trial_rank ranks[RY_MOST_RANKS];
};

extern struct ry_trial *ry_trial;

struct ry_operation {
	int peer, tag;
	bool sends;
	uint64_t needs; /* the receives that a send waits for */
};

/* pattern.c. The ranks with the same place on their hosts form a ring, two trees or a mesh. */
int ry_plan_step(int rank, struct ry_operation operations[RY_MOST_OPERATIONS]);

/* lock_step.c */
void ry_trial_rank_run(int line, int number);
