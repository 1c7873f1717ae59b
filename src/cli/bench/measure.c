/* Starts the contenders, runs their passes in turn, and turns the times into figures. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/numbers.h"
#include "cli/bench/bench.h"
#include "cli/bench/driver.h"
#include "cli/output.h"

#define GIGABYTE 1e9
/* A checked pass fills every slot twice; with small messages it goes on for these many bytes. */
#define CHECKED_BYTES (1 << 20)
#define CHECKED_MESSAGES 64
/* A pass that was over at once says little about a long one: it may have fitted in a buffer. */
#define MAX_GROWTH 8
#define LONGEST_WARM_UP RY_SECOND

/* One contender's runs of one kind of traffic at one size. */
struct bench_series {
	struct ry_driver_pair *contender;
	struct ry_pass pass;
	uint64_t least_count;
	double seconds[RY_BENCH_MAX_RUNS], cpu_seconds[RY_BENCH_MAX_RUNS]; /* per count */
};

static int check_every_byte(const struct bench_series *series, const struct ry_workload *workload)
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
static void adjust_count(struct bench_series *series, uint64_t elapsed, uint64_t wanted)
{
	double growth = (double)wanted / (double)(elapsed + 1);
	uint64_t count = (uint64_t)((double)series->pass.count *
				    (growth < MAX_GROWTH ? growth : MAX_GROWTH));
	if (count < series->least_count)
		count = series->least_count;
	series->pass.count = count < RY_PASS_MAX_COUNT ? count : RY_PASS_MAX_COUNT;
}

/* Repeats a pass that was far too short, in which starting and stopping would weigh too much. */
static int time_run(struct bench_series *series, size_t run, uint64_t duration)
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

static int warm_up(struct bench_series *series, const struct ry_bench_options *options)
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

static void summarise(struct bench_series *series, const struct ry_bench_options *options,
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

static int compare(struct ry_bench *bench, struct bench_series *all, size_t size_index,
		   enum ry_traffic_kind traffic)
{
	const struct ry_bench_options *options = bench->options;
	for (size_t i = 0; i < bench->count; i++) {
		all[i].contender = &bench->contenders[i];
		all[i].pass = (struct ry_pass){ .traffic = traffic,
						.bytes = options->sizes.bytes[size_index] };
		all[i].least_count = traffic == RY_STREAM ? options->workload.depth : 1;
		if (check_every_byte(&all[i], &options->workload) || warm_up(&all[i], options))
			return -1;
	}
	/* Taking turns spreads the host's changing load evenly. */
	for (size_t run = 0; run < options->runs; run++)
		for (size_t i = 0; i < bench->count; i++)
			if (time_run(&all[(run + i) % bench->count], run, options->duration))
				return -1;
	for (size_t i = 0; i < bench->count; i++)
		summarise(&all[i], options, &bench->figures[size_index][i]);
	return 0;
}

static int call_listener(struct ry_driver_pair *pair, const struct ry_remote *remote,
			 const struct ry_bench_hello *hello, struct ry_socket_ends *ends)
{
	int link = pair->links[RY_RECEIVER] = ry_remote_connect(remote, "bench");
	if (link < 0)
		return -1;
	struct ry_frame frame = { .kind = RY_FRAME_HELLO, .hello = *hello };
	uint64_t deadline = ry_now() + pair->timeout;
	int error = ry_socket_get_ends(link, ends);
	if (!error)
		error = ry_frame_send(link, &frame, deadline);
	if (!error)
		error = ry_frame_receive(link, &frame, deadline);
	if (!error && frame.kind == RY_FRAME_WELCOME)
		return 0;
	if (!error && frame.kind == RY_FRAME_FAILED)
		RY_WARN("%s refuses: %s", remote->host.name, frame.error);
	else
		RY_WARN("the program at %s, port %d, %s. Is it 'railyard bench --listen'?",
			remote->host.name, remote->host.port,
			ry_frame_trouble(error ? error : -EPROTO));
	return -1;
}

/* `number` is 0 for the baseline. */
static int start_pair(struct ry_driver_pair *pair, const struct ry_bench_options *options,
		      size_t number, uint64_t session)
{
	*pair = (struct ry_driver_pair){
		.plugin = number ? options->plugins[number - 1] : NULL,
		.timeout = options->workload.timeout,
		.links = { -1, -1 },
	};
	struct sockaddr_in loopback = { .sin_family = AF_INET,
					.sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	bool is_remote = options->remote.mode == RY_CONNECT;
	size_t contenders = options->plugin_count + !options->skips_baseline;
	struct ry_side_setup setup = {
		.plugin = pair->plugin,
		.ends = { .local.v4 = loopback, .peer.v4 = loopback },
		.drivers_on_host = is_remote ? contenders : RY_ROLES * contenders,
	};
	struct ry_bench_hello hello = { RY_FRAME_VERSION, session, number, options->plugin_count };
	int error = is_remote ? call_listener(pair, &options->remote, &hello, &setup.ends)
			      : ry_pair_start_driver(pair, RY_RECEIVER, setup);
	return error ? error : ry_pair_start_driver(pair, RY_SENDER, setup);
}

static int measure(struct ry_bench *bench, struct bench_series *all)
{
	const struct ry_bench_options *options = bench->options;
	uint64_t session = ry_random();
	for (size_t number = options->skips_baseline; number <= options->plugin_count; number++)
		if (start_pair(&bench->contenders[bench->count++], options, number, session))
			return -1;
	for (size_t i = 0; i < bench->count; i++)
		if (ry_pair_prepare(&bench->contenders[i], &options->workload))
			return -1;
	for (size_t size = 0; size < options->sizes.count; size++) {
		for (size_t i = 0; i < bench->count; i++)
			bench->figures[size][i] = (struct ry_figures){ NAN, NAN, NAN, NAN };
		for (int traffic = 0; traffic < RY_TRAFFIC_KINDS; traffic++)
			if (!options->skips[traffic] && compare(bench, all, size, traffic))
				return -1;
	}
	for (size_t i = 0; i < bench->count; i++)
		if (ry_pair_close(&bench->contenders[i]))
			return -1;
	return 0;
}

int ry_bench_run(struct ry_bench *bench)
{
	static struct bench_series all[RY_BENCH_MAX_CONTENDERS];
	int error = measure(bench, all), reap_error = 0;
	for (size_t i = 0; i < bench->count; i++)
		ry_pair_hang_up(&bench->contenders[i]);
	uint64_t deadline =
		ry_now() + RY_DRIVER_GRACE + (error ? 0 : bench->options->workload.timeout);
	for (size_t i = 0; i < bench->count; i++)
		reap_error |= ry_pair_reap(&bench->contenders[i], deadline);
	if (reap_error && !error)
		RY_WARN("a plugin's process failed as it ended");
	return error | reap_error;
}
