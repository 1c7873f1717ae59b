/* spelling.h: the real name that a mistyped one most resembles. */
#pragma once

#include <stddef.h>

/* Start from { .typed = text }, then offer every real name. Borrows all the strings. */
struct ry_spelling {
	const char *typed;
	const char *nearest; /* NULL until a name is offered; the first of equals wins */
	size_t distance;
};

void ry_spelling_offer(struct ry_spelling *spelling, const char *name);
