#include "base/thread.h"

#include <signal.h>

int ry_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	sigset_t blocked, previous;
	sigfillset(&blocked);
	/* Blocking these would only keep a crash from reaching the application's handler. */
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &previous);
	int error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (!error)
		pthread_setname_np(*thread, name);
	return -error;
}
