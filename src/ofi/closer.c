/* Detached threads for slow closes, and the wait for them at exit. */
#include "ofi/closer.h"

#include "base/system.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define TIMEOUT (50 * RY_MS)
#define TIMEOUT_AT_EXIT (5 * RY_SECOND)

struct closer {
	void (*job)(void *);
	void *argument;
};

static atomic_uint running;

static void *run(void *argument)
{
	struct closer closer = *(struct closer *)argument;
	free(argument);
	closer.job(closer.argument);
	running--;
	return NULL;
}

static void wait_for_all(uint64_t timeout)
{
	for (uint64_t began = ry_now(); running && ry_now() - began < timeout;)
		ry_sleep(100 * RY_US);
}

static bool start(struct closer task)
{
	pthread_t thread;
	struct closer *copy = ry_allocate(sizeof(*copy));
	if (!copy)
		return false;
	*copy = task;
	if (ry_thread_start(&thread, "railyard-close", run, copy)) {
		free(copy);
		return false;
	}
	pthread_detach(thread);
	return true;
}

void ry_closer_run(void (*job)(void *), void *argument)
{
	bool alone = !running++;
	if (!start((struct closer){ job, argument })) {
		job(argument);
		running--;
	} else if (alone) {
		wait_for_all(TIMEOUT);
	}
}

static void forget_in_child(void)
{
	running = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

/* After our other destructors, and before libfabric's unloads the provider. */
__attribute__((destructor(200))) static void wait_at_exit(void)
{
	wait_for_all(TIMEOUT_AT_EXIT);
}
