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
	RY_FAILURE, /* A job fails, or lacks what the user demanded. */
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
	size_t tally[RY_SEVERITIES]; /* of all, even those for which there was no room */
	struct ry_finding list[RY_FINDINGS_MAX];
};

/* Adds one to the check in progress. A warning or failure is followed by its fix. */
__attribute__((format(printf, 3, 4))) void
ry_find(struct ry_findings *findings, enum ry_severity severity, const char *format, ...);
__attribute__((format(printf, 2, 3))) void ry_advise(struct ry_findings *findings,
						     const char *format, ...);

/* Adds one of Railyard's own messages, unless it is there already. These give a cause and then,
 * after a full stop or a semicolon, a remedy; `fix` stands in where there is none. */
void ry_find_logged(struct ry_findings *findings, enum ry_severity severity, const char *message,
		    const char *fix);
