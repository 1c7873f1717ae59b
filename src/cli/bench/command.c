/* `railyard bench`: its command line. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/bench/bench.h"
#include "cli/commands.h"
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

static void add_plugin(const struct ry_option *option, const char *name)
{
	struct ry_bench *bench = option->target;
	if (ry_is_word(name, ""))
		RY_REFUSE("--plugin takes the path or name of a library, and got none");
	if (bench->plugin_count == RY_BENCH_MAX_PLUGINS)
		RY_REFUSE("--plugin may be given at most %d times", RY_BENCH_MAX_PLUGINS);
	bench->plugins[bench->plugin_count++] = name;
}

static void add_device(const struct ry_option *option, const char *text)
{
	static int count;
	char *list = option->target, name[RY_BENCH_DEVICES_BYTES];
	ry_trim(text, name, sizeof(name));
	size_t used = strlen(list), room = RY_BENCH_DEVICES_BYTES - used;
	if (!*name || *name == '-' || ++count > RY_BENCH_MAX_FUSED ||
	    snprintf(list + used, room, "%s%s", used ? "," : "", name) >= (int)room)
		RY_REFUSE(
			"--device takes 1 to %d numbers or names, such as 0 or eth0,eth1, not '%s'",
			RY_BENCH_MAX_FUSED, text);
}

static void read_only(const struct ry_option *option, const char *text)
{
	bool *skips = option->target;
	skips[RY_STREAM] = ry_is_word(text, "latency");
	skips[RY_PING_PONG] = ry_is_word(text, "bandwidth") || ry_is_word(text, "rate");
	if (!skips[RY_STREAM] && !skips[RY_PING_PONG])
		RY_REFUSE("--only takes latency or bandwidth, not '%s'", text);
}

static void list_sizes(struct ry_size_list *sizes, uint64_t min, uint64_t max)
{
	if (sizes->count)
		RY_REFUSE("give either --sizes, or --min and --max");
	if (min == UNSET)
		min = ry_min(max, DEFAULT_MIN);
	if (max == UNSET)
		max = ry_max(min, DEFAULT_MAX);
	if (min > max)
		RY_REFUSE("--min is larger than --max");
	for (uint64_t bytes = min; bytes < max; bytes = bytes ? 2 * bytes : 1)
		sizes->bytes[sizes->count++] = bytes;
	sizes->bytes[sizes->count++] = max;
}

static void read_options(struct ry_bench *bench, int argc, char **argv)
{
	struct ry_workload *workload = &bench->workload;
	uint64_t min = UNSET, max = UNSET;
	const struct ry_option sizes = { "sizes", &bench->sizes, ry_option_add_size,
					 .most = RY_BENCH_MAX_BYTES, .is_list = true };
	const struct ry_option table[] = {
		sizes,
		{ "plugin", bench, .read = add_plugin },
		{ "no-baseline", .target = &bench->skips_baseline },
		{ "device", workload->devices, add_device, .is_list = true },
		{ "abi", &workload->abi, .read = ry_option_abi },
		{ "min", &min, ry_option_size, .most = RY_BENCH_MAX_BYTES },
		{ "max", &max, ry_option_size, .most = RY_BENCH_MAX_BYTES },
		{ "only", bench->skips, .read = read_only },
		{ "comms", &workload->comms, ry_option_count, 1, .most = RY_BENCH_MAX_COMMS },
		{ "depth", &workload->depth, ry_option_count, 1, .most = RY_BENCH_MAX_DEPTH },
		{ "idle-comms", &workload->idle_comms, ry_option_count,
		  .most = RY_BENCH_MAX_IDLE_COMMS },
		{ "runs", &bench->runs, ry_option_count, 1, .most = RY_BENCH_MAX_RUNS },
		{ "duration", &bench->duration, .read = ry_option_time },
		{ "progress", &bench->progress_interval, .read = ry_option_time },
		{ "json", .target = &bench->json },
		{ 0 },
	};
	ry_remote_read_options(&bench->remote, "bench", argc, argv, table, help);
	if (min != UNSET || max != UNSET)
		list_sizes(&bench->sizes, min, max);
	if (!bench->sizes.count)
		ry_read_option(&sizes, DEFAULT_SIZES);
	workload->timeout = bench->remote.timeout;
	for (size_t i = 0; i < bench->sizes.count; i++)
		workload->largest_message =
			ry_max(workload->largest_message, bench->sizes.bytes[i]);
}

int ry_bench_main(int argc, char **argv)
{
	static struct ry_bench bench;
	bench.remote =
		(struct ry_remote){ .default_port = DEFAULT_PORT, .timeout = 30 * RY_SECOND };
	bench.workload = (struct ry_workload){ .comms = 1, .depth = 8 };
	bench.runs = 5;
	bench.duration = 60 * RY_MS;
	read_options(&bench, argc, argv);
	if (!bench.plugin_count)
		bench.plugins[bench.plugin_count++] = ry_net_own_library();
	if (!bench.plugins[0])
		RY_DIE("cannot find " RY_OWN_LIBRARY " near this program or in " RY_LIBDIR
		       "; name it with --plugin");
	/* Unless it is asked for, Railyard would stand aside on InfiniBand and RoCE. */
	if (!ry_requested_name())
		setenv("NCCL_NET", "Railyard", 1);
	const char *interfaces = getenv("NCCL_SOCKET_IFNAME");
	if (bench.remote.mode == RY_ONE_HOST && (!interfaces || ry_is_word(interfaces, "")))
		setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	if (bench.remote.mode == RY_LISTEN) {
		ry_bench_listen(&bench);
	} else {
		ry_bench_run(&bench);
		(bench.json ? ry_bench_print_json : ry_bench_print)(&bench);
	}
	return EXIT_SUCCESS;
}
