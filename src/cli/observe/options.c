#include "cli/observe/options.h"

#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"
#include "cli/arguments.h"
#include "cli/commands.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_INTERVAL (3600 * RY_SECOND)

static bool add_pid(struct ry_selection *selection, const char *text)
{
	uint64_t pid;
	if (ry_parse_count(text, &pid) || !pid || pid > INT_MAX) {
		RY_WARN("'%.64s' is not a process id; 'railyard stats' lists those that run Railyard.",
			text);
		return false;
	}
	for (size_t i = 0; i < selection->count; i++)
		if (selection->pids[i] == (pid_t)pid)
			return true;
	selection->pids = ry_resize(selection->pids, selection->count + 1, sizeof(pid_t));
	selection->pids[selection->count++] = (pid_t)pid;
	return true;
}

/* An argument may be a list, as pgrep prints one and as ps -p takes one. */
static bool add_pids(struct ry_selection *selection, char *list)
{
	static const char separators[] = ", \t\r\n";
	if (!list[strspn(list, separators)])
		return add_pid(selection, list);
	for (const char *text; (text = strsep(&list, separators));)
		if (*text && !add_pid(selection, text))
			return false;
	return true;
}

static bool take_option(struct ry_observe_options *options, int option, char **argv,
			const struct option *known)
{
	switch (option) {
	case RY_OBSERVE_INTERVAL:
		return ry_read_time("interval", optarg, LONGEST_INTERVAL, &options->interval);
	case RY_OBSERVE_JSON:
		options->json = true;
		return true;
	case RY_OBSERVE_PROMETHEUS:
		options->prometheus = true;
		return true;
	case RY_OBSERVE_TRACE:
		options->trace = optarg;
		return true;
	case ':':
		RY_WARN("%s needs a value", argv[optind - 1]);
		return false;
	default:
		if (optopt > 0 && optopt < RY_OBSERVE_INTERVAL)
			return ry_reject_argument(argv[0], (char[]){ '-', (char)optopt, '\0' },
						  known);
		return ry_reject_argument(argv[0], argv[optind - 1], known);
	}
}

int ry_observe_main(int argc, char **argv, const struct option *known, const char *usage,
		    int (*run)(const struct ry_observe_options *options))
{
	struct ry_observe_options options = { 0 };
	bool valid = true;
	for (int option; valid && (option = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
		if (option == RY_OBSERVE_HELP) {
			(void)fputs(usage, stdout);
			return EXIT_SUCCESS;
		}
		valid = take_option(&options, option, argv, known);
	}
	for (int i = optind; valid && i < argc; i++)
		valid = add_pids(&options.selection, argv[i]);
	int status = valid ? run(&options) : RY_EXIT_USAGE;
	free(options.selection.pids);
	return status;
}
