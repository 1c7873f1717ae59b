/* Starts one child, watches it, and checks what it left behind. */
#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "cli/collective/comparison.h"
#include "cli/process.h"

#define POLL_INTERVAL (20 * RY_MS)

struct launch {
	const struct ry_comparison *comparison;
	struct ry_contender *contender;
	int run;
	int exchange_file, log_file;
	struct ry_exchange *exchange;
	uint64_t started;
	int status;
	bool hung;
};

#define FAIL(launch, ...) (void)snprintf((launch)->contender->error, RY_MESSAGE_MAX, __VA_ARGS__)

static void open_log(struct launch *launch)
{
	const char *folder = launch->comparison->log_folder;
	char path[PATH_MAX] = "NCCL's log", name[RY_LABEL_MAX];
	memcpy(name, launch->contender->network.label, sizeof(name));
	for (char *at = name; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("-_.", *at))
			*at = '_';
	if (folder)
		RY_PRINT(path, "%s/%td-%s-run%d.log", folder,
			 launch->contender - launch->comparison->contenders + 1, name,
			 launch->run + 1);
	launch->log_file = folder ? open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
				  : memfd_create("nccl-log", MFD_CLOEXEC);
	if (launch->log_file < 0 || fcntl(launch->log_file, F_SETFL, O_APPEND))
		RY_DIE("cannot create %s: %m", path);
}

static void open_exchange(struct launch *launch)
{
	int file = launch->exchange_file = memfd_create("job", 0);
	size_t bytes = sizeof(*launch->exchange);
	if (file < 0 || ftruncate(file, (off_t)bytes) ||
	    (launch->exchange = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) ==
		    MAP_FAILED)
		RY_DIE("cannot share memory with a child: %m");
	launch->exchange->parent = getpid();
	launch->exchange->job = launch->comparison->job;
	launch->exchange->job.has_gin = launch->contender->network.kind != RY_NETWORK_SOCKET;
}

/* The program starts afresh, since the loader and CUDA read the environment only once. It still
 * dies with its parent, as it could otherwise hold the GPU for ever. */
static _Noreturn void become_child(const struct launch *launch)
{
	ry_network_set_environment(&launch->contender->network, &launch->comparison->job);
	if (dup2(launch->log_file, STDOUT_FILENO) >= 0 &&
	    dup2(launch->log_file, STDERR_FILENO) >= 0)
		execl("/proc/self/exe", "railyard", "bench", "nccl", RY_CHILD_ARGUMENT,
		      ry_say("%d", launch->exchange_file).text, (char *)NULL);
	RY_PRINT(launch->exchange->outcome.error, "cannot start: %m");
	_exit(EXIT_FAILURE);
}

static void run_child(struct launch *launch)
{
	launch->started = ry_now();
	pid_t child = ry_fork_helper();
	if (child < 0)
		ry_exit(EXIT_FAILURE);
	if (child == 0)
		become_child(launch);

	uint64_t seen = 0;
	uint64_t idle = 0; /* Counted in polls, so that a suspended job has not hung. */
	while (waitpid(child, &launch->status, WNOHANG) == 0) {
		ry_sleep(POLL_INTERVAL);
		uint64_t progress = launch->exchange->outcome.progress;
		idle = progress == seen ? idle + POLL_INTERVAL : 0;
		seen = progress;
		if (idle > launch->comparison->timeout && !launch->hung)
			launch->hung = kill(child, SIGKILL) == 0;
	}
}

static struct ry_words say_stage(const struct ry_exchange *exchange)
{
	static const char *const stages[] = {
		[RY_STAGE_LOADING] = "while loading NCCL",
		[RY_STAGE_CONNECTING] = "while connecting",
		[RY_STAGE_MEASURING] = "after measuring",
		[RY_STAGE_CLOSING] = "while closing",
		[RY_STAGE_FINISHED] = "at exit",
	};
	size_t done = exchange->outcome.cases_done;
	if (exchange->outcome.stage != RY_STAGE_MEASURING || done >= exchange->job.case_count)
		return ry_say("%s", stages[exchange->outcome.stage]);
	const struct ry_nccl_case *work = &exchange->job.cases[done];
	return ry_say("in %s of %s", ry_pattern_names[work->pattern], ry_say_size(work->size).text);
}

static bool ended_well(const struct launch *launch)
{
	const struct ry_outcome *outcome = &launch->exchange->outcome;
	struct ry_words stage = say_stage(launch->exchange);
	if (outcome->error[0])
		FAIL(launch, "%.80s, %.400s", stage.text, outcome->error);
	else if (launch->hung)
		FAIL(launch, "%.80s, it hung: no progress for %.40s (--timeout)", stage.text,
		     ry_say_duration(launch->comparison->timeout).text);
	else if (WIFSIGNALED(launch->status))
		FAIL(launch, "%.80s, it died: %s", stage.text, strsignal(WTERMSIG(launch->status)));
	else if (launch->status || outcome->stage != RY_STAGE_FINISHED)
		FAIL(launch, "%.80s, it exited with status %d", stage.text,
		     WEXITSTATUS(launch->status));
	return !launch->contender->error[0];
}

static char *read_log(int file)
{
	off_t size = lseek(file, 0, SEEK_END);
	char *log = ry_zeroed((size_t)size + 1, 1);
	if (size < 0 || pread(file, log, (size_t)size, 0) != size)
		RY_DIE("cannot read NCCL's log: %m");
	for (off_t i = 0; i < size; i++)
		if (!log[i])
			log[i] = '?';
	return log;
}

static void take_results(const struct launch *launch, const char *log)
{
	struct ry_contender *contender = launch->contender;
	const struct ry_outcome *outcome = &launch->exchange->outcome;
	if (contender->network.nccl_name)
		RY_PRINT(contender->nccl_name, "%s", contender->network.nccl_name);
	if (!ended_well(launch) ||
	    !ry_nccl_log_read_evidence(log, (int)contender->network.abi, &contender->evidence,
				       contender->error) ||
	    !ry_nccl_log_shows_network(log, outcome->communicators, contender->nccl_name,
				       contender->error))
		return;
	if (contender->network.has_tuner && !contender->evidence.tuner[0]) {
		FAIL(launch, "NCCL did not load libnccl-tuner-railyard.so");
		return;
	}
	if (contender->network.kind == RY_NETWORK_RAILYARD &&
	    ry_job_is_one_sided(&launch->comparison->job) &&
	    !strstr(log, "GPU-initiated networking is on")) {
		FAIL(launch, "NCCL's one-sided operations did not go through Railyard");
		return;
	}
	memcpy(contender->samples[launch->run], outcome->samples, sizeof(outcome->samples));
	contender->workers = MAX(contender->workers, outcome->workers);
	contender->start_seconds[launch->run] =
		(double)(outcome->ready_at - launch->started) / RY_SECOND;
}

void ry_comparison_run(const struct ry_comparison *comparison, struct ry_contender *contender,
		       int run)
{
	struct launch launch = { comparison, contender, .run = run };
	open_log(&launch);
	open_exchange(&launch);
	run_child(&launch);
	char *log = read_log(launch.log_file);
	take_results(&launch, log);
	if (contender->error[0]) {
		RY_WARN("%s failed in run %d: %s", contender->network.label, run + 1,
			contender->error);
		ry_nccl_log_print_warnings(log, stderr);
	}
	free(log);
	munmap(launch.exchange, sizeof(*launch.exchange));
	close(launch.exchange_file);
	close(launch.log_file);
}
