/* The railyard program: finds the command and runs it. */
#include "config.h"

#include <string.h>

#include "base/own_files.h"
#include "base/spelling.h"
#include "cli/commands.h"
#include "cli/net_plugin.h"

struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
};

static int help_main(int argc, char **argv);

static const struct command commands[] = {
	{ "env", ry_env_main, "Print the shell commands that turn Railyard on" },
	{ "doctor", ry_doctor_main, "Check this host, or the rails between two" },
	{ "diagnose", ry_diagnose_main, "Name what makes a whole job slow or hung" },
	{ "topo", ry_topo_main, "Show which NICs serve which GPUs" },
	{ "top", ry_top_main, "Watch the rails and peers of this host's jobs" },
	{ "stats", ry_stats_main, "Print their counters once" },
	{ "dump", ry_dump_main, "Ask processes what they are waiting for" },
	{ "bench", ry_bench_main, "Measure NCCL net plugins, with the data checked" },
	{ "bench nccl", ry_bench_nccl_main, "Compare networks under real NCCL on a GPU" },
	{ "settings", ry_settings_main, "Show and check the RAILYARD_* variables" },
	{ "help", help_main, "Show this list, or the options of one command" },
	{ 0 },
};

static void print_usage(FILE *out)
{
	(void)fputs("Usage: railyard COMMAND [OPTION]...\n"
		    "  or:  railyard --version\n\n"
		    "Tools for Railyard, an NCCL network plugin on libfabric.\n\n"
		    "Commands:\n",
		    out);
	for (const struct command *command = commands; command->name; command++)
		(void)fprintf(out, "  %-11s %s\n", command->name, command->summary);
}

static bool asks_for_help(const char *argument)
{
	return ry_is_word(argument, "help") || ry_is_word(argument, "--help") ||
	       ry_is_word(argument, "-h");
}

static int run_command(int argc, char **argv)
{
	struct ry_spelling spelling = { .typed = argv[0] };
	const struct command *command = commands;
	for (; command->name && strcmp(argv[0], command->name) != 0; command++)
		ry_spelling_offer(&spelling, command->name);
	ry_spelling_offer(&spelling, "--version");
	if (!command->name)
		RY_REFUSE(
			"unknown command '%.64s'; did you mean '%s'? 'railyard help' lists them all.",
			argv[0], spelling.nearest);
	/* The doctor loads the files itself, to report what is logged. */
	if (command->run != ry_doctor_main && command->run != help_main &&
	    !asks_for_help(argv[argc - 1]))
		ry_load_nccl_conf();
	if (command->run == ry_bench_main && argc > 1 && strcmp(argv[1], "nccl") == 0)
		return ry_bench_nccl_main(argc - 1, argv + 1);
	return command->run(argc, argv);
}

/* "help bench nccl" is "bench nccl --help". */
static int help_main(int argc, char **argv)
{
	if (argc == 1 || asks_for_help(argv[1])) {
		print_usage(stdout);
		return 0;
	}
	static char help_option[] = "--help";
	for (int i = 1; i < argc; i++)
		argv[i - 1] = argv[i];
	argv[argc - 1] = help_option;
	return run_command(argc, argv);
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		print_usage(stderr);
		return 2;
	}
	if (strcmp(argv[1], "--version") == 0)
		ry_exit(puts("railyard " PACKAGE_VERSION) < 0);
	ry_own_files_locate(ry_net_own_library());
	ry_exit((asks_for_help(argv[1]) ? help_main : run_command)(argc - 1, argv + 1));
}
