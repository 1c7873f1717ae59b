/* text.h: text from outside, which may be anything but what it claims. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define RY_REPLACEMENT_CHARACTER 0xfffd

/* Decodes one character and steps past it; or past one byte, if that starts no valid one. */
static inline uint32_t ry_next_character(const unsigned char **text)
{
	static const uint32_t smallest[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *at = (*text)++;
	if (*at < 0x80)
		return *at;
	if (*at < 0xc0 || *at >= 0xf8)
		return RY_REPLACEMENT_CHARACTER;

	int following = 1 + (*at >= 0xe0) + (*at >= 0xf0);
	uint32_t character = *at & 0x3fU >> following;
	for (int i = 1; i <= following; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return RY_REPLACEMENT_CHARACTER;
		character = character << 6 | (at[i] & 0x3fU);
	}
	bool is_surrogate = character >= 0xd800 && character <= 0xdfff;
	if (character < smallest[following] || character > 0x10ffff || is_surrogate)
		return RY_REPLACEMENT_CHARACTER;
	*text += following;
	return character;
}

/* Controls, line separators, and the marks that reverse the text around them. */
static inline bool ry_acts_on_display(uint32_t character)
{
	return character < ' ' || (character >= 0x7f && character <= 0x9f) || character == 0x61c ||
	       character == 0x200e || character == 0x200f ||
	       (character >= 0x2028 && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069);
}

/* Leaves valid UTF-8 that only shows: each byte of anything else becomes '?'. */
static inline void ry_make_plain(char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		char *start = text + (at - (const unsigned char *)text);
		uint32_t character = ry_next_character(&at);
		if (character == RY_REPLACEMENT_CHARACTER || ry_acts_on_display(character))
			memset(start, '?', (size_t)((const char *)at - start));
	}
}
