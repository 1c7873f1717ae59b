/* arguments.h: the values of a command's options. Each returns false after saying what is wrong. */
#pragma once

#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>

/* `option` is the name without its dashes. */
bool ry_read_count(const char *option, const char *text, uint64_t least, uint64_t most,
		   uint64_t *count);
bool ry_read_size(const char *option, const char *text, uint64_t least, uint64_t most,
		  uint64_t *bytes);
/* Above zero; a bare number is seconds. */
bool ry_read_time(const char *option, const char *text, uint64_t most, uint64_t *nanoseconds);

/* For an argument that getopt_long refused: names the nearest option. */
bool ry_reject_argument(const char *command, const char *argument, const struct option *options);

/* Reads the option at optind, or returns NULL after saying what is wrong. `options` has one whose
 * val is 'h'. The value is "" where there is none; an optional one may also be the next word. */
const struct option *ry_next_option(int argc, char **argv, const struct option *options,
				    const char **value);
