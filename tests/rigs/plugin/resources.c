/* Counts this process's threads, descriptors, memory and CPU time. */
#include "rigs/plugin/resources.h"

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "rigs/plugin/expect.h"

static int entries_in(const char *path)
{
	DIR *folder = opendir(path);
	RY_EXPECT(folder, "cannot read %s", path);
	int count = 0;
	for (const struct dirent *entry; (entry = readdir(folder));)
		count += entry->d_name[0] != '.';
	(void)closedir(folder);
	return count;
}

static void *name_own_task(void *path)
{
	(void)snprintf(path, PATH_MAX, "/proc/self/task/%d", gettid());
	return NULL;
}

/* ThreadSanitizer starts a thread of its own along with the program's first. */
static void start_first_thread(void)
{
	char task[PATH_MAX];
	pthread_t thread;
	RY_EXPECT(!pthread_create(&thread, NULL, name_own_task, task), "cannot start a thread");
	(void)pthread_join(thread, NULL);
	RY_AWAIT(access(task, F_OK) != 0);
}

struct ry_holdings ry_holdings_now(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	(void)pthread_once(&once, start_first_thread);
	return (struct ry_holdings){ entries_in("/proc/self/task"), entries_in("/proc/self/fd") };
}

void ry_expect_holdings(struct ry_holdings expected)
{
	int descriptors = ry_holdings_now().descriptors;
	RY_EXPECT(descriptors == expected.descriptors, "%d descriptors are open instead of %d",
		  descriptors, expected.descriptors);
	/* The kernel lists a thread for a moment after it was joined. */
	RY_AWAIT(ry_holdings_now().threads == expected.threads);
}

size_t ry_heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();
	return heap.uordblks + heap.hblkhd;
}

size_t ry_mapped_bytes(void)
{
	char line[128];
	FILE *file = fopen("/proc/self/statm", "re");
	RY_EXPECT(file && fgets(line, sizeof(line), file), "cannot read /proc/self/statm");
	(void)fclose(file);
	return strtoul(line, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) - mallinfo2().arena;
}

double ry_cpu_seconds(void)
{
	return (double)clock() / CLOCKS_PER_SEC;
}
