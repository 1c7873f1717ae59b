/* Sums the counters of each process by rail and by peer, and turns two snapshots into rates. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/system.h"
#include "cli/observe/snapshot.h"
#include "stats/waits.h"

#define COPY_TEXT(to, from) RY_PRINT(to, "%s", from)

static void add_traffic(struct ry_traffic *sum, const struct ry_traffic *part)
{
	sum->eager_messages += part->eager_messages;
	sum->eager_bytes += part->eager_bytes;
	sum->bulk_messages += part->bulk_messages;
	sum->bulk_bytes += part->bulk_bytes;
}

static void add_rail_counters(struct ry_row *row, const struct ry_rail_counters *rail_counters)
{
	add_traffic(&row->sent, &rail_counters->sent);
	add_traffic(&row->received, &rail_counters->received);
	row->waiting_time += rail_counters->waiting_time;
	row->retries += rail_counters->retries;
	row->failovers += rail_counters->failovers;
	row->errors += rail_counters->errors;
}

static void add_timings(struct ry_row *row, const struct ry_histogram *completion,
			const struct ry_speed *speed, uint64_t now)
{
	for (unsigned i = 0; i < RY_BUCKETS; i++)
		row->completion.buckets[i] += completion->buckets[i];
	row->completion.total_time += completion->total_time;
	row->busy_bytes += speed->recent_bytes;
	row->busy_time += speed->recent_time;
	/* The engine adds the time under way only at its next tick, and may be stuck. */
	if (speed->under_way && now > speed->counted_until)
		row->busy_time += now - speed->counted_until;
}

static struct ry_rail_row *find_or_add_rail(struct ry_process_row *job,
					    const struct ry_page_rail *part)
{
	for (size_t i = 0; i < job->rail_count; i++)
		if (strcmp(job->rails[i].row.name, part->name) == 0)
			return &job->rails[i];
	struct ry_rail_row *rail = RY_APPEND(job->rails, job->rail_count);
	*rail = (struct ry_rail_row){ .row.process = job->pid, .speed_mbps = part->speed_mbps };
	COPY_TEXT(rail->row.name, part->name);
	return rail;
}

static void add_health(struct ry_rail_row *rail, const struct ry_peer_counters *counters,
		       const struct ry_rail_counters *rail_counters)
{
	unsigned best = RY_HEALTH_UNTRIED;
	for (unsigned i = 0; i < RY_PAGE_RAILS; i++)
		best = (unsigned)ry_max(best, rail_counters->health[i]);
	rail->peers_up += best == RY_HEALTH_UP;
	rail->peers_unreachable += best == RY_HEALTH_UNREACHABLE;
	if ((best == RY_HEALTH_DOWN || best == RY_HEALTH_HELD_OFF) && !rail->peers_down++)
		ry_peer_counters_describe(counters, rail->peer_down, sizeof(rail->peer_down));
}

static void add_rail(struct ry_process_row *job, const struct ry_page *page, unsigned index)
{
	const struct ry_page_rail *part = &page->rails[index];
	struct ry_rail_row *rail = find_or_add_rail(job, part);
	rail->in_service |= page->open && !part->standby;
	rail->on_standby |= page->open && part->standby;
	add_timings(&rail->row, &part->completion, &part->speed, page->now);
	for (uint64_t i = 0; i < page->peer_count; i++) {
		const struct ry_peer_counters *counters = &page->peers[i];
		add_rail_counters(&rail->row, &counters->rails[index]);
		if (counters->presence != RY_PRESENCE_GONE)
			add_health(rail, counters, &counters->rails[index]);
	}
}

static void add_peer_counters(struct ry_peer_row *peer, const struct ry_peer_counters *counters,
			      uint64_t now)
{
	struct ry_row *row = &peer->row;
	uint64_t bulk_sent = row->sent.bulk_messages, bulk_received = row->received.bulk_messages;
	for (unsigned rail = 0; rail <= RY_UNKNOWN_RAIL; rail++)
		add_rail_counters(row, &counters->rails[rail]);
	/* A message that was striped is in several shares. */
	row->sent.bulk_messages = bulk_sent + counters->bulk_sent;
	row->received.bulk_messages = bulk_received + counters->bulk_received;
	add_timings(row, &counters->completion, &counters->speed, now);
	peer->pending += counters->pending;
	if (counters->presence > peer->presence && counters->presence <= RY_PRESENCE_SILENT) {
		peer->presence = counters->presence;
		COPY_TEXT(peer->address, counters->address);
	}
}

struct peer_entry {
	char name[RY_PEER_NAME_MAX];
	const struct ry_peer_counters *counters;
	uint64_t now;
};

/* For entries and rows alike, which start with their names. */
static int by_name(const void *left, const void *right)
{
	return strverscmp(left, right);
}

static bool is_blank(const struct ry_peer_counters *counters)
{
	static const char blank[sizeof(*counters)];
	return memcmp((const char *)counters, blank, sizeof(blank)) == 0;
}

static struct peer_entry *list_peer_counters(const struct ry_source *source, size_t *count)
{
	struct peer_entry *entries = NULL;
	*count = 0;
	for (size_t i = 0; i < source->page_count; i++) {
		const struct ry_page *page = source->pages[i];
		for (uint64_t j = 0; j < page->peer_count; j++) {
			if (is_blank(&page->peers[j]))
				continue;
			struct peer_entry *entry = RY_APPEND(entries, *count);
			*entry = (struct peer_entry){ "", &page->peers[j], page->now };
			ry_peer_counters_describe(entry->counters, entry->name, RY_PEER_NAME_MAX);
		}
	}
	if (*count)
		qsort(entries, *count, sizeof(*entries), by_name);
	return entries;
}

static void add_peers(struct ry_process_row *job, const struct ry_source *source)
{
	size_t count;
	struct peer_entry *entries = list_peer_counters(source, &count);
	job->peers = ry_resize(NULL, count, sizeof(*job->peers));
	for (size_t i = 0; i < count; i++) {
		const struct ry_peer_counters *counters = entries[i].counters;
		if (!i || strcmp(entries[i - 1].name, entries[i].name) != 0) {
			struct ry_peer_row *peer = &job->peers[job->peer_count++];
			*peer = (struct ry_peer_row){ .row.process = job->pid,
						      .launch = counters->launch,
						      .pid = counters->pid };
			COPY_TEXT(peer->row.name, entries[i].name);
			COPY_TEXT(peer->host, counters->host);
			COPY_TEXT(peer->address, counters->address);
		}
		add_peer_counters(&job->peers[job->peer_count - 1], counters, entries[i].now);
		add_traffic(&job->received_on_unknown_rail,
			    &counters->rails[RY_UNKNOWN_RAIL].received);
	}
	free(entries);
}

void ry_snapshot_add(struct ry_snapshot *snapshot, const struct ry_source *source)
{
	if (!source->page_count) {
		*RY_APPEND(snapshot->findings, snapshot->finding_count) =
			(struct ry_alert){ source->pid, "process", "unreadable",
					   .words = ry_say_read_error(source) };
		return;
	}
	struct ry_process_row *job = RY_APPEND(snapshot->jobs, snapshot->job_count);
	*job = (struct ry_process_row){ .pid = source->pid,
					.launch = source->pages[0]->launch,
					.stopped = source->stopped };
	COPY_TEXT(job->command, source->command);
	COPY_TEXT(job->host, source->pages[0]->host);
	COPY_TEXT(job->provider, source->pages[0]->provider);
	for (size_t i = 0; i < source->page_count; i++) {
		job->engines += source->pages[i]->open != 0;
		for (unsigned rail = 0; rail < source->pages[i]->rail_count; rail++)
			add_rail(job, source->pages[i], rail);
	}
	qsort(job->rails, job->rail_count, sizeof(*job->rails), by_name);
	add_peers(job, source);
}

/* Counters start again once a process has closed its last engine. */
static double growth(uint64_t now, uint64_t before)
{
	return (double)(now >= before ? now - before : now);
}

/* `rows` is an array of rail rows or of peer rows, in the order of their names. */
static void compare_row(struct ry_row *row, const void *rows, size_t count, size_t row_size,
			double seconds)
{
	static const struct ry_row nothing;
	const struct ry_row *old = count ? bsearch(row, rows, count, row_size, by_name) : NULL;
	if (!old)
		old = &nothing;
	row->sending = growth(ry_bytes_of(&row->sent), ry_bytes_of(&old->sent)) / seconds;
	row->receiving = growth(ry_bytes_of(&row->received), ry_bytes_of(&old->received)) / seconds;
	row->messages = (growth(ry_messages_of(&row->sent), ry_messages_of(&old->sent)) +
			 growth(ry_messages_of(&row->received), ry_messages_of(&old->received))) /
			seconds;
	row->waiting = growth(row->waiting_time, old->waiting_time) / RY_SECOND / seconds;
}

void ry_snapshot_compare(struct ry_snapshot *snapshot, const struct ry_snapshot *earlier)
{
	static const struct ry_process_row unknown;
	for (size_t i = 0; i < snapshot->job_count; i++) {
		struct ry_process_row *job = &snapshot->jobs[i];
		const struct ry_process_row *old = &unknown;
		for (size_t j = 0; j < earlier->job_count; j++)
			if (earlier->jobs[j].pid == job->pid)
				old = &earlier->jobs[j];
		double seconds =
			old->pid ? (double)(snapshot->taken_at - earlier->taken_at) / RY_SECOND
				 : NAN;
		for (size_t j = 0; j < job->rail_count; j++)
			compare_row(&job->rails[j].row, old->rails, old->rail_count,
				    sizeof(*old->rails), seconds);
		for (size_t j = 0; j < job->peer_count; j++)
			compare_row(&job->peers[j].row, old->peers, old->peer_count,
				    sizeof(*old->peers), seconds);
	}
}

static void add_process(void *snapshot, struct ry_source *source)
{
	ry_snapshot_add(snapshot, source);
	ry_source_free(source);
}

void ry_snapshot_renew(struct ry_snapshot *snapshot, const struct ry_pid_list *selection)
{
	struct ry_snapshot earlier = *snapshot;
	*snapshot = (struct ry_snapshot){ .taken_at = ry_now() };
	ry_sources_read(selection, add_process, snapshot);
	ry_snapshot_compare(snapshot, &earlier);
	ry_snapshot_free(&earlier);
	ry_snapshot_judge(snapshot);
}

void ry_snapshot_free(struct ry_snapshot *snapshot)
{
	for (size_t i = 0; i < snapshot->job_count; i++) {
		free(snapshot->jobs[i].rails);
		free(snapshot->jobs[i].peers);
	}
	free(snapshot->jobs);
	free(snapshot->findings);
	*snapshot = (struct ry_snapshot){ 0 };
}
