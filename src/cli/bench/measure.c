/* Starts the contenders, runs their passes in turn, and turns the times into figures. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/numbers.h"
#include "cli/bench/bench.h"

#define GIGABYTE 1e9
/* A checked pass fills every slot twice; with small messages it goes on for these many bytes. */
#define CHECKED_BYTES (1 << 20)
#define CHECKED_MESSAGES 64
/* A pass that was over at once says little about a long one: it may have fitted in a buffer. */
#define MAX_GROWTH 8
#define LONGEST_WARM_UP RY_SECOND
/* Threads may spin for a moment after their last work; that is not the cost of idling. */
#define SETTLE_TIME (50 * RY_MS)
#define IDLE_TIME (200 * RY_MS)

/* Returns whether all the drivers ended well. */
static bool end_drivers(struct ry_bench *bench, uint64_t patience)
{
	bool ended_well = true;
	for (size_t i = 0; i < bench->count; i++)
		ended_well &= ry_pair_end(&bench->contenders[i].pair, patience);
	return ended_well;
}

static _Noreturn void give_up(struct ry_bench *bench)
{
	end_drivers(bench, 0);
	ry_exit(1);
}

static void check(struct ry_bench *bench, const struct ry_bench_contender *contender)
{
	const struct ry_driver_pair *pair = &contender->pair;
	if (!*pair->error)
		return;
	const char *receiver = bench->remote.mode == RY_CONNECT ? "listening" : "receiving";
	RY_WARN("%s, the %s side%c %s", contender->plugin ? contender->plugin : "plain TCP",
		pair->failed_role == RY_SENDER ? "sending" : receiver, pair->is_lost ? ',' : ':',
		pair->error);
	give_up(bench);
}

/* One contender's runs of one kind of traffic at one size. */
struct bench_series {
	struct ry_bench_contender *contender;
	struct ry_pass pass;
	double seconds[RY_BENCH_MAX_RUNS], cpu_seconds[RY_BENCH_MAX_RUNS]; /* per count */
};

/* Repeats a pass that was far too short, in which starting and stopping would weigh too much. Sets
 * the count so that the next pass takes about `duration`. */
static void time_run(struct ry_bench *bench, struct bench_series *series, size_t run,
		     uint64_t duration)
{
	uint64_t least = series->pass.traffic == RY_STREAM ? bench->workload.depth : 1;
	struct ry_pass timed;
	do {
		series->pass.count = ry_clamp(series->pass.count, least, RY_PASS_MAX_COUNT);
		timed = ry_pair_run(&series->contender->pair, series->pass);
		check(bench, series->contender);
		double count = (double)series->pass.count;
		series->seconds[run] = (double)timed.elapsed / RY_SECOND / count;
		series->cpu_seconds[run] = (double)timed.cpu_time / RY_SECOND / count;
		double growth = (double)duration / (double)(timed.elapsed + 1);
		series->pass.count = (uint64_t)(count * MIN(growth, MAX_GROWTH));
	} while (timed.elapsed < duration / 4);
}

static void check_and_warm_up(struct ry_bench *bench, struct bench_series *series)
{
	struct ry_pass checked = series->pass;
	uint64_t slots = checked.traffic == RY_STREAM ? bench->workload.depth : RY_PING_PONG_DEPTH;
	checked.count = 2 * slots + ry_min(CHECKED_BYTES / (checked.bytes + 1), CHECKED_MESSAGES);
	checked.checks_every_byte = true;
	ry_pair_run(&series->contender->pair, checked);

	uint64_t parts = ry_divide_up(bench->duration, LONGEST_WARM_UP);
	/* The first real run replaces its figures. */
	time_run(bench, series, 0, bench->duration / parts);
	series->pass.count *= parts;
	series->pass.progress_interval = bench->progress_interval;
}

static void summarise(const struct ry_bench *bench, struct bench_series *series, size_t size)
{
	struct ry_figures *own = &series->contender->figures[size];
	double seconds = ry_median(series->seconds, bench->runs);
	double messages = (double)bench->workload.comms;
	double gigabytes = messages * (double)series->pass.bytes / GIGABYTE;
	if (series->pass.traffic == RY_PING_PONG) {
		own->latency_us = seconds / 2 * 1e6;
	} else {
		own->messages_per_s = messages / seconds;
		own->gb_per_s = gigabytes / seconds;
		if (series->pass.bytes)
			own->cpu_s_per_gb = ry_median(series->cpu_seconds, bench->runs) / gigabytes;
	}
	if (!bench->skips_baseline) {
		const struct ry_figures *tcp = &bench->contenders[0].figures[size];
		own->latency_vs_tcp = own->latency_us / tcp->latency_us;
		own->rate_vs_tcp = own->messages_per_s / tcp->messages_per_s;
	}
}

static void compare(struct ry_bench *bench, size_t size, enum ry_traffic_kind traffic)
{
	static struct bench_series all[RY_BENCH_MAX_CONTENDERS];
	for (size_t i = 0; i < bench->count; i++) {
		all[i].contender = &bench->contenders[i];
		all[i].pass = (struct ry_pass){ traffic, .bytes = bench->sizes.bytes[size] };
		check_and_warm_up(bench, &all[i]);
	}
	/* Taking turns spreads the host's changing load evenly. */
	for (size_t run = 0; run < bench->runs; run++)
		for (size_t i = 0; i < bench->count; i++)
			time_run(bench, &all[(run + i) % bench->count], run, bench->duration);
	for (size_t i = 0; i < bench->count; i++)
		summarise(bench, &all[i], size);
}

/* Returns the link. No driver runs yet, so a failure leaves none to end. */
static int call_listener(const struct ry_remote *remote, struct ry_bench_hello hello)
{
	int link = ry_remote_connect(remote, "bench");
	if (link < 0)
		ry_exit(1);
	struct ry_frame frame = { .kind = RY_FRAME_HELLO, .hello = hello };
	uint64_t deadline = ry_now() + remote->timeout;
	int error = ry_frame_send(link, &frame, deadline);
	if (!error)
		error = ry_frame_receive(link, &frame, deadline);
	if (!error && frame.kind == RY_FRAME_FAILED)
		RY_DIE("%s refuses: %s", remote->host.name, frame.error);
	if (error || frame.kind != RY_FRAME_WELCOME)
		RY_DIE("the program at %s, port %d, %s. Is it 'railyard bench --listen'?",
		       remote->host.name, remote->host.port,
		       ry_frame_trouble(error ? error : -EPROTO));
	return link;
}

static void start(struct ry_bench *bench, struct ry_bench_contender *contender)
{
	struct ry_driver_pair *pair = &contender->pair;
	size_t drivers = bench->remote.mode == RY_CONNECT ? bench->count : RY_ROLES * bench->count;
	struct ry_side_setup setup = { .plugin = contender->plugin, .drivers_on_host = drivers };
	ry_pair_open(pair, setup, &bench->workload);
	check(bench, contender);
	const char *own = pair->identities[RY_SENDER].name,
		   *other = pair->identities[RY_RECEIVER].name;
	if (strcmp(own, other) != 0) {
		RY_WARN("this side loaded '%s' where the listening side loaded '%s'; give both the same --plugin options",
			own, other);
		give_up(bench);
	}
}

#define GROWTH(before, from, after, to) \
	MAX((int64_t)((after)[RY_SENDER].to - (before)[RY_SENDER].from), \
	    (int64_t)((after)[RY_RECEIVER].to - (before)[RY_RECEIVER].from))

static void connect_and_weigh(struct ry_bench *bench, struct ry_bench_contender *contender)
{
	struct ry_driver_pair *pair = &contender->pair;
	struct ry_usage opened[RY_ROLES], connected[RY_ROLES], rested[RY_ROLES];
	ry_pair_read_usage(pair, opened);
	uint64_t start = ry_now();
	ry_pair_connect(pair, &bench->workload);
	contender->connect_seconds = (double)(ry_now() - start) / RY_SECOND;
	ry_sleep(SETTLE_TIME);
	ry_pair_read_usage(pair, connected);
	ry_sleep(IDLE_TIME);
	ry_pair_read_usage(pair, rested);
	ry_pair_order(pair, RY_FRAME_REGISTER);
	check(bench, contender);
	contender->idle_cores =
		(double)GROWTH(connected, cpu_time_after, rested, cpu_time_before) / IDLE_TIME;
	contender->resident_bytes = GROWTH(opened, resident_bytes, connected, resident_bytes);
	contender->descriptors = GROWTH(opened, descriptors, connected, descriptors);
	contender->threads = GROWTH(opened, threads, connected, threads);
}

void ry_bench_run(struct ry_bench *bench)
{
	struct ry_bench_hello hello = { RY_FRAME_VERSION, ry_random(), bench->skips_baseline,
					bench->plugin_count };
	for (; hello.contender <= bench->plugin_count; hello.contender++) {
		int link = bench->remote.mode == RY_CONNECT ? call_listener(&bench->remote, hello)
							    : -1;
		bench->contenders[bench->count++] = (struct ry_bench_contender){
			.plugin = hello.contender ? bench->plugins[hello.contender - 1] : NULL,
			.pair = { bench->workload.timeout, .links = { -1, link } },
		};
	}
	for (size_t i = 0; i < bench->count; i++) {
		start(bench, &bench->contenders[i]);
		connect_and_weigh(bench, &bench->contenders[i]);
	}
	for (size_t size = 0; size < bench->sizes.count; size++) {
		for (size_t i = 0; i < bench->count; i++)
			bench->contenders[i].figures[size] =
				(struct ry_figures){ NAN, NAN, NAN, NAN, NAN, NAN };
		for (int traffic = 0; traffic < RY_BENCH_TRAFFIC_KINDS; traffic++)
			if (!bench->skips[traffic])
				compare(bench, size, traffic);
	}
	for (size_t i = 0; i < bench->count; i++) {
		ry_pair_order(&bench->contenders[i].pair, RY_FRAME_CLOSE);
		check(bench, &bench->contenders[i]);
	}
	if (!end_drivers(bench, bench->workload.timeout))
		RY_DIE("a plugin's process failed as it ended");
}
