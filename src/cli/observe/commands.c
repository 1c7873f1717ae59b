/* The command lines of stats, dump and top. */
#include "cli/commands.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cli/observe/output.h"
#include "stats/trace.h"
#include "stats/waits.h"

#define LONGEST_DUMP_WAIT (4 * RY_WAITS_PERIOD)
#define STATS_LISTS_THEM "'railyard stats' lists those that run Railyard."

static const char stats_help[] =
	"Usage: railyard stats [OPTION]... [PID]...\n"
	"\n"
	"Prints the counters of every Railyard process on this host, or of those named, by rail\n"
	"and by peer. It points out rails that are slow or down, and peers that are slow or silent.\n"
	"\n"
	"  --interval TIME  measure the present rates over this long (default 500ms)\n"
	"  --job NAME       only the processes of this job\n"
	"  --json           print JSON instead of tables\n"
	"  --listen [ADDRESS]\n"
	"                   serve Prometheus at /metrics, without the series of each peer\n"
	"                   (default 127.0.0.1:7247; 0.0.0.0 lets other hosts in)\n"
	"  --prometheus     print Prometheus's text format, at once\n"
	"\n"
	"Example: railyard stats --json | jq .findings\n";

static const char dump_help[] =
	"Usage: railyard dump [OPTION]... [PID]...\n"
	"\n"
	"Says which requests wait, on which peer, for what and since when, and lists the last events,\n"
	"of every Railyard process on this host or of those named. A process is only read, so it may\n"
	"be running, hung or stopped.\n"
	"\n"
	"  --job NAME    only the processes of this job\n"
	"  --json        print a snapshot for 'railyard diagnose' instead of tables\n"
	"  --trace FILE  also write all recorded events of one process, for ui.perfetto.dev\n"
	"\n"
	"Example: railyard dump 4242 --trace hang.json\n";

static const char top_help[] =
	"Usage: railyard top [OPTION]... [PID]...\n"
	"\n"
	"Shows the rails and the slowest peers of every Railyard process on this host, or of those\n"
	"named, as they change. The arrow and page keys scroll, and q quits.\n"
	"\n"
	"  --interval TIME  time between updates (default 1s)\n"
	"  --job NAME       only the processes of this job\n";

static struct ry_pid_list selection;

static void add_pid(const char *text)
{
	uint64_t pid;
	if (ry_parse_count(text, &pid) || !pid || pid > INT_MAX)
		RY_REFUSE("'%.64s' is not a process id; " STATS_LISTS_THEM, text);
	for (size_t i = 0; i < selection.count; i++)
		if (selection.pids[i] == (pid_t)pid)
			return;
	*RY_APPEND(selection.pids, selection.count) = (pid_t)pid;
}

/* An argument may be a list, as pgrep prints one and as ps -p takes one. */
static void read_pids(const struct ry_option *option, const char *text)
{
	(void)option;
	static const char separators[] = ", \t\r\n";
	text += strspn(text, separators);
	do {
		size_t length = strcspn(text, separators);
		add_pid(ry_say("%.*s", (int)length, text).text);
		text += length + strspn(text + length, separators);
	} while (*text);
}

/* A process that was asked for by name and cannot be shown is an error. */
static int complain_of_unreadable(const struct ry_snapshot *snapshot)
{
	int status = EXIT_SUCCESS;
	for (size_t i = 0; i < snapshot->finding_count; i++) {
		if (strcmp(snapshot->findings[i].kind, "unreadable") == 0) {
			RY_WARN("%s", snapshot->findings[i].words.text);
			status = EXIT_FAILURE;
		}
	}
	return status;
}

static void read_address(const struct ry_option *option, const char *text)
{
	*(const char **)option->target = text;
}

int ry_stats_main(int argc, char **argv)
{
	uint64_t interval = 500 * RY_MS;
	bool json = false, prometheus = false;
	const char *address = NULL;
	const struct ry_option options[] = {
		{ "interval", &interval, .read = ry_option_time },
		{ "json", .target = &json },
		{ "job", &selection.job, .read = ry_option_text },
		{ "listen", &address, read_address, .value_is_optional = true },
		{ "prometheus", .target = &prometheus },
		{ "", .read = read_pids },
		{ 0 },
	};
	ry_read_options("stats", argc, argv, options, stats_help);
	if (json && prometheus)
		RY_REFUSE("stats takes --json or --prometheus, not both");
	if (json && address)
		RY_REFUSE("stats takes --json or --listen, not both");
	if (address) {
		ry_serve_prometheus(address, &selection);
		return EXIT_SUCCESS;
	}
	struct ry_snapshot snapshot = { 0 };
	ry_snapshot_renew(&snapshot, &selection);
	if (snapshot.job_count && !prometheus) {
		ry_sleep(interval);
		ry_snapshot_renew(&snapshot, &selection);
	}
	if (prometheus)
		ry_print_prometheus(&snapshot);
	else if (json)
		ry_print_json(&snapshot);
	else if (snapshot.job_count || !selection.count)
		ry_print_tables(&snapshot);
	int status = selection.count ? complain_of_unreadable(&snapshot) : EXIT_SUCCESS;
	ry_snapshot_free(&snapshot);
	return status;
}

struct dumps {
	struct ry_dump *list;
	size_t count;
};

static void add_dump(void *context, struct ry_source *source)
{
	struct dumps *dumps = context;
	*RY_APPEND(dumps->list, dumps->count) = (struct ry_dump){ .source = *source };
}

static bool is_as_of(const struct ry_source *source, uint64_t time)
{
	for (size_t i = 0; i < source->page_count; i++)
		if (source->pages[i]->open && source->pages[i]->waits.taken_at < time)
			return false;
	return true;
}

/* Each engine renews its list by itself, unless the process is stopped or the engine is stuck.
 * Returns whether the dump is final. */
static bool renew_dump(struct ry_dump *dump, uint64_t began)
{
	pid_t pid = dump->source.pid;
	if (dump->now)
		return true;
	ry_source_free(&dump->source);
	ry_source_read(pid, &dump->source);
	uint64_t now = ry_now();
	if (!dump->source.stopped && !is_as_of(&dump->source, began) &&
	    now - began <= LONGEST_DUMP_WAIT)
		return false;
	struct timespec time;
	clock_gettime(CLOCK_REALTIME, &time);
	dump->unix_now = (double)time.tv_sec + (double)time.tv_nsec / RY_SECOND;
	dump->now = now;
	return true;
}

/* Leaves out, with a warning, those that cannot be read. Returns whether there were none. */
static bool take_dumps(struct dumps *dumps)
{
	uint64_t began = ry_now();
	ry_sources_read(&selection, add_dump, dumps);
	for (size_t left = dumps->count; left;) {
		ry_sleep(RY_WAITS_PERIOD / 2);
		left = 0;
		for (size_t i = 0; i < dumps->count; i++)
			left += !renew_dump(&dumps->list[i], began);
	}
	size_t found = dumps->count;
	dumps->count = 0;
	for (size_t i = 0; i < found; i++) {
		if (dumps->list[i].source.error)
			RY_WARN("%s", ry_say_read_error(&dumps->list[i].source).text);
		else
			dumps->list[dumps->count++] = dumps->list[i];
	}
	return dumps->count == found;
}

static bool write_trace(const struct ry_source *source, const char *path)
{
	FILE *out = fopen(path, "we");
	if (out)
		ry_trace_write(out, (const struct ry_page *const *)source->pages,
			       source->page_count);
	if (out && !(ferror(out) | fclose(out)))
		return true;
	RY_WARN("cannot write the trace to %s: %m", path);
	return false;
}

int ry_dump_main(int argc, char **argv)
{
	const char *trace = NULL;
	bool json = false;
	const struct ry_option options[] = {
		{ "trace", &trace, .read = ry_option_text },
		{ "job", &selection.job, .read = ry_option_text },
		{ "json", .target = &json },
		{ "", .read = read_pids },
		{ 0 },
	};
	ry_read_options("dump", argc, argv, options, dump_help);
	if (trace && selection.count != 1)
		RY_REFUSE("dump --trace takes one process id; " STATS_LISTS_THEM);
	struct dumps dumps = { 0 };
	bool failed = !take_dumps(&dumps) && selection.count;
	/* First, since a reader such as head may end us while we print. */
	failed |= trace && dumps.count && !write_trace(&dumps.list->source, trace);
	if (json && selection.count == 1 && dumps.count)
		ry_dump_print_json(dumps.list);
	else if (json)
		ry_dumps_print_records(dumps.list, dumps.count);
	else if (!dumps.count && !failed)
		puts(RY_NO_JOBS);
	for (size_t i = 0; i < dumps.count; i++) {
		if (!json) {
			(void)fputs(i ? "\n" : "", stdout);
			ry_dump_print(&dumps.list[i]);
		}
		ry_source_free(&dumps.list[i].source);
	}
	free(dumps.list);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int ry_top_main(int argc, char **argv)
{
	uint64_t interval = RY_SECOND;
	const struct ry_option options[] = {
		{ "interval", &interval, .read = ry_option_time },
		{ "job", &selection.job, .read = ry_option_text },
		{ "", .read = read_pids },
		{ 0 },
	};
	ry_read_options("top", argc, argv, options, top_help);
	ry_top_run(&selection, interval);
	return EXIT_SUCCESS;
}
