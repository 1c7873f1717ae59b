/* arguments.h: a command's options, read by a table. A bad one ends the program, by RY_REFUSE. */
#pragma once

#include "base/system.h"
#include "cli/output.h"

#define RY_OPTIONS_MAX 32
#define RY_LONGEST_TIME (24 * 3600 * RY_SECOND)

struct ry_option;
typedef void ry_option_reader(const struct ry_option *option, const char *text);

struct ry_option {
	const char *name; /* without its dashes; "" takes the arguments that are no options */
	void *target;
	ry_option_reader *read; /* NULL for a flag, whose target is a bool */
	uint64_t least, most;
	bool value_is_optional;
	bool is_list; /* `read` gets each of the items between its commas. */
};

/* The table ends with a NULL name. After --help, the program ends. */
void ry_read_options(const char *command, int argc, char **argv, const struct ry_option *options,
		     const char *help);
/* As if the command line gave the option this value. */
void ry_read_option(const struct ry_option *option, const char *text);
uint64_t ry_read_count(const char *option, const char *text, uint64_t least, uint64_t most);

/* Their target is a uint64_t. A time is above zero, in nanoseconds; a bare number is seconds. */
ry_option_reader ry_option_count, ry_option_size, ry_option_time, ry_option_abi;
/* Its target is a const char *, which borrows argv. */
ry_option_reader ry_option_text;

#define RY_SIZE_LIST_MAX 64

struct ry_size_list {
	uint64_t bytes[RY_SIZE_LIST_MAX];
	size_t count;
};

/* Its target is such a list, to which it adds a size that is new. */
ry_option_reader ry_option_add_size;
