/* bench.h: one run of `railyard bench`. A failure ends the program. */
#pragma once

#include "cli/bench/pair.h"

#define RY_BENCH_MAX_PLUGINS 8
#define RY_BENCH_MAX_CONTENDERS (RY_BENCH_MAX_PLUGINS + 1)
#define RY_BENCH_MAX_RUNS 1000

/* Medians of the runs; NaN for what was not measured. */
struct ry_figures {
	double latency_us, latency_vs_tcp;
	double messages_per_s, rate_vs_tcp, gb_per_s, cpu_s_per_gb;
};

struct ry_bench_contender {
	const char *plugin; /* NULL for the baseline */
	struct ry_driver_pair pair;
	/* What connecting cost; each count is its growth in whichever process grew more. */
	double connect_seconds, idle_cores;
	int64_t resident_bytes, descriptors, threads;
	struct ry_figures figures[RY_SIZE_LIST_MAX];
};

/* The baseline, if any, is the first contender. */
struct ry_bench {
	struct ry_remote remote;
	const char *plugins[RY_BENCH_MAX_PLUGINS];
	size_t plugin_count;
	struct ry_workload workload;
	struct ry_size_list sizes;
	uint64_t runs, duration, progress_interval;
	bool skips[RY_BENCH_TRAFFIC_KINDS];
	bool skips_baseline, json;

	struct ry_bench_contender contenders[RY_BENCH_MAX_CONTENDERS];
	size_t count;
};

/* Starts the contenders, measures them and ends them. */
void ry_bench_run(struct ry_bench *bench);
void ry_bench_print(const struct ry_bench *bench);
void ry_bench_print_json(const struct ry_bench *bench);

/* --listen: holds the receivers for one run of another host. */
void ry_bench_listen(const struct ry_bench *bench);
