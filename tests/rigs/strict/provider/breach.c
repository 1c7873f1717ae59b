/* Ends the process on a breach of the rules, or on a failure of the rig. */
#include "rigs/strict/provider/report.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

_Noreturn static void say_and_abort(const char *kind, const char *rule, const char *format,
				    va_list arguments) __attribute__((format(printf, 3, 0)));

_Noreturn static void say_and_abort(const char *kind, const char *rule, const char *format,
				    va_list arguments)
{
	char text[512];
	(void)vsnprintf(text, sizeof(text), format, arguments);
	(void)fprintf(stderr, "strict: %s%s: %s\n", kind, rule, text);
	/* A library of the psm provider catches the signal, and leaves a file behind. */
	(void)signal(SIGABRT, SIG_DFL);
	abort();
}

void strict_breach(const char *rule, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	say_and_abort("breach of ", rule, format, arguments);
}

void strict_fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	say_and_abort("cannot go on", "", format, arguments);
}

void *strict_allocate(size_t bytes)
{
	void *memory = calloc(1, bytes);
	if (!memory)
		strict_fail("no memory for %zu bytes", bytes);
	return memory;
}
