/* text.h: the parts of messages, and numbers made from text. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A short text, returned by value. Use as ry_say_size(x).text, within one expression. */
struct ry_words {
	char text[512];
};

__attribute__((format(printf, 1, 2))) struct ry_words ry_phrase(const char *format, ...);

/* Adds an item to a list, after `separator` unless it is the first. A list that runs out of room
 * ends in "...", and takes no more. `size` is at least 16. */
__attribute__((format(printf, 4, 5))) void
ry_text_add(char *list, size_t size, const char *separator, const char *format, ...);

/* FNV-1a. Its results cross the wire, so it must stay as it is. */
uint64_t ry_text_hash(const char *text);

/* Reads the likes of "b859:9f03:00d4:1a2c" or "0000:3b:00.1" as one number. Takes NULL. */
uint64_t ry_hex_digits(const char *text);
