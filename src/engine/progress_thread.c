/* The one thread that polls the engines, and runs their timers, while NCCL does not. */
#include "engine/progress_thread.h"

#include "base/log.h"
#include "base/system.h"
#include "base/thread.h"

#include <string.h>
#include <time.h>

/* It runs on a timer: a wait descriptor would slow every packet, and not all providers have one. */
#define ALERT_PERIOD (2 * RY_MS)
#define IDLE_PERIOD (20 * RY_MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t emptied;
static struct ry_list entries = { &entries, &entries };
static pthread_t thread;

static void *run(void *unused)
{
	pthread_mutex_lock(&lock);
	while (!ry_list_empty(&entries)) {
		bool alert = false;
		RY_LIST_EACH (entry, &entries, struct ry_progress_entry, link)
			alert |= ry_engine_visit(entry->engine);
		uint64_t next = ry_now() + (alert ? ALERT_PERIOD : IDLE_PERIOD);
		struct timespec until = { (time_t)(next / RY_SECOND), (long)(next % RY_SECOND) };
		pthread_cond_timedwait(&emptied, &lock, &until);
	}
	pthread_mutex_unlock(&lock);
	return unused;
}

static int start(void)
{
	pthread_condattr_t attributes;
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(&emptied, &attributes);
	pthread_condattr_destroy(&attributes);
	int error = ry_thread_start(&thread, "railyard-poll", run, NULL);
	if (error)
		RY_WARN("cannot start a thread: %s. Check ulimit -u.", strerror(-error));
	return error;
}

int ry_progress_add(struct ry_progress_entry *entry, struct ry_engine *engine)
{
	pthread_mutex_lock(&lock);
	entry->engine = engine;
	int error = ry_list_empty(&entries) ? start() : 0;
	if (!error)
		ry_list_append(&entries, &entry->link);
	pthread_mutex_unlock(&lock);
	return error;
}

void ry_progress_remove(struct ry_progress_entry *entry)
{
	pthread_mutex_lock(&lock);
	ry_list_remove(&entry->link);
	bool last = ry_list_empty(&entries);
	pthread_mutex_unlock(&lock);
	if (last) {
		pthread_cond_signal(&emptied);
		pthread_join(thread, NULL);
		pthread_cond_destroy(&emptied);
	}
}

void ry_progress_forget(void)
{
	pthread_mutex_init(&lock, NULL);
	ry_list_init(&entries);
}
