/* Runs many seeds on all cores, and goes on past those that fail. */
#include "base/host.h"
#include "base/numbers.h"
#include "cli/arguments.h"
#include "rigs/sim/stories.h"
#include "rigs/sim/world.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_JOBS 256
#define MAX_STORIES 32
#define HUNG_AFTER_SECONDS 60

static const char usage[] =
	"Usage: simulate [options]\n\n"
	"Runs the engine on a simulated network. Exits with 1 if a seed fails.\n\n"
	"  --seeds N     how many seeds (default 2000)\n"
	"  --first N     the first seed (default 1); one-sided stories begin at 1000000000\n"
	"  --story NAME  only those of the seeds that tell this story\n"
	"  --jobs N      processes (default: one for each core)\n"
	"  --failures N  stop after this many (default 20)\n"
	"  --seconds N   start no seed after this long\n\n"
	"TEST_SEED=N replays one seed with the engines' logs; TEST_TRACE=1 adds all traffic.\n";

static uint64_t first = 1, count = 2000, jobs, most_failures = 20, seconds = UINT32_MAX;
static const struct sim_story *only_story;
static struct timespec began;

static struct board {
	_Atomic uint64_t taken;
	atomic_bool stopped;
	struct job {
		_Alignas(64) pid_t pid;
		uint64_t seed;
		uint64_t passed[MAX_STORIES], failed[MAX_STORIES];
		double seconds[MAX_STORIES];
		struct sim_totals totals;
	} jobs[MAX_JOBS];
} * board;

static double elapsed(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)(now.tv_sec - began.tv_sec) + (double)(now.tv_nsec - began.tv_nsec) / 1e9;
}

static void work(struct job *job)
{
	sim_totals = job->totals;
	for (uint64_t turn; !board->stopped && (turn = board->taken++) < count;) {
		const struct sim_story *story = sim_story_of(first + turn);
		if (only_story && story != only_story)
			continue;
		double start = elapsed();
		if (start > (double)seconds)
			return;
		job->seed = first + turn;
		alarm(HUNG_AFTER_SECONDS);
		sim_tell(job->seed);
		job->passed[story - sim_stories]++;
		job->seconds[story - sim_stories] += elapsed() - start;
		job->totals = sim_totals;
	}
}

static void start(struct job *job)
{
	(void)fflush(stdout);
	pid_t pid = fork();
	if (pid < 0) {
		perror("fork");
		exit(2);
	}
	if (pid == 0) {
		work(job);
		exit(0);
	}
	job->pid = pid;
}

static uint64_t supervise(void)
{
	uint64_t failures = 0;
	int status;
	for (uint64_t i = 0; i < jobs; i++)
		start(&board->jobs[i]);
	for (pid_t pid; (pid = wait(&status)) > 0;) {
		struct job *job = board->jobs;
		while (job->pid != pid)
			job++;
		if (!status)
			continue;
		const struct sim_story *story = sim_story_of(job->seed);
		printf("FAILED: TEST_SEED=%" PRIu64 " (%s; %s)\n", job->seed, story->name,
		       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "or a seed before it");
		job->failed[story - sim_stories]++;
		board->stopped = ++failures >= most_failures;
		start(job);
	}
	return failures;
}

static void add_up(struct job *sum, const struct job *job)
{
	for (int i = 0; i < sim_story_count; i++) {
		sum->passed[i] += job->passed[i];
		sum->failed[i] += job->failed[i];
		sum->seconds[i] += job->seconds[i];
	}
#define ADD(field, text) sum->totals.field += job->totals.field;
#define KEEP_LONGEST(field, text) sum->totals.field = ry_max(sum->totals.field, job->totals.field);
	SIM_COUNTERS(ADD)
	SIM_RECORDS(KEEP_LONGEST)
}

static void report(uint64_t failures)
{
	struct job sum = { 0 };
	uint64_t passed = 0;
	for (uint64_t i = 0; i < jobs; i++)
		add_up(&sum, &board->jobs[i]);
	printf("%-10s %8s %6s %7s\n", "story", "passed", "failed", "ms each");
	for (int i = 0; i < sim_story_count; i++) {
		passed += sum.passed[i];
		if (sum.passed[i] || sum.failed[i])
			printf("%-10s %8" PRIu64 " %6" PRIu64 " %7.2f  %s\n", sim_stories[i].name,
			       sum.passed[i], sum.failed[i],
			       1e3 * sum.seconds[i] / (double)ry_max(sum.passed[i], 1),
			       sim_stories[i].promise);
	}
#define PRINT_COUNTER(field, text) printf("%12" PRIu64 " %s\n", sum.totals.field, text);
#define PRINT_RECORD(field, text) \
	printf("%10.3f s longest %s\n", (double)sum.totals.field / 1e9, text);
	SIM_COUNTERS(PRINT_COUNTER)
	SIM_RECORDS(PRINT_RECORD)
	printf("%" PRIu64 " seeds passed and %" PRIu64 " failed, in %.1f s with %" PRIu64 " jobs\n",
	       passed, failures, elapsed(), jobs);
}

static void pick_story(const struct ry_option *option, const char *name)
{
	for (int i = 0; i < sim_story_count; i++)
		if (strcmp(sim_stories[i].name, name) == 0)
			only_story = &sim_stories[i];
	if (!only_story)
		RY_REFUSE("tests/rigs/sim/stories.h has no %s '%s'", option->name, name);
}

static const struct ry_option options[] = {
	{ "seeds", &count, ry_option_count, 1, .most = INT64_MAX },
	{ "first", &first, ry_option_count, 1, .most = INT64_MAX },
	{ "jobs", &jobs, ry_option_count, 1, .most = MAX_JOBS },
	{ "failures", &most_failures, ry_option_count, 1, .most = INT64_MAX },
	{ "seconds", &seconds, ry_option_count, 1, .most = INT64_MAX },
	{ "story", .read = pick_story },
	{ 0 },
};

int main(int argc, char **argv)
{
	const char *replayed = getenv("TEST_SEED");
	jobs = ry_min(ry_allowed_cpus(), MAX_JOBS);
	ry_read_options("simulate", argc, argv, options, usage);
	if (replayed) {
		first = ry_read_count("first", replayed, 0, INT64_MAX);
		sim_tell(first);
		printf("Seed %" PRIu64 " (%s) passes.\n", first, sim_story_of(first)->name);
		return 0;
	}
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	SIM_REQUIRE(board != MAP_FAILED && sim_story_count <= MAX_STORIES);
	mallopt(M_TRIM_THRESHOLD, 64 << 20); /* Fresh pages are dear. */
	mallopt(M_MMAP_THRESHOLD, 16 << 20);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	clock_gettime(CLOCK_MONOTONIC, &began);
	uint64_t failures = supervise();
	report(failures);
	return failures != 0;
}
