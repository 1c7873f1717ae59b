/* `railyard bench`: one run, from the command line to the report. */
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/bench/driver.h"
#include "cli/bench/listener.h"
#include "cli/bench/report.h"
#include "cli/commands.h"

static int hold_contest(struct ry_contest *contest)
{
	const struct ry_bench_options *options = contest->options;
	uint64_t session = ry_random();
	for (size_t number = options->skips_baseline; number <= options->plugin_count; number++)
		if (ry_pair_start(&contest->contenders[contest->count++], options, number, session))
			return -1;
	for (size_t i = 0; i < contest->count; i++)
		if (ry_pair_prepare(&contest->contenders[i], &options->workload))
			return -1;
	if (ry_contest_measure(contest))
		return -1;

	static const struct ry_frame order = { .kind = RY_FRAME_CLOSE };
	struct ry_frame answers[RY_ROLES];
	for (size_t i = 0; i < contest->count; i++)
		if (ry_pair_ask_both(&contest->contenders[i], &order, RY_FRAME_DONE, answers))
			return -1;
	return 0;
}

static int dismiss(struct ry_contest *contest, uint64_t grace)
{
	for (size_t i = 0; i < contest->count; i++)
		ry_pair_hang_up(&contest->contenders[i]);
	uint64_t deadline = ry_now() + grace;
	int error = 0;
	for (size_t i = 0; i < contest->count; i++)
		error |= ry_pair_reap(&contest->contenders[i], deadline);
	return error;
}

static int coordinate(const struct ry_bench_options *options)
{
	struct ry_contest contest = { .options = options };
	if (hold_contest(&contest)) {
		dismiss(&contest, RY_DRIVER_GRACE);
		return -1;
	}
	if (dismiss(&contest, RY_DRIVER_GRACE + options->workload.timeout)) {
		RY_WARN("a plugin's process failed as it ended");
		return -1;
	}
	if (options->json)
		ry_contest_print_json(&contest);
	else
		ry_contest_print(&contest);
	return 0;
}

static void default_to_loopback(void)
{
	const char *chosen = getenv("NCCL_SOCKET_IFNAME");
	if (!chosen || ry_is_word(chosen, ""))
		setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
}

int ry_bench_main(int argc, char **argv)
{
	struct ry_bench_options options;
	if (ry_bench_parse(argc, argv, &options))
		return RY_EXIT_USAGE;
	if (options.mode == RY_BENCH_HELP) {
		(void)fputs(ry_bench_help, stdout);
		return EXIT_SUCCESS;
	}
	char own_library[PATH_MAX];
	if (!options.plugin_count) {
		if (!ry_net_find_own_library(own_library)) {
			RY_WARN("cannot find libnccl-net-railyard.so near this program or in " RY_LIBDIR
				"; name it with --plugin");
			return EXIT_FAILURE;
		}
		options.plugins[options.plugin_count++] = own_library;
	}
	if (options.mode == RY_BENCH_LISTEN)
		return ry_bench_listen(&options) ? EXIT_FAILURE : EXIT_SUCCESS;
	if (options.mode == RY_BENCH_ONE_HOST)
		default_to_loopback();
	return coordinate(&options) ? EXIT_FAILURE : EXIT_SUCCESS;
}
