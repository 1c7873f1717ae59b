#include "cli/doctor/heard.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

#define PREFIX "NET/Railyard: "

static struct ry_heard heard;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const struct ry_heard *ry_start_hearing(void)
{
	heard.count = 0;
	return &heard;
}

void ry_hear(int level, unsigned long subsystems, const char *file, int line, const char *format,
	     ...)
{
	(void)subsystems, (void)file, (void)line;
	char text[RY_FINDING_TEXT_BYTES];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	size_t skipped = strncmp(text, PREFIX, strlen(PREFIX)) == 0 ? strlen(PREFIX) : 0;

	pthread_mutex_lock(&lock);
	if (heard.count < RY_HEARD_MAX) {
		heard.lines[heard.count].is_warning = level == RY_LOG_WARN;
		memcpy(heard.lines[heard.count].text, text + skipped, strlen(text + skipped) + 1);
		heard.count++;
	}
	pthread_mutex_unlock(&lock);
}
