/* A snapshot in Prometheus's text format 0.0.4, which wants all samples of a metric together. */
#include "base/system.h"
#include "cli/observe/output.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct metric;

/* One metric of one rail or peer. */
struct time_series {
	FILE *out;
	const struct metric *metric;
	const char *subject;
	pid_t pid;
	const struct ry_row *row;
};

struct metric {
	const char *name, *type, *help;
	void (*put)(const struct time_series *series);
	size_t field; /* in a row, for those that share a function */
};

static void put_label(FILE *out, const char *name, const char *value)
{
	(void)fprintf(out, ",%s=\"", name);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			(void)fputc('\\', out);
		(void)fputc(*value, out);
	}
	(void)fputc('"', out);
}

/* Up to its value. `label` may be NULL. */
static void begin_sample(const struct time_series *series, const char *suffix, const char *label,
			 const char *value)
{
	(void)fprintf(series->out, "railyard_%s_%s%s{pid=\"%d\"", series->subject,
		      series->metric->name, suffix, series->pid);
	put_label(series->out, series->subject, series->row->name);
	if (label)
		put_label(series->out, label, value);
	(void)fputs("} ", series->out);
}

static void put_count(const struct time_series *series, const char *suffix, const char *label,
		      const char *value, uint64_t count)
{
	begin_sample(series, suffix, label, value);
	(void)fprintf(series->out, "%" PRIu64 "\n", count);
}

static void put_seconds(const struct time_series *series, const char *suffix, uint64_t time)
{
	begin_sample(series, suffix, NULL, NULL);
	(void)fprintf(series->out, "%" PRIu64 ".%09" PRIu64 "\n", time / RY_SECOND,
		      time % RY_SECOND);
}

static const void *field_of(const struct time_series *series)
{
	return (const char *)series->row + series->metric->field;
}

static void put_bytes(const struct time_series *series)
{
	const struct ry_traffic *traffic = field_of(series);
	put_count(series, "", "protocol", "eager", traffic->eager_bytes);
	put_count(series, "", "protocol", "bulk", traffic->bulk_bytes);
}

static void put_messages(const struct time_series *series)
{
	const struct ry_traffic *traffic = field_of(series);
	put_count(series, "", "protocol", "eager", traffic->eager_messages);
	put_count(series, "", "protocol", "bulk", traffic->bulk_messages);
}

static void put_counter(const struct time_series *series)
{
	put_count(series, "", NULL, NULL, *(const uint64_t *)field_of(series));
}

static void put_waiting(const struct time_series *series)
{
	put_seconds(series, "", series->row->waiting_time);
}

static void put_speed(const struct time_series *series)
{
	double speed = ry_busy_speed(series->row);
	if (isnan(speed))
		return;
	begin_sample(series, "", NULL, NULL);
	(void)fprintf(series->out, "%.0f\n", speed);
}

static void put_health(const struct time_series *series)
{
	put_count(series, "", "state", ry_verdict_name(series->row->verdict), 1);
}

static void put_histogram(const struct time_series *series)
{
	const struct ry_histogram *histogram = &series->row->completion;
	uint64_t count = 0;
	for (unsigned i = 0; i < RY_BUCKETS; i++) {
		char limit[32] = "+Inf";
		if (i < RY_BUCKETS - 1)
			RY_PRINT(limit, "%.9g", ry_bucket_limit(i));
		count += histogram->buckets[i];
		put_count(series, "_bucket", "le", limit, count);
	}
	put_seconds(series, "_sum", histogram->total_time);
	put_count(series, "_count", NULL, NULL, count);
}

#define FIELD(name) offsetof(struct ry_row, name)

static const struct metric metrics[] = {
	{ "sent_bytes_total", "counter", "Bytes of messages sent", put_bytes, FIELD(sent) },
	{ "received_bytes_total", "counter", "Bytes of messages received", put_bytes,
	  FIELD(received) },
	{ "sent_messages_total", "counter", "Messages sent", put_messages, FIELD(sent) },
	{ "received_messages_total", "counter", "Messages received", put_messages,
	  FIELD(received) },
	{ "completion_seconds", "histogram", "Time to deliver bulk data", put_histogram, 0 },
	{ "waiting_seconds_total", "counter", "Time spent waiting for the peer", put_waiting, 0 },
	{ "retries_total", "counter", "Packets resent and writes in doubt", put_counter,
	  FIELD(retries) },
	{ "failovers_total", "counter", "Paths that went down", put_counter, FIELD(failovers) },
	{ "errors_total", "counter", "Connections that failed", put_counter, FIELD(errors) },
	{ "busy_bytes_per_second", "gauge", "Recent speed while sending large messages", put_speed,
	  0 },
	{ "health", "gauge", "1 for the present state", put_health, 0 },
};

static void put_metric(const struct ry_snapshot *snapshot, struct time_series series)
{
	const struct metric *metric = series.metric;
	(void)fprintf(series.out, "# HELP railyard_%s_%s %s, by %s.\n# TYPE railyard_%s_%s %s\n",
		      series.subject, metric->name, metric->help, series.subject, series.subject,
		      metric->name, metric->type);
	bool by_rail = strcmp(series.subject, "rail") == 0;
	for (size_t i = 0; i < snapshot->job_count; i++) {
		const struct ry_process_row *job = &snapshot->jobs[i];
		series.pid = job->pid;
		for (size_t j = 0; j < (by_rail ? job->rail_count : job->peer_count); j++) {
			series.row = by_rail ? &job->rails[j].row : &job->peers[j].row;
			metric->put(&series);
		}
	}
}

static void put_processes(const struct ry_snapshot *snapshot, FILE *out)
{
	(void)fputs("# HELP railyard_process_engines Open engines.\n"
		    "# TYPE railyard_process_engines gauge\n",
		    out);
	for (size_t i = 0; i < snapshot->job_count; i++) {
		const struct ry_process_row *job = &snapshot->jobs[i];
		(void)fprintf(out, "railyard_process_engines{pid=\"%d\"", job->pid);
		put_label(out, "command", job->command);
		put_label(out, "host", job->host);
		put_label(out, "provider", job->provider);
		(void)fprintf(out, "} %u\n", job->engines);
	}
	size_t unreadable = 0;
	for (size_t i = 0; i < snapshot->finding_count; i++)
		unreadable += strcmp(snapshot->findings[i].kind, "unreadable") == 0;
	(void)fprintf(out,
		      "# HELP railyard_unreadable_processes Those whose counters are left out.\n"
		      "# TYPE railyard_unreadable_processes gauge\n"
		      "railyard_unreadable_processes %zu\n",
		      unreadable);
}

void ry_print_prometheus(const struct ry_snapshot *snapshot, FILE *out)
{
	put_processes(snapshot, out);
	for (int peers = 0; peers <= 1; peers++)
		for (size_t i = 0; i < RY_COUNT(metrics); i++)
			put_metric(snapshot,
				   (struct time_series){ .out = out,
							 .metric = &metrics[i],
							 .subject = peers ? "peer" : "rail" });
}
