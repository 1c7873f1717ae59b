/* file.h: the one-line files of /proc and /sys. */
#pragma once

#include <stdbool.h>

/* Reads the first line, without its newline, of the file at a printf-style path. If there is none,
 * the line is empty and the result false. */
__attribute__((format(printf, 3, 4))) bool ry_read_line(char *line, int size, const char *format,
							...);
