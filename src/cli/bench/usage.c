#include "cli/bench/usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FIELDS_EACH_WAY 8

uint64_t ry_cpu_time(void)
{
	struct timespec time;
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * RY_SECOND + (uint64_t)time.tv_nsec;
}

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
	FILE *file = fopen("/proc/self/statm", "re");
	if (!file)
		return 0;
	char line[256];
	const char *second_field = fgets(line, sizeof(line), file) ? strchr(line, ' ') : NULL;
	(void)fclose(file);
	return second_field ? strtoull(second_field, NULL, 10) * (uint64_t)sysconf(_SC_PAGESIZE)
			    : 0;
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

struct ry_usage ry_read_usage(const char *interface)
{
	struct ry_usage usage = { .cpu_time_before = ry_cpu_time() };
	usage.resident_bytes = resident_bytes();
	usage.descriptors = count_entries("/proc/self/fd");
	usage.threads = count_entries("/proc/self/task");
	if (interface)
		read_traffic(interface, &usage);
	usage.cpu_time_after = ry_cpu_time();
	return usage;
}
