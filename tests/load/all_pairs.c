/* Many ranks run the built library, and all pairs exchange messages of which every byte is checked.
 *
 *   all-pairs [OPTION=VALUE...]
 *
 * It makes its own network, and prints what it measured without judging it. The options are
 * described where they are read. Exit status: 1 after a wrong byte or a crash; 77 if this machine
 * cannot do it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "load/job.h"
#include "rigs/plugin/option.h"

#define GLANCE_SECONDS 5e-3
/* What arrives this soon after a fault may have left before it. */
#define IN_FLIGHT_SECONDS 0.2

struct story {
	double patience, measure_from, seconds, fault_at, pause;
};

struct ry_load_job *ry_load_job;

void ry_load_skip(const char *why)
{
	(void)printf("skipped: %s\n", why);
	exit(RY_SKIPPED);
}

static double within(const char *name, double fallback, double least, double most)
{
	double value = ry_number(name, fallback);
	RY_EXPECT(value >= least && value <= most, "%s must be from %g to %g", name, least, most);
	return value;
}

static void read_shape(struct ry_load_job *job)
{
	static char built[PATH_MAX];
	job->library = ry_option("library", NULL);
	if (!job->library)
		job->library = ry_built(".libs/libnccl-net-railyard.so", built);
	job->rank_count = (int)within("ranks", 16, 2, RY_MOST_RANKS);
	job->hosts = (int)within("hosts", job->rank_count, 2, job->rank_count);
	job->rails = (int)within("rails", 2, 1, 4);
	/* With fuse=1, the second rail is a standby. */
	job->fused = (int)within("fuse", job->rails, 1, job->rails);
	/* Whether ranks of one host talk too. NCCL seldom asks that of the network. */
	job->local = within("local", 0, 0, 1) > 0;
	/* Each has a connection each way for each pair, with `depth` receives of
	 * `group` messages. */
	job->communicators = (int)within("comms", 2, 1, RY_MOST_COMMUNICATORS);
	job->depth = (int)within("depth", 1, 1, RY_MOST_DEPTH);
	job->group = (int)within("group", 2, 1, RY_NET_MAX_GROUP);
	job->size = (size_t)within("size", 100e3, 1, 64e6);
	/* Whether some messages are smaller than `size`, down to what fits any packet. */
	job->mixed = within("mixed", 0, 0, 1) > 0;
	/* With more than the switch's, large packets vanish, and the job goes on until it fails. */
	job->mtu = (int)within("mtu", RY_SWITCH_MTU, 576, 9000);
	/* Seconds that a rank sleeps after each turn. With 0 it polls, as NCCL's proxy does. */
	job->nap = within("nap", 0, 0, 1);
	/* Prints each warning, and each line about a rail, as it comes. */
	job->verbose = within("verbose", 0, 0, 1) > 0;
}

static struct story read_story(struct ry_load_job *job)
{
	/* The longest wait, at the start and at the end, for each connection to carry a message and
	 * for each rank to notice a cut. The other times count from the end of the first. */
	struct story story = { .patience = within("patience", 10, 0, RY_PATIENCE_SECONDS) };
	/* The warm-up lasts until this many seconds after the program's start, at least. Jobs that
	 * start together can so be measured together. */
	story.measure_from = ry_seconds() + within("from", 0, 0, RY_PATIENCE_SECONDS);
	story.seconds = within("seconds", 5, 0.5, RY_MOST_SECONDS / 2.0);
	/* cut=RAIL silently drops all that host 0 sends or gets on it; pause=SECONDS stops
	 * rank 0. */
	job->cut_rail = -1;
	if (ry_option("cut", NULL)) {
		job->fault = RY_FAULT_CUT;
		job->cut_rail = (int)within("cut", 0, 0, job->rails - 1);
	} else if (ry_option("pause", NULL)) {
		job->fault = RY_FAULT_PAUSE;
	}
	if (job->fault)
		story.fault_at = within("at", story.seconds / 2, 0.1, story.seconds - 0.1);
	if (job->fault == RY_FAULT_PAUSE)
		story.pause = within("pause", 0, 0, story.seconds - story.fault_at);
	return story;
}

static void end_ranks(void)
{
	struct ry_load_rank *ranks = ry_load_job->ranks;
	for (int i = 0; i < ry_load_job->rank_count; i++)
		if (ranks[i].process.pid)
			(void)kill(ranks[i].process.pid, SIGKILL);
	ry_quota_close();
	while (wait(NULL) > 0)
		continue;
}

static void glance(void)
{
	for (int i = 0; i < ry_load_job->rank_count; i++) {
		struct ry_process *process = &ry_load_job->ranks[i].process;
		int status = 0;
		if (waitpid(process->pid, &status, WNOHANG)) {
			process->pid = 0;
			RY_FAIL("rank %d ended with wait status %#x", i, status);
		}
	}
	ry_nap(GLANCE_SECONDS);
}

static void go_through(enum ry_phase phase)
{
	double since = ry_seconds();
	ry_load_job->phase = phase;
	for (int i = 0; i < ry_load_job->rank_count; i++)
		for (; ry_load_job->ranks[i].finished < phase; glance())
			RY_EXPECT(ry_seconds() - since < RY_PATIENCE_SECONDS,
				  "rank %d is stuck in phase %d", i, phase);
}

static void watch_until(double time)
{
	while (ry_job_time() < time)
		glance();
}

/* Counts are kept by slot, so each part of the story starts with one. */
static double next_slot(void)
{
	return (double)(int)(ry_job_time() * RY_SLOTS_A_SECOND + 1) / RY_SLOTS_A_SECOND;
}

static void stop_ranks(const struct ry_load_job *job)
{
	for (int i = 0; i < job->rank_count; i++)
		(void)kill(job->ranks[i].process.pid, SIGSTOP);
	for (int i = 0; i < job->rank_count; i++)
		ry_process_signal(job->ranks[i].process, SIGSTOP);
}

/* What the ranks have used since the last call. */
static double take_cores(const struct ry_load_job *job)
{
	static double used_then, then;
	double used = 0, now = ry_seconds();
	for (int i = 0; i < job->rank_count; i++) {
		clockid_t clock;
		struct timespec time;
		if (!clock_getcpuclockid(job->ranks[i].process.pid, &clock) &&
		    !clock_gettime(clock, &time))
			used += (double)time.tv_sec + (double)time.tv_nsec / 1e9;
	}
	double cores = (used - used_then) / (now - then);
	used_then = used;
	then = now;
	return cores;
}

static bool is_unsettled(const struct ry_load_job *job)
{
	if (job->mtu > RY_SWITCH_MTU)
		return ry_ranks_without_failure();
	return ry_starved_connections() ||
	       (job->fault == RY_FAULT_CUT && ry_ranks_without_warning());
}

static void flow(struct ry_load_job *job, const struct story *story)
{
	job->warm_at = RY_MOST_SECONDS;
	job->started_at = ry_seconds();
	job->phase = RY_PHASE_FLOWING;
	while (job->mtu <= RY_SWITCH_MTU && ry_starved_connections() &&
	       ry_job_time() < story->patience)
		glance();
	watch_until(story->measure_from - job->started_at);
	job->warm_at = next_slot();
	job->ended_at = job->warm_at + story->seconds;
	job->fault_at = job->fault ? job->warm_at + story->fault_at : job->ended_at;
	watch_until(job->warm_at);
	take_cores(job);
	watch_until(job->fault_at);
	job->cores_before = take_cores(job);
	if (job->fault == RY_FAULT_CUT) {
		ry_network_cut(0, job->cut_rail);
	} else if (job->fault == RY_FAULT_PAUSE) {
		ry_process_signal(job->ranks[0].process, SIGSTOP);
		watch_until(ry_job_time() + story->pause);
		ry_process_signal(job->ranks[0].process, SIGCONT);
	}
	if (job->fault)
		job->awaited_from = ry_job_time() + IN_FLIGHT_SECONDS;
	watch_until(job->ended_at);
	for (double limit = job->ended_at + story->patience;
	     is_unsettled(job) && job->ended_at < limit; watch_until(job->ended_at))
		job->ended_at = next_slot();
	job->cores_after = take_cores(job);
	stop_ranks(job);
}

int main(int argc, char **argv)
{
	(void)argc;
	struct ry_load_job *job = ry_load_job =
		mmap(NULL, sizeof(*job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	RY_EXPECT(job != MAP_FAILED, "cannot map shared memory");
	ry_options_use(argv + 1);
	read_shape(job);
	struct story story = read_story(job);
	/* What each switch port sends, in Mbit/s, and the milliseconds of it that may queue. */
	double port = within("port", 0, 0, 100e3), queue = within("queue", 100, 1, 10e3);
	/* Percent of the packets, each way. */
	double loss = within("loss", 0, 0, 100);
	/* Cores for all ranks together, once they have connected. */
	double quota = within("quota", 0, 0, RY_MOST_RANKS);
	ry_options_expect_all_read();

	ry_network_build(port, queue, loss);
	if (quota > 0)
		ry_quota_open(quota);
	for (int i = 0; i < job->rank_count; i++)
		job->ranks[i].process = ry_process_start(ry_load_rank_run, i);
	ry_on_failure(end_ranks);
	go_through(RY_PHASE_LISTENING);
	go_through(RY_PHASE_CONNECTING);
	for (int i = 0; i < job->rank_count && quota > 0; i++)
		ry_quota_impose(job->ranks[i].process.pid);
	flow(job, &story);
	ry_load_report();
	ry_report_given_up_paths();
	if (quota > 0)
		(void)printf("throttled-periods: %ld\n", ry_quota_throttled_periods());
	end_ranks();
	return EXIT_SUCCESS;
}
