/* Reports a failure with the plugin's log, and keeps the deadline of waits. */
#include "rigs/plugin/expect.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "rigs/plugin/log.h"

/* A wait this long is for a timer, and spinning through it would only starve other tests. */
#define SPIN_SECONDS 0.05

static _Thread_local const char *note;
static void (*explain_failure)(void);

void ry_on_failure(void (*explain)(void))
{
	explain_failure = explain;
}

void ry_note(const char *text)
{
	note = text;
}

void ry_fail(const char *file, int line, const char *format, ...)
{
	char text[1024];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	(void)fflush(stdout);
	(void)fprintf(stderr, "%s:%d: %s\n", file, line, text);
	if (note)
		(void)fprintf(stderr, "  in %s\n", note);
	ry_logged_print();
	if (explain_failure)
		explain_failure();
	_exit(EXIT_FAILURE);
}

void ry_expect_result(ry_nccl_result result, ry_nccl_result expected, const char *call,
		      const char *file, int line)
{
	if (result != expected)
		ry_fail(file, line, "%s gave %s instead of %s", call, ry_net_result_name(result),
			ry_net_result_name(expected));
}

void ry_keep_waiting(double since, const char *what, const char *file, int line)
{
	double waited = ry_seconds() - since;
	if (waited > RY_PATIENCE_SECONDS)
		ry_fail(file, line, "still waiting after %d s for %s", RY_PATIENCE_SECONDS, what);
	if (waited > SPIN_SECONDS)
		ry_nap(50e-6);
	else
		(void)sched_yield();
}

double ry_seconds(void)
{
	struct timespec now;
	(void)clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void ry_nap(double seconds)
{
	struct timespec left = { .tv_sec = (time_t)seconds };
	left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
	while (nanosleep(&left, &left) && errno == EINTR)
		continue;
}
