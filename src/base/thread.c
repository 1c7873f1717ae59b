/* Starts our threads, and knows them again. */
#include "base/thread.h"

#include "base/system.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

struct start {
	const char *name;
	void *(*run)(void *);
	void *argument;
};

static _Thread_local bool ours;

static void *begin(void *argument)
{
	struct start start = *(struct start *)argument;
	free(argument);
	ours = true;
	pthread_setname_np(pthread_self(), start.name);
	return start.run(start.argument);
}

int ry_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	struct start *start = ry_allocate(sizeof(*start));
	if (!start)
		return -ENOMEM;
	*start = (struct start){ name, run, argument };
	sigset_t blocked, previous;
	sigfillset(&blocked);
	/* Blocking these would only keep a crash from reaching the application's handler. */
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &previous);
	int error = pthread_create(thread, NULL, begin, start);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (error)
		free(start);
	return -error;
}

bool ry_thread_is_ours(void)
{
	return ours;
}
