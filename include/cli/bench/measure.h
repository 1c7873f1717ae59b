/* measure.h: runs the passes, and turns their times into figures. */
#pragma once

#include "cli/bench/pair.h"

/* Medians of the runs; NaN for what was not measured. */
struct ry_figures {
	double latency_us;
	double messages_per_second, gigabytes_per_second, cpu_seconds_per_gigabyte;
};

/* The baseline, if any, is the first contender. */
struct ry_contest {
	const struct ry_bench_options *options;
	struct ry_pair contenders[RY_BENCH_MAX_CONTENDERS];
	size_t count;
	struct ry_figures figures[RY_BENCH_MAX_SIZES][RY_BENCH_MAX_CONTENDERS];
};

/* 0, or -1 after saying why. */
int ry_contest_measure(struct ry_contest *contest);
