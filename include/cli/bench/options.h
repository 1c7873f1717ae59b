/* options.h: the command line of `railyard bench`. Borrows argv. */
#pragma once

#include <stdbool.h>

#include "cli/bench/frame.h"
#include "cli/bench/host.h"

#define RY_BENCH_MAX_PLUGINS 8
#define RY_BENCH_MAX_CONTENDERS (RY_BENCH_MAX_PLUGINS + 1)
#define RY_BENCH_MAX_SIZES 64
#define RY_BENCH_MAX_RUNS 1000

enum ry_bench_mode {
	RY_BENCH_ONE_HOST,
	RY_BENCH_LISTEN,
	RY_BENCH_CONNECT,
	RY_BENCH_HELP,
};

struct ry_bench_options {
	enum ry_bench_mode mode;
	struct ry_host_port host;
	const char *plugins[RY_BENCH_MAX_PLUGINS];
	size_t plugin_count;
	struct ry_workload workload;
	uint64_t sizes[RY_BENCH_MAX_SIZES];
	size_t size_count;
	uint64_t runs, duration, progress_interval;
	bool skips[RY_TRAFFIC_KINDS];
	bool skips_baseline, json;
	bool timeout_given;
};

extern const char ry_bench_help[];

/* 0, or -1 after saying why. */
int ry_bench_parse(int argc, char **argv, struct ry_bench_options *options);
