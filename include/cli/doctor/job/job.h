/* job.h: what rank 0 of `doctor --job` knows of the hosts, whom it pairs, and what it concludes.
 * Nothing here touches the network. Nothing is freed before the program ends. */
#pragma once

#include "cli/doctor/doctor.h"

#define RY_JOB_RANKS_MAX 65536
#define RY_JOB_ROUNDS_MAX 5
#define RY_NO_RANK UINT32_MAX

enum ry_attendance {
	RY_ABSENT,
	RY_CHECKING, /* itself */
	RY_PRESENT,
	RY_LOST,
	RY_FOREIGN,	 /* It runs another version. */
	RY_SPARE,	 /* Another rank stands for its host. */
	RY_ABSENT_SPARE, /* Likewise; or it has no name, as its host is unknown. */
};

/* Two hosts in one round. The first calls the second. */
struct ry_meeting {
	uint32_t ranks[RY_ENDS];
	bool is_survey; /* Its rates count towards what is usual, as it is not just a retest. */
	unsigned round, count, finished;
	/* A control is a path between rails that have passed. It shows whether all are slow now. */
	const struct ry_tested_path *control;
	struct ry_tested_path paths[];
};

/* How a rail has fared. It is judged by its best path, so as not to be blamed for a partner. */
struct ry_standing {
	unsigned
		kind; /* Rails of a kind are compared. It is their counterpart on the model host. */
	unsigned tests;
	bool has_met_a_good_rail;
	bool is_excused; /* In one of its slow tests, the controls were about as slow. */
	enum ry_path_result state;
	const struct ry_meeting *meeting; /* with the best path; NULL if it is untested */
	const struct ry_tested_path *path;
	enum ry_path_end end;
};

struct ry_job_host {
	char name[RY_NIC_NAME_MAX]; /* empty if unknown */
	enum ry_attendance attendance;
	char *trouble;			/* if lost or foreign: completes "it ..." */
	struct ry_inventory *inventory; /* once present */
	struct ry_standing *rails;
	struct ry_fact *facts;
	size_t fact_count;
	struct ry_meeting *meetings[RY_JOB_ROUNDS_MAX];
	bool has_hung_up; /* if lost: it did not just fall silent */
	bool lacks_ranks; /* Others of its host never arrived. */
	bool is_unfit;
	bool is_unproven; /* It has failed, but not by a fault that is known to be its own. */
};

/* One for all the hosts of which the same is said. */
struct ry_job_finding {
	char *check, *message, *fix;
	char *cause; /* equal for findings that tell of one fault in different words */
	enum ry_severity severity;
	bool spares_its_hosts; /* The fault is the job's, or another host's. */
	uint32_t *ranks;       /* in order */
	size_t rank_count;
};

#define RY_RAIL_KINDS \
	(RY_INVENTORY_RAILS_MAX + 1) /* The last is for rails that the model lacks. \
				      */

/* How the slowest controls of a round have fared. */
struct ry_round_pace {
	float share; /* of the usual rate */
	bool misses_least_mbps;
};

/* Start with the first four. */
struct ry_fleet {
	struct ry_job_host *hosts; /* by rank */
	uint32_t size;
	uint32_t least_mbps;
	bool strict;

	unsigned rounds;
	const struct ry_inventory *model; /* a host with the commonest number of rails, or NULL */
	float usual_mbps[RY_RAIL_KINDS];  /* 0 if unknown */
	float steadiness; /* 1 if rates repeat well. It scales the share at which one is slow. */
	struct ry_round_pace paces[RY_JOB_ROUNDS_MAX];
	struct ry_job_finding *findings;
	size_t finding_count;
	json_t *finding_numbers; /* by their text */
	bool has_failed;
};

/* The host has checked itself. */
void ry_job_admit(struct ry_fleet *job, uint32_t rank, const struct ry_inventory *inventory);

static inline unsigned ry_job_rail_count(const struct ry_job_host *host)
{
	return host->attendance == RY_PRESENT ? host->inventory->count : 0;
}

static inline bool ry_is_missing(const struct ry_job_host *host)
{
	return host->attendance == RY_ABSENT || host->attendance == RY_ABSENT_SPARE;
}

static inline bool ry_stands_for_a_host(const struct ry_job_host *host)
{
	return host->attendance != RY_SPARE && host->attendance != RY_ABSENT_SPARE;
}

static inline unsigned ry_job_host_count(const struct ry_fleet *job)
{
	unsigned count = 0;
	for (uint32_t rank = 0; rank < job->size; rank++)
		count += ry_stands_for_a_host(&job->hosts[rank]);
	return count;
}

/* Judges the tests so far, and adds a round of disjoint pairs; or returns false if none is needed.
 * The caller then fills in the paths of each meeting. Rank 0 is never called. */
bool ry_job_plan_round(struct ry_fleet *job);

/* The host's meeting of that round; NULL if it had none, or if either host has been lost. */
struct ry_meeting *ry_job_meeting(const struct ry_fleet *job, uint32_t rank, unsigned round);

/* Visits every path of those meetings, once. */
typedef void ry_path_visitor(struct ry_fleet *job, const struct ry_meeting *meeting,
			     const struct ry_tested_path *path, void *context);
void ry_job_each_path(struct ry_fleet *job, ry_path_visitor *visit, void *context);

/* Fills the model, the usual rates and each rail's standing. */
void ry_job_assess(struct ry_fleet *job);

/* The rail of `other` that this one would talk to, or RY_NO_NIC. */
int ry_counterpart(const struct ry_inventory *own, unsigned rail, const struct ry_inventory *other);

static inline struct ry_standing *ry_standing_at(const struct ry_fleet *job,
						 const struct ry_meeting *meeting,
						 const struct ry_tested_path *path,
						 enum ry_path_end end)
{
	return &job->hosts[meeting->ranks[end]].rails[path->rails[end]];
}

/* A diverted rail works, though its rate is unknown. */
static inline bool ry_passes(enum ry_path_result state)
{
	return state == RY_PATH_OK || state == RY_PATH_DIVERTED;
}

static inline bool ry_is_good(const struct ry_standing *rail)
{
	return rail->meeting && ry_passes(rail->state);
}

/* For a path that failed though both of its rails have passed with others: how often that same
 * path has been tried, and has failed. Zeros for any other, and for what congestion or load
 * explains. */
struct ry_link_record {
	unsigned tests, failures;
	bool is_latest; /* of those tests */
};
struct ry_link_record ry_job_link_record(const struct ry_fleet *job,
					 const struct ry_meeting *meeting,
					 const struct ry_tested_path *path);

/* Adds a finding about a host, which it may make unfit; or with RY_NO_RANK about the job.
 * The result lasts until the next call. */
__attribute__((format(printf, 6, 7))) struct ry_job_finding *
ry_job_report(struct ry_fleet *job, uint32_t rank, const char *check, enum ry_severity severity,
	      const char *fix, const char *format, ...);

/* Adds all findings but the hosts' own. The first does so with the help of the others. */
void ry_job_conclude(struct ry_fleet *job);
void ry_job_report_attendance(struct ry_fleet *job);
void ry_job_compare(struct ry_fleet *job);
void ry_job_assign_blame(struct ry_fleet *job, size_t present);

/* The facts of the hosts that are present, in the order of name, key and rank. Free the result. */
struct ry_held_fact {
	const struct ry_fact *fact;
	uint32_t rank;
};
struct ry_held_fact *ry_job_sort_facts(const struct ry_fleet *job, size_t *count);
/* How many of those have the name of the first, and perhaps its value. */
size_t ry_count_alike(const struct ry_held_fact *first, const struct ry_held_fact *end,
		      bool in_value);

/* The least, median and greatest of one figure over the rails of a kind; NaN if there are none. */
struct ry_spread {
	double least, median, most;
	uint32_t rank_of_least;
};
struct ry_spread ry_job_spread(const struct ry_fleet *job, unsigned kind,
			       float (*figure)(const struct ry_tested_path *path));

static inline float ry_latency_of(const struct ry_tested_path *path)
{
	return path->latency_us;
}

void ry_job_print_text(const struct ry_fleet *job);
void ry_job_print_json(const struct ry_fleet *job);
/* For --report: it holds no name or address of the site's. */
json_t *ry_job_qualification(struct ry_fleet *job);
