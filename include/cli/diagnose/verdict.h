/* verdict.h: who is at fault in a job. docs/dev/diagnosis.md gives the reasoning. */
#pragma once

#include "cli/diagnose/job.h"

#define RY_MANY_PEERS 5 /* more than a ring or two trees give a rank */

/* A wait is a stall once nothing has moved for this long. */
#define RY_STALL 3.0
/* A process whose snapshot was taken sooner than another's has seen less of it. */
#define RY_SILENCE 2.0
#define RY_ENOUGH_HISTORY 6.0

enum ry_kind {
	RY_KIND_SLOW_NIC,
	RY_KIND_SLOW_HOST,
	RY_KIND_SLOW_LINK,
	RY_KIND_DEAD_RAIL,
	RY_KIND_LATE,
	RY_KIND_STOPPED,
	RY_KIND_PAUSED,
	RY_KIND_DEAD,
	RY_KIND_NEVER_CONNECTED,
	RY_KIND_CYCLE,
	RY_KIND_MISMATCH,
	RY_KINDS,
};

struct ry_blame {
	enum ry_kind kind;
	const struct ry_members *place; /* NULL if the host is unknown */
	const struct ry_member *member; /* NULL if the fault is no one process's */
	const char *rail;
	bool uncertain;
	/* Culprits that share a fault follow each other, and only the first has a headline. */
	char *headline, *evidence;
	/* For a rank of which there is no trace. Either may be NULL. */
	const char *host;
	const json_int_t *rank;
	bool by_silence; /* Having no snapshot may be what counts against it. */
	bool partial;	 /* A missing snapshot might overturn it. */
};

struct ry_diagnosis {
	const struct ry_job *job;
	struct ry_blame *culprits;
	size_t count;
	json_t *notes; /* sentences */
};

/* Each adds culprits. They come in this order, since each fault also looks like the later ones. */
void ry_judge_mismatches(struct ry_diagnosis *diagnosis);
void ry_judge_absent(struct ry_diagnosis *diagnosis);
void ry_judge_accepts(struct ry_diagnosis *diagnosis);
void ry_judge_stalls(struct ry_diagnosis *diagnosis);
void ry_judge_endings(struct ry_diagnosis *diagnosis);
void ry_judge_idling(struct ry_diagnosis *diagnosis);
void ry_judge_network(struct ry_diagnosis *diagnosis);
void ry_judge_holding(struct ry_diagnosis *diagnosis);

/* doubt.c. It comes after all judges. */
void ry_weigh_missing(struct ry_diagnosis *diagnosis);

/* blame.c. Both take over the texts. The second names the process, or else its host. */
struct ry_blame *ry_blame(struct ry_diagnosis *diagnosis, struct ry_blame blame);
struct ry_blame *ry_blame_rank(struct ry_diagnosis *diagnosis, enum ry_kind kind,
			       const struct ry_members *node, const struct ry_member *member,
			       char *evidence);
void ry_acquit(struct ry_diagnosis *diagnosis, size_t first, size_t end);
void ry_note_that(struct ry_diagnosis *diagnosis, struct ry_words words);
const char *ry_kind_name(enum ry_kind kind);
struct ry_words ry_say_next_step(const struct ry_blame *blame);

/* Finds the one of several that is well ahead. Start zeroed. */
struct ry_contest {
	const struct ry_member *leader;
	double best, second;
	size_t count;
};

void ry_contest_enter(struct ry_contest *contest, const struct ry_member *member, double score);
/* NULL unless it was alone, or leads by the margin. */
const struct ry_member *ry_contest_winner(const struct ry_contest *contest, double margin);

/* cycle.c: the smallest set of the `stuck` members that wait only for each other. */
struct ry_cycle {
	const struct ry_member **members; /* a cycle in it, each waiting for the next; free it */
	size_t count, set_size;
};

struct ry_cycle ry_find_cycle(const struct ry_job *job, const bool *stuck);

/* Whether it has this view of some peer, or a worse one. */
bool ry_sees(const struct ry_member *member, enum ry_view least);

/* Whether it has waited so long for the peer to post, and not for the network. */
bool ry_is_stalled(const struct ry_contact *contact);

/* report.c and heat_map.c */
void ry_print_diagnoses(const struct ry_diagnosis *diagnoses, const struct ry_evidence *evidence,
			bool json);
struct ry_words ry_say_verdict(const struct ry_diagnosis *diagnoses, size_t count);
void ry_print_heat_map(const struct ry_diagnosis *diagnoses, size_t count, FILE *stream);
