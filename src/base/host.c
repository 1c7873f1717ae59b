/* Reads the host's identity, the CPU quota and the launcher's count of ranks. */
#include "base/host.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MOST_CPUS 8192
#define NO_QUOTA UINT64_MAX

static uint64_t folder_quota(const char *folder)
{
	char line[64], *rest;
	long quota = ry_read_number(folder, "cpu.cfs_quota_us");
	long period = ry_read_number(folder, "cpu.cfs_period_us");
	if (ry_read_line(line, sizeof(line), "%s/cpu.max", folder)) {
		quota = strtol(line, &rest, 10); /* "max" reads as 0. */
		period = strtol(rest, NULL, 10);
	}
	return quota > 0 && period > 0 ? ry_divide_up(quota, period) : NO_QUOTA;
}

/* A container often has its own group mounted as the root, so missing folders are normal. */
static uint64_t quota_up_from(const char *mount, const char *controller, const char *group)
{
	char folder[PATH_MAX];
	size_t root_length = strlen(mount) + strlen(controller);
	(void)snprintf(folder, sizeof(folder), "%s%s%s", mount, controller, group);
	uint64_t quota = NO_QUOTA;
	for (;;) {
		quota = ry_min(quota, folder_quota(folder));
		char *slash = strrchr(folder, '/');
		if (!slash || (size_t)(slash - folder) < root_length)
			return quota;
		*slash = '\0';
	}
}

unsigned ry_quota_cpus(const char *membership, const char *mount)
{
	FILE *file = fopen(membership, "re");
	if (!file)
		return 0;
	uint64_t quota = NO_QUOTA;
	char line[PATH_MAX];
	while (fgets(line, sizeof(line), file)) {
		char *group = line;
		strsep(&group, ":");
		char *controllers = strsep(&group, ":");
		if (!group)
			continue;
		group[strcspn(group, "\n")] = '\0';
		if (!*controllers)
			quota = ry_min(quota, quota_up_from(mount, "", group));
		while (controllers)
			if (strcmp(strsep(&controllers, ","), "cpu") == 0)
				quota = ry_min(quota, quota_up_from(mount, "/cpu", group));
	}
	(void)fclose(file);
	return quota == NO_QUOTA ? 0 : (unsigned)quota;
}

unsigned ry_allowed_cpus(void)
{
	cpu_set_t sets[MOST_CPUS / CPU_SETSIZE];
	if (sched_getaffinity(0, sizeof(sets), sets))
		return 1;
	return (unsigned)CPU_COUNT_S(sizeof(sets), sets);
}

static unsigned launched_ranks(void)
{
	static const char *const variables[] = {
		"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
		"PALS_LOCAL_SIZE",  "SLURM_STEP_TASKS_PER_NODE",  "SLURM_NTASKS_PER_NODE",
	};
	for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++) {
		const char *value = getenv(variables[i]);
		long ranks = value ? strtol(value, NULL, 10) : 0; /* Slurm writes "8(x4)". */
		if (ranks > 0 && ranks <= MOST_CPUS)
			return (unsigned)ranks;
	}
	return 0;
}

void ry_host_read(struct ry_host *host)
{
	*host = (struct ry_host){
		.pid = (uint32_t)getpid(),
		.online_cpus = (unsigned)ry_clamp(sysconf(_SC_NPROCESSORS_ONLN), 1, MOST_CPUS),
		.quota_cpus = ry_quota_cpus("/proc/self/cgroup", "/sys/fs/cgroup"),
		.launched_ranks = launched_ranks(),
	};
	struct stat network;
	host->network = stat("/proc/thread-self/ns/net", &network) ? 0 : network.st_ino;
	ry_launch_read(&host->launch);
	gethostname(host->name, sizeof(host->name) - 1);
	char boot[64];
	bool known = ry_read_line(boot, sizeof(boot), "/proc/sys/kernel/random/boot_id");
	host->boot_id = ry_text_hash(known ? boot : host->name);
}
