/* Parses and formats sizes, counts, times and switches. */
#include "base/parse.h"

#include "base/system.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PADDING " \t\r\n\v\f\"'"
#define FINEST_FRACTION UINT64_C(1000000000000000000)
#define WORD_MAX 256

/* Tables of units rise in scale and end with an empty row. */
struct unit {
	uint64_t scale;
	const char *symbol;
	const char *spellings; /* an extended shell pattern, in lower case */
};

static const struct unit size_units[] = {
	{ 1, "B", "b?(yte|ytes)" },
	{ UINT64_C(1) << 10, "KiB", "k?(b|i|ib)" },
	{ UINT64_C(1) << 20, "MiB", "m?(b|i|ib)" },
	{ UINT64_C(1) << 30, "GiB", "g?(b|i|ib)" },
	{ UINT64_C(1) << 40, "TiB", "t?(b|i|ib)" },
	{ 0 },
};

static const struct unit time_units[] = {
	{ 1, "ns", "@(ns|nsec|nanosecond?(s))" },
	{ RY_US, "us", "@(us|\u00b5s|\u03bcs|usec?(s)|microsecond?(s))" },
	{ RY_MS, "ms", "@(ms|msec?(s)|millisecond?(s))" },
	{ RY_SECOND, "s", "@(s|sec?(s)|second?(s))" },
	{ 60 * RY_SECOND, "min", "@(m|min?(s)|minute?(s))" },
	{ 3600 * RY_SECOND, "h", "@(h|hr?(s)|hour?(s))" },
	{ 0 },
};

void ry_trim(const char *text, char *copy, size_t capacity)
{
	text += strspn(text, PADDING);
	size_t length = strlen(text);
	while (length && strchr(PADDING, text[length - 1]))
		length--;
	(void)snprintf(copy, capacity, "%.*s", (int)length, text);
}

/* Trims and lowers the text. False if it is too long to mean anything. tolower() follows the
 * application's locale, where "I" need not become "i". */
static bool make_plain(const char *text, char word[static WORD_MAX])
{
	ry_trim(text, word, WORD_MAX);
	for (char *letter = word; *letter; letter++)
		if (*letter >= 'A' && *letter <= 'Z')
			*letter += 'a' - 'A';
	return strlen(word) < WORD_MAX - 1;
}

static bool fits(const char *pattern, const char *word)
{
	return !fnmatch(pattern, word, FNM_EXTMATCH);
}

static int parse_quantity(const char *text, const struct unit *unit, uint64_t bare_scale,
			  uint64_t *quantity)
{
	char word[WORD_MAX];
	if (!make_plain(text, word) || !fits("?(+)?(.)[0-9]*", word))
		return -EINVAL;
	char *rest = word + (*word == '+');
	int base = strncmp(rest, "0x", 2) ? 10 : 16;
	errno = 0;
	uint64_t whole = strtoull(rest, &rest, base), numerator = 0, denominator = 1;
	if (errno == ERANGE)
		return -ERANGE;
	if (base == 10 && *rest == '.') {
		while (isdigit((unsigned char)*++rest)) {
			if (denominator == FINEST_FRACTION)
				continue;
			numerator = numerator * 10 + (uint64_t)(*rest - '0');
			denominator *= 10;
		}
	}
	rest += strspn(rest, " \t");
	while (unit->scale && !fits(unit->spellings, rest))
		unit++;
	uint64_t scale = *rest ? unit->scale : bare_scale;
	if (!scale || (scale == 1 && numerator))
		return -EINVAL;

	__uint128_t total =
		(__uint128_t)whole * scale + (__uint128_t)numerator * scale / denominator;
	if (total > UINT64_MAX)
		return -ERANGE;
	*quantity = (uint64_t)total;
	return 0;
}

int ry_parse_size(const char *text, uint64_t *bytes)
{
	return parse_quantity(text, size_units, 1, bytes);
}

int ry_parse_count(const char *text, uint64_t *count)
{
	return parse_quantity(text, &(struct unit){ 0 }, 1, count);
}

int ry_parse_duration(const char *text, uint64_t unit, uint64_t *nanoseconds)
{
	return parse_quantity(text, time_units, unit, nanoseconds);
}

int ry_parse_bool(const char *text, bool *value)
{
	char word[WORD_MAX];
	bool yes = make_plain(text, word) && fits("@(1|y|yes|t|true|on|enable?(d))", word);
	if (!yes && !fits("@(0|n|no|f|false|off|disable?(d))", word))
		return -EINVAL;
	*value = yes;
	return 0;
}

bool ry_is_word(const char *text, const char *word)
{
	char plain[WORD_MAX];
	return make_plain(text, plain) && !strcmp(plain, word);
}

static struct ry_words say_quantity(uint64_t quantity, const struct unit *unit)
{
	while (quantity && unit[1].scale && quantity % unit[1].scale == 0)
		unit++;
	return ry_phrase("%" PRIu64 " %s", quantity / unit->scale, unit->symbol);
}

struct ry_words ry_say_size(uint64_t bytes)
{
	return say_quantity(bytes, size_units);
}

struct ry_words ry_say_duration(uint64_t nanoseconds)
{
	return nanoseconds ? say_quantity(nanoseconds, time_units) : ry_phrase("0 s");
}
