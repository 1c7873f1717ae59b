/* dump.h: what each engine of a process waits for, and what it did last. */
#pragma once

#include "cli/observe/source.h"

#include <stdio.h>

struct ry_dump {
	struct ry_source source;
	uint64_t now;	 /* on the monotonic clock, which the process shares */
	double unix_now; /* the same moment, in seconds */
};

void ry_dump_print(const struct ry_dump *dump, FILE *out);
void ry_dump_print_json(const struct ry_dump *dump, FILE *out);
