/* parse.h: values as people type them, whatever the locale.
 * Parsers ignore letter case, and spaces, line ends and quotes around the value. They return 0,
 * -EINVAL for text they do not understand, or -ERANGE past 64 bits; outputs change only on 0. */
#pragma once

#include "base/text.h"

#include <stdbool.h>

/* "65536", "0x10000", "64K", "64 KiB", "64kb", "1.5M". Every multiple is a power of 1024, leading
 * zeros are decimal, and what a fraction leaves of a byte is dropped. */
int ry_parse_size(const char *text, uint64_t *bytes);

/* A whole number, decimal or hexadecimal, with no unit. */
int ry_parse_count(const char *text, uint64_t *count);

/* "yes", "true", "on", "enabled", "1" and their opposites. */
int ry_parse_bool(const char *text, bool *value);

/* "200us", "1.5 ms", "30s", "2m", "1 hour". A bare number counts in `unit` nanoseconds. */
int ry_parse_duration(const char *text, uint64_t unit, uint64_t *nanoseconds);

/* Whether the text is this lower-case word. With "", whether it is blank. */
bool ry_is_word(const char *text, const char *word);

/* Copies the text without what the parsers would ignore around it. */
void ry_trim(const char *text, char *copy, size_t capacity);

/* Exact, in the largest unit that divides the value: "64 KiB", "1000 B", "200 us", "2 min". */
struct ry_words ry_say_size(uint64_t bytes);
struct ry_words ry_say_duration(uint64_t nanoseconds);
