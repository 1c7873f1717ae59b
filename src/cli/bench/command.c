/* `railyard bench`: its command line. */
#include <stdlib.h>

#include "base/numbers.h"
#include "base/parse.h"
#include "cli/bench/bench.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "nccl/preflight.h"

#define DEFAULT_PORT 7245
#define DEFAULT_SIZES "8,1K,8K,64K,512K,4M"
#define DEFAULT_MIN 8
#define DEFAULT_MAX (4 * RY_MIB)
#define UNSET UINT64_MAX

static const char help[] =
	"Usage: railyard bench [OPTION]...\n"
	"  or:  railyard bench --listen [ADDRESS]\n"
	"  or:  railyard bench --connect HOST [OPTION]...\n"
	"  or:  railyard bench nccl --help\n\n"
	"Measures the latency, bandwidth and message rate of NCCL net plugins beside plain TCP,\n"
	"and checks the data. It runs two processes on this host; or, between two hosts, give\n"
	"--listen on one and --connect on the other.\n\n"
	"  --plugin PATH     a plugin's path or name; repeat it to compare (default: Railyard)\n"
	"  --no-baseline     leave out plain TCP\n"
	"  --device LIST     devices by number or name; several are fused into one\n"
	"                    (default: the first; over Ethernet, all interfaces)\n"
	"  --abi N           the ABI version, 6 to 12 (default: the plugin's highest)\n"
	"  --sizes LIST      message sizes (default " DEFAULT_SIZES ")\n"
	"  --min SIZE        or sizes that double from this one (default 8)\n"
	"  --max SIZE        up to this one (default 4M)\n"
	"  --only WHAT       measure only latency, or only bandwidth\n"
	"  --comms N         comms that stream at once (default 1)\n"
	"  --depth N         messages in flight on each (default 8)\n"
	"  --idle-comms N    more comms, connected but silent (default 0)\n"
	"  --runs N          runs, of which the median counts (default 5)\n"
	"  --duration TIME   length of one run (default 60ms)\n"
	"  --progress TIME   print a stream's rate this often, on standard error\n"
	"  --timeout TIME    give up after this long without progress (default 30s)\n"
	"  --port N          for --listen and --connect, which also take HOST:PORT (default 7245)\n"
	"  --json            print JSON instead of tables\n\n"
	"Each host names its own plugins; the connecting side decides what is measured.\n";

static bool read_plugin(const struct ry_option *option, const char *name)
{
	struct ry_bench_options *options = option->target;
	if (ry_is_word(name, ""))
		return RY_REFUSE("--plugin takes the path or name of a library, and got none");
	if (options->plugin_count == RY_BENCH_MAX_PLUGINS)
		return RY_REFUSE("--plugin may be given at most %d times", RY_BENCH_MAX_PLUGINS);
	options->plugins[options->plugin_count++] = name;
	return true;
}

static bool read_devices(const struct ry_option *option, const char *list)
{
	(void)snprintf(option->target, RY_BENCH_DEVICES_BYTES, "%s", list);
	return ry_is_device_list(list) ||
	       RY_REFUSE(
		       "--device takes 1 to %d numbers or names, such as 0 or eth0,eth1, not '%s'",
		       RY_BENCH_MAX_FUSED, list);
}

static bool read_abi(const struct ry_option *option, const char *text)
{
	return ry_read_count(option->name, text + (*text == 'v' || *text == 'V'), RY_NET_ABI_OLDEST,
			     RY_NET_ABI_NEWEST, option->target);
}

static bool read_only(const struct ry_option *option, const char *text)
{
	bool *skips = option->target;
	skips[RY_STREAM] = ry_is_word(text, "latency");
	skips[RY_PING_PONG] = ry_is_word(text, "bandwidth") || ry_is_word(text, "rate");
	return skips[RY_STREAM] || skips[RY_PING_PONG] ||
	       RY_REFUSE("--only takes latency or bandwidth, not '%s'", text);
}

static bool finish_sizes(struct ry_size_list *sizes, uint64_t min, uint64_t max)
{
	if (min == UNSET && max == UNSET)
		return sizes->count ||
		       ry_option_sizes(&(struct ry_option){ "sizes", sizes, .most = UNSET },
				       DEFAULT_SIZES);
	if (sizes->count)
		return RY_REFUSE("give either --sizes, or --min and --max");
	if (min == UNSET)
		min = ry_min(max, DEFAULT_MIN);
	if (max == UNSET)
		max = ry_max(min, DEFAULT_MAX);
	if (min > max)
		return RY_REFUSE("--min is larger than --max");
	for (uint64_t bytes = min; bytes < max; bytes = bytes ? 2 * bytes : 1)
		sizes->bytes[sizes->count++] = bytes;
	sizes->bytes[sizes->count++] = max;
	return true;
}

static int read_options(struct ry_bench_options *options, int argc, char **argv)
{
	struct ry_workload *workload = &options->workload;
	uint64_t min = UNSET, max = UNSET;
	const struct ry_option table[] = {
		RY_REMOTE_OPTIONS(&options->remote),
		{ "plugin", options, .read = read_plugin },
		{ "no-baseline", .target = &options->skips_baseline },
		{ "device", workload->devices, .read = read_devices },
		{ "abi", &workload->abi, .read = read_abi },
		{ "sizes", &options->sizes, ry_option_sizes, .most = RY_BENCH_MAX_BYTES },
		{ "min", &min, ry_option_size, .most = RY_BENCH_MAX_BYTES },
		{ "max", &max, ry_option_size, .most = RY_BENCH_MAX_BYTES },
		{ "only", options->skips, .read = read_only },
		{ "comms", &workload->comms, ry_option_count, 1, .most = RY_BENCH_MAX_COMMS },
		{ "depth", &workload->depth, ry_option_count, 1, .most = RY_BENCH_MAX_DEPTH },
		{ "idle-comms", &workload->idle_comms, ry_option_count,
		  .most = RY_BENCH_MAX_IDLE_COMMS },
		{ "runs", &options->runs, ry_option_count, 1, .most = RY_BENCH_MAX_RUNS },
		{ "duration", &options->duration, ry_option_time, .most = RY_BENCH_MAX_TIME },
		{ "progress", &options->progress_interval, ry_option_time,
		  .most = RY_BENCH_MAX_TIME },
		{ "json", .target = &options->json },
		{ 0 },
	};
	int status = ry_read_options("bench", argc, argv, table, help);
	if (status != RY_OPTIONS_READ)
		return status;
	if (!finish_sizes(&options->sizes, min, max) ||
	    !ry_remote_finish(&options->remote, DEFAULT_PORT))
		return RY_EXIT_USAGE;
	workload->timeout = options->remote.timeout;
	for (size_t i = 0; i < options->sizes.count; i++)
		workload->largest_message =
			ry_max(workload->largest_message, options->sizes.bytes[i]);
	return RY_OPTIONS_READ;
}

int ry_bench_main(int argc, char **argv)
{
	struct ry_bench_options options = {
		.remote.timeout = 30 * RY_SECOND,
		.workload = { .comms = 1, .depth = 8 },
		.runs = 5,
		.duration = 60 * RY_MS,
	};
	int status = read_options(&options, argc, argv);
	if (status != RY_OPTIONS_READ)
		return status;
	char own_library[PATH_MAX];
	if (!options.plugin_count) {
		if (!ry_net_find_own_library(own_library)) {
			RY_WARN("cannot find libnccl-net-railyard.so near this program or in " RY_LIBDIR
				"; name it with --plugin");
			return EXIT_FAILURE;
		}
		options.plugins[options.plugin_count++] = own_library;
	}
	/* Unless it is asked for, Railyard would stand aside on InfiniBand and RoCE. */
	if (!ry_requested_name())
		setenv("NCCL_NET", "Railyard", 1);
	if (options.remote.mode == RY_LISTEN)
		return ry_bench_listen(&options) ? EXIT_FAILURE : EXIT_SUCCESS;
	const char *interfaces = getenv("NCCL_SOCKET_IFNAME");
	if (options.remote.mode == RY_ONE_HOST && (!interfaces || ry_is_word(interfaces, "")))
		setenv("NCCL_SOCKET_IFNAME", "=lo", 1);

	struct ry_bench bench = { .options = &options };
	if (ry_bench_run(&bench))
		return EXIT_FAILURE;
	(options.json ? ry_bench_print_json : ry_bench_print)(&bench);
	return EXIT_SUCCESS;
}
