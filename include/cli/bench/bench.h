/* bench.h: one run of `railyard bench`. Functions return 0, or -1 after saying why. */
#pragma once

#include "cli/bench/pair.h"

#define RY_BENCH_MAX_PLUGINS 8
#define RY_BENCH_MAX_CONTENDERS (RY_BENCH_MAX_PLUGINS + 1)
#define RY_BENCH_MAX_RUNS 1000

struct ry_bench_options {
	struct ry_remote remote;
	const char *plugins[RY_BENCH_MAX_PLUGINS];
	size_t plugin_count;
	struct ry_workload workload;
	struct ry_size_list sizes;
	uint64_t runs, duration, progress_interval;
	bool skips[RY_TRAFFIC_KINDS];
	bool skips_baseline, json;
};

/* Medians of the runs; NaN for what was not measured. */
struct ry_figures {
	double latency_us;
	double messages_per_second, gigabytes_per_second, cpu_seconds_per_gigabyte;
};

/* The baseline, if any, is the first contender. */
struct ry_bench {
	const struct ry_bench_options *options;
	struct ry_driver_pair contenders[RY_BENCH_MAX_CONTENDERS];
	size_t count;
	struct ry_figures figures[RY_SIZE_LIST_MAX][RY_BENCH_MAX_CONTENDERS];
};

/* Starts the contenders, measures them and ends them. */
int ry_bench_run(struct ry_bench *bench);
void ry_bench_print(const struct ry_bench *bench);
void ry_bench_print_json(const struct ry_bench *bench);

/* --listen: holds the receivers for one run of another host. */
int ry_bench_listen(const struct ry_bench_options *options);
