/* Times each case in batches: poison the output, start together, run, then check off the clock. */
#include <inttypes.h>
#include <sched.h>
#include <sys/param.h>

#include "cli/collective/rank.h"
#include "cli/process.h"

/* A rank that filled CUDA's launch queue would block, and might block its peers with it. */
#define BATCH_STEPS 128
#define BATCH_TIME (25 * RY_MS)
#define BATCHES_MIN 5
#define BATCHES_MAX 16384
#define WARM_UP_SHARE 4

/* Sums over batches. Every rank comes to the same figures, and so to the same decisions. */
struct batch_totals {
	uint64_t iterations, time;
	int64_t cpu;
};

struct case_series {
	struct ry_nccl_rank *rank;
	struct ry_collective_plan plan;
	uint64_t iteration; /* the next one; it runs on from case to case */
	struct batch_totals totals;
	const struct ry_graphs *graphs; /* once this case is captured */
};

size_t ry_batch_limit(const struct ry_collective_plan *plan, size_t room)
{
	return MAX(MIN(BATCH_STEPS / plan->step_count, room / plan->slot), 1);
}

/* Threads wake from a barrier tens of microseconds apart, which would be counted as latency. */
static void start_together(struct ry_team *team)
{
	uint64_t ranks = (uint64_t)team->job->ranks;
	uint64_t all_here = (team->arrivals++ / ranks + 1) * ranks;
	while (team->arrivals < all_here)
		sched_yield();
}

static CUdeviceptr input_of(const struct case_series *series, size_t slot)
{
	return series->rank->input + ry_input_shift(series->iteration + slot) * RY_ELEMENT;
}

static struct ry_iteration iteration_in(const struct case_series *series, size_t slot)
{
	const struct ry_nccl_rank *rank = series->rank;
	return (struct ry_iteration){
		.plan = &series->plan,
		.input = series->graphs ? rank->replay_input : input_of(series, slot),
		.output = rank->output + slot * series->plan.slot * RY_ELEMENT,
		.graphs = series->graphs,
	};
}

static void enqueue_one_sided(const struct case_series *series, size_t iterations)
{
	_Static_assert(BATCH_STEPS <= RY_KERNEL_BATCH, "a batch is one call");
	const struct ry_nccl_rank *rank = series->rank;
	const struct ry_kernels *kernels = rank->team->kernels;
	struct ry_kernel_batch batch = { series->plan.steps[0].count, series->plan.slot,
					 .iterations = iterations };
	for (size_t slot = 0; slot < iterations; slot++)
		batch.shifts[slot] = ry_input_shift(series->iteration + slot);
	ry_require_kernels(rank, kernels->run[series->plan.pattern - RY_PUT_SIGNAL](
					 rank->kernel_state, &batch));
}

static void enqueue(const struct case_series *series, size_t iterations)
{
	if (ry_is_one_sided(series->plan.pattern)) {
		enqueue_one_sided(series, iterations);
		return;
	}
	for (size_t slot = 0; slot < iterations; slot++) {
		struct ry_iteration iteration = iteration_in(series, slot);
		ry_rank_enqueue(series->rank, &iteration);
	}
}

static void time_batch(struct case_series *series, size_t iterations)
{
	struct ry_nccl_rank *rank = series->rank;
	struct ry_stopwatch watch;
	ry_rank_barrier(rank);
	start_together(rank->team);
	watch.own_cpu = ry_cpu_time(CLOCK_THREAD_CPUTIME_ID);
	watch.process_cpu = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID);
	watch.start = ry_now();

	enqueue(series, iterations);
	RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);

	watch.end = ry_now();
	watch.own_cpu = ry_cpu_time(CLOCK_THREAD_CPUTIME_ID) - watch.own_cpu;
	ry_rank_barrier(rank);
	watch.process_cpu = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID) - watch.process_cpu;
	rank->stopwatch = watch;
	ry_rank_barrier(rank);
}

static void check_batch(const struct case_series *series, size_t iterations)
{
	const struct ry_nccl_rank *rank = series->rank;
	size_t total = iterations * series->plan.slot;
	struct ry_output_window window = { .iteration = series->iteration,
					   .values = rank->staging };
	for (; window.offset < total; window.offset += window.count) {
		window.count = MIN(RY_STAGING, total - window.offset);
		RY_CUDA(rank, cuMemcpyDtoHAsync, rank->staging,
			rank->output + window.offset * RY_ELEMENT, window.count * RY_ELEMENT,
			rank->streams[0]);
		RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
		struct ry_mismatch wrong;
		if (!ry_plan_check(&series->plan, &window, &wrong))
			ry_rank_fail(rank,
				     "wrong data: element %zu of iteration %" PRIu64
				     " is 0x%08" PRIx32 "%s, not 0x%08" PRIx32,
				     wrong.element, wrong.iteration, wrong.found,
				     wrong.found == RY_POISON ? " (never written)" : "",
				     wrong.expected);
	}
}

/* Returns nanoseconds per iteration, from the first rank's start to the last rank's end. */
static double run_batch(struct case_series *series, size_t iterations)
{
	struct ry_nccl_rank *rank = series->rank;
	RY_CUDA(rank, cuMemsetD32Async, rank->output, RY_POISON, iterations * series->plan.slot,
		rank->streams[0]);
	if (series->graphs)
		RY_CUDA(rank, cuMemcpyDtoDAsync, rank->replay_input, input_of(series, 0),
			series->plan.reads * RY_ELEMENT, rank->streams[0]);
	RY_CUDA(rank, cuStreamSynchronize, rank->streams[0]);
	time_batch(series, iterations);
	check_batch(series, iterations);
	series->iteration += iterations;

	const struct ry_team *team = rank->team;
	uint64_t start = UINT64_MAX;
	uint64_t end = 0;
	series->totals.cpu += (int64_t)team->ranks[0].stopwatch.process_cpu;
	for (int i = 0; i < team->job->ranks; i++) {
		const struct ry_stopwatch *watch = &team->ranks[i].stopwatch;
		start = MIN(start, watch->start);
		end = MAX(end, watch->end);
		series->totals.cpu -= (int64_t)watch->own_cpu;
	}
	series->totals.iterations += iterations;
	series->totals.time += end - start;
	return (double)(end - start) / (double)iterations;
}

static void open_case(struct case_series *series, size_t index)
{
	struct ry_nccl_rank *rank = series->rank;
	const struct ry_nccl_job *job = rank->team->job;
	ry_plan_make(&series->plan, &job->cases[index], rank->index, job->ranks);
	series->graphs = NULL;
	run_batch(series, 1); /* It may connect, and so says nothing about speed. */
	if (!job->graphs)
		return;
	series->graphs = &rank->graphs[index];
	struct ry_iteration iteration = iteration_in(series, 0);
	ry_rank_capture(rank, &iteration, &rank->graphs[index]);
}

/* Returns how many iterations make a batch. Replays go singly, since all write the same slot. */
static size_t warm_up(struct case_series *series, uint64_t duration)
{
	series->totals = (struct batch_totals){ 0 };
	size_t limit =
		series->graphs ? 1 : ry_batch_limit(&series->plan, series->rank->output_count);
	size_t iterations = 1;
	do {
		double each = run_batch(series, iterations);
		iterations = MIN((size_t)((double)BATCH_TIME / (each + 1)) + 1, limit);
	} while (series->totals.time < duration);
	series->totals = (struct batch_totals){ 0 };
	return iterations;
}

static struct ry_sample measure_case(struct case_series *series, uint64_t duration)
{
	size_t iterations = warm_up(series, duration / WARM_UP_SHARE);
	const struct batch_totals *totals = &series->totals;
	double times[BATCHES_MAX];
	size_t batches = 0;
	while (batches < BATCHES_MIN || (totals->time < duration && batches < BATCHES_MAX))
		times[batches++] = run_batch(series, iterations);
	return (struct ry_sample){
		.seconds = ry_median(times, batches) / RY_SECOND,
		.cpu_seconds = (double)MAX(totals->cpu, 0) / (double)totals->iterations / RY_SECOND,
	};
}

void ry_rank_measure(struct ry_nccl_rank *rank)
{
	const struct ry_nccl_job *job = rank->team->job;
	struct ry_outcome *outcome = rank->team->outcome;
	struct case_series series = { .rank = rank };
	for (size_t i = 0; i < job->case_count; i++) {
		open_case(&series, i);
		struct ry_sample sample = measure_case(&series, job->duration);
		ry_rank_barrier(rank); /* Another rank may yet find a wrong element in this case. */
		if (rank->index == 0) {
			outcome->samples[i] = sample;
			outcome->cases_done = i + 1;
		}
		ry_rank_barrier(rank);
	}
}
