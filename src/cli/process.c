/* Starts and ends child processes, and reads what a process uses. */
#include "cli/process.h"

#include <glob.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/system.h"
#include "cli/output.h"

#define REAP_PAUSE (2 * RY_MS)
#define TIME_TO_DIE (10 * RY_SECOND) /* One that is stuck in a driver never does. */

pid_t ry_fork_helper(void)
{
	(void)fflush(NULL);
	/* If our caller ignores it, no exit status would reach us. */
	(void)signal(SIGCHLD, SIG_DFL);
	pid_t parent = getpid(), helper = fork();
	if (helper < 0)
		RY_WARN("cannot start a process: %m");
	if (helper)
		return helper;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(1);
	/* What a plugin prints must not end up in the report. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	/* NCCL does the same. */
	struct rlimit descriptors;
	if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
		setrlimit(RLIMIT_NOFILE,
			  &(struct rlimit){ descriptors.rlim_max, descriptors.rlim_max });
	return 0;
}

bool ry_helper_has_ended(pid_t helper)
{
	siginfo_t info = { 0 };
	return waitid(P_PID, (id_t)helper, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

static bool ends_by(pid_t helper, uint64_t deadline)
{
	while (!ry_helper_has_ended(helper) && ry_now() < deadline)
		ry_sleep(REAP_PAUSE);
	return ry_helper_has_ended(helper);
}

static bool reap(pid_t helper, uint64_t deadline)
{
	bool is_stuck = !ends_by(helper, deadline);
	if (is_stuck)
		kill(helper, SIGKILL);
	if (is_stuck && !ends_by(helper, ry_now() + TIME_TO_DIE)) {
		RY_WARN("process %d is stuck in the kernel, and cannot be killed", helper);
		return false;
	}
	int status = 0;
	if (waitpid(helper, &status, 0) < 0)
		return false;
	if (is_stuck)
		RY_WARN("process %d did not end by itself, and was killed", helper);
	else if (WIFSIGNALED(status))
		RY_WARN("process %d died: %s", helper, strsignal(WTERMSIG(status)));
	return status == 0;
}

bool ry_helpers_reap(const pid_t *helpers, size_t count, uint64_t deadline)
{
	bool ended_well = true;
	for (size_t i = 0; i < count; i++)
		ended_well &= helpers[i] < 1 || reap(helpers[i], deadline);
	return ended_well;
}

uint64_t ry_cpu_time(clockid_t clock)
{
	struct timespec time;
	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * RY_SECOND + (uint64_t)time.tv_nsec;
}

unsigned ry_count_threads(pid_t pid, const char *name)
{
	glob_t threads = { 0 };
	(void)glob(ry_say("/proc/%d/task/*/comm", pid).text, GLOB_NOSORT, NULL, &threads);
	unsigned count = 0;
	char line[32];
	for (size_t i = 0; i < threads.gl_pathc; i++)
		count += ry_read_line(line, sizeof(line), "%s", threads.gl_pathv[i]) &&
			 strcmp(line, name) == 0;
	globfree(&threads);
	return count;
}
