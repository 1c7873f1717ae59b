#include "cli/bench/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/arguments.h"
#include "cli/bench/devices.h"

#define DEFAULT_PORT 7245
#define DEFAULT_SIZES "8,1K,8K,64K,512K,4M"
#define DEFAULT_MIN 8
#define DEFAULT_MAX (UINT64_C(4) << 20)
#define UNSET UINT64_MAX

const char ry_bench_help[] =
	"Usage: railyard bench [OPTION]...                 two processes on this host\n"
	"       railyard bench --listen [ADDRESS]          between two hosts: on one,\n"
	"       railyard bench --connect HOST [OPTION]...  then on the other\n"
	"       railyard bench nccl --help                 real NCCL on a GPU\n\n"
	"Measures the latency, bandwidth and message rate of NCCL net plugins beside plain TCP,\n"
	"and checks the data.\n\n"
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

static const struct option known_options[] = {
	{ "listen", optional_argument, NULL, 'l' },
	{ "connect", required_argument, NULL, 'c' },
	{ "port", required_argument, NULL, 'P' },
	{ "plugin", required_argument, NULL, 'p' },
	{ "no-baseline", no_argument, NULL, 'B' },
	{ "device", required_argument, NULL, 'e' },
	{ "abi", required_argument, NULL, 'a' },
	{ "sizes", required_argument, NULL, 's' },
	{ "min", required_argument, NULL, 'm' },
	{ "max", required_argument, NULL, 'M' },
	{ "only", required_argument, NULL, 'o' },
	{ "comms", required_argument, NULL, 'C' },
	{ "depth", required_argument, NULL, 'D' },
	{ "idle-comms", required_argument, NULL, 'i' },
	{ "runs", required_argument, NULL, 'r' },
	{ "duration", required_argument, NULL, 'd' },
	{ "timeout", required_argument, NULL, 't' },
	{ "json", no_argument, NULL, 'j' },
	{ "help", no_argument, NULL, 'h' },
	{ "progress", required_argument, NULL, 'g' },
	{ 0 },
};

/* Options that mean something only together with others. */
struct loose_ends {
	uint64_t min, max, port;
};

static bool refuse(const char *why)
{
	RY_WARN("%s", why);
	return false;
}

static bool add_size(struct ry_bench_options *options, uint64_t bytes)
{
	for (size_t i = 0; i < options->size_count; i++)
		if (options->sizes[i] == bytes)
			return true;
	if (options->size_count == RY_BENCH_MAX_SIZES) {
		RY_WARN("--sizes takes at most %d sizes", RY_BENCH_MAX_SIZES);
		return false;
	}
	options->sizes[options->size_count++] = bytes;
	if (options->workload.largest_message < bytes)
		options->workload.largest_message = bytes;
	return true;
}

static bool read_sizes(struct ry_bench_options *options, const char *list)
{
	bool is_good = true;
	do {
		size_t length = strcspn(list, ",");
		char *item = strndup(list, length);
		uint64_t bytes;
		is_good = item ? ry_read_size("sizes", item, 0, RY_BENCH_MAX_BYTES, &bytes) &&
					  add_size(options, bytes)
			       : refuse("out of memory");
		free(item);
		list += length + (list[length] == ',');
	} while (*list && is_good);
	return is_good;
}

static bool read_host(struct ry_bench_options *options, enum ry_bench_mode mode, const char *text)
{
	if (options->mode != RY_BENCH_ONE_HOST)
		return refuse("give one --listen or one --connect: each host takes one part");
	options->mode = mode;
	return ry_host_read_option(&options->host, mode == RY_BENCH_CONNECT, text);
}

static bool add_plugin(struct ry_bench_options *options, const char *name)
{
	if (ry_is_word(name, ""))
		return refuse("--plugin takes the path or name of a library, and got none");
	if (options->plugin_count == RY_BENCH_MAX_PLUGINS) {
		RY_WARN("--plugin may be given at most %d times", RY_BENCH_MAX_PLUGINS);
		return false;
	}
	options->plugins[options->plugin_count++] = name;
	return true;
}

static bool read_devices(struct ry_workload *workload, const char *list)
{
	(void)snprintf(workload->devices, sizeof(workload->devices), "%s", list);
	if (ry_is_device_list(list))
		return true;
	RY_WARN("--device takes 1 to %d numbers or names, such as 0 or eth0,eth1, not '%s'",
		RY_BENCH_MAX_FUSED, list);
	return false;
}

static bool read_only(struct ry_bench_options *options, const char *text)
{
	options->skips[RY_STREAM] = ry_is_word(text, "latency");
	options->skips[RY_PING_PONG] = ry_is_word(text, "bandwidth") || ry_is_word(text, "rate");
	if (options->skips[RY_STREAM] || options->skips[RY_PING_PONG])
		return true;
	RY_WARN("--only takes latency or bandwidth, not '%s'", text);
	return false;
}

static bool apply(struct ry_bench_options *options, struct loose_ends *loose,
		  const struct option *option, const char *value)
{
	struct ry_workload *workload = &options->workload;
	const char *name = option->name;
	switch (option->val) {
	case 'l':
		return read_host(options, RY_BENCH_LISTEN, value);
	case 'c':
		return read_host(options, RY_BENCH_CONNECT, value);
	case 'P':
		return ry_read_count(name, value, 0, UINT16_MAX, &loose->port);
	case 'p':
		return add_plugin(options, value);
	case 'B':
		return options->skips_baseline = true;
	case 'e':
		return read_devices(workload, value);
	case 'a':
		return ry_read_count(name, value + (*value == 'v' || *value == 'V'),
				     RY_NET_ABI_OLDEST, RY_NET_ABI_NEWEST, &workload->abi);
	case 's':
		return read_sizes(options, value);
	case 'm':
		return ry_read_size(name, value, 0, RY_BENCH_MAX_BYTES, &loose->min);
	case 'M':
		return ry_read_size(name, value, 0, RY_BENCH_MAX_BYTES, &loose->max);
	case 'o':
		return read_only(options, value);
	case 'C':
		return ry_read_count(name, value, 1, RY_BENCH_MAX_COMMS, &workload->comms);
	case 'D':
		return ry_read_count(name, value, 1, RY_BENCH_MAX_DEPTH, &workload->depth);
	case 'i':
		return ry_read_count(name, value, 0, RY_BENCH_MAX_IDLE_COMMS,
				     &workload->idle_comms);
	case 'r':
		return ry_read_count(name, value, 1, RY_BENCH_MAX_RUNS, &options->runs);
	case 'd':
		return ry_read_time(name, value, RY_BENCH_MAX_TIME, &options->duration);
	case 'g':
		return ry_read_time(name, value, RY_BENCH_MAX_TIME, &options->progress_interval);
	case 't':
		options->timeout_given = true;
		return ry_read_time(name, value, RY_BENCH_MAX_TIME, &workload->timeout);
	default:
		return options->json = true;
	}
}

static bool settle_sizes(struct ry_bench_options *options, struct loose_ends loose)
{
	if (loose.min == UNSET && loose.max == UNSET)
		return options->size_count || read_sizes(options, DEFAULT_SIZES);
	if (options->size_count)
		return refuse("give either --sizes, or --min and --max");
	if (loose.min == UNSET)
		loose.min = loose.max < DEFAULT_MIN ? loose.max : DEFAULT_MIN;
	if (loose.max == UNSET)
		loose.max = loose.min > DEFAULT_MAX ? loose.min : DEFAULT_MAX;
	if (loose.min > loose.max)
		return refuse("--min is larger than --max");
	for (uint64_t bytes = loose.min; bytes < loose.max; bytes = bytes ? 2 * bytes : 1)
		add_size(options, bytes);
	return add_size(options, loose.max);
}

static bool settle_port(struct ry_bench_options *options, uint64_t port)
{
	if (options->mode == RY_BENCH_ONE_HOST)
		return port == RY_NO_PORT_OPTION || refuse("--port needs --listen or --connect");
	return ry_host_settle_port(&options->host, options->mode == RY_BENCH_CONNECT, port,
				   DEFAULT_PORT);
}

int ry_bench_parse(int argc, char **argv, struct ry_bench_options *options)
{
	*options = (struct ry_bench_options){
		.workload = { .comms = 1, .depth = 8, .timeout = 30 * RY_SECOND },
		.runs = 5,
		.duration = 60 * RY_MS,
	};
	struct loose_ends loose = { UNSET, UNSET, RY_NO_PORT_OPTION };
	for (optind = 1; optind < argc;) {
		const char *value;
		const struct option *option = ry_next_option(argc, argv, known_options, &value);
		if (option && option->val == 'h') {
			options->mode = RY_BENCH_HELP;
			return 0;
		}
		if (!option || !apply(options, &loose, option, value))
			return -1;
	}
	return settle_sizes(options, loose) && settle_port(options, loose.port) ? 0 : -1;
}
