/* A CPU quota, in a cgroup of version 1 or 2 beneath this process's own. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "load/job.h"

#define PERIOD_MICROSECONDS 100000 /* the kernel's default */
#define MOST_SHARES 262144
#define MOST_WEIGHT 10000

static char folder[PATH_MAX];

static FILE *open_control(const char *name, const char *mode)
{
	char path[2 * PATH_MAX];
	(void)snprintf(path, sizeof(path), "%s/%s", folder, name);
	return fopen(path, mode);
}

static bool set(const char *name, long value)
{
	FILE *file = open_control(name, "r+e");
	return file && (fprintf(file, "%ld\n", value), !fclose(file));
}

/* Version 2 has the last line, and the controller only if no earlier line has it. */
static void choose_folder(void)
{
	char line[PATH_MAX / 2];
	FILE *file = fopen("/proc/self/cgroup", "re");
	while (file && !*folder && fgets(line, sizeof(line), file)) {
		line[strcspn(line, "\n")] = '\0';
		bool first_version = strstr(line, ":cpu:") || strstr(line, ":cpu,");
		if (first_version || strncmp(line, "0::", 3) == 0)
			(void)snprintf(folder, sizeof(folder), "/sys/fs/cgroup%s%s/all-pairs.%d",
				       first_version ? "/cpu" : "", strchr(line, '/'), getpid());
	}
	if (file)
		(void)fclose(file);
}

void ry_quota_open(double cores)
{
	long quota = (long)(cores * PERIOD_MICROSECONDS);
	choose_folder();
	if (mkdir(folder, 0755))
		ry_load_skip("cannot make a cgroup");
	if (!set("cpu.cfs_quota_us", quota) && !set("cpu.max", quota)) {
		ry_quota_close();
		ry_load_skip("a new cgroup has no CPU quota to set");
	}
	/* The quota must be the limit, not other programs. */
	if (!set("cpu.shares", MOST_SHARES))
		set("cpu.weight", MOST_WEIGHT);
}

void ry_quota_impose(pid_t process)
{
	RY_EXPECT(set("cgroup.procs", process), "cannot move a rank to %s: %m", folder);
}

long ry_quota_throttled_periods(void)
{
	static const char name[] = "nr_throttled ";
	char line[128];
	long periods = 0;
	FILE *file = open_control("cpu.stat", "re");
	RY_EXPECT(file, "cannot read the statistics of %s: %m", folder);
	while (fgets(line, sizeof(line), file))
		if (strncmp(line, name, strlen(name)) == 0)
			periods = strtol(line + strlen(name), NULL, 10);
	(void)fclose(file);
	return periods;
}

/* It is busy until the ranks, which have been killed, are gone. */
void ry_quota_close(void)
{
	double since = ry_seconds();
	while (*folder && rmdir(folder) && errno == EBUSY &&
	       ry_seconds() - since < RY_PATIENCE_SECONDS)
		ry_nap(0.01);
}
