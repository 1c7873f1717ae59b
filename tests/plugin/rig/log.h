/* log.h: the logger given to the plugin, which keeps what it is told. Threads: any. */
#pragma once

enum ry_logged_level {
	RY_LOGGED_ANY = 0,
	RY_LOGGED_WARN = 2,
	RY_LOGGED_INFO = 3,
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
