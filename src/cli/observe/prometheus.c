/* A snapshot in Prometheus's text format 0.0.4, which wants all samples of a metric together. */
#include "base/system.h"
#include "cli/observe/output.h"

#include <inttypes.h>
#include <math.h>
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

static void put_histogram(const char *name, const char *labels,
			  const struct ry_histogram *histogram)
{
	uint64_t count = 0;
	for (unsigned i = 0; i < RY_BUCKETS; i++)
		printf("%s_bucket{%s,le=\"%s\"} %" PRIu64 "\n", name, labels,
		       i < RY_BUCKETS - 1 ? ry_say("%.9g", ry_bucket_limit(i)).text : "+Inf",
		       count += histogram->buckets[i]);
	printf("%s_sum{%s} %s\n", name, labels, say_seconds(histogram->total_time).text);
	printf("%s_count{%s} %" PRIu64 "\n", name, labels, count);
}

static void put_row(const struct metric *metric, const char *name, const char *labels,
		    const struct ry_row *row)
{
	const void *field = (const char *)row + metric->field;
	const struct ry_traffic *traffic = field;
	switch (metric->form) {
	case BYTES:
	case MESSAGES:
		printf("%s{%s,protocol=\"eager\"} %" PRIu64 "\n", name, labels,
		       metric->form == BYTES ? traffic->eager_bytes : traffic->eager_messages);
		printf("%s{%s,protocol=\"bulk\"} %" PRIu64 "\n", name, labels,
		       metric->form == BYTES ? traffic->bulk_bytes : traffic->bulk_messages);
		break;
	case COMPLETION:
		put_histogram(name, labels, &row->completion);
		break;
	case WAITING:
		printf("%s{%s} %s\n", name, labels, say_seconds(row->waiting_time).text);
		break;
	case COUNTER:
		printf("%s{%s} %" PRIu64 "\n", name, labels, *(const uint64_t *)field);
		break;
	case SPEED:
		if (!isnan(ry_busy_speed(row)))
			printf("%s{%s} %.0f\n", name, labels, ry_busy_speed(row));
		break;
	case HEALTH:
		printf("%s{%s,state=\"%s\"} 1\n", name, labels, ry_verdict_name(row->verdict));
	}
}

static void put_metric(const struct ry_snapshot *snapshot, const struct metric *metric,
		       const char *subject)
{
	struct ry_words name = ry_say("railyard_%s_%s", subject, metric->name);
	printf("# HELP %s %s, by %s.\n", name.text, metric->help, subject);
	printf("# TYPE %s %s\n", name.text, metric->type);
	bool by_rail = strcmp(subject, "rail") == 0;
	for (size_t i = 0; i < snapshot->job_count; i++) {
		const struct ry_process_row *job = &snapshot->jobs[i];
		for (size_t j = 0; j < (by_rail ? job->rail_count : job->peer_count); j++) {
			const struct ry_row *row =
				by_rail ? &job->rails[j].row : &job->peers[j].row;
			struct ry_words labels = ry_say("pid=\"%d\",%s", job->pid,
							say_label(subject, row->name).text);
			put_row(metric, name.text, labels.text, row);
		}
	}
}

void ry_print_prometheus(const struct ry_snapshot *snapshot)
{
	printf("# HELP railyard_process_engines Open engines.\n"
	       "# TYPE railyard_process_engines gauge\n");
	for (size_t i = 0; i < snapshot->job_count; i++) {
		const struct ry_process_row *job = &snapshot->jobs[i];
		printf("railyard_process_engines{pid=\"%d\",%s,%s,%s} %u\n", job->pid,
		       say_label("command", job->command).text, say_label("host", job->host).text,
		       say_label("provider", job->provider).text, job->engines);
	}
	size_t unreadable = 0;
	for (size_t i = 0; i < snapshot->finding_count; i++)
		unreadable += strcmp(snapshot->findings[i].kind, "unreadable") == 0;
	printf("# HELP railyard_unreadable_processes Those whose counters are left out.\n"
	       "# TYPE railyard_unreadable_processes gauge\n"
	       "railyard_unreadable_processes %zu\n",
	       unreadable);
	for (size_t i = 0; i < RY_COUNT(metrics); i++)
		put_metric(snapshot, &metrics[i], "rail");
	for (size_t i = 0; i < RY_COUNT(metrics); i++)
		put_metric(snapshot, &metrics[i], "peer");
}
