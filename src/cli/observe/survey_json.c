#include "base/system.h"
#include "cli/observe/output.h"

static void put_traffic(struct ry_json *json, const char *key, const struct ry_traffic *traffic,
			double rate)
{
	ry_json_begin_object(json, key);
	ry_json_count(json, "bytes", ry_bytes_of(traffic));
	ry_json_count(json, "messages", ry_messages_of(traffic));
	ry_json_count(json, "eager_bytes", traffic->eager_bytes);
	ry_json_count(json, "eager_messages", traffic->eager_messages);
	ry_json_number(json, "bytes_per_second", rate);
	ry_json_end_object(json);
}

static void put_histogram(struct ry_json *json, const struct ry_histogram *histogram)
{
	ry_json_begin_object(json, "completion");
	ry_json_number(json, "total_seconds", (double)histogram->total_time / RY_SECOND);
	ry_json_number(json, "p50_seconds", ry_quantile(histogram, 0.5));
	ry_json_number(json, "p99_seconds", ry_quantile(histogram, 0.99));
	ry_json_begin_array(json, "buckets");
	for (unsigned i = 0; i < RY_BUCKETS; i++) {
		if (!histogram->buckets[i])
			continue;
		ry_json_begin_object(json, NULL);
		ry_json_number(json, "up_to_seconds", ry_bucket_limit(i));
		ry_json_count(json, "count", histogram->buckets[i]);
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
	ry_json_end_object(json);
}

/* Leaves the object open. */
static void begin_row(struct ry_json *json, const struct ry_row *row)
{
	ry_json_begin_object(json, NULL);
	ry_json_string(json, "name", row->name);
	ry_json_string(json, "health", ry_verdict_name(row->verdict));
	put_traffic(json, "sent", &row->sent, row->sending);
	put_traffic(json, "received", &row->received, row->receiving);
	ry_json_number(json, "eager_share", ry_eager_share(row));
	ry_json_number(json, "busy_bytes_per_second", ry_busy_speed(row));
	put_histogram(json, &row->completion);
	ry_json_number(json, "waiting_seconds", (double)row->waiting_time / RY_SECOND);
	ry_json_count(json, "retries", row->retries);
	ry_json_count(json, "failovers", row->failovers);
	ry_json_count(json, "errors", row->errors);
}

static void put_rail(struct ry_json *json, const struct ry_rail_row *rail)
{
	begin_row(json, &rail->row);
	ry_json_count(json, "link_mbps", rail->speed_mbps);
	ry_json_count(json, "peers_up", rail->peers_up);
	ry_json_count(json, "peers_down", rail->peers_down);
	ry_json_end_object(json);
}

static void put_peer(struct ry_json *json, const struct ry_peer_row *peer)
{
	begin_row(json, &peer->row);
	ry_json_string(json, "host", peer->host);
	ry_json_count(json, "pid", peer->pid);
	ry_json_string(json, "address", peer->address);
	ry_json_count(json, "pending", peer->pending);
	ry_json_end_object(json);
}

static void put_job(struct ry_json *json, const struct ry_job *job)
{
	ry_json_begin_object(json, NULL);
	ry_json_integer(json, "pid", job->pid);
	ry_json_string(json, "command", job->command);
	ry_json_string(json, "host", job->host);
	ry_json_string(json, "provider", job->provider);
	ry_json_bool(json, "stopped", job->stopped);
	ry_json_count(json, "engines", job->engines);
	ry_json_begin_array(json, "rails");
	for (size_t i = 0; i < job->rail_count; i++)
		put_rail(json, &job->rails[i]);
	ry_json_end_array(json);
	ry_json_count(json, "bytes_received_on_unknown_rail",
		      ry_bytes_of(&job->received_on_unknown_rail));
	ry_json_begin_array(json, "peers");
	for (size_t i = 0; i < job->peer_count; i++)
		put_peer(json, &job->peers[i]);
	ry_json_end_array(json);
	ry_json_end_object(json);
}

static void put_finding(struct ry_json *json, const struct ry_finding *finding)
{
	ry_json_begin_object(json, NULL);
	ry_json_integer(json, "pid", finding->pid);
	ry_json_string(json, "subject", finding->subject);
	ry_json_string(json, "name", finding->name[0] ? finding->name : NULL);
	ry_json_string(json, "kind", finding->kind);
	ry_json_string(json, "text", finding->text);
	ry_json_end_object(json);
}

void ry_print_json(const struct ry_survey *survey, FILE *out)
{
	struct ry_json json = { .stream = out };
	ry_json_begin_object(&json, NULL);
	ry_json_begin_array(&json, "processes");
	for (size_t i = 0; i < survey->job_count; i++)
		put_job(&json, &survey->jobs[i]);
	ry_json_end_array(&json);
	ry_json_begin_array(&json, "findings");
	for (size_t i = 0; i < survey->finding_count; i++)
		put_finding(&json, &survey->findings[i]);
	ry_json_end_array(&json);
	ry_json_end_object(&json);
}
