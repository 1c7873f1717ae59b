#include "base/log.h"
#include "cli/arguments.h"
#include "cli/bench/workload.h"
#include "cli/doctor/exam.h"

#define DEFAULT_PORT 7246

const char ry_doctor_help[] =
	"Usage: railyard doctor [OPTION]...                 this host\n"
	"       railyard doctor --listen [ADDRESS]          two hosts: on one,\n"
	"       railyard doctor --connect HOST [OPTION]...  then on the other\n\n"
	"Checks that a job would run well with this environment, and gives the fix for each\n"
	"finding. Between two hosts it also tests every rail, and marks a slow or dead one.\n"
	"The exit status is 1 if a job would fail, or would not get what FI_PROVIDER or\n"
	"RAILYARD_REQUIRE asks for.\n\n"
	"  --listen [ADDRESS]   wait for one other host (default: on every address)\n"
	"  --connect HOST       test the rails to that host; also HOST:PORT\n"
	"  --port N             for --listen and --connect (default 7246)\n"
	"  --timeout TIME       how long to wait for a check or for the other host\n"
	"                       (default 60s; --listen waits for 10 minutes)\n"
	"  --rail-timeout TIME  a rail that moves nothing for this long is dead (default 5s)\n"
	"  --strict             exit with 1 after a warning too\n"
	"  --json               print JSON instead of text\n\n"
	"Example: NCCL_NET_PLUGIN=railyard RAILYARD_REQUIRE=efa,rails=4 railyard doctor\n";

static const struct option known_options[] = {
	{ "listen", optional_argument, NULL, 'l' },
	{ "connect", required_argument, NULL, 'c' },
	{ "port", required_argument, NULL, 'p' },
	{ "timeout", required_argument, NULL, 't' },
	{ "rail-timeout", required_argument, NULL, 'r' },
	{ "strict", no_argument, NULL, 's' },
	{ "json", no_argument, NULL, 'j' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static bool take_part(struct ry_doctor_options *options, enum ry_doctor_mode mode, const char *text)
{
	if (options->mode != RY_DOCTOR_ONE_HOST) {
		RY_WARN("give one --listen or one --connect: each host takes one part");
		return false;
	}
	options->mode = mode;
	return ry_host_read_option(&options->host, mode == RY_DOCTOR_CONNECT, text);
}

static bool apply(struct ry_doctor_options *options, uint64_t *port, const struct option *option,
		  const char *value)
{
	switch (option->val) {
	case 'l':
		return take_part(options, RY_DOCTOR_LISTEN, value);
	case 'c':
		return take_part(options, RY_DOCTOR_CONNECT, value);
	case 'p':
		return ry_read_count(option->name, value, 0, UINT16_MAX, port);
	case 't':
		options->timeout_given = true;
		return ry_read_time(option->name, value, RY_BENCH_MAX_TIME, &options->timeout);
	case 'r':
		return ry_read_time(option->name, value, RY_BENCH_MAX_TIME, &options->rail_timeout);
	case 's':
		return options->strict = true;
	case 'j':
		return options->json = true;
	default:
		return options->help = true;
	}
}

bool ry_doctor_read_options(struct ry_doctor_options *options, int argc, char **argv)
{
	*options = (struct ry_doctor_options){ .timeout = 60 * RY_SECOND,
					       .rail_timeout = 5 * RY_SECOND };
	uint64_t port = RY_NO_PORT_OPTION;
	for (optind = 1; optind < argc && !options->help;) {
		const char *value;
		const struct option *option = ry_next_option(argc, argv, known_options, &value);
		if (!option || !apply(options, &port, option, value))
			return false;
	}
	if (options->mode != RY_DOCTOR_ONE_HOST)
		return ry_host_settle_port(&options->host, options->mode == RY_DOCTOR_CONNECT, port,
					   DEFAULT_PORT);
	if (port != RY_NO_PORT_OPTION)
		RY_WARN("--port needs --listen or --connect");
	return port == RY_NO_PORT_OPTION;
}
