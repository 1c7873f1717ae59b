/* Formats words, joins lists, hashes text, and reads hexadecimal digits. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MORE "..."

struct ry_words ry_phrase(const char *format, ...)
{
	struct ry_words words;
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(words.text, sizeof(words.text), format, arguments);
	va_end(arguments);
	return words;
}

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

uint64_t ry_text_hash(const char *text)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);
	for (; *text; text++)
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	return hash;
}

uint64_t ry_hex_digits(const char *text)
{
	static const char digits[] = "0123456789abcdef";
	uint64_t value = 0;
	for (; text && *text; text++) {
		const char *digit = strchr(digits, *text);
		if (digit)
			value = value << 4 | (uint64_t)(digit - digits);
	}
	return value;
}
