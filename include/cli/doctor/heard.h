/* heard.h: keeps what Railyard logs, to be turned into findings.
 * Threads: any may log; read the lines once they have stopped. */
#pragma once

#include "cli/doctor/findings.h"

#define RY_HEARD_MAX 128

struct ry_heard {
	_Atomic size_t count;
	struct {
		bool is_warning;
		char text[RY_FINDING_TEXT_BYTES];
	} lines[RY_HEARD_MAX];
};

/* Forgets all so far, and returns where the next lines go. */
const struct ry_heard *ry_start_hearing(void);

/* A logger for ry_log_use, or for a plugin's init. */
__attribute__((format(printf, 5, 6))) void
ry_hear(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);
