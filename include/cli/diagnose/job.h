/* job.h: the processes of a job, as their snapshots and their peers' show them.
 * Times are seconds before a process's own snapshot, so no two hosts' clocks are compared.
 * Texts are plain, and equal ones are the same pointer. */
#pragma once

#include "cli/output.h"
#include "stats/page.h"

#define RY_NO_RANK (-1)

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is being declared. */
#define RY_EACH_IN(item, array, count) \
	for (__typeof__(&*(array)) item = (array); (count) && item < (array) + (count); item++)
/* For an array of pointers. */
#define RY_EACH_OF(item, array, count) \
	for (__typeof__(*(array)) item, *item##_at = (array); \
	     (count) && item##_at < (array) + (count) && (item = *item##_at); item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* From one of a process's rails to a peer. */
struct ry_flow {
	const char *rail, *peer_rail; /* empty if unknown */
	bool down, unreachable;
	double speed; /* in its second best period */
	double bytes, busy;
	double crowd; /* how many peers the rail sent to at once */
	double piece; /* the mean size of its chunks */
};

enum ry_view {
	RY_VIEW_ANSWERING,
	RY_VIEW_GONE, /* in good order */
	RY_VIEW_SILENT,
	RY_VIEW_PAUSED,
	RY_VIEW_CLOSED,
	RY_VIEW_LOST,
	RY_VIEW_OVERSIZE,
	RY_VIEWS,
};

/* What a process says of one peer. */
struct ry_contact {
	struct ry_member *peer;
	enum ry_view view;
	enum ry_wait_reason reason;
	double wait;   /* with nothing moving; 0 if nothing waits */
	double waited; /* lately, for the peer to post */
	double failed; /* since a comm with it did */
	double crowd;  /* how many peers had receives open while it had; 0 if unknown */
	struct ry_flow *flows;
	size_t flow_count;
};

/* A process. Without a snapshot, only what its peers say of it is known. */
struct ry_member {
	const char *host, *job;
	json_int_t pid, rank, world_size, network;
	json_int_t at; /* tells its snapshots apart */
	bool has_snapshot;
	bool missing; /* It has none, and has not simply finished. */
	bool lost;    /* It is missing, though dumps were taken, or parts of its file were found. */
	bool left;    /* It wrote the snapshot itself, at the start of its trouble. */
	bool aborted, stopped;
	enum ry_stance stance;
	double stale, quiet, unsent, accept; /* since its last tick, message and send; in accept */
	double mean_unsent;
	double stances[RY_STANCE_WAITING + 1][RY_PERIODS];
	json_int_t connects, listed_peers; /* the first negative if unknown */
	struct ry_contact *contacts;
	size_t contact_count;

	size_t index; /* in its job */
	struct ry_members *place, *node;
};

/* A place is a host, or a network namespace of one: its members share NICs.
 * A node's members wait for each other out of our sight, as over NVLink. It is a place, unless
 * the members of that talk over the network. */
struct ry_members {
	struct ry_member **members;
	size_t count, index;
	size_t missing; /* members; for a node, also the absent ranks that may be its own */
};

struct ry_job {
	const char *name;
	struct ry_member **members; /* by host */
	struct ry_members *places, *nodes;
	size_t count, place_count, node_count;
	size_t snapshots, missing, lost; /* members */
	bool after_the_job; /* No snapshot is a dump, so only those that had work gave one. */
	json_int_t world_size;
	/* Those of which nobody has heard, up to a limit, and how many there are. */
	json_int_t *absent_ranks, absent_count;
	size_t absent_listed;
	const char *empty_host; /* if exactly one showed no process */
};

/* All that has been read. It lasts as long as the program. */
struct ry_evidence {
	json_t *texts, *numbers; /* the latter of members, by host, pid and rank */
	struct ry_member **members;
	size_t count;
	size_t found;	     /* records and dumps */
	json_t *empty_hosts; /* as keys */
	json_t *bare_files;  /* as keys: "HOST-PID" of what ranks have left, if it gave no record */
	json_t *damage;	     /* sentences */
	struct ry_job *jobs;
	size_t job_count;
};

/* input.c. The path is a file, a folder or "-". */
void ry_evidence_read(struct ry_evidence *evidence, const char *path);

/* records.c. Returns how many records and dumps the value held. */
size_t ry_evidence_add(struct ry_evidence *evidence, const json_t *value);
/* Forgets its snapshot. */
void ry_member_begin_anew(struct ry_member *member, json_int_t at);

/* runs.c. Sorts and numbers the members, and gives for each the number of one that stands for its
 * run. Free the result. */
size_t *ry_evidence_find_runs(struct ry_evidence *evidence);

/* jobs.c. With a name, it keeps only that job. */
void ry_evidence_find_jobs(struct ry_evidence *evidence, const char *name);

/* The time that the process's history covers. */
double ry_member_history(const struct ry_member *member);
/* Such as "rank 3 on node7 (process 4242)". */
struct ry_words ry_say_member(const struct ry_member *member);
