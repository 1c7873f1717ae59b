/* Merges the pages of a process, picks the peers that tell most, and writes their records. */
#include "stats/snapshot.h"

#include "base/numbers.h"
#include "base/system.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOMENTS_IN_PERIOD (RY_PERIOD / RY_MOMENT)
#define MOMENTS_SHOWN (RY_PERIODS * MOMENTS_IN_PERIOD)
#define LONG_WAIT RY_SECOND

struct entry {
	const struct ry_page *page;
	const struct ry_peer_counters *counters;
	const struct ry_wait *wait; /* the oldest */
};

/* One peer, as all engines know it. */
struct peer {
	const struct entry *entries;
	size_t count;
	double trouble, slowness;
};

struct rail_flow {
	const char *rail, *peer_rail;
	unsigned health;
	double bytes[RY_PERIODS], busy[RY_PERIODS], shared, all_bytes, pieces;
};

struct summary {
	const struct ry_peer_counters *counters; /* of the engine that has seen the worst */
	const struct ry_wait *wait;
	uint64_t wait_age, moved_at, waited;
	double receiving, receiving_shared;
	struct rail_flow flows[RY_PAGE_RAILS];
	unsigned flow_count;
};

struct writer {
	FILE *out;
	const struct ry_snapshot_of *process;
	uint64_t sampled_at; /* by the engine that ran last */
};

static uint64_t age_of(const struct writer *writer, uint64_t time)
{
	return writer->process->now - ry_min(time, writer->process->now);
}

static void put_number(const struct writer *writer, const char *key, uint64_t value)
{
	(void)fprintf(writer->out, ",\"%s\":%" PRIu64, key, ry_min(value, INT64_MAX));
}

static void put_text(const struct writer *writer, const char *key, const char *text)
{
	(void)fprintf(writer->out, ",\"%s\":", key);
	ry_put_json_string(writer->out, text);
}

static void begin_record(const struct writer *writer)
{
	const struct ry_page *page = writer->process->pages[0];
	(void)fprintf(writer->out, RY_RECORD_BEGIN "%" PRIu64, writer->process->now / RY_MS);
	put_text(writer, "host", page->host);
	put_number(writer, "pid", page->pid);
	if (page->launch.world_size)
		put_number(writer, "rank", page->launch.rank);
}

static struct rail_flow *flow_on(struct summary *summary, const char *rail)
{
	for (unsigned i = 0; i < summary->flow_count; i++)
		if (strcmp(summary->flows[i].rail, rail) == 0)
			return &summary->flows[i];
	if (summary->flow_count == RY_PAGE_RAILS)
		return NULL;
	summary->flows[summary->flow_count] = (struct rail_flow){ rail, .peer_rail = "" };
	return &summary->flows[summary->flow_count++];
}

static bool is_recent(const struct writer *writer, const struct ry_period *period)
{
	return (uint32_t)(writer->sampled_at / RY_PERIOD - period->number + 1) <= RY_PERIODS;
}

static void add_flow(const struct writer *writer, struct summary *summary,
		     const struct entry *entry, unsigned rail)
{
	const struct ry_rail_counters *counters = &entry->counters->rails[rail];
	unsigned best = rail;
	for (unsigned i = 0; i < RY_PAGE_RAILS; i++)
		if (counters->health[i] > counters->health[best])
			best = i;
	struct rail_flow *flow =
		counters->health[best] ? flow_on(summary, entry->page->rails[rail].name) : NULL;
	if (!flow)
		return;
	if (!flow->health || counters->health[best] < flow->health) {
		flow->health = counters->health[best];
		flow->peer_rail = entry->counters->nics[best];
	}
	flow->all_bytes += (double)counters->sent.bulk_bytes + (double)counters->sent.eager_bytes;
	flow->pieces +=
		(double)counters->sent.bulk_messages + (double)counters->sent.eager_messages;
	for (unsigned i = 0; i < RY_PERIODS; i++) {
		const struct ry_period *period = &entry->counters->history.periods[i];
		if (is_recent(writer, period) && period->rails[rail].bytes >= 0) {
			flow->bytes[i] += period->rails[rail].bytes;
			flow->busy[i] += period->rails[rail].busy.whole;
			flow->shared += period->rails[rail].busy.shared;
		}
	}
}

static unsigned gravity(const struct ry_peer_counters *counters)
{
	return 8 * counters->history.failure + counters->presence;
}

static void summarize(const struct writer *writer, const struct peer *peer, struct summary *summary)
{
	*summary = (struct summary){ .counters = peer->entries->counters };
	for (const struct entry *entry = peer->entries; entry < peer->entries + peer->count;
	     entry++) {
		const struct ry_peer_history *history = &entry->counters->history;
		if (gravity(entry->counters) > gravity(summary->counters))
			summary->counters = entry->counters;
		if (entry->wait && (!summary->wait || entry->wait->age > summary->wait->age)) {
			summary->wait = entry->wait;
			summary->wait_age =
				entry->wait->age + age_of(writer, entry->page->waits.taken_at);
		}
		summary->moved_at = ry_max(summary->moved_at, history->moved_at);
		for (unsigned i = 0; i < RY_PERIODS; i++) {
			if (!is_recent(writer, &history->periods[i]))
				continue;
			summary->receiving += history->periods[i].receiving.whole;
			summary->receiving_shared += history->periods[i].receiving.shared;
			summary->waited += history->periods[i].waited;
		}
		for (unsigned rail = 0; rail < entry->page->rail_count; rail++)
			add_flow(writer, summary, entry, rail);
	}
}

static double sum_of(const double values[RY_PERIODS])
{
	double sum = 0;
	for (unsigned i = 0; i < RY_PERIODS; i++)
		sum += values[i];
	return sum;
}

/* In its second best period, so that neither one stall nor one burst decides. */
static double speed_of(const struct rail_flow *flow)
{
	double best = -1, second = -1;
	for (unsigned i = 0; i < RY_PERIODS; i++) {
		if (flow->bytes[i] == 0 && flow->busy[i] == 0)
			continue;
		double speed = flow->bytes[i] * RY_SECOND / (flow->busy[i] + (double)RY_MS);
		if (speed > second)
			second = speed < best ? speed : best;
		if (speed > best)
			best = speed;
	}
	return second >= 0 ? second : best > 0 ? best : 0;
}

static uint64_t whole(double value)
{
	return value < 0x1p62 ? (uint64_t)value : RY_BIT(62);
}

/* How many peers had data under way at once, in hundredths. */
static uint64_t crowd_of(double time, double shared)
{
	return shared > 0 ? whole(100 * time / shared) : 100;
}

static void put_flows(const struct writer *writer, const struct summary *summary)
{
	(void)fputs(",\"rails\":[", writer->out);
	for (const struct rail_flow *flow = summary->flows;
	     flow < summary->flows + summary->flow_count; flow++) {
		(void)fputs(flow == summary->flows ? "[" : ",[", writer->out);
		ry_put_json_string(writer->out, flow->rail);
		(void)fputc(',', writer->out);
		ry_put_json_string(writer->out, flow->peer_rail);
		(void)fprintf(writer->out,
			      ",\"%s\",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64
			      "]",
			      ry_health_name(flow->health), whole(speed_of(flow)),
			      whole(sum_of(flow->bytes)), whole(sum_of(flow->busy)) / RY_MS,
			      whole(flow->all_bytes / (flow->pieces ?: 1)),
			      crowd_of(sum_of(flow->busy), flow->shared));
	}
	(void)fputc(']', writer->out);
}

static const char *state_of(const struct ry_peer_counters *counters)
{
	static const char *const failures[] = { NULL, "closed", "lost", "oversize" };
	if (counters->history.failure)
		return failures[ry_min(counters->history.failure, RY_FAILURE_OVERSIZE)];
	if (counters->presence == RY_PRESENCE_SILENT)
		return counters->history.paused ? "paused" : "silent";
	return counters->presence == RY_PRESENCE_ANSWERING ? "answering" : "gone";
}

static void put_peer(const struct writer *writer, const struct peer *peer)
{
	struct summary summary;
	summarize(writer, peer, &summary);
	const struct ry_peer_counters *counters = summary.counters;
	(void)fputs(",\n", writer->out);
	begin_record(writer);
	put_text(writer, "peer", counters->host);
	put_number(writer, "peer_pid", counters->pid);
	if (counters->launch.world_size)
		put_number(writer, "peer_rank", counters->launch.rank);
	put_text(writer, "state", state_of(counters));
	if (counters->history.failure)
		put_number(writer, "failed_ms",
			   age_of(writer, counters->history.failed_at) / RY_MS);
	if (summary.wait) {
		put_text(writer, "waiting_for", ry_wait_words(summary.wait->reason).object);
		put_number(writer, "wait_ms",
			   ry_min(summary.wait_age, age_of(writer, summary.moved_at)) / RY_MS);
	}
	put_number(writer, "waited_ms", summary.waited / RY_MS);
	if (summary.receiving > 0)
		put_number(writer, "crowd", crowd_of(summary.receiving, summary.receiving_shared));
	put_flows(writer, &summary);
	(void)fputc('}', writer->out);
}

/* The worst stance of any engine, with the flags of all. */
static unsigned moment_at(const struct writer *writer, uint64_t number)
{
	unsigned stance = 0, flags = 0;
	for (size_t i = 0; i < writer->process->page_count; i++) {
		const struct ry_page *page = writer->process->pages[i];
		if (page->sampled_at / RY_MOMENT - number >= RY_MOMENTS)
			continue;
		uint8_t moment = page->moments[number % RY_MOMENTS];
		stance = ry_max(stance, moment & RY_MOMENT_STANCE);
		flags |= moment & ~RY_MOMENT_STANCE;
	}
	return stance | flags;
}

/* An engine's latest moment counts even if another engine has sampled since. */
static unsigned present_stance(const struct writer *writer)
{
	unsigned stance = RY_STANCE_IDLE;
	for (size_t i = 0; i < writer->process->page_count; i++) {
		const struct ry_page *page = writer->process->pages[i];
		if (page->open)
			stance = ry_max(stance,
					page->moments[page->sampled_at / RY_MOMENT % RY_MOMENTS] &
						RY_MOMENT_STANCE);
	}
	return ry_min(stance, RY_STANCE_WAITING);
}

static void put_moments(const struct writer *writer)
{
	static const char *const names[] = { "", "idle", "holding", "listening", "waiting" };
	unsigned counts[RY_PERIODS][RY_MOMENT_STANCE + 1] = { 0 };
	uint64_t unsent = 0, unsent_sum = 0;
	uint64_t first = writer->sampled_at / RY_MOMENT - MOMENTS_SHOWN + 1;
	for (uint64_t i = 0; i < MOMENTS_SHOWN; i++) {
		unsigned moment = moment_at(writer, first + i);
		counts[i / MOMENTS_IN_PERIOD][moment & RY_MOMENT_STANCE]++;
		unsent = moment & RY_MOMENT_SENT ? 0 : unsent + 1;
		unsent_sum += unsent;
	}
	put_text(writer, "stance", names[present_stance(writer)]);
	for (unsigned stance = RY_STANCE_IDLE; stance <= RY_STANCE_WAITING; stance++) {
		(void)fprintf(writer->out, ",\"%s_ms\":", names[stance]);
		for (unsigned i = 0; i < RY_PERIODS; i++)
			(void)fprintf(writer->out, "%c%" PRIu64, i ? ',' : '[',
				      counts[i][stance] * RY_MOMENT / RY_MS);
		(void)fputc(']', writer->out);
	}
	put_number(writer, "mean_unsent_ms", unsent_sum * RY_MOMENT / MOMENTS_SHOWN / RY_MS);
}

static void put_process(const struct writer *writer, size_t listed)
{
	const struct ry_snapshot_of *process = writer->process;
	const struct ry_page *first = process->pages[0];
	uint64_t stale = 0, moved_at = 0, sent_at = 0, accept = 0, connects = 0;
	for (size_t i = 0; i < process->page_count; i++) {
		const struct ry_page *page = process->pages[i];
		stale = ry_max(stale, page->open ? age_of(writer, page->now) : 0);
		moved_at = ry_max(moved_at, page->moved_at);
		sent_at = ry_max(sent_at, page->sent_at);
		connects += page->connects;
		for (uint64_t j = 0; j < page->waits.count; j++)
			if (page->waits.list[j].reason == RY_WAIT_CONNECT)
				accept = ry_max(accept, page->waits.list[j].age);
	}
	begin_record(writer);
	if (first->launch.world_size)
		put_number(writer, "world_size", first->launch.world_size);
	if (*first->launch.job)
		put_text(writer, "job", first->launch.job);
	put_number(writer, "network", first->network);
	put_text(writer, "cause", process->cause);
	(void)fprintf(writer->out, ",\"stopped\":%s", process->stopped ? "true" : "false");
	put_number(writer, "peers", listed);
	put_number(writer, "connects", connects);
	put_number(writer, "stale_ms", stale / RY_MS);
	put_number(writer, "quiet_ms", age_of(writer, moved_at) / RY_MS);
	put_number(writer, "unsent_ms", age_of(writer, sent_at) / RY_MS);
	put_number(writer, "accept_ms", accept / RY_MS);
	put_moments(writer);
	(void)fputc('}', writer->out);
}

static int by_process(const void *left, const void *right)
{
	const struct ry_peer_counters *a = ((const struct entry *)left)->counters,
				      *b = ((const struct entry *)right)->counters;
	return strcmp(a->host, b->host) ?: RY_COMPARE(a->pid, b->pid);
}

/* Returns how many entries name a peer. They come first, in order. */
static size_t list_entries(const struct ry_snapshot_of *process, struct entry *entries)
{
	size_t count = 0, named = 0;
	for (size_t i = 0; i < process->page_count; i++) {
		const struct ry_page *page = process->pages[i];
		struct entry *own = entries + count;
		for (uint64_t j = 0; j < page->peer_count; j++)
			entries[count++] = (struct entry){ page, &page->peers[j], NULL };
		for (const struct ry_wait *wait = page->waits.list;
		     wait < page->waits.list + page->waits.count; wait++)
			if (wait->peer < page->peer_count &&
			    (!own[wait->peer].wait || wait->age > own[wait->peer].wait->age))
				own[wait->peer].wait = wait;
	}
	for (size_t i = 0; i < count; i++)
		if (*entries[i].counters->host)
			entries[named++] = entries[i];
	qsort(entries, named, sizeof(*entries), by_process);
	return named;
}

static void weigh(const struct writer *writer, struct peer *peer)
{
	struct summary summary;
	summarize(writer, peer, &summary);
	const struct ry_peer_counters *counters = summary.counters;
	peer->trouble =
		(double)(summary.waited + (summary.wait_age > LONG_WAIT) * summary.wait_age);
	if (counters->history.failure || counters->presence == RY_PRESENCE_SILENT)
		peer->trouble += 0x1p60;
	for (const struct rail_flow *flow = summary.flows;
	     flow < summary.flows + summary.flow_count; flow++) {
		double slowness = flow->health == RY_HEALTH_UP
					  ? flow->shared / (sum_of(flow->bytes) + 1)
					  : 0x1p60;
		if (slowness > peer->slowness)
			peer->slowness = slowness;
	}
}

static int most_trouble_first(const void *left, const void *right)
{
	const struct peer *a = left, *b = right;
	return RY_COMPARE(b->trouble, a->trouble);
}

static int slowest_first(const void *left, const void *right)
{
	const struct peer *a = left, *b = right;
	return RY_COMPARE(b->slowness, a->slowness);
}

/* A quarter are the most waited for, and a quarter the slowest. The rest show what is usual. */
static size_t choose(struct peer *peers, size_t count)
{
	size_t quarter = RY_SNAPSHOT_PEERS / 4, busy = 0;
	if (count <= RY_SNAPSHOT_PEERS)
		return count;
	qsort(peers, count, sizeof(*peers), most_trouble_first);
	qsort(peers + quarter, count - quarter, sizeof(*peers), slowest_first);
	struct peer *rest = peers + 2 * quarter;
	while (rest + busy < peers + count && rest[busy].slowness > 0)
		busy++;
	for (size_t i = 0; busy > 2 * quarter && i < 2 * quarter; i++)
		rest[i] = rest[(2 * i + 1) * busy / (4 * quarter)];
	return RY_SNAPSHOT_PEERS;
}

int ry_snapshot_write(FILE *out, const struct ry_snapshot_of *process)
{
	struct writer writer = { out, process, 0 };
	size_t room = 1, count = 0;
	for (size_t i = 0; i < process->page_count; i++) {
		room += process->pages[i]->peer_count;
		writer.sampled_at = ry_max(writer.sampled_at, process->pages[i]->sampled_at);
	}
	struct entry *entries = calloc(room, sizeof(*entries));
	struct peer *peers = calloc(room, sizeof(*peers));
	int error = entries && peers ? 0 : -ENOMEM;
	for (size_t i = 0, named = error ? 0 : list_entries(process, entries); i < named; i++) {
		if (!i || by_process(&entries[i - 1], &entries[i]))
			peers[count++].entries = &entries[i];
		peers[count - 1].count++;
	}
	for (size_t i = 0; i < count; i++)
		weigh(&writer, &peers[i]);
	count = choose(peers, count);
	if (!error)
		put_process(&writer, count);
	for (size_t i = 0; i < count; i++)
		put_peer(&writer, &peers[i]);
	free(entries);
	free(peers);
	return error;
}
