/* A driver: the child process that carries out the coordinator's orders on one side. */
#include "cli/bench/driver.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/output.h"

#define FIELDS_EACH_WAY 8

static uint64_t count_entries(const char *path)
{
	DIR *folder = opendir(path);
	if (!folder)
		return 0;
	uint64_t count = 0;
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	closedir(folder);
	return count;
}

static uint64_t resident_bytes(void)
{
	char line[256];
	ry_read_line(line, sizeof(line), "/proc/self/statm");
	return strtoull(line + strcspn(line, " "), NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE);
}

/* Unlike sysfs, this file always shows our own network namespace. */
static void read_traffic(const char *interface, struct ry_usage *usage)
{
	FILE *file = fopen("/proc/self/net/dev", "re");
	if (!file)
		return;
	size_t length = strcspn(interface, ":"); /* An alias has no counters of its own. */
	for (char line[512]; fgets(line, sizeof(line), file);) {
		char *at = line + strspn(line, " ");
		if (strncmp(at, interface, length) != 0 || at[length] != ':')
			continue;
		usage->received_bytes = strtoull(at + length + 1, &at, 10);
		for (int field = 0; field < FIELDS_EACH_WAY; field++)
			usage->sent_bytes = strtoull(at, &at, 10);
	}
	(void)fclose(file);
}

/* What /proc does not tell is 0. */
static struct ry_usage read_usage(const char *interface)
{
	struct ry_usage usage = { .cpu_time_before = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID) };
	usage.resident_bytes = resident_bytes();
	usage.descriptors = count_entries("/proc/self/fd");
	usage.threads = count_entries("/proc/self/task");
	if (interface)
		read_traffic(interface, &usage);
	usage.cpu_time_after = ry_cpu_time(CLOCK_PROCESS_CPUTIME_ID);
	return usage;
}

#define REAP_PAUSE (2 * RY_MS)

static int carry_out(struct ry_side *side, struct ry_frame *order, struct ry_frame *answer)
{
	answer->kind = RY_FRAME_DONE;
	if (side->is_initialised == (order->kind == RY_FRAME_OPEN))
		return ry_side_fail(side, "got an order out of turn");
	switch (order->kind) {
	case RY_FRAME_OPEN:
		answer->kind = RY_FRAME_IDENTITY;
		return ry_side_open(side, &order->workload, &answer->identity);
	case RY_FRAME_LISTEN:
		answer->kind = RY_FRAME_HANDLES;
		return ry_side_listen(side, order->listeners, &answer->handles);
	case RY_FRAME_HANDLES:
		return ry_side_connect(side, &order->handles);
	case RY_FRAME_ACCEPT:
		return ry_side_accept(side);
	case RY_FRAME_REGISTER:
		return ry_side_register(side);
	case RY_FRAME_GET_USAGE:
		answer->kind = RY_FRAME_USAGE;
		answer->usage = read_usage(side->setup.only_rail);
		return 0;
	case RY_FRAME_PASS:
		answer->kind = RY_FRAME_TIMING;
		return ry_side_run(side, &order->pass, &answer->timing);
	case RY_FRAME_CLOSE:
		return ry_side_close(side);
	default:
		return ry_side_fail(side, "got an answer in place of an order");
	}
}

static void report_failure(const struct ry_side *side)
{
	if (side->setup.coordinator_is_remote)
		RY_WARN("%s", side->error);
	struct ry_frame failed = { .kind = RY_FRAME_FAILED };
	memcpy(failed.error, side->error, sizeof(failed.error));
	uint64_t deadline = ry_now() + RY_DRIVER_GRACE;
	/* Closing at once would fail our peer too, and its error might arrive first. */
	if (ry_frame_send(side->setup.link, &failed, deadline) == 0)
		ry_socket_wait(side->setup.link, POLLIN, deadline);
}

/* Returns whether the run reached its orderly end. */
static bool serve(struct ry_side *side)
{
	int link = side->setup.link;
	struct ry_frame order;
	while (ry_frame_receive(link, &order, RY_NO_DEADLINE) == 0) {
		struct ry_frame answer;
		memset(&answer, 0, sizeof(answer));
		side->last_keepalive = ry_now();
		if (carry_out(side, &order, &answer)) {
			if (!side->is_abandoned)
				report_failure(side);
			return false;
		}
		if (ry_frame_send(link, &answer, ry_now() + RY_DRIVER_GRACE))
			return false;
		if (order.kind == RY_FRAME_CLOSE)
			return true;
	}
	return false;
}

static void prepare_process(pid_t parent)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	/* What a plugin prints must not end up in the report. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	/* NCCL does the same. */
	struct rlimit descriptors;
	if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
		descriptors.rlim_cur = descriptors.rlim_max;
		setrlimit(RLIMIT_NOFILE, &descriptors);
	}
}

pid_t ry_fork_helper(void)
{
	(void)fflush(NULL);
	(void)signal(SIGCHLD,
		     SIG_DFL); /* If our caller ignores it, no exit status would reach us. */
	pid_t parent = getpid(), driver = fork();
	if (driver < 0)
		RY_WARN("cannot start a process: %m");
	if (!driver)
		prepare_process(parent);
	return driver;
}

pid_t ry_driver_start(const struct ry_side_setup *setup)
{
	pid_t driver = ry_fork_helper();
	if (driver)
		return driver;

	struct ry_side side = { .setup = *setup };
	bool ended_well = serve(&side);
	ry_side_close(&side);
	exit(ended_well ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool ry_driver_has_ended(pid_t driver)
{
	siginfo_t info = { 0 };
	return waitid(P_PID, (id_t)driver, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

bool ry_driver_reap(pid_t driver, uint64_t deadline)
{
	while (!ry_driver_has_ended(driver) && ry_now() < deadline)
		ry_sleep(REAP_PAUSE);
	bool is_stuck = !ry_driver_has_ended(driver);
	if (is_stuck)
		kill(driver, SIGKILL);
	int status = 0;
	if (waitpid(driver, &status, 0) < 0)
		return false;
	if (is_stuck)
		RY_WARN("process %d did not end by itself, and was killed", driver);
	else if (WIFSIGNALED(status))
		RY_WARN("process %d died: %s", driver, strsignal(WTERMSIG(status)));
	return status == 0;
}
