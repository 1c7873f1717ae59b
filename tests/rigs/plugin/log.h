/* log.h: the logger given to the plugin, which keeps what it is told. Threads: any. */
#pragma once

#include <stdatomic.h>

#define RY_KEPT_LINES 256

enum ry_logged_level {
	RY_LOGGED_ANY = 0,
	RY_LOGGED_WARN = 2,
	RY_LOGGED_INFO = 3,
};

/* The latest lines of one process. In shared memory, another may read them, even after a kill. */
struct ry_logbook {
	atomic_int count;
	struct {
		int level;
		double at;
		char text[1024];
	} lines[RY_KEPT_LINES];
};

__attribute__((format(printf, 5, 6))) void ry_keep_log(int level, unsigned long subsystems,
						       const char *file, int line,
						       const char *format, ...);

/* How many lines of that level match the extended regular expression, ignoring case. */
int ry_logged(enum ry_logged_level level, const char *pattern);
/* Fails, and shows the log, unless some line does. */
void ry_expect_logged(enum ry_logged_level level, const char *pattern);
void ry_logged_clear(void);
void ry_logged_print(void);

/* Makes the calls above use this book. */
void ry_logbook_use(struct ry_logbook *book);
int ry_logbook_count(const struct ry_logbook *book, enum ry_logged_level level,
		     const char *pattern);
void ry_logbook_print(const struct ry_logbook *book);
