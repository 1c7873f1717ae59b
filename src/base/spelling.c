/* Finds the nearest name by longest common subsequence. */
#include "base/spelling.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#define LETTERS_COMPARED 64

/* How many letters must be dropped or added; a wrong letter is one of each. */
static size_t letters_not_shared(const char *typed, const char *name)
{
	size_t typed_length = strnlen(typed, LETTERS_COMPARED);
	size_t name_length = strnlen(name, LETTERS_COMPARED);
	size_t shared[LETTERS_COMPARED + 1] = { 0 }; /* longest common subsequence, row by row */
	for (size_t i = 0; i < typed_length; i++) {
		size_t diagonal = 0;
		for (size_t j = 0; j < name_length; j++) {
			size_t above = shared[j + 1];
			if (tolower((unsigned char)typed[i]) == tolower((unsigned char)name[j]))
				shared[j + 1] = diagonal + 1;
			else
				shared[j + 1] = MAX(above, shared[j]);
			diagonal = above;
		}
	}
	return typed_length + name_length - 2 * shared[name_length];
}

void ry_spelling_offer(struct ry_spelling *spelling, const char *name)
{
	size_t distance = letters_not_shared(spelling->typed, name);
	if (!spelling->nearest || distance < spelling->distance) {
		spelling->nearest = name;
		spelling->distance = distance;
	}
}
