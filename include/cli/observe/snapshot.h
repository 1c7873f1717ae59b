/* snapshot.h: the counters of processes, summed over their engines by rail and by peer, and what
 * follows from them. Rates are per second; one that is not known is NaN. */
#pragma once

#include "cli/observe/source.h"

#define RY_PEER_NAME_MAX (2 * RY_PAGE_TEXT)

/* From best to worst. */
enum ry_verdict {
	RY_VERDICT_GONE,
	RY_VERDICT_IDLE,
	RY_VERDICT_STANDBY,
	RY_VERDICT_OK,
	RY_VERDICT_SLOW,
	RY_VERDICT_UNREACHABLE,
	RY_VERDICT_DOWN,
	RY_VERDICT_SILENT,
	RY_VERDICTS,
};

/* What a rail and a peer both have. */
struct ry_row {
	char name[RY_PEER_NAME_MAX];
	pid_t process; /* whose rail or peer it is */
	struct ry_traffic sent, received;
	uint64_t waiting_time, retries, failovers, errors;
	struct ry_histogram completion;
	uint64_t busy_bytes, busy_time;

	double sending, receiving; /* bytes */
	double messages, waiting;  /* the latter in seconds */
	enum ry_verdict verdict;
	double expected_speed; /* what it was found slow against */
};

struct ry_rail_row {
	struct ry_row row;
	unsigned speed_mbps;
	bool in_service; /* Some open engine has it, and not as a standby. */
	bool on_standby;
	unsigned peers_up, peers_down, peers_unreachable;
	char peer_down[RY_PEER_NAME_MAX]; /* one of those */
};

struct ry_peer_row {
	struct ry_row row;
	char host[RY_PAGE_TEXT], address[RY_PAGE_TEXT];
	struct ry_launch launch;
	uint32_t pid;
	enum ry_presence presence;
	uint64_t pending;
};

struct ry_process_row {
	pid_t pid;
	char command[RY_PAGE_TEXT], host[RY_PAGE_TEXT], provider[RY_PAGE_TEXT];
	struct ry_launch launch;
	bool stopped;
	unsigned engines;
	struct ry_rail_row *rails;
	struct ry_peer_row *peers; /* in the order of their names */
	size_t rail_count, peer_count;
	struct ry_traffic received_on_unknown_rail;
};

struct ry_alert {
	pid_t pid;
	const char *subject; /* "rail", "peer" or "process" */
	const char *kind;    /* a verdict's name, "stopped" or "unreadable" */
	const char *name;    /* of the rail or peer, or NULL */
	struct ry_words words;
};

struct ry_snapshot {
	uint64_t taken_at;
	struct ry_process_row *jobs;
	struct ry_alert *findings;
	size_t job_count, finding_count;
};

/* Replaces a snapshot, which starts zeroed, with one of now. Rates are those since the old one. */
void ry_snapshot_renew(struct ry_snapshot *snapshot, const struct ry_pid_list *selection);
void ry_snapshot_free(struct ry_snapshot *snapshot);

/* The steps of that. */
void ry_snapshot_add(struct ry_snapshot *snapshot, const struct ry_source *source);
void ry_snapshot_compare(struct ry_snapshot *snapshot, const struct ry_snapshot *earlier);
void ry_snapshot_judge(struct ry_snapshot *snapshot);

const char *ry_verdict_name(enum ry_verdict verdict);

static inline bool ry_is_trouble(enum ry_verdict verdict)
{
	return verdict >= RY_VERDICT_SLOW;
}

static inline uint64_t ry_bytes_of(const struct ry_traffic *traffic)
{
	return traffic->eager_bytes + traffic->bulk_bytes;
}

static inline uint64_t ry_messages_of(const struct ry_traffic *traffic)
{
	return traffic->eager_messages + traffic->bulk_messages;
}

/* Bytes a second while large messages were under way; NaN if there were too few. */
double ry_busy_speed(const struct ry_row *row);
/* Of the messages in both directions. */
double ry_eager_share(const struct ry_row *row);

/* In seconds: the upper end of a bucket, and of the one that holds this share of the samples. */
double ry_bucket_limit(unsigned bucket);
double ry_quantile(const struct ry_histogram *histogram, double share);

/* The peers of these jobs, those in trouble first and then the slowest. Free the result. */
struct ry_peer_row *ry_rank_peers(const struct ry_process_row *jobs, size_t job_count,
				  size_t *count);
