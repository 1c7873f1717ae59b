/* arguments.h: a command's options, read by a table. What returns false has said what is wrong. */
#pragma once

#include <getopt.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

/* The command line made no sense. EXIT_FAILURE is for work that was tried and failed. */
#define RY_EXIT_USAGE 2
#define RY_OPTIONS_READ (-1)

/* Warns, and is false. */
#define RY_REFUSE(...) (RY_WARN(__VA_ARGS__), false)

struct ry_option;
typedef bool ry_option_reader(const struct ry_option *option, const char *text);

struct ry_option {
	const char *name; /* without its dashes; "" takes the arguments that are no options */
	void *target;
	ry_option_reader *read; /* NULL for a flag, whose target is a bool */
	uint64_t least, most;
	bool value_is_optional;
};

/* The table ends with a NULL name. Returns RY_OPTIONS_READ, or else the exit status, after a
 * complaint or the help. */
int ry_read_options(const char *command, int argc, char **argv, const struct ry_option *options,
		    const char *help);

/* Their target is a uint64_t. A time is above zero, in nanoseconds; a bare number is seconds. */
ry_option_reader ry_option_count, ry_option_size, ry_option_time;
/* Its target is a const char *, which borrows argv. */
ry_option_reader ry_option_text;

#define RY_SIZE_LIST_MAX 64

struct ry_size_list {
	uint64_t bytes[RY_SIZE_LIST_MAX];
	size_t count;
};

/* Its target is such a list, to which it adds those that are new. */
ry_option_reader ry_option_sizes;

/* Reads each item of a list that has commas between them. */
bool ry_read_list(const struct ry_option *option, const char *list, ry_option_reader *read);

bool ry_read_count(const char *option, const char *text, uint64_t least, uint64_t most,
		   uint64_t *count);

/* For an argument that getopt_long refused: names the nearest option. */
bool ry_reject_argument(const char *command, const char *argument, const struct option *options);
