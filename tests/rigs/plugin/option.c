/* Reads a program's NAME=VALUE arguments. */
#include "rigs/plugin/option.h"

#include <stdlib.h>
#include <string.h>

#include "rigs/plugin/expect.h"

#define MOST_OPTIONS 32

static char **options;
static bool was_read[MOST_OPTIONS];

const char *ry_option(const char *name, const char *fallback)
{
	size_t length = strlen(name);
	for (int i = 0; options[i]; i++) {
		if (strncmp(options[i], name, length) == 0 && options[i][length] == '=') {
			was_read[i] = true;
			fallback = options[i] + length + 1;
		}
	}
	return fallback;
}

bool ry_option_is(const char *name, const char *value)
{
	return strcmp(ry_option(name, ""), value) == 0;
}

double ry_number(const char *name, double fallback)
{
	const char *text = ry_option(name, NULL);
	char *end = NULL;
	double number = text ? strtod(text, &end) : fallback;
	RY_EXPECT(!text || (*text && !*end), "%s must be a number", name);
	return number;
}

void ry_options_use(char **arguments)
{
	options = arguments;
	for (int i = 0; options[i]; i++)
		RY_EXPECT(i < MOST_OPTIONS, "too many options");
}

void ry_options_expect_all_read(void)
{
	for (int i = 0; options[i]; i++)
		RY_EXPECT(was_read[i], "there is no option %s here", options[i]);
}
