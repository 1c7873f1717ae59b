/* A finished `railyard bench`, as tables and as JSON. */
#include "config.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "cli/bench/bench.h"
#include "cli/output.h"

struct ratios {
	double latency, rate;
};

static struct ratios ratios_to_tcp(const struct ry_bench *bench, size_t size, size_t contender)
{
	if (bench->options->skips_baseline)
		return (struct ratios){ NAN, NAN };
	const struct ry_figures *tcp = &bench->figures[size][0], *own = tcp + contender;
	return (struct ratios){ own->latency_us / tcp->latency_us,
				own->messages_per_second / tcp->messages_per_second };
}

/* Two builds of one plugin have one name, so the later ones get a number. */
static void add_label(struct ry_cli_table *table, const struct ry_bench *bench, size_t contender)
{
	const char *name = bench->contenders[contender].identity.name;
	size_t namesakes = 0;
	for (size_t i = 0; i < contender; i++)
		namesakes += strcmp(name, bench->contenders[i].identity.name) == 0;
	if (namesakes)
		ry_table_cell(table, "%s #%zu", name, namesakes + 1);
	else
		ry_table_cell(table, "%s", name);
}

static void print_contenders(const struct ry_bench *bench)
{
	struct ry_cli_table table = { .alignment = "llrrrrrrl" };
	RY_TABLE_CELLS(&table, "network", "device", "ABI", "connect ms", "KiB", "fds", "threads",
		       "idle CPU %", "library");
	for (size_t i = 0; i < bench->count; i++) {
		const struct ry_driver_pair *contender = &bench->contenders[i];
		const struct ry_footprint *footprint = &contender->footprint;
		add_label(&table, bench, i);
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
	ry_table_finish(&table, stdout);
}

static void print_figures(const struct ry_bench *bench)
{
	struct ry_cli_table table = { .alignment = "rlrrrrrr" };
	RY_TABLE_CELLS(&table, "size", "network", "latency us", "x TCP", "GB/s", "messages/s",
		       "x TCP", "CPU s/GB");
	for (size_t size = 0; size < bench->options->sizes.count; size++) {
		for (size_t i = 0; i < bench->count; i++) {
			const struct ry_figures *figures = &bench->figures[size][i];
			struct ratios ratios = ratios_to_tcp(bench, size, i);
			ry_table_cell(&table, "%s",
				      ry_say_size(bench->options->sizes.bytes[size]).text);
			add_label(&table, bench, i);
			ry_table_number(&table, figures->latency_us);
			ry_table_number(&table, ratios.latency);
			ry_table_number(&table, figures->gigabytes_per_second);
			ry_table_number(&table, figures->messages_per_second);
			ry_table_number(&table, ratios.rate);
			ry_table_number(&table, figures->cpu_seconds_per_gigabyte);
		}
	}
	ry_table_finish(&table, stdout);
}

void ry_bench_print(const struct ry_bench *bench)
{
	const struct ry_bench_options *options = bench->options;
	struct ry_host_port host = options->remote.host;
	ry_make_printable(host.name);
	if (options->remote.mode == RY_CONNECT)
		(void)printf("From this host to %s.", host.name);
	else
		(void)printf("Two processes on this host.");
	(void)printf(" Comms: %" PRIu64 " busy, %" PRIu64 " idle. Depth: %" PRIu64
		     ". Runs: %" PRIu64 ".\n\n",
		     options->workload.comms, options->workload.idle_comms, options->workload.depth,
		     options->runs);
	print_contenders(bench);
	(void)putchar('\n');
	print_figures(bench);
	(void)puts("\nFigures are medians, and latency is one way. All data checks passed.");
}

static json_t *figures_json(const struct ry_bench *bench, size_t size, size_t contender)
{
	const struct ry_figures *figures = &bench->figures[size][contender];
	struct ratios ratios = ratios_to_tcp(bench, size, contender);
	return RY_JSON_OBJECT(
		{ "bytes", ry_json_count(bench->options->sizes.bytes[size]) },
		{ "latency_us", ry_json_number(figures->latency_us) },
		{ "latency_vs_tcp", ry_json_number(ratios.latency) },
		{ "gb_per_s", ry_json_number(figures->gigabytes_per_second) },
		{ "messages_per_s", ry_json_number(figures->messages_per_second) },
		{ "rate_vs_tcp", ry_json_number(ratios.rate) },
		{ "cpu_s_per_gb", ry_json_number(figures->cpu_seconds_per_gigabyte) });
}

static json_t *contender_json(const struct ry_bench *bench, size_t index)
{
	const struct ry_driver_pair *pair = &bench->contenders[index];
	const struct ry_footprint *footprint = &pair->footprint;
	json_t *setup =
		RY_JSON_OBJECT({ "connect_s", ry_json_number(footprint->connect_seconds) },
			       { "resident_bytes", json_integer(footprint->resident_bytes) },
			       { "descriptors", json_integer(footprint->descriptors) },
			       { "threads", json_integer(footprint->threads) },
			       { "idle_cores", ry_json_number(footprint->idle_cores) });
	json_t *results = json_array();
	for (size_t size = 0; size < bench->options->sizes.count; size++)
		json_array_append_new(results, figures_json(bench, size, index));
	return RY_JSON_OBJECT(
		{ "name", ry_json_text(pair->identity.name) },
		{ "library", ry_json_text(pair->plugin) },
		{ "device", ry_json_text(pair->plugin ? pair->identity.device : NULL) },
		{ "abi", pair->plugin ? ry_json_count(pair->identity.abi) : json_null() },
		{ "setup", setup }, { "results", results });
}

void ry_bench_print_json(const struct ry_bench *bench)
{
	const struct ry_bench_options *options = bench->options;
	const char *peer = options->remote.mode == RY_CONNECT ? options->remote.host.name : NULL;
	json_t *networks = json_array();
	for (size_t i = 0; i < bench->count; i++)
		json_array_append_new(networks, contender_json(bench, i));
	json_t *all = RY_JSON_OBJECT(
		{ "version", ry_json_text(PACKAGE_VERSION) }, { "peer", ry_json_text(peer) },
		{ "comms", ry_json_count(options->workload.comms) },
		{ "idle_comms", ry_json_count(options->workload.idle_comms) },
		{ "depth", ry_json_count(options->workload.depth) },
		{ "runs", ry_json_count(options->runs) }, { "networks", networks });
	ry_json_finish(all, stdout);
}
