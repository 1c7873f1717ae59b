#include "cli/bench/report.h"

#include "config.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/json.h"
#include "cli/table.h"

struct ratios {
	double latency, rate;
};

static struct ratios ratios_to_tcp(const struct ry_contest *contest, size_t size, size_t contender)
{
	if (contest->options->skips_baseline)
		return (struct ratios){ NAN, NAN };
	const struct ry_figures *tcp = &contest->figures[size][0], *own = tcp + contender;
	return (struct ratios){ own->latency_us / tcp->latency_us,
				own->messages_per_second / tcp->messages_per_second };
}

/* Two builds of one plugin have one name, so the later ones get a number. */
static void add_label(struct ry_table *table, const struct ry_contest *contest, size_t contender)
{
	const char *name = contest->contenders[contender].identity.name;
	size_t namesakes = 0;
	for (size_t i = 0; i < contender; i++)
		namesakes += strcmp(name, contest->contenders[i].identity.name) == 0;
	if (namesakes)
		ry_table_cell(table, "%s #%zu", name, namesakes + 1);
	else
		ry_table_cell(table, "%s", name);
}

static struct ry_table start_table(const char *alignment, const char *const *headings)
{
	struct ry_table table = { .alignment = alignment };
	for (size_t i = 0; alignment[i]; i++)
		ry_table_cell(&table, "%s", headings[i]);
	return table;
}

static int print_contenders(const struct ry_contest *contest)
{
	static const char *const headings[] = { "network",    "device",	    "ABI",
						"connect ms", "KiB",	    "fds",
						"threads",    "idle CPU %", "library" };
	struct ry_table table = start_table("llrrrrrrl", headings);
	for (size_t i = 0; i < contest->count; i++) {
		const struct ry_pair *contender = &contest->contenders[i];
		const struct ry_footprint *footprint = &contender->footprint;
		add_label(&table, contest, i);
		ry_table_cell(&table, "%s", contender->plugin ? contender->identity.device : "-");
		ry_table_cell(&table, contender->plugin ? "v%" PRIu64 : "-",
			      contender->identity.abi);
		ry_table_number(&table, footprint->connect_seconds * 1e3);
		ry_table_cell(&table, "%" PRId64, footprint->resident_bytes / 1024);
		ry_table_cell(&table, "%" PRId64, footprint->descriptors);
		ry_table_cell(&table, "%" PRId64, footprint->threads);
		ry_table_cell(&table, "%.2f", footprint->idle_cores * 100);
		ry_table_cell(&table, "%s", contender->plugin ? contender->plugin : "-");
	}
	return ry_table_finish(&table, stdout);
}

static int print_figures(const struct ry_contest *contest)
{
	static const char *const headings[] = { "size", "network",    "latency us", "x TCP",
						"GB/s", "messages/s", "x TCP",	    "CPU s/GB" };
	struct ry_table table = start_table("rlrrrrrr", headings);
	for (size_t size = 0; size < contest->options->size_count; size++) {
		char size_text[RY_FORMAT_MAX];
		ry_format_size(contest->options->sizes[size], size_text, sizeof(size_text));
		for (size_t i = 0; i < contest->count; i++) {
			const struct ry_figures *figures = &contest->figures[size][i];
			struct ratios ratios = ratios_to_tcp(contest, size, i);
			ry_table_cell(&table, "%s", size_text);
			add_label(&table, contest, i);
			ry_table_number(&table, figures->latency_us);
			ry_table_number(&table, ratios.latency);
			ry_table_number(&table, figures->gigabytes_per_second);
			ry_table_number(&table, figures->messages_per_second);
			ry_table_number(&table, ratios.rate);
			ry_table_number(&table, figures->cpu_seconds_per_gigabyte);
		}
	}
	return ry_table_finish(&table, stdout);
}

int ry_contest_print(const struct ry_contest *contest)
{
	const struct ry_bench_options *options = contest->options;
	struct ry_host_port host = options->host;
	ry_make_printable(host.name);
	if (options->mode == RY_BENCH_CONNECT)
		(void)printf("From this host to %s.", host.name);
	else
		(void)printf("Two processes on this host.");
	(void)printf(" Comms: %" PRIu64 " busy, %" PRIu64 " idle. Depth: %" PRIu64
		     ". Runs: %" PRIu64 ".\n\n",
		     options->workload.comms, options->workload.idle_comms, options->workload.depth,
		     options->runs);
	int error = print_contenders(contest);
	(void)putchar('\n');
	if (!error)
		error = print_figures(contest);
	if (!error)
		(void)puts(
			"\nFigures are medians, and latency is one way. All data checks passed.");
	return error;
}

static void write_figures(struct ry_json *json, const struct ry_contest *contest, size_t size,
			  size_t contender)
{
	const struct ry_figures *figures = &contest->figures[size][contender];
	struct ratios ratios = ratios_to_tcp(contest, size, contender);
	ry_json_begin_object(json, NULL);
	ry_json_integer(json, "bytes", (int64_t)contest->options->sizes[size]);
	ry_json_number(json, "latency_us", figures->latency_us);
	ry_json_number(json, "latency_vs_tcp", ratios.latency);
	ry_json_number(json, "gb_per_s", figures->gigabytes_per_second);
	ry_json_number(json, "messages_per_s", figures->messages_per_second);
	ry_json_number(json, "rate_vs_tcp", ratios.rate);
	ry_json_number(json, "cpu_s_per_gb", figures->cpu_seconds_per_gigabyte);
	ry_json_end_object(json);
}

static void write_contender(struct ry_json *json, const struct ry_contest *contest, size_t index)
{
	const struct ry_pair *contender = &contest->contenders[index];
	const struct ry_footprint *footprint = &contender->footprint;
	ry_json_begin_object(json, NULL);
	ry_json_string(json, "name", contender->identity.name);
	ry_json_string(json, "library", contender->plugin);
	ry_json_string(json, "device", contender->plugin ? contender->identity.device : NULL);
	ry_json_number(json, "abi", contender->plugin ? (double)contender->identity.abi : NAN);
	ry_json_begin_object(json, "setup");
	ry_json_number(json, "connect_s", footprint->connect_seconds);
	ry_json_integer(json, "resident_bytes", footprint->resident_bytes);
	ry_json_integer(json, "descriptors", footprint->descriptors);
	ry_json_integer(json, "threads", footprint->threads);
	ry_json_number(json, "idle_cores", footprint->idle_cores);
	ry_json_end_object(json);
	ry_json_begin_array(json, "results");
	for (size_t size = 0; size < contest->options->size_count; size++)
		write_figures(json, contest, size, index);
	ry_json_end_array(json);
	ry_json_end_object(json);
}

void ry_contest_print_json(const struct ry_contest *contest)
{
	const struct ry_bench_options *options = contest->options;
	struct ry_json json = { .stream = stdout };
	ry_json_begin_object(&json, NULL);
	ry_json_string(&json, "version", PACKAGE_VERSION);
	ry_json_string(&json, "peer",
		       options->mode == RY_BENCH_CONNECT ? options->host.name : NULL);
	ry_json_integer(&json, "comms", (int64_t)options->workload.comms);
	ry_json_integer(&json, "idle_comms", (int64_t)options->workload.idle_comms);
	ry_json_integer(&json, "depth", (int64_t)options->workload.depth);
	ry_json_integer(&json, "runs", (int64_t)options->runs);
	ry_json_begin_array(&json, "networks");
	for (size_t i = 0; i < contest->count; i++)
		write_contender(&json, contest, i);
	ry_json_end_array(&json);
	ry_json_end_object(&json);
}
