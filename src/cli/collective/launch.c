/* Starts one child, watches it, and checks what it left behind. */
#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "base/system.h"
#include "cli/collective/comparison.h"
#include "cli/output.h"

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

static bool open_log(struct launch *launch)
{
	const char *folder = launch->comparison->log_folder;
	char path[PATH_MAX] = "NCCL's log";
	if (folder) {
		char name[RY_LABEL_MAX];
		memcpy(name, launch->contender->network.label, sizeof(name));
		for (char *at = name; *at; at++)
			if (!isalnum((unsigned char)*at) && !strchr("-_.", *at))
				*at = '_';
		RY_PRINT(path, "%s/%td-%s-run%d.log", folder,
			 launch->contender - launch->comparison->contenders + 1, name,
			 launch->run + 1);
	}
	launch->log_file = folder ? open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
				  : memfd_create("nccl-log", MFD_CLOEXEC);
	if (launch->log_file >= 0 && fcntl(launch->log_file, F_SETFL, O_APPEND) == 0)
		return true;
	FAIL(launch, "cannot create %.400s: %m", path);
	return false;
}

static bool open_exchange(struct launch *launch)
{
	void *memory = MAP_FAILED;
	launch->exchange_file = memfd_create("job", 0);
	if (launch->exchange_file >= 0 &&
	    ftruncate(launch->exchange_file, sizeof(struct ry_exchange)) == 0)
		memory = mmap(NULL, sizeof(struct ry_exchange), PROT_READ | PROT_WRITE, MAP_SHARED,
			      launch->exchange_file, 0);
	if (memory == MAP_FAILED) {
		FAIL(launch, "cannot share memory with a child: %m");
		return false;
	}
	launch->exchange = memory;
	launch->exchange->parent = getpid();
	launch->exchange->job = launch->comparison->job;
	return true;
}

/* The program starts afresh, since the loader and CUDA read the environment only once. */
static _Noreturn void become_child(const struct launch *launch)
{
	char descriptor[16];
	RY_PRINT(descriptor, "%d", launch->exchange_file);
	if (dup2(launch->log_file, STDOUT_FILENO) >= 0 &&
	    dup2(launch->log_file, STDERR_FILENO) >= 0 &&
	    ry_network_set_environment(&launch->contender->network, &launch->comparison->job))
		execl("/proc/self/exe", "railyard", "bench", "nccl", RY_CHILD_ARGUMENT, descriptor,
		      (char *)NULL);
	(void)snprintf(launch->exchange->outcome.error, RY_MESSAGE_MAX, "cannot start: %m");
	_exit(EXIT_FAILURE);
}

static bool run_child(struct launch *launch)
{
	(void)signal(SIGCHLD, SIG_DFL); /* If it came ignored, the exit status would be lost. */
	launch->started = ry_now();
	pid_t child = fork();
	if (child == 0)
		become_child(launch);

	uint64_t seen = 0;
	uint64_t idle = 0; /* Counted in polls, so that a suspended job has not hung. */
	pid_t ended = child < 0 ? -1 : 0;
	while (!ended) {
		ry_sleep(POLL_INTERVAL);
		uint64_t progress = launch->exchange->outcome.progress;
		idle = progress == seen ? idle + POLL_INTERVAL : 0;
		seen = progress;
		if (idle > launch->comparison->timeout && !launch->hung)
			launch->hung = kill(child, SIGKILL) == 0;
		ended = waitpid(child, &launch->status, WNOHANG);
	}
	if (ended < 0)
		FAIL(launch, "cannot run a child process: %m");
	return ended > 0;
}

static void describe_stage(const struct ry_exchange *exchange, char *text, size_t capacity)
{
	static const char *const stages[] = {
		[RY_STAGE_LOADING] = "while loading NCCL",
		[RY_STAGE_CONNECTING] = "while connecting",
		[RY_STAGE_MEASURING] = "after measuring",
		[RY_STAGE_CLOSING] = "while closing",
		[RY_STAGE_FINISHED] = "at exit",
	};
	size_t done = exchange->outcome.cases_done;
	if (exchange->outcome.stage == RY_STAGE_MEASURING && done < exchange->job.case_count) {
		const struct ry_nccl_case *work = &exchange->job.cases[done];
		(void)snprintf(text, capacity, "in %s of %s", ry_pattern_names[work->pattern],
			       ry_say_size(work->size).text);
	} else {
		(void)snprintf(text, capacity, "%s", stages[exchange->outcome.stage]);
	}
}

static bool ended_well(const struct launch *launch)
{
	const struct ry_outcome *outcome = &launch->exchange->outcome;
	char stage[80];
	describe_stage(launch->exchange, stage, sizeof(stage));
	if (outcome->error[0])
		FAIL(launch, "%s, %.400s", stage, outcome->error);
	else if (launch->hung)
		FAIL(launch, "%s, it hung: no progress for %s (--timeout)", stage,
		     ry_say_duration(launch->comparison->timeout).text);
	else if (WIFSIGNALED(launch->status))
		FAIL(launch, "%s, it died: %s", stage, strsignal(WTERMSIG(launch->status)));
	else if (launch->status || outcome->stage != RY_STAGE_FINISHED)
		FAIL(launch, "%s, it exited with status %d", stage, WEXITSTATUS(launch->status));
	return !launch->contender->error[0];
}

static char *read_log(int file)
{
	struct stat status;
	char *log = fstat(file, &status) ? NULL : calloc(1, (size_t)status.st_size + 1);
	if (!log || pread(file, log, (size_t)status.st_size, 0) != status.st_size) {
		free(log);
		return NULL;
	}
	for (off_t i = 0; i < status.st_size; i++)
		if (!log[i])
			log[i] = '?';
	return log;
}

static void take_results(const struct launch *launch, const char *log)
{
	struct ry_contender *contender = launch->contender;
	const struct ry_outcome *outcome = &launch->exchange->outcome;
	const char *name = ry_network_name(&contender->network);
	if (name)
		(void)snprintf(contender->nccl_name, RY_NCCL_NAME_MAX, "%s", name);
	if (!ended_well(launch) ||
	    !ry_nccl_log_read_evidence(log, contender->network.abi, &contender->evidence,
				       contender->error) ||
	    !ry_nccl_log_shows_network(log, outcome->communicators, contender->nccl_name,
				       contender->error))
		return;
	if (contender->network.has_tuner && !contender->evidence.tuner[0]) {
		FAIL(launch, "NCCL did not load libnccl-tuner-railyard.so");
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
	struct launch launch = { comparison, contender, run, .exchange_file = -1, .log_file = -1 };
	char *log = NULL;
	if (open_log(&launch) && open_exchange(&launch) && run_child(&launch)) {
		log = read_log(launch.log_file);
		if (log)
			take_results(&launch, log);
		else
			FAIL(&launch, "cannot read NCCL's log: %m");
	}
	if (contender->error[0]) {
		RY_WARN("%s failed in run %d: %s", contender->network.label, run + 1,
			contender->error);
		ry_nccl_log_print_warnings(log ? log : "", stderr);
	}
	free(log);
	ry_unmap_pages(launch.exchange, sizeof(struct ry_exchange));
	if (launch.exchange_file >= 0)
		close(launch.exchange_file);
	if (launch.log_file >= 0)
		close(launch.log_file);
}
