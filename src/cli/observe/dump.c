/* The waiting requests and last events of a process, as tables and as JSON. */
#include "cli/observe/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/host.h"
#include "base/numbers.h"
#include "base/system.h"
#include "stats/snapshot.h"
#include "stats/trace.h"
#include "stats/waits.h"

#define LAST_EVENTS 10
#define EVENT_TEXT_MAX 400
#define STALE (3 * RY_WAITS_PERIOD)

static double seconds_since(const struct ry_dump *dump, uint64_t time)
{
	return dump->now > time ? (double)(dump->now - time) / RY_SECOND : 0;
}

static bool is_stale(const struct ry_dump *dump, const struct ry_page *page)
{
	return dump->source.stopped || seconds_since(dump, page->now) > (double)STALE / RY_SECOND;
}

static double seconds_waited(const struct ry_dump *dump, const struct ry_page *page,
			     const struct ry_wait *wait)
{
	return (double)wait->age / RY_SECOND + seconds_since(dump, page->waits.taken_at);
}

static struct ry_words say_when(const struct ry_dump *dump, double seconds_ago, const char *format)
{
	struct ry_words words = { "-" };
	time_t then = (time_t)(dump->unix_now - seconds_ago);
	struct tm local;
	if (localtime_r(&then, &local))
		(void)strftime(words.text, sizeof(words.text), format, &local);
	return words;
}

static const char *presence_name(const struct ry_peer_counters *counters)
{
	if (!*counters->host && !*counters->address)
		return "unknown";
	if (counters->presence == RY_PRESENCE_SILENT)
		return "silent";
	return counters->presence == RY_PRESENCE_ANSWERING ? "answering" : "gone";
}

static uint64_t first_event_shown(const struct ry_page *page)
{
	return page->event_count - ry_min(page->event_count, LAST_EVENTS);
}

static void add_wait(struct ry_cli_table *table, const struct ry_dump *dump,
		     const struct ry_page *page, const struct ry_wait *wait)
{
	const struct ry_peer_counters *counters = &page->peers[wait->peer];
	char peer[RY_PEER_NAME_MAX];
	ry_peer_counters_describe(counters, peer, sizeof(peer));
	double waited = seconds_waited(dump, page, wait);
	struct ry_wait_words words = ry_wait_words(wait->reason);
	RY_TABLE_CELLS(table, say_when(dump, waited, "%H:%M:%S").text, ry_say_time(waited).text,
		       wait->behind ? ry_say("%s +%u", words.request, wait->behind).text
				    : words.request,
		       ry_say("%u", wait->comm).text,
		       words.has_message ? ry_say("%u", wait->size).text : "-",
		       words.has_message ? ry_say("%d", wait->tag).text : "-", peer,
		       presence_name(counters), words.object);
}

static void print_waits(const struct ry_dump *dump, const struct ry_page *page)
{
	struct ry_cli_table table = { .alignment = "lrlrrrlll" };
	RY_TABLE_CELLS(&table, "SINCE", "WAITED", "REQUEST", "COMM", "BYTES", "TAG", "PEER",
		       "IT IS", "WAITING FOR");
	for (uint64_t i = 0; i < page->waits.count; i++)
		add_wait(&table, dump, page, &page->waits.list[i]);
	putchar('\n');
	ry_table_finish(&table, stdout);
}

static void print_events(const struct ry_dump *dump, const struct ry_page *page)
{
	struct ry_cli_table table = { .alignment = "rl" };
	RY_TABLE_CELLS(&table, "AGO", "LAST EVENTS");
	for (uint64_t i = first_event_shown(page); i < page->event_count; i++) {
		const struct ry_event *event = &page->events[i % RY_PAGE_EVENTS];
		char text[EVENT_TEXT_MAX];
		ry_event_describe(page, event, text, sizeof(text));
		RY_TABLE_CELLS(&table, ry_say_time(seconds_since(dump, event->ended)).text, text);
	}
	putchar('\n');
	ry_table_finish(&table, stdout);
}

static void print_staleness(const struct ry_dump *dump, const struct ry_page *page)
{
	printf("This is as of %s ago.\n",
	       ry_say_time(seconds_since(dump, page->waits.taken_at)).text);
	if (!dump->source.stopped)
		printf("The engine no longer runs: a thread is stuck in it, or the process is frozen.\n");
	uint64_t pending = 0;
	for (uint64_t i = 0; i < page->peer_count; i++)
		pending += page->peers[i].pending;
	if (pending != page->waits.total)
		printf("By its last tick the number of requests was %" PRIu64 ".\n", pending);
}

static void print_engine(const struct ry_dump *dump, size_t index)
{
	const struct ry_page *page = dump->source.pages[index];
	printf("\nEngine %zu on", index + 1);
	for (unsigned i = 0; i < page->rail_count; i++)
		printf("%s %s%s", i ? "," : "", page->rails[i].name,
		       page->rails[i].standby ? " (standby)" : "");
	uint64_t total = page->waits.total;
	if (total)
		printf(": %" PRIu64 " %s.\n", total,
		       total == 1 ? "request waits" : "requests wait");
	else
		printf(": nothing waits.\n");
	if (is_stale(dump, page))
		print_staleness(dump, page);
	if (page->waits.count)
		print_waits(dump, page);
	print_events(dump, page);
}

void ry_dump_print(const struct ry_dump *dump)
{
	const struct ry_source *source = &dump->source;
	printf("Process %d (%s)%s%s\n", source->pid, source->command,
	       ry_say_place(&source->pages[0]->launch, source->pages[0]->host).text,
	       source->stopped ? " is stopped, so its peers wait for it." : "");
	for (size_t i = 0; i < source->page_count; i++)
		if (source->pages[i]->open)
			print_engine(dump, i);
}

static json_t *wait_json(const struct ry_dump *dump, const struct ry_page *page,
			 const struct ry_wait *wait)
{
	const struct ry_peer_counters *counters = &page->peers[wait->peer];
	double waited = seconds_waited(dump, page, wait);
	struct ry_wait_words words = ry_wait_words(wait->reason);
	json_t *peer = RY_JSON_OBJECT({ "host", ry_json_text(counters->host) },
				      { "pid", json_integer(counters->pid) },
				      { "rank", ry_json_rank(&counters->launch) },
				      { "address", ry_json_text(counters->address) },
				      { "state", ry_json_text(presence_name(counters)) });
	return RY_JSON_OBJECT(
		{ "request", ry_json_text(words.request) },
		{ "waiting_for", ry_json_text(words.object) },
		{ "since", ry_json_text(say_when(dump, waited, "%Y-%m-%dT%H:%M:%S%z").text) },
		{ "waited_seconds", ry_json_number(waited) }, { "comm", json_integer(wait->comm) },
		{ "bytes", words.has_message ? json_integer(wait->size) : NULL },
		{ "tag", words.has_message ? json_integer(wait->tag) : NULL },
		{ "behind", json_integer(wait->behind) }, { "peer", peer });
}

static json_t *event_json(const struct ry_dump *dump, const struct ry_page *page, uint64_t index)
{
	const struct ry_event *event = &page->events[index % RY_PAGE_EVENTS];
	char text[EVENT_TEXT_MAX];
	ry_event_describe(page, event, text, sizeof(text));
	return RY_JSON_OBJECT({ "seconds_ago", ry_json_number(seconds_since(dump, event->ended)) },
			      { "text", ry_json_text(text) });
}

static json_t *engine_json(const struct ry_dump *dump, const struct ry_page *page)
{
	json_t *rails = json_array(), *waits = json_array(), *events = json_array();
	for (unsigned i = 0; i < page->rail_count; i++)
		json_array_append_new(rails, ry_json_text(page->rails[i].name));
	for (uint64_t i = 0; i < page->waits.count; i++)
		json_array_append_new(waits, wait_json(dump, page, &page->waits.list[i]));
	for (uint64_t i = first_event_shown(page); i < page->event_count; i++)
		json_array_append_new(events, event_json(dump, page, i));
	return RY_JSON_OBJECT(
		{ "rails", rails }, { "stale", json_boolean(is_stale(dump, page)) },
		{ "as_of_seconds_ago", ry_json_number(seconds_since(dump, page->waits.taken_at)) },
		{ "waiting", ry_json_count(page->waits.total) }, { "waits", waits },
		{ "last_events", events });
}

/* Free the result. */
static char *records_of(const struct ry_dump *dumps, size_t count, const char *begin,
			const char *end)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	bool failed = !out || fputs(begin, out) < 0;
	for (size_t i = 0; i < count && !failed; i++) {
		const struct ry_source *source = &dumps[i].source;
		struct ry_snapshot_of process = { (const struct ry_page *const *)source->pages,
						  source->page_count, dumps[i].now, "dump",
						  source->stopped };
		failed = fputs(i ? ",\n" : "\n", out) < 0 || ry_snapshot_write(out, &process);
	}
	/* It may be the host of a rank that never started. */
	if (!failed && !count) {
		struct ry_host host;
		ry_host_read(&host);
		(void)fputs("\n" RY_RECORD_BEGIN "0,\"processes\":0,\"host\":", out);
		ry_put_json_string(out, host.name);
		(void)fputc('}', out);
	}
	if (failed || fputs(end, out) < 0 || fclose(out))
		RY_DIE("out of memory");
	return text;
}

/* mpirun passes on whatever it has read, even half a line. So it gets time to read each. */
void ry_dumps_print_records(const struct ry_dump *dumps, size_t count)
{
	struct stat output;
	bool is_file = !fstat(STDOUT_FILENO, &output) && S_ISREG(output.st_mode);
	char *text = records_of(dumps, count, RY_SNAPSHOT_BEGIN, "\n" RY_SNAPSHOT_END);
	for (char *rest = text; rest;) {
		puts(strsep(&rest, "\n"));
		if (!is_file && !fflush(stdout))
			ry_sleep(RY_MS);
	}
	free(text);
}

void ry_dump_print_json(const struct ry_dump *dump)
{
	const struct ry_source *source = &dump->source;
	json_t *engines = json_array();
	for (size_t i = 0; i < source->page_count; i++)
		if (source->pages[i]->open)
			json_array_append_new(engines, engine_json(dump, source->pages[i]));
	const struct ry_launch *launch = &source->pages[0]->launch;
	char *records = records_of(dump, 1, "[", "]");
	RY_JSON_PRINT(
		{ "pid", json_integer(source->pid) }, { "command", ry_json_text(source->command) },
		{ "host", ry_json_text(source->pages[0]->host) }, { "rank", ry_json_rank(launch) },
		{ "job", ry_json_text_or_null(launch->job) },
		{ "stopped", json_boolean(source->stopped) }, { "engines", engines },
		{ "records", json_loads(records, 0, NULL) });
	free(records);
}
