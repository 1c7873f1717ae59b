/* Decides which rails and peers are in trouble. It compares speeds while busy: bytes would not do,
 * since a slow rail and an idle one both carry few. */
#include "base/numbers.h"
#include "base/system.h"
#include "cli/observe/snapshot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ENOUGH_BYTES (4 * RY_MIB)
#define ENOUGH_TIME (100 * RY_MS)

/* Peers share rails with each other, so their speeds differ more without anything being wrong. */
#define SLOW_RAIL 0.6
#define SLOW_PEER 0.4

const char *ry_verdict_name(enum ry_verdict verdict)
{
	static const char *const names[RY_VERDICTS] = {
		[RY_VERDICT_GONE] = "gone",	  [RY_VERDICT_IDLE] = "idle",
		[RY_VERDICT_STANDBY] = "standby", [RY_VERDICT_OK] = "ok",
		[RY_VERDICT_SLOW] = "slow",	  [RY_VERDICT_UNREACHABLE] = "unreachable",
		[RY_VERDICT_DOWN] = "down",	  [RY_VERDICT_SILENT] = "silent",
	};
	return names[verdict];
}

double ry_busy_speed(const struct ry_row *row)
{
	if (!row->busy_time || (row->busy_bytes < ENOUGH_BYTES && row->busy_time < ENOUGH_TIME))
		return NAN;
	return (double)row->busy_bytes * RY_SECOND / (double)row->busy_time;
}

double ry_eager_share(const struct ry_row *row)
{
	double all = (double)ry_messages_of(&row->sent) + (double)ry_messages_of(&row->received);
	double eager = (double)row->sent.eager_messages + (double)row->received.eager_messages;
	return all > 0 ? eager / all : NAN;
}

double ry_bucket_limit(unsigned bucket)
{
	return bucket < RY_BUCKETS - 1 ? (double)RY_BIT(bucket) / 1e6 : INFINITY;
}

double ry_quantile(const struct ry_histogram *histogram, double share)
{
	double all = 0, below = 0;
	for (unsigned i = 0; i < RY_BUCKETS; i++)
		all += (double)histogram->buckets[i];
	for (unsigned i = 0; i < RY_BUCKETS && all > 0; i++)
		if ((below += (double)histogram->buckets[i]) >= share * all)
			return ry_bucket_limit(i);
	return NAN;
}

struct speeds {
	double *values;
	size_t count;
};

static void add_speed(struct speeds *speeds, const struct ry_row *row)
{
	double speed = ry_busy_speed(row);
	if (!isnan(speed))
		*RY_APPEND(speeds->values, speeds->count) = speed;
}

/* The upper median, so that of two it is the faster. NaN if there is none. */
static double take_typical(struct speeds *speeds)
{
	double typical = ry_percentile(speeds->values, speeds->count, 0.5);
	free(speeds->values);
	return typical;
}

static void add_other_rails(struct speeds *speeds, const struct ry_process_row *job,
			    const char *name)
{
	for (size_t i = 0; i < job->rail_count; i++)
		if (job->rails[i].in_service && strcmp(job->rails[i].row.name, name) != 0)
			add_speed(speeds, &job->rails[i].row);
}

/* Compares with the process's other rails; if it has only one, with those of other processes. */
static double speed_of_other_rails(const struct ry_snapshot *snapshot,
				   const struct ry_process_row *job, const char *name)
{
	struct speeds speeds = { 0 };
	add_other_rails(&speeds, job, name);
	if (!speeds.count)
		for (size_t i = 0; i < snapshot->job_count; i++)
			if (strcmp(snapshot->jobs[i].provider, job->provider) == 0)
				add_other_rails(&speeds, &snapshot->jobs[i], name);
	return take_typical(&speeds);
}

static enum ry_verdict verdict_on_rail(const struct ry_rail_row *rail)
{
	const struct ry_row *row = &rail->row;
	if (rail->peers_down)
		return RY_VERDICT_DOWN;
	if (rail->in_service && rail->peers_unreachable && !rail->peers_up)
		return RY_VERDICT_UNREACHABLE;
	if (rail->in_service && ry_busy_speed(row) < SLOW_RAIL * row->expected_speed)
		return RY_VERDICT_SLOW;
	if (rail->on_standby && !rail->in_service)
		return RY_VERDICT_STANDBY;
	bool used = rail->peers_up || ry_messages_of(&row->sent) || ry_messages_of(&row->received);
	return rail->in_service && used ? RY_VERDICT_OK : RY_VERDICT_IDLE;
}

static enum ry_verdict verdict_on_peer(const struct ry_peer_row *peer)
{
	if (peer->presence == RY_PRESENCE_GONE)
		return strcmp(peer->row.name, RY_OTHER_PEERS_NAME) ? RY_VERDICT_GONE
								   : RY_VERDICT_IDLE;
	if (peer->presence == RY_PRESENCE_SILENT)
		return RY_VERDICT_SILENT;
	return ry_busy_speed(&peer->row) < SLOW_PEER * peer->row.expected_speed ? RY_VERDICT_SLOW
										: RY_VERDICT_OK;
}

static struct ry_words say_slow(const struct ry_row *row, const char *preposition)
{
	return ry_say("%s is slow %s process %d: %s while busy, against %s.", row->name,
		      preposition, row->process, ry_say_rate(ry_busy_speed(row)).text,
		      ry_say_rate(row->expected_speed).text);
}

static struct ry_words say_trouble(const struct ry_rail_row *rail, pid_t pid)
{
	const char *name = rail->row.name;
	if (rail->row.verdict == RY_VERDICT_SLOW)
		return say_slow(&rail->row, "in");
	if (rail->row.verdict == RY_VERDICT_UNREACHABLE)
		return ry_say("%s reaches no peer of process %d.", name, pid);
	if (rail->peers_down + rail->peers_up == 1)
		return ry_say("%s is down between process %d and %s.", name, pid, rail->peer_down);
	return ry_say("%s is down for %u of %u peers of process %d, such as %s.", name,
		      rail->peers_down, rail->peers_down + rail->peers_up, pid, rail->peer_down);
}

static void alert(struct ry_snapshot *snapshot, const char *subject, const struct ry_row *row,
		  struct ry_words words)
{
	*RY_APPEND(snapshot->findings, snapshot->finding_count) =
		(struct ry_alert){ row->process, subject, ry_verdict_name(row->verdict), row->name,
				   words };
}

static void judge_rails(struct ry_snapshot *snapshot, struct ry_process_row *job)
{
	for (size_t i = 0; i < job->rail_count; i++) {
		struct ry_rail_row *rail = &job->rails[i];
		rail->row.expected_speed = speed_of_other_rails(snapshot, job, rail->row.name);
		rail->row.verdict = verdict_on_rail(rail);
		if (ry_is_trouble(rail->row.verdict))
			alert(snapshot, "rail", &rail->row, say_trouble(rail, job->pid));
	}
}

static void judge_peers(struct ry_snapshot *snapshot, struct ry_process_row *job)
{
	struct speeds speeds = { 0 };
	for (size_t i = 0; i < job->peer_count; i++)
		if (job->peers[i].presence == RY_PRESENCE_ANSWERING)
			add_speed(&speeds, &job->peers[i].row);
	double typical = take_typical(&speeds);
	for (size_t i = 0; i < job->peer_count; i++) {
		struct ry_row *row = &job->peers[i].row;
		row->expected_speed = typical;
		row->verdict = verdict_on_peer(&job->peers[i]);
		if (row->verdict == RY_VERDICT_SLOW)
			alert(snapshot, "peer", row, say_slow(row, "for"));
		if (row->verdict == RY_VERDICT_SILENT)
			alert(snapshot, "peer", row,
			      ry_say("%s does not answer process %d.", row->name, job->pid));
	}
}

void ry_snapshot_judge(struct ry_snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->job_count; i++) {
		pid_t pid = snapshot->jobs[i].pid;
		struct ry_words words =
			ry_say("process %d is stopped, so its peers wait for it.", pid);
		if (snapshot->jobs[i].stopped)
			*RY_APPEND(snapshot->findings, snapshot->finding_count) =
				(struct ry_alert){ pid, "process", "stopped", NULL, words };
	}
	for (size_t i = 0; i < snapshot->job_count; i++)
		judge_rails(snapshot, &snapshot->jobs[i]);
	for (size_t i = 0; i < snapshot->job_count; i++)
		judge_peers(snapshot, &snapshot->jobs[i]);
}

static double speed_or_infinity(const struct ry_row *row)
{
	double speed = ry_busy_speed(row);
	return isnan(speed) ? INFINITY : speed;
}

static int slowest_first(const void *left, const void *right)
{
	const struct ry_row *a = left, *b = right;
	if (a->verdict != b->verdict)
		return a->verdict > b->verdict ? -1 : 1;
	if (speed_or_infinity(a) != speed_or_infinity(b))
		return speed_or_infinity(a) < speed_or_infinity(b) ? -1 : 1;
	if (a->waiting_time != b->waiting_time)
		return a->waiting_time > b->waiting_time ? -1 : 1;
	return a->process != b->process ? a->process - b->process : strverscmp(a->name, b->name);
}

struct ry_peer_row *ry_rank_peers(const struct ry_process_row *jobs, size_t job_count,
				  size_t *count)
{
	struct ry_peer_row *ranked = ry_resize(NULL, 0, sizeof(*ranked));
	*count = 0;
	for (size_t i = 0; i < job_count; i++)
		for (size_t j = 0; j < jobs[i].peer_count; j++)
			*RY_APPEND(ranked, *count) = jobs[i].peers[j];
	qsort(ranked, *count, sizeof(*ranked), slowest_first);
	return ranked;
}
