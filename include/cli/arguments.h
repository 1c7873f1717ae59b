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
