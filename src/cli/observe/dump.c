#include "cli/observe/dump.h"

#include "base/log.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/observe/options.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <stdlib.h>
#include <time.h>

#define PATIENCE (4 * RY_WAITS_PERIOD)

static const char usage[] =
	"Usage: railyard dump [OPTION]... PID\n"
	"\n"
	"Says which requests of a process wait, on which peer, for what and since when, and lists\n"
	"its last events. The process is only read, so it may be running, hung or stopped.\n"
	"\n"
	"  --trace FILE  also write all its recorded events, for ui.perfetto.dev\n"
	"  --json        print JSON instead of tables\n"
	"\n"
	"Example: railyard dump 4242 --trace hang.json\n";

static bool is_as_of(const struct ry_source *source, uint64_t time)
{
	for (size_t i = 0; i < source->page_count; i++)
		if (source->pages[i]->open && source->pages[i]->waits.taken_at < time)
			return false;
	return true;
}

/* Each engine renews its list by itself, unless the process is stopped or the engine is stuck. */
static void take(pid_t pid, struct ry_dump *dump)
{
	uint64_t began = ry_now();
	for (;;) {
		ry_source_read(pid, &dump->source);
		dump->now = ry_now();
		if (dump->source.stopped || is_as_of(&dump->source, began) ||
		    dump->now - began > PATIENCE)
			break;
		ry_source_free(&dump->source);
		ry_sleep(RY_WAITS_PERIOD / 5);
	}
	struct timespec time;
	clock_gettime(CLOCK_REALTIME, &time);
	dump->unix_now = (double)time.tv_sec + (double)time.tv_nsec / RY_SECOND;
}

static bool write_trace(const struct ry_source *source, const char *path)
{
	FILE *out = fopen(path, "we");
	bool written = false;
	if (out) {
		ry_trace_write(out, (const struct ry_page *const *)source->pages,
			       source->page_count);
		written = !ferror(out);
		written &= fclose(out) == 0;
	}
	if (!written)
		RY_WARN("cannot write the trace to %s: %m", path);
	return written;
}

static int run(const struct ry_observe_options *options)
{
	if (options->selection.count != 1) {
		RY_WARN("dump takes one process id; 'railyard stats' lists those that run Railyard.");
		return RY_EXIT_USAGE;
	}
	struct ry_dump dump;
	take(options->selection.pids[0], &dump);
	if (dump.source.obstacle) {
		char cause[RY_FINDING_MAX];
		ry_obstacle_explain(dump.source.obstacle, dump.source.pid, cause, sizeof(cause));
		RY_WARN("%s", cause);
		return EXIT_FAILURE;
	}
	/* First, since a reader such as head may end us while we print. */
	bool failed = options->trace && !write_trace(&dump.source, options->trace);
	if (options->json)
		ry_dump_print_json(&dump, stdout);
	else
		ry_dump_print(&dump, stdout);
	ry_source_free(&dump.source);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int ry_dump_main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "trace", required_argument, NULL, RY_OBSERVE_TRACE },
		{ "json", no_argument, NULL, RY_OBSERVE_JSON },
		{ "help", no_argument, NULL, RY_OBSERVE_HELP },
		{ 0 },
	};
	return ry_observe_main(argc, argv, known, usage, run);
}
