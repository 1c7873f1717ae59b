/* Keeps the plugin's latest log lines, and searches them. */
#include "rigs/plugin/log.h"

#include <pthread.h>
#include <regex.h>
#include <stdarg.h>
#include <stdio.h>

#include "rigs/plugin/expect.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ry_logbook private_book, *own = &private_book;

void ry_logbook_use(struct ry_logbook *book)
{
	own = book;
}

void ry_keep_log(int level, unsigned long subsystems, const char *file, int line,
		 const char *format, ...)
{
	(void)subsystems, (void)file, (void)line;
	va_list arguments;
	va_start(arguments, format);
	(void)pthread_mutex_lock(&lock);
	int slot = own->count % RY_KEPT_LINES;
	own->lines[slot].level = level;
	own->lines[slot].at = ry_seconds();
	(void)vsnprintf(own->lines[slot].text, sizeof(own->lines[slot].text), format, arguments);
	own->count++;
	(void)pthread_mutex_unlock(&lock);
	va_end(arguments);
}

static int oldest_kept(const struct ry_logbook *book)
{
	return book->count > RY_KEPT_LINES ? book->count - RY_KEPT_LINES : 0;
}

int ry_logbook_count(const struct ry_logbook *book, enum ry_logged_level level, const char *pattern)
{
	regex_t expression;
	RY_EXPECT(!regcomp(&expression, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB),
		  "bad pattern %s", pattern);
	int matches = 0;
	(void)pthread_mutex_lock(&lock);
	for (int i = oldest_kept(book); i < book->count; i++) {
		int slot = i % RY_KEPT_LINES;
		if (level == RY_LOGGED_ANY || book->lines[slot].level == (int)level)
			matches += !regexec(&expression, book->lines[slot].text, 0, NULL, 0);
	}
	(void)pthread_mutex_unlock(&lock);
	regfree(&expression);
	return matches;
}

int ry_logged(enum ry_logged_level level, const char *pattern)
{
	return ry_logbook_count(own, level, pattern);
}

void ry_expect_logged(enum ry_logged_level level, const char *pattern)
{
	RY_EXPECT(ry_logged(level, pattern), "nothing logged at level %d matches /%s/", level,
		  pattern);
}

void ry_logged_clear(void)
{
	(void)pthread_mutex_lock(&lock);
	own->count = 0;
	(void)pthread_mutex_unlock(&lock);
}

void ry_logbook_print(const struct ry_logbook *book)
{
	(void)pthread_mutex_lock(&lock);
	for (int i = oldest_kept(book); i < book->count; i++) {
		int slot = i % RY_KEPT_LINES;
		(void)fprintf(stderr, "  %.3f %s %s\n", book->lines[slot].at,
			      book->lines[slot].level == RY_LOGGED_WARN ? "WARN" : "INFO",
			      book->lines[slot].text);
	}
	(void)pthread_mutex_unlock(&lock);
}

void ry_logged_print(void)
{
	ry_logbook_print(own);
}
