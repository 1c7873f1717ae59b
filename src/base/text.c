#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MORE "..."

void ry_text_add(char *list, size_t size, const char *separator, const char *format, ...)
{
	size_t used = strlen(list);
	if (used >= strlen(MORE) && !strcmp(list + used - strlen(MORE), MORE))
		return;
	used += (size_t)snprintf(list + used, size - used, "%s", used ? separator : "");
	va_list arguments;
	va_start(arguments, format);
	size_t length = (size_t)vsnprintf(list + used, size - used, format, arguments);
	va_end(arguments);
	if (used + length + strlen(separator) + sizeof(MORE) > size)
		(void)snprintf(list + used, size - used, MORE);
}
