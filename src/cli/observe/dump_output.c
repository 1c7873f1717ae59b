#include "base/numbers.h"
#include "base/system.h"
#include "cli/observe/dump.h"
#include "cli/observe/output.h"
#include "cli/observe/units.h"
#include "cli/table.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <inttypes.h>
#include <time.h>

#define LAST_EVENTS 10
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

static const char *presence_name(const struct ry_account *account)
{
	if (account->presence == RY_PRESENCE_SILENT)
		return "silent";
	return account->presence == RY_PRESENCE_ANSWERING ? "answering" : "gone";
}

static uint64_t first_event_shown(const struct ry_page *page)
{
	return page->event_count - ry_min(page->event_count, LAST_EVENTS);
}

static void add_wait(struct ry_table *table, const struct ry_dump *dump, const struct ry_page *page,
		     const struct ry_wait *wait)
{
	const struct ry_account *account = &page->accounts[wait->peer];
	char peer[RY_PEER_NAME_MAX];
	ry_account_describe(account, peer, sizeof(peer));
	double waited = seconds_waited(dump, page, wait);
	ry_table_cell(table, "%s", say_when(dump, waited, "%H:%M:%S").text);
	ry_table_cell(table, "%s", ry_say_time(waited).text);
	if (wait->behind)
		ry_table_cell(table, "%s +%" PRIu32, ry_wait_request(wait->reason), wait->behind);
	else
		ry_table_cell(table, "%s", ry_wait_request(wait->reason));
	ry_table_cell(table, "%" PRIu32, wait->comm);
	if (ry_wait_has_message(wait->reason)) {
		ry_table_cell(table, "%" PRIu32, wait->size);
		ry_table_cell(table, "%" PRId32, wait->tag);
	} else {
		ry_table_cell(table, "-");
		ry_table_cell(table, "-");
	}
	ry_table_cell(table, "%s", peer);
	ry_table_cell(table, "%s", presence_name(account));
	ry_table_cell(table, "%s", ry_wait_object(wait->reason));
}

static void print_waits(const struct ry_dump *dump, const struct ry_page *page, FILE *out)
{
	static const char *const headings[] = { "SINCE", "WAITED", "REQUEST", "COMM",	    "BYTES",
						"TAG",	 "PEER",   "IT IS",   "WAITING FOR" };
	struct ry_table table = { .alignment = "lrlrrrlll" };
	for (size_t i = 0; i < sizeof(headings) / sizeof(*headings); i++)
		ry_table_cell(&table, "%s", headings[i]);
	for (uint64_t i = 0; i < page->waits.count; i++)
		add_wait(&table, dump, page, &page->waits.list[i]);
	(void)fputc('\n', out);
	(void)ry_table_finish(&table, out);
}

static void print_events(const struct ry_dump *dump, const struct ry_page *page, FILE *out)
{
	struct ry_table table = { .alignment = "rl" };
	ry_table_cell(&table, "AGO");
	ry_table_cell(&table, "LAST EVENTS");
	for (uint64_t i = first_event_shown(page); i < page->event_count; i++) {
		const struct ry_event *event = &page->events[i % RY_PAGE_EVENTS];
		char text[RY_FINDING_MAX];
		ry_event_describe(page, event, text, sizeof(text));
		ry_table_cell(&table, "%s", ry_say_time(seconds_since(dump, event->ended)).text);
		ry_table_cell(&table, "%s", text);
	}
	(void)fputc('\n', out);
	(void)ry_table_finish(&table, out);
}

static void print_staleness(const struct ry_dump *dump, const struct ry_page *page, FILE *out)
{
	(void)fprintf(out, "This is as of %s ago.\n",
		      ry_say_time(seconds_since(dump, page->waits.taken_at)).text);
	if (!dump->source.stopped)
		(void)fputs(
			"The engine no longer runs: a thread is stuck in it, or the process is frozen.\n",
			out);
	uint64_t pending = 0;
	for (uint64_t i = 0; i < page->account_count; i++)
		pending += page->accounts[i].pending;
	if (pending != page->waits.total)
		(void)fprintf(out, "By its last tick the number of requests was %" PRIu64 ".\n",
			      pending);
}

static void print_engine(const struct ry_dump *dump, size_t index, FILE *out)
{
	const struct ry_page *page = dump->source.pages[index];
	(void)fprintf(out, "\nEngine %zu on", index + 1);
	for (unsigned i = 0; i < page->rail_count; i++)
		(void)fprintf(out, "%s %s%s", i ? "," : "", page->rails[i].name,
			      page->rails[i].standby ? " (standby)" : "");
	uint64_t total = page->waits.total;
	if (total)
		(void)fprintf(out, ": %" PRIu64 " %s.\n", total,
			      total == 1 ? "request waits" : "requests wait");
	else
		(void)fputs(": nothing waits.\n", out);
	if (is_stale(dump, page))
		print_staleness(dump, page, out);
	if (page->waits.count)
		print_waits(dump, page, out);
	print_events(dump, page, out);
}

void ry_dump_print(const struct ry_dump *dump, FILE *out)
{
	const struct ry_source *source = &dump->source;
	(void)fprintf(out, "Process %d (%s) on %s%s\n", source->pid, source->command,
		      source->pages[0]->host,
		      source->stopped ? " is stopped, so its peers wait for it." : "");
	for (size_t i = 0; i < source->page_count; i++)
		if (source->pages[i]->open)
			print_engine(dump, i, out);
}

static void put_wait(struct ry_json *json, const struct ry_dump *dump, const struct ry_page *page,
		     const struct ry_wait *wait)
{
	const struct ry_account *account = &page->accounts[wait->peer];
	double waited = seconds_waited(dump, page, wait);
	ry_json_begin_object(json, NULL);
	ry_json_string(json, "request", ry_wait_request(wait->reason));
	ry_json_string(json, "waiting_for", ry_wait_object(wait->reason));
	ry_json_string(json, "since", say_when(dump, waited, "%Y-%m-%dT%H:%M:%S%z").text);
	ry_json_number(json, "waited_seconds", waited);
	ry_json_count(json, "comm", wait->comm);
	if (ry_wait_has_message(wait->reason)) {
		ry_json_count(json, "bytes", wait->size);
		ry_json_integer(json, "tag", wait->tag);
	}
	ry_json_count(json, "behind", wait->behind);
	ry_json_begin_object(json, "peer");
	ry_json_string(json, "host", account->host);
	ry_json_count(json, "pid", account->pid);
	ry_json_string(json, "address", account->address);
	ry_json_string(json, "state", presence_name(account));
	ry_json_end_object(json);
	ry_json_end_object(json);
}

static void put_events(struct ry_json *json, const struct ry_dump *dump, const struct ry_page *page)
{
	ry_json_begin_array(json, "last_events");
	for (uint64_t i = first_event_shown(page); i < page->event_count; i++) {
		const struct ry_event *event = &page->events[i % RY_PAGE_EVENTS];
		char text[RY_FINDING_MAX];
		ry_event_describe(page, event, text, sizeof(text));
		ry_json_begin_object(json, NULL);
		ry_json_number(json, "seconds_ago", seconds_since(dump, event->ended));
		ry_json_string(json, "text", text);
		ry_json_end_object(json);
	}
	ry_json_end_array(json);
}

static void put_engine(struct ry_json *json, const struct ry_dump *dump, const struct ry_page *page)
{
	ry_json_begin_object(json, NULL);
	ry_json_begin_array(json, "rails");
	for (unsigned i = 0; i < page->rail_count; i++)
		ry_json_string(json, NULL, page->rails[i].name);
	ry_json_end_array(json);
	ry_json_bool(json, "stale", is_stale(dump, page));
	ry_json_number(json, "as_of_seconds_ago", seconds_since(dump, page->waits.taken_at));
	ry_json_count(json, "waiting", page->waits.total);
	ry_json_begin_array(json, "waits");
	for (uint64_t i = 0; i < page->waits.count; i++)
		put_wait(json, dump, page, &page->waits.list[i]);
	ry_json_end_array(json);
	put_events(json, dump, page);
	ry_json_end_object(json);
}

void ry_dump_print_json(const struct ry_dump *dump, FILE *out)
{
	const struct ry_source *source = &dump->source;
	struct ry_json json = { .stream = out };
	ry_json_begin_object(&json, NULL);
	ry_json_integer(&json, "pid", source->pid);
	ry_json_string(&json, "command", source->command);
	ry_json_string(&json, "host", source->pages[0]->host);
	ry_json_bool(&json, "stopped", source->stopped);
	ry_json_begin_array(&json, "engines");
	for (size_t i = 0; i < source->page_count; i++)
		if (source->pages[i]->open)
			put_engine(&json, dump, source->pages[i]);
	ry_json_end_array(&json);
	ry_json_end_object(&json);
}
