/* A snapshot as tables and as JSON, for `railyard stats`. */
#include <stdlib.h>

#include "base/system.h"
#include "cli/observe/output.h"

static void add_row(struct ry_cli_table *table, const char *subject, const struct ry_row *row)
{
	uint64_t messages = ry_messages_of(&row->sent) + ry_messages_of(&row->received);
	if (!table->count)
		RY_TABLE_CELLS(table, subject, "HEALTH", "SENT", "RECEIVED", "OUT", "IN",
			       "WHILE BUSY", "MESSAGES", "EAGER", "P50", "P99", "WAITED", "RETRIES",
			       "FAILOVERS", "ERRORS");
	RY_TABLE_CELLS(table, row->name, ry_verdict_name(row->verdict),
		       ry_say_bytes((double)ry_bytes_of(&row->sent)).text,
		       ry_say_bytes((double)ry_bytes_of(&row->received)).text,
		       ry_say_rate(row->sending).text, ry_say_rate(row->receiving).text,
		       ry_say_rate(ry_busy_speed(row)).text, ry_say_count((double)messages).text,
		       ry_say_share(ry_eager_share(row)).text,
		       ry_say_time(ry_quantile(&row->completion, 0.5)).text,
		       ry_say_time(ry_quantile(&row->completion, 0.99)).text,
		       ry_say_time((double)row->waiting_time / RY_SECOND).text,
		       ry_say_count((double)row->retries).text,
		       ry_say_count((double)row->failovers).text,
		       ry_say_count((double)row->errors).text);
}

struct ry_words ry_say_place(const struct ry_launch *launch, const char *host)
{
	struct ry_words place = ry_say_rank_and_job_on(launch);
	return ry_say("%s%s%s", *place.text ? ", " : " on ", place.text, host);
}

json_t *ry_json_rank(const struct ry_launch *launch)
{
	return launch->world_size ? json_integer(launch->rank) : json_null();
}

static void print_job(const struct ry_process_row *job)
{
	printf("Process %d (%s)%s: %u engine%s over %s\n\n", job->pid, job->command,
	       ry_say_place(&job->launch, job->host).text, job->engines, RY_PLURAL(job->engines),
	       job->provider);
	struct ry_cli_table table = { .alignment = "llrrrrrrrrrrrrr" };
	for (size_t i = 0; i < job->rail_count; i++)
		add_row(&table, "RAIL", &job->rails[i].row);
	ry_table_finish(&table, stdout);
	uint64_t unplaced = ry_bytes_of(&job->received_on_unknown_rail);
	if (unplaced)
		printf("%s more arrived without telling on which rail.\n",
		       ry_say_bytes((double)unplaced).text);
	if (!job->peer_count)
		return;

	putchar('\n');
	size_t count;
	struct ry_peer_row *ranked = ry_rank_peers(job, 1, &count);
	for (size_t i = 0; i < count; i++)
		add_row(&table, "PEER", &ranked[i].row);
	ry_table_finish(&table, stdout);
	free(ranked);
}

/* The findings come last, where a long listing leaves them in sight. */
void ry_print_tables(const struct ry_snapshot *snapshot)
{
	if (!snapshot->job_count && !snapshot->finding_count)
		printf(RY_NO_JOBS "\n");
	for (size_t i = 0; i < snapshot->job_count; i++) {
		print_job(&snapshot->jobs[i]);
		if (i + 1 < snapshot->job_count || snapshot->finding_count)
			putchar('\n');
	}
	for (size_t i = 0; i < snapshot->finding_count; i++)
		printf("! %s\n", snapshot->findings[i].words.text);
}

static json_t *traffic_json(const struct ry_traffic *traffic, double rate)
{
	return RY_JSON_OBJECT({ "bytes", ry_json_count(ry_bytes_of(traffic)) },
			      { "messages", ry_json_count(ry_messages_of(traffic)) },
			      { "eager_bytes", ry_json_count(traffic->eager_bytes) },
			      { "eager_messages", ry_json_count(traffic->eager_messages) },
			      { "bytes_per_second", ry_json_number(rate) });
}

static json_t *histogram_json(const struct ry_histogram *histogram)
{
	json_t *buckets = json_array();
	for (unsigned i = 0; i < RY_BUCKETS; i++)
		if (histogram->buckets[i])
			RY_JSON_APPEND(buckets,
				       { "up_to_seconds", ry_json_number(ry_bucket_limit(i)) },
				       { "count", ry_json_count(histogram->buckets[i]) });
	return RY_JSON_OBJECT(
		{ "total_seconds", ry_json_number((double)histogram->total_time / RY_SECOND) },
		{ "p50_seconds", ry_json_number(ry_quantile(histogram, 0.5)) },
		{ "p99_seconds", ry_json_number(ry_quantile(histogram, 0.99)) },
		{ "buckets", buckets });
}

static json_t *row_json(const struct ry_row *row)
{
	return RY_JSON_OBJECT(
		{ "name", ry_json_text(row->name) },
		{ "health", ry_json_text(ry_verdict_name(row->verdict)) },
		{ "sent", traffic_json(&row->sent, row->sending) },
		{ "received", traffic_json(&row->received, row->receiving) },
		{ "eager_share", ry_json_number(ry_eager_share(row)) },
		{ "busy_bytes_per_second", ry_json_number(ry_busy_speed(row)) },
		{ "completion", histogram_json(&row->completion) },
		{ "waiting_seconds", ry_json_number((double)row->waiting_time / RY_SECOND) },
		{ "retries", ry_json_count(row->retries) },
		{ "failovers", ry_json_count(row->failovers) },
		{ "errors", ry_json_count(row->errors) });
}

static json_t *job_json(const struct ry_process_row *job)
{
	json_t *rails = json_array(), *peers = json_array();
	for (size_t i = 0; i < job->rail_count; i++) {
		json_t *rail = row_json(&job->rails[i].row);
		json_object_set_new(rail, "link_mbps", json_integer(job->rails[i].speed_mbps));
		json_object_set_new(rail, "peers_up", json_integer(job->rails[i].peers_up));
		json_object_set_new(rail, "peers_down", json_integer(job->rails[i].peers_down));
		json_array_append_new(rails, rail);
	}
	for (size_t i = 0; i < job->peer_count; i++) {
		json_t *peer = row_json(&job->peers[i].row);
		json_object_set_new(peer, "host", ry_json_text(job->peers[i].host));
		json_object_set_new(peer, "pid", json_integer(job->peers[i].pid));
		json_object_set_new(peer, "rank", ry_json_rank(&job->peers[i].launch));
		json_object_set_new(peer, "job", ry_json_text_or_null(job->peers[i].launch.job));
		json_object_set_new(peer, "address", ry_json_text(job->peers[i].address));
		json_object_set_new(peer, "pending", ry_json_count(job->peers[i].pending));
		json_array_append_new(peers, peer);
	}
	uint64_t unknown = ry_bytes_of(&job->received_on_unknown_rail);
	return RY_JSON_OBJECT(
		{ "pid", json_integer(job->pid) }, { "command", ry_json_text(job->command) },
		{ "host", ry_json_text(job->host) }, { "provider", ry_json_text(job->provider) },
		{ "rank", ry_json_rank(&job->launch) },
		{ "job", ry_json_text_or_null(job->launch.job) },
		{ "stopped", json_boolean(job->stopped) },
		{ "engines", json_integer(job->engines) }, { "rails", rails },
		{ "bytes_received_on_unknown_rail", ry_json_count(unknown) }, { "peers", peers });
}

void ry_print_json(const struct ry_snapshot *snapshot)
{
	json_t *processes = json_array(), *findings = json_array();
	for (size_t i = 0; i < snapshot->job_count; i++)
		json_array_append_new(processes, job_json(&snapshot->jobs[i]));
	for (size_t i = 0; i < snapshot->finding_count; i++) {
		const struct ry_alert *finding = &snapshot->findings[i];
		RY_JSON_APPEND(findings, { "pid", json_integer(finding->pid) },
			       { "subject", ry_json_text(finding->subject) },
			       { "name", ry_json_text(finding->name) },
			       { "kind", ry_json_text(finding->kind) },
			       { "text", ry_json_text(finding->words.text) });
	}
	RY_JSON_PRINT({ "processes", processes }, { "findings", findings });
}
