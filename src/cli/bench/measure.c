#include "cli/bench/measure.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/numbers.h"
#include "cli/output.h"

#define GIGABYTE 1e9
/* A checked pass fills every slot twice; with small messages it goes on for these many bytes. */
#define CHECKED_BYTES (1 << 20)
#define CHECKED_MESSAGES 64
/* A pass that was over at once says little about a long one: it may have fitted in a buffer. */
#define MAX_GROWTH 8
#define LONGEST_WARM_UP RY_SECOND

/* One contender's runs of one kind of traffic at one size. */
struct series {
	struct ry_pair *contender;
	struct ry_pass pass;
	uint64_t least_count;
	double seconds[RY_BENCH_MAX_RUNS], cpu_seconds[RY_BENCH_MAX_RUNS]; /* per count */
};

static int check_every_byte(const struct series *series, const struct ry_workload *workload)
{
	struct ry_pass pass = series->pass;
	uint64_t slots = pass.traffic == RY_STREAM ? workload->depth : RY_PING_PONG_DEPTH;
	uint64_t more = CHECKED_BYTES / (pass.bytes + 1);
	pass.count = 2 * slots + (more < CHECKED_MESSAGES ? more : CHECKED_MESSAGES);
	pass.checks_every_byte = true;
	struct ry_timing ignored;
	return ry_pair_run(series->contender, &pass, &ignored);
}

/* Sets the count so that the next pass takes about `wanted`. */
static void adjust_count(struct series *series, uint64_t elapsed, uint64_t wanted)
{
	double growth = (double)wanted / (double)(elapsed + 1);
	uint64_t count = (uint64_t)((double)series->pass.count *
				    (growth < MAX_GROWTH ? growth : MAX_GROWTH));
	if (count < series->least_count)
		count = series->least_count;
	series->pass.count = count < RY_PASS_MAX_COUNT ? count : RY_PASS_MAX_COUNT;
}

/* Repeats a pass that was far too short, in which starting and stopping would weigh too much. */
static int time_run(struct series *series, size_t run, uint64_t duration)
{
	struct ry_timing timing;
	do {
		if (ry_pair_run(series->contender, &series->pass, &timing))
			return -1;
		double count = (double)series->pass.count;
		series->seconds[run] = (double)timing.elapsed / RY_SECOND / count;
		series->cpu_seconds[run] = (double)timing.cpu_time / RY_SECOND / count;
		adjust_count(series, timing.elapsed, duration);
	} while (timing.elapsed < duration / 4);
	return 0;
}

static int warm_up(struct series *series, const struct ry_bench_options *options)
{
	uint64_t parts = (options->duration + LONGEST_WARM_UP - 1) / LONGEST_WARM_UP;
	series->pass.count = series->least_count;
	/* The first real run replaces its figures. */
	if (time_run(series, 0, options->duration / parts))
		return -1;
	series->pass.count = ry_min(series->pass.count * parts, RY_PASS_MAX_COUNT);
	series->pass.progress_interval = options->progress_interval;
	return 0;
}

static void summarise(struct series *series, const struct ry_bench_options *options,
		      struct ry_figures *figures)
{
	double seconds = ry_median(series->seconds, options->runs);
	if (series->pass.traffic == RY_PING_PONG) {
		figures->latency_us = seconds / 2 * 1e6;
		return;
	}
	double messages = (double)options->workload.comms;
	double gigabytes = messages * (double)series->pass.bytes / GIGABYTE;
	figures->messages_per_second = messages / seconds;
	figures->gigabytes_per_second = gigabytes / seconds;
	if (series->pass.bytes)
		figures->cpu_seconds_per_gigabyte =
			ry_median(series->cpu_seconds, options->runs) / gigabytes;
}

static int compare(struct ry_contest *contest, struct series *all, size_t size_index,
		   enum ry_traffic traffic)
{
	const struct ry_bench_options *options = contest->options;
	for (size_t i = 0; i < contest->count; i++) {
		all[i].contender = &contest->contenders[i];
		all[i].pass =
			(struct ry_pass){ .traffic = traffic, .bytes = options->sizes[size_index] };
		all[i].least_count = traffic == RY_STREAM ? options->workload.depth : 1;
		if (check_every_byte(&all[i], &options->workload) || warm_up(&all[i], options))
			return -1;
	}
	/* Taking turns spreads the host's changing load evenly. */
	for (size_t run = 0; run < options->runs; run++)
		for (size_t i = 0; i < contest->count; i++)
			if (time_run(&all[(run + i) % contest->count], run, options->duration))
				return -1;
	for (size_t i = 0; i < contest->count; i++)
		summarise(&all[i], options, &contest->figures[size_index][i]);
	return 0;
}

int ry_contest_measure(struct ry_contest *contest)
{
	const struct ry_bench_options *options = contest->options;
	struct series *all = calloc(contest->count, sizeof(*all));
	if (!all) {
		RY_WARN("out of memory");
		return -1;
	}
	int error = 0;
	for (size_t size = 0; size < options->size_count && !error; size++) {
		for (size_t i = 0; i < contest->count; i++)
			contest->figures[size][i] = (struct ry_figures){ NAN, NAN, NAN, NAN };
		for (int traffic = 0; traffic < RY_TRAFFIC_KINDS && !error; traffic++)
			if (!options->skips[traffic])
				error = compare(contest, all, size, traffic);
	}
	free(all);
	return error;
}
