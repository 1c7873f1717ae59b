/* A snapshot in Prometheus's text format 0.0.4, which wants all samples of a metric together. */
#include "base/system.h"
#include "cli/observe/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum metric_form {
	BYTES,
	MESSAGES,
	COMPLETION,
	WAITING,
	COUNTER,
	SPEED,
	HEALTH
};

#define FIELD(name) offsetof(struct ry_row, name)

static const struct metric {
	const char *name, *type, *help;
	enum metric_form form;
	size_t field; /* in a row, for the forms that several metrics share */
} metrics[] = {
	{ "sent_bytes_total", "counter", "Bytes of messages sent", BYTES, FIELD(sent) },
	{ "received_bytes_total", "counter", "Bytes of messages received", BYTES, FIELD(received) },
	{ "sent_messages_total", "counter", "Messages sent", MESSAGES, FIELD(sent) },
	{ "received_messages_total", "counter", "Messages received", MESSAGES, FIELD(received) },
	{ "completion_seconds", "histogram", "Time to deliver bulk data", COMPLETION, 0 },
	{ "waiting_seconds_total", "counter", "Time spent waiting for the peer", WAITING, 0 },
	{ "retries_total", "counter", "Packets resent and writes in doubt", COUNTER,
	  FIELD(retries) },
	{ "failovers_total", "counter", "Paths that went down", COUNTER, FIELD(failovers) },
	{ "errors_total", "counter", "Connections that failed", COUNTER, FIELD(errors) },
	{ "busy_bytes_per_second", "gauge", "Recent speed while sending large messages", SPEED, 0 },
	{ "health", "gauge", "1 for the present state", HEALTH, 0 },
};

static struct ry_words say_label(const char *name, const char *value)
{
	char escaped[2 * RY_PEER_NAME_MAX] = "";
	for (char *end = escaped; *value; *end++ = *value++)
		if (*value == '"' || *value == '\\')
			*end++ = '\\';
	return ry_say("%s=\"%s\"", name, escaped);
}

static struct ry_words say_seconds(uint64_t time)
{
	return ry_say("%" PRIu64 ".%09" PRIu64, time / RY_SECOND, time % RY_SECOND);
}

static void put_histogram(FILE *out, const char *name, const char *labels,
			  const struct ry_histogram *histogram)
{
	uint64_t count = 0;
	for (unsigned i = 0; i < RY_BUCKETS; i++)
		(void)fprintf(out, "%s_bucket{%s,le=\"%s\"} %" PRIu64 "\n", name, labels,
			      i < RY_BUCKETS - 1 ? ry_say("%.9g", ry_bucket_limit(i)).text : "+Inf",
			      count += histogram->buckets[i]);
	(void)fprintf(out, "%s_sum{%s} %s\n", name, labels,
		      say_seconds(histogram->total_time).text);
	(void)fprintf(out, "%s_count{%s} %" PRIu64 "\n", name, labels, count);
}

static void put_row(FILE *out, const struct metric *metric, const char *name, const char *labels,
		    const struct ry_row *row)
{
	const void *field = (const char *)row + metric->field;
	const struct ry_traffic *traffic = field;
	switch (metric->form) {
	case BYTES:
	case MESSAGES:
		(void)fprintf(out, "%s{%s,protocol=\"eager\"} %" PRIu64 "\n", name, labels,
			      metric->form == BYTES ? traffic->eager_bytes
						    : traffic->eager_messages);
		(void)fprintf(out, "%s{%s,protocol=\"bulk\"} %" PRIu64 "\n", name, labels,
			      metric->form == BYTES ? traffic->bulk_bytes : traffic->bulk_messages);
		break;
	case COMPLETION:
		put_histogram(out, name, labels, &row->completion);
		break;
	case WAITING:
		(void)fprintf(out, "%s{%s} %s\n", name, labels,
			      say_seconds(row->waiting_time).text);
		break;
	case COUNTER:
		(void)fprintf(out, "%s{%s} %" PRIu64 "\n", name, labels, *(const uint64_t *)field);
		break;
	case SPEED:
		if (!isnan(ry_busy_speed(row)))
			(void)fprintf(out, "%s{%s} %.0f\n", name, labels, ry_busy_speed(row));
		break;
	case HEALTH:
		(void)fprintf(out, "%s{%s,state=\"%s\"} 1\n", name, labels,
			      ry_verdict_name(row->verdict));
	}
}

/* Those of every series of a process. */
static struct ry_words say_process(const struct ry_process_row *job)
{
	struct ry_words labels = ry_say("pid=\"%d\"", job->pid);
	if (*job->launch.job)
		labels = ry_say("%s,%s", labels.text, say_label("job", job->launch.job).text);
	return job->launch.world_size ? ry_say("%s,rank=\"%u\"", labels.text, job->launch.rank)
				      : labels;
}

static struct ry_words say_labels(const struct ry_process_row *job, bool with_host)
{
	return with_host ? ry_say("%s,%s", say_process(job).text, say_label("host", job->host).text)
			 : say_process(job);
}

static void put_heading(FILE *out, const char *name, const char *type, const char *help)
{
	(void)fprintf(out, "# HELP %s %s.\n# TYPE %s %s\n", name, help, name, type);
}

static void put_metric(FILE *out, const struct ry_snapshot *snapshot, const struct metric *metric,
		       const char *subject, bool with_host)
{
	struct ry_words name = ry_say("railyard_%s_%s", subject, metric->name);
	put_heading(out, name.text, metric->type, ry_say("%s, by %s", metric->help, subject).text);
	bool by_rail = strcmp(subject, "rail") == 0;
	for (const struct ry_process_row *job = snapshot->jobs;
	     job < snapshot->jobs + snapshot->job_count; job++) {
		struct ry_words own = say_labels(job, with_host);
		for (size_t i = 0; i < (by_rail ? job->rail_count : job->peer_count); i++) {
			const struct ry_row *row =
				by_rail ? &job->rails[i].row : &job->peers[i].row;
			char *labels =
				ry_format("%s,%s", own.text, say_label(subject, row->name).text);
			put_row(out, metric, name.text, labels, row);
			free(labels);
		}
	}
}

static uint64_t is_stopped(const struct ry_process_row *job)
{
	return job->stopped;
}

#define SUM_OF_PEERS(name, expression) \
	static uint64_t name(const struct ry_process_row *job) \
	{ \
		uint64_t sum = 0; \
		for (const struct ry_peer_row *peer = job->peers; \
		     peer < job->peers + job->peer_count; peer++) \
			sum += (expression); \
		return sum; \
	}

SUM_OF_PEERS(bytes_sent, ry_bytes_of(&peer->row.sent))
SUM_OF_PEERS(bytes_received, ry_bytes_of(&peer->row.received))
SUM_OF_PEERS(errors_of, peer->row.errors)
SUM_OF_PEERS(pending_requests, peer->pending)
SUM_OF_PEERS(present_peers, peer->presence != RY_PRESENCE_GONE)
SUM_OF_PEERS(slow_peers, peer->row.verdict == RY_VERDICT_SLOW)
SUM_OF_PEERS(silent_peers, peer->row.verdict == RY_VERDICT_SILENT)

static const struct {
	const char *name, *type, *help;
	uint64_t (*value)(const struct ry_process_row *job);
} process_metrics[] = {
	{ "stopped", "gauge", "1 if a signal or a debugger has stopped it", is_stopped },
	{ "sent_bytes_total", "counter", "Bytes of messages sent", bytes_sent },
	{ "received_bytes_total", "counter", "Bytes of messages received", bytes_received },
	{ "errors_total", "counter", "Connections that failed", errors_of },
	{ "pending_requests", "gauge", "Requests that wait for a peer", pending_requests },
	{ "peers", "gauge", "Peers that have not gone", present_peers },
	{ "slow_peers", "gauge", "Those much slower than the rest", slow_peers },
	{ "silent_peers", "gauge", "Those that owe an answer", silent_peers },
};

static void put_processes(FILE *out, const struct ry_snapshot *snapshot, bool with_host)
{
	const struct ry_process_row *job, *end = snapshot->jobs + snapshot->job_count;
	put_heading(out, "railyard_process_engines", "gauge", "Open engines");
	for (job = snapshot->jobs; job < end; job++)
		(void)fprintf(out, "railyard_process_engines{%s,%s,%s,%s} %u\n",
			      say_process(job).text, say_label("command", job->command).text,
			      say_label("host", job->host).text,
			      say_label("provider", job->provider).text, job->engines);
	for (size_t i = 0; i < RY_COUNT(process_metrics); i++) {
		struct ry_words name = ry_say("railyard_process_%s", process_metrics[i].name);
		put_heading(out, name.text, process_metrics[i].type, process_metrics[i].help);
		for (job = snapshot->jobs; job < end; job++)
			(void)fprintf(out, "%s{%s} %" PRIu64 "\n", name.text,
				      say_labels(job, with_host).text,
				      process_metrics[i].value(job));
	}
	size_t unreadable = 0;
	for (size_t i = 0; i < snapshot->finding_count; i++)
		unreadable += strcmp(snapshot->findings[i].kind, "unreadable") == 0;
	put_heading(out, "railyard_unreadable_processes", "gauge",
		    "Those whose counters are left out");
	(void)fprintf(out, "railyard_unreadable_processes %zu\n", unreadable);
}

static void put_all_but_peers(FILE *out, const struct ry_snapshot *snapshot, bool with_host)
{
	put_processes(out, snapshot, with_host);
	for (size_t i = 0; i < RY_COUNT(metrics); i++)
		put_metric(out, snapshot, &metrics[i], "rail", with_host);
}

void ry_print_prometheus(const struct ry_snapshot *snapshot)
{
	put_all_but_peers(stdout, snapshot, false);
	for (size_t i = 0; i < RY_COUNT(metrics); i++)
		put_metric(stdout, snapshot, &metrics[i], "peer", false);
}

void ry_write_scrape(FILE *out, const struct ry_snapshot *snapshot)
{
	put_all_but_peers(out, snapshot, true);
}
