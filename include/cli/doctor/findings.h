/* findings.h: what the checks conclude. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define RY_FINDINGS_MAX 512
#define RY_FINDING_TEXT_BYTES 1200

enum ry_severity {
	RY_FINE,
	RY_NOTE,    /* Nothing is amiss, but nothing was shown to work either. */
	RY_WARNING, /* A job runs, but worse than it could. */
	RY_FAILURE, /* A job fails, or lacks what the user requires. */
	RY_SEVERITIES,
};

struct ry_finding {
	const char *check; /* a string literal, which a child may therefore pass to its parent */
	enum ry_severity severity;
	char message[RY_FINDING_TEXT_BYTES], fix[RY_FINDING_TEXT_BYTES];
};

struct ry_findings {
	const char *check; /* the one in progress */
	size_t count;
	size_t counts[RY_SEVERITIES]; /* of all, even those for which there was no room */
	struct ry_finding list[RY_FINDINGS_MAX];
};

/* Where the calls below put their findings. */
void ry_findings_use(struct ry_findings *list);

/* Adds one to the check in progress. A warning or failure is followed by its fix. */
__attribute__((format(printf, 2, 3))) void ry_report(enum ry_severity severity, const char *format,
						     ...);
__attribute__((format(printf, 1, 2))) void ry_advise(const char *format, ...);

/* Adds one of Railyard's own messages, unless it is there already. These give a cause and then,
 * after a full stop or a semicolon, a remedy; `fix` stands in where there is none. */
void ry_report_logged(enum ry_severity severity, const char *message, const char *fix);

#define RY_CAPTURED_MAX 128

/* Any thread may log; read the lines once they have stopped. */
struct ry_captured_log {
	_Atomic size_t count;
	struct {
		bool is_warning;
		char text[RY_FINDING_TEXT_BYTES];
	} lines[RY_CAPTURED_MAX];
};

/* Sends this program's log to the returned lines, which start empty, until ry_log_use(NULL). */
const struct ry_captured_log *ry_capture_log(void);

/* The logger that does so, for a plugin's init. */
__attribute__((format(printf, 5, 6))) void ry_capturing_logger(int level, unsigned long subsystems,
							       const char *file, int line,
							       const char *format, ...);
