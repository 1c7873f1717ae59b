/* Leaves a process's snapshot in a folder, for after the job. */
#include "stats/snapshot.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "stats/trace.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Messages that were under way may still arrive for this long. */
#define SETTLING RY_SECOND
#define RETRY_AFTER (5 * RY_SECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	uint64_t at;		       /* 0 if nothing stands */
	const struct ry_stats *waiter; /* the engine, if a wait was the cause */
	char path[PATH_MAX];
} left;
static struct {
	uint64_t at;
	const char *cause; /* NULL until a write has failed */
} failed;

/* The file is the parent's, and another of its threads may hold the lock. */
static void in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	memset(&left, 0, sizeof(left));
	failed.cause = NULL;
}

static void watch_forks(void)
{
	(void)pthread_atfork(NULL, NULL, in_child);
}

/* A folder may be slow, so only an engine that fails or closes waits for another's writing. */
static bool take_lock(bool waits)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, watch_forks);
	return !(waits ? pthread_mutex_lock : pthread_mutex_trylock)(&lock);
}

static int write_snapshot(FILE *out, const void *process)
{
	(void)fputs(RY_SNAPSHOT_BEGIN "\n", out);
	int error = ry_snapshot_write(out, process);
	(void)fputs("\n" RY_SNAPSHOT_END "\n", out);
	return error;
}

static bool has_moved_on(const struct ry_stats *stats)
{
	return !left.at || stats->page->moved_at > left.at + SETTLING;
}

static int save(struct ry_stats *stats, const char *folder, const char *cause, char *path)
{
	struct ry_page **pages;
	size_t count = ry_stats_copy_pages(stats, &pages);
	struct ry_snapshot_of process = { (const struct ry_page *const *)pages, count,
					  ry_stats_clock(stats), cause, false };
	int error = count ? ry_save_new_file(folder, "snapshot", stats->page, write_snapshot,
					     &process, path)
			  : -ENOMEM;
	while (count)
		free(pages[--count]);
	free(pages);
	return error;
}

/* A write copies all pages, and thousands of comms may fail at once. But a new cause may be the
 * process's last chance. */
static bool replace(struct ry_stats *stats, const char *folder, const char *cause)
{
	if (failed.cause && strcmp(failed.cause, cause) == 0 &&
	    stats->page->now < failed.at + RETRY_AFTER)
		return false;
	char path[PATH_MAX];
	int error = save(stats, folder, cause, path);
	if (error) {
		if (!failed.cause)
			RY_WARN("cannot write a snapshot in %s (RAILYARD_TRACE_DIR): %s.", folder,
				strerror(-error));
		failed.at = stats->page->now;
		failed.cause = cause;
		return false;
	}
	if (left.at)
		unlink(left.path);
	memcpy(left.path, path, sizeof(path));
	left.at = stats->page->now;
	left.waiter = stats;
	return true;
}

bool ry_snapshot_leave(struct ry_stats *stats, const char *folder, const char *cause)
{
	bool for_a_wait = strcmp(cause, "wait") == 0;
	if (!take_lock(!for_a_wait))
		return false;
	bool stands = !has_moved_on(stats) || replace(stats, folder, cause);
	if (!for_a_wait)
		left.waiter = NULL;
	pthread_mutex_unlock(&lock);
	return stands;
}

bool ry_snapshot_withdraw(struct ry_stats *stats, bool closing)
{
	if (!take_lock(closing))
		return false;
	/* With nothing moved, the wait was given up, as NCCL does with an accept when it aborts. */
	if (left.waiter == stats && ry_max(stats->page->moved_at, stats->joined_at) > left.at) {
		unlink(left.path);
		memset(&left, 0, sizeof(left));
	}
	bool withdrawn = left.waiter != stats;
	pthread_mutex_unlock(&lock);
	return withdrawn;
}
