/* file.h: paths, and the one-line files of /proc and /sys. Paths are given as for printf. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct ry_file_path {
	char text[PATH_MAX]; /* empty if it would be too long */
};

__attribute__((format(printf, 1, 2))) struct ry_file_path ry_path(const char *format, ...);

/* The first line, without its newline. If there is none, the line is empty and the result false. */
__attribute__((format(printf, 3, 4))) bool ry_read_line(char *line, int size, const char *format,
							...);
/* The number with which the file starts; -1 if it starts with no digit. */
long ry_read_number(const char *folder, const char *file);

/* Whether the path is a link to something of that name. */
bool ry_links_to(const char *path, const char *name);
/* How many paths match this shell pattern, which may have braces. */
size_t ry_count_paths(const char *pattern);
