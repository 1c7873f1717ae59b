/* A finished `railyard bench`, as tables and as JSON. */
#include "config.h"

#include <inttypes.h>
#include <string.h>

#include "cli/bench/bench.h"

/* Two builds of one plugin have one name, so the later ones get a number. */
static struct ry_words say_label(const struct ry_bench *bench, size_t contender)
{
	const char *name = bench->contenders[contender].pair.identities[RY_SENDER].name;
	size_t namesakes = 0;
	for (size_t i = 0; i < contender; i++)
		namesakes += !strcmp(name, bench->contenders[i].pair.identities[RY_SENDER].name);
	return namesakes ? ry_say("%s #%zu", name, namesakes + 1) : ry_say("%s", name);
}

static void print_contenders(const struct ry_bench *bench)
{
	struct ry_cli_table table = { .alignment = "llrrrrrrl" };
	RY_TABLE_CELLS(&table, "network", "device", "ABI", "connect ms", "KiB", "fds", "threads",
		       "idle CPU %", "library");
	for (size_t i = 0; i < bench->count; i++) {
		const struct ry_bench_contender *one = &bench->contenders[i];
		const struct ry_identity *identity = &one->pair.identities[RY_SENDER];
		RY_TABLE_CELLS(&table, say_label(bench, i).text,
			       one->plugin ? identity->device : "-",
			       one->plugin ? ry_say("v%" PRIu64, identity->abi).text : "-",
			       ry_say_number(one->connect_seconds * 1e3).text,
			       ry_say("%" PRId64, one->resident_bytes / 1024).text,
			       ry_say("%" PRId64, one->descriptors).text,
			       ry_say("%" PRId64, one->threads).text,
			       ry_say("%.2f", one->idle_cores * 100).text,
			       one->plugin ? one->plugin : "-");
	}
	ry_table_finish(&table, stdout);
}

static void print_figures(const struct ry_bench *bench)
{
	struct ry_cli_table table = { .alignment = "rlrrrrrr" };
	RY_TABLE_CELLS(&table, "size", "network", "latency us", "x TCP", "GB/s", "messages/s",
		       "x TCP", "CPU s/GB");
	for (size_t size = 0; size < bench->sizes.count; size++) {
		for (size_t i = 0; i < bench->count; i++) {
			const struct ry_figures *row = &bench->contenders[i].figures[size];
			RY_TABLE_CELLS(&table, ry_say_size(bench->sizes.bytes[size]).text,
				       say_label(bench, i).text);
			const double numbers[] = { row->latency_us,  row->latency_vs_tcp,
						   row->gb_per_s,    row->messages_per_s,
						   row->rate_vs_tcp, row->cpu_s_per_gb };
			for (size_t column = 0; column < RY_COUNT(numbers); column++)
				RY_TABLE_CELLS(&table, ry_say_number(numbers[column]).text);
		}
	}
	ry_table_finish(&table, stdout);
}

void ry_bench_print(const struct ry_bench *bench)
{
	struct ry_words where = bench->remote.mode == RY_CONNECT
					? ry_say("From this host to %s", bench->remote.host.name)
					: ry_say("Two processes on this host");
	printf("%s. Comms: %" PRIu64 " busy, %" PRIu64 " idle. Depth: %" PRIu64 ". Runs: %" PRIu64
	       ".\n\n",
	       where.text, bench->workload.comms, bench->workload.idle_comms, bench->workload.depth,
	       bench->runs);
	print_contenders(bench);
	(void)putchar('\n');
	print_figures(bench);
	(void)puts("\nFigures are medians, and latency is one way. All data checks passed.");
}

static json_t *contender_json(const struct ry_bench *bench, const struct ry_bench_contender *one)
{
	const struct ry_identity *identity = &one->pair.identities[RY_SENDER];
	json_t *setup = RY_JSON_OBJECT({ "connect_s", ry_json_number(one->connect_seconds) },
				       { "resident_bytes", json_integer(one->resident_bytes) },
				       { "descriptors", json_integer(one->descriptors) },
				       { "threads", json_integer(one->threads) },
				       { "idle_cores", ry_json_number(one->idle_cores) });
	json_t *results = json_array();
	for (size_t i = 0; i < bench->sizes.count; i++) {
		const struct ry_figures *figures = &one->figures[i];
		RY_JSON_APPEND(results, { "bytes", ry_json_count(bench->sizes.bytes[i]) },
			       { "latency_us", ry_json_number(figures->latency_us) },
			       { "latency_vs_tcp", ry_json_number(figures->latency_vs_tcp) },
			       { "gb_per_s", ry_json_number(figures->gb_per_s) },
			       { "messages_per_s", ry_json_number(figures->messages_per_s) },
			       { "rate_vs_tcp", ry_json_number(figures->rate_vs_tcp) },
			       { "cpu_s_per_gb", ry_json_number(figures->cpu_s_per_gb) });
	}
	return RY_JSON_OBJECT({ "name", ry_json_text(identity->name) },
			      { "library", ry_json_text(one->plugin) },
			      { "device", ry_json_text(one->plugin ? identity->device : NULL) },
			      { "abi", one->plugin ? ry_json_count(identity->abi) : json_null() },
			      { "setup", setup }, { "results", results });
}

void ry_bench_print_json(const struct ry_bench *bench)
{
	const char *peer = bench->remote.mode == RY_CONNECT ? bench->remote.host.name : NULL;
	json_t *networks = json_array();
	for (size_t i = 0; i < bench->count; i++)
		json_array_append_new(networks, contender_json(bench, &bench->contenders[i]));
	RY_JSON_PRINT({ "version", ry_json_text(PACKAGE_VERSION) }, { "peer", ry_json_text(peer) },
		      { "comms", ry_json_count(bench->workload.comms) },
		      { "idle_comms", ry_json_count(bench->workload.idle_comms) },
		      { "depth", ry_json_count(bench->workload.depth) },
		      { "runs", ry_json_count(bench->runs) }, { "networks", networks });
}
