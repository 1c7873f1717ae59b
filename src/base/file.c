/* Reads one-line files. */
#include "base/file.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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
