/* Builds paths, and reads one-line files. */
#include "base/file.h"

#include <ctype.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ry_file_path ry_path(const char *format, ...)
{
	struct ry_file_path path;
	va_list arguments;
	va_start(arguments, format);
	if (vsnprintf(path.text, PATH_MAX, format, arguments) >= PATH_MAX)
		*path.text = '\0';
	va_end(arguments);
	return path;
}

bool ry_read_line(char *line, int size, const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	va_start(arguments, format);
	int length = vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);

	FILE *file = length < PATH_MAX ? fopen(path, "re") : NULL;
	bool found = file && fgets(line, size, file);
	if (file)
		(void)fclose(file);
	line[found ? strcspn(line, "\n") : 0] = '\0';
	return found;
}

long ry_read_number(const char *folder, const char *file)
{
	char line[64];
	ry_read_line(line, sizeof(line), "%s/%s", folder, file);
	return isdigit((unsigned char)*line) ? strtol(line, NULL, 10) : -1;
}

bool ry_links_to(const char *path, const char *name)
{
	char target[PATH_MAX] = "";
	return readlink(path, target, sizeof(target) - 1) > 0 && !strcmp(basename(target), name);
}

size_t ry_count_paths(const char *pattern)
{
	glob_t paths = { 0 };
	(void)glob(pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &paths);
	size_t count = paths.gl_pathc;
	globfree(&paths);
	return count;
}
