#include "plugin/rig/log.h"

#include <pthread.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>

#include "plugin/rig/expect.h"

#define KEPT_LINES 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int line_count;
static struct {
	int level;
	char text[1024];
} lines[KEPT_LINES];

void ry_keep_log(int level, unsigned long subsystems, const char *file, int line,
		 const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	va_list arguments;
	va_start(arguments, format);
	(void)pthread_mutex_lock(&lock);
	int slot = line_count++ % KEPT_LINES;
	lines[slot].level = level;
	(void)vsnprintf(lines[slot].text, sizeof(lines[slot].text), format, arguments);
	(void)pthread_mutex_unlock(&lock);
	va_end(arguments);
}

static int oldest_kept(void)
{
	return line_count > KEPT_LINES ? line_count - KEPT_LINES : 0;
}

int ry_logged(enum ry_logged_level level, const char *pattern)
{
	regex_t expression;
	RY_EXPECT(!regcomp(&expression, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB),
		  "bad pattern %s", pattern);
	int matches = 0;
	(void)pthread_mutex_lock(&lock);
	for (int i = oldest_kept(); i < line_count; i++)
		if (level == RY_LOGGED_ANY || lines[i % KEPT_LINES].level == (int)level)
			matches += !regexec(&expression, lines[i % KEPT_LINES].text, 0, NULL, 0);
	(void)pthread_mutex_unlock(&lock);
	regfree(&expression);
	return matches;
}

void ry_expect_logged(enum ry_logged_level level, const char *pattern)
{
	RY_EXPECT(ry_logged(level, pattern), "nothing logged at level %d matches /%s/", level,
		  pattern);
}

void ry_logged_clear(void)
{
	(void)pthread_mutex_lock(&lock);
	line_count = 0;
	(void)pthread_mutex_unlock(&lock);
}

void ry_logged_print(void)
{
	(void)pthread_mutex_lock(&lock);
	for (int i = oldest_kept(); i < line_count; i++)
		(void)fprintf(stderr, "  %s %s\n",
			      lines[i % KEPT_LINES].level == RY_LOGGED_WARN ? "WARN" : "INFO",
			      lines[i % KEPT_LINES].text);
	(void)pthread_mutex_unlock(&lock);
}
