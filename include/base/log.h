/* log.h: messages for the user, through NCCL's logger or, without one, warnings on stderr.
 * Threads: any. Never call these on the hot path. */
#pragma once

typedef void (*ry_logger)(int level, unsigned long subsystems, const char *file, int line,
			  const char *format, ...);

/* NCCL's numbers for these levels. */
enum ry_log_level {
	RY_LOG_WARN = 2,
	RY_LOG_INFO = 3,
};

void ry_log_use(ry_logger logger);

/* Prints one line, with control characters replaced: it may quote a peer or the environment. */
__attribute__((cold, format(printf, 4, 5))) void ry_log(enum ry_log_level level, const char *file,
							int line, const char *format, ...);

#define RY_WARN(...) ry_log(RY_LOG_WARN, __FILE__, __LINE__, __VA_ARGS__)
#define RY_INFO(...) ry_log(RY_LOG_INFO, __FILE__, __LINE__, __VA_ARGS__)

#define RY_HELD_MAX 16

struct ry_log_line {
	const char *file;
	int number;
	char text[900]; /* NCCL cuts a line at 1024 bytes, its own prefix included. */
};

struct ry_held_warnings {
	struct ry_log_line lines[RY_HELD_MAX];
	unsigned count;
};

/* Holds this thread's warnings back until the release. With a short `ending`, they then go out as
 * one warning that ends so; with NULL, as they came. What does not fit is logged as information. */
void ry_log_hold(struct ry_held_warnings *held);
void ry_log_release(const char *ending);

/* Replaces whatever a terminal would act on with '?'. */
void ry_make_printable(char *text);
