/* A snapshot in Prometheus's text format 0.0.4, which wants all samples of a metric together. */
#include "base/system.h"
#include "cli/observe/output.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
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

/* One metric of one rail or peer. */
struct time_series {
	FILE *out;
	const struct metric *metric;
	const char *subject;
	pid_t pid;
	const struct ry_row *row;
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

/* `format` gives any further labels, the closing brace and the value. */
__attribute__((format(printf, 3, 4))) static void put(const struct time_series *series,
						      const char *suffix, const char *format, ...)
{
	(void)fprintf(series->out, "railyard_%s_%s%s{pid=\"%d\"", series->subject,
		      series->metric->name, suffix, series->pid);
	put_label(series->out, series->subject, series->row->name);
	va_list arguments;
	va_start(arguments, format);
	(void)vfprintf(series->out, format, arguments);
	va_end(arguments);
}

#define COUNT "} %" PRIu64 "\n"
#define SECONDS(time) "} %" PRIu64 ".%09" PRIu64 "\n", (time) / RY_SECOND, (time) % RY_SECOND

static void put_series(const struct time_series *series)
{
	const struct ry_row *row = series->row;
	const void *field = (const char *)row + series->metric->field;
	const struct ry_traffic *traffic = field;
	bool in_bytes = series->metric->form == BYTES;
	uint64_t count = 0;
	switch (series->metric->form) {
	case BYTES:
	case MESSAGES:
		put(series, "", ",protocol=\"eager\"" COUNT,
		    in_bytes ? traffic->eager_bytes : traffic->eager_messages);
		put(series, "", ",protocol=\"bulk\"" COUNT,
		    in_bytes ? traffic->bulk_bytes : traffic->bulk_messages);
		break;
	case COMPLETION:
		for (unsigned i = 0; i < RY_BUCKETS - 1; i++)
			put(series, "_bucket", ",le=\"%.9g\"" COUNT, ry_bucket_limit(i),
			    count += row->completion.buckets[i]);
		count += row->completion.buckets[RY_BUCKETS - 1];
		put(series, "_bucket", ",le=\"+Inf\"" COUNT, count);
		put(series, "_sum", SECONDS(row->completion.total_time));
		put(series, "_count", COUNT, count);
		break;
	case WAITING:
		put(series, "", SECONDS(row->waiting_time));
		break;
	case COUNTER:
		put(series, "", COUNT, *(const uint64_t *)field);
		break;
	case SPEED:
		if (!isnan(ry_busy_speed(row)))
			put(series, "", "} %.0f\n", ry_busy_speed(row));
		break;
	case HEALTH:
		put(series, "", ",state=\"%s\"} 1\n", ry_verdict_name(row->verdict));
	}
}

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
			put_series(&series);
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
