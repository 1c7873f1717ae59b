/* Parses and formats sizes, counts, times and switches. */
#include "base/parse.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"

#define PADDING " \t\r\n\v\f\"'"
#define FINEST_FRACTION UINT64_C(1000000000000000000)

struct span {
	const char *at, *end;
};

struct number {
	uint64_t whole, numerator, denominator;
};

/* Tables of units rise in scale and end with an empty row. */
struct unit {
	uint64_t scale;
	const char *symbol;
	const char *spellings; /* lower case, a space after each */
};

static const struct unit size_units[] = {
	{ 1, "B", "b byte bytes " },
	{ UINT64_C(1) << 10, "KiB", "k kb ki kib " },
	{ UINT64_C(1) << 20, "MiB", "m mb mi mib " },
	{ UINT64_C(1) << 30, "GiB", "g gb gi gib " },
	{ UINT64_C(1) << 40, "TiB", "t tb ti tib " },
	{ 0 },
};

static const struct unit time_units[] = {
	{ 1, "ns", "ns nsec nanosecond nanoseconds " },
	{ RY_US, "us", "us \u00b5s \u03bcs usec usecs microsecond microseconds " },
	{ RY_MS, "ms", "ms msec msecs millisecond milliseconds " },
	{ RY_SECOND, "s", "s sec secs second seconds " },
	{ 60 * RY_SECOND, "min", "m min mins minute minutes " },
	{ 3600 * RY_SECOND, "h", "h hr hrs hour hours " },
	{ 0 },
};

static const struct unit no_units[] = { { 0 } };

static struct span trimmed(const char *text)
{
	struct span span = { text + strspn(text, PADDING), text + strlen(text) };
	while (span.end > span.at && strchr(PADDING, span.end[-1]))
		span.end--;
	return span;
}

void ry_trim(const char *text, char *copy, size_t capacity)
{
	struct span span = trimmed(text);
	(void)snprintf(copy, capacity, "%.*s", (int)(span.end - span.at), span.at);
}

/* tolower() follows the application's locale, where "I" need not become "i". */
static int lower(char letter)
{
	return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool spells(struct span span, const char *word, size_t length)
{
	if ((size_t)(span.end - span.at) != length)
		return false;
	for (size_t i = 0; i < length; i++)
		if (lower(span.at[i]) != word[i])
			return false;
	return true;
}

static bool is_one_of(struct span span, const char *words)
{
	for (const char *end; (end = strchr(words, ' ')); words = end + 1)
		if (spells(span, words, (size_t)(end - words)))
			return true;
	return false;
}

static bool take(struct span *span, const char *prefix)
{
	size_t length = strlen(prefix);
	if ((size_t)(span->end - span->at) < length ||
	    !spells((struct span){ span->at, span->at + length }, prefix, length))
		return false;
	span->at += length;
	return true;
}

static bool take_digit(struct span *span, unsigned base, unsigned *digit)
{
	static const char digits[] = "0123456789abcdef";
	const char *found = span->at < span->end ? memchr(digits, lower(*span->at), base) : NULL;
	if (!found)
		return false;
	*digit = (unsigned)(found - digits);
	span->at++;
	return true;
}

static int take_number(struct span *span, struct number *number)
{
	*number = (struct number){ .denominator = 1 };
	(void)take(span, "+");
	unsigned base = take(span, "0x") ? 16 : 10;
	unsigned digit;
	bool any_digit = false;
	for (; take_digit(span, base, &digit); any_digit = true)
		if (__builtin_mul_overflow(number->whole, base, &number->whole) ||
		    __builtin_add_overflow(number->whole, digit, &number->whole))
			return -ERANGE;
	if (base == 10 && take(span, ".")) {
		for (; take_digit(span, base, &digit); any_digit = true) {
			if (number->denominator == FINEST_FRACTION)
				continue;
			number->numerator = number->numerator * 10 + digit;
			number->denominator *= 10;
		}
	}
	return any_digit ? 0 : -EINVAL;
}

/* The scale of the unit that the span names, or 0. */
static uint64_t scale_of(struct span span, const struct unit *unit)
{
	while (unit->scale && !is_one_of(span, unit->spellings))
		unit++;
	return unit->scale;
}

static int parse_quantity(const char *text, const struct unit *units, uint64_t bare_scale,
			  uint64_t *quantity)
{
	struct span span = trimmed(text);
	struct number number;
	int err = take_number(&span, &number);
	if (err)
		return err;
	span.at += span.at < span.end ? strspn(span.at, " \t") : 0;
	uint64_t scale = span.at == span.end ? bare_scale : scale_of(span, units);
	if (!scale || (scale == 1 && number.numerator))
		return -EINVAL;

	__uint128_t total = (__uint128_t)number.whole * scale +
			    (__uint128_t)number.numerator * scale / number.denominator;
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
	return parse_quantity(text, no_units, 1, count);
}

int ry_parse_duration(const char *text, uint64_t unit, uint64_t *nanoseconds)
{
	return parse_quantity(text, time_units, unit, nanoseconds);
}

int ry_parse_bool(const char *text, bool *value)
{
	struct span span = trimmed(text);
	bool yes = is_one_of(span, "1 y yes t true on enable enabled ");
	if (!yes && !is_one_of(span, "0 n no f false off disable disabled "))
		return -EINVAL;
	*value = yes;
	return 0;
}

bool ry_is_word(const char *text, const char *word)
{
	return spells(trimmed(text), word, strlen(word));
}

static void format_quantity(uint64_t quantity, const struct unit *unit, char *text, size_t capacity)
{
	while (quantity && unit[1].scale && quantity % unit[1].scale == 0)
		unit++;
	(void)snprintf(text, capacity, "%" PRIu64 " %s", quantity / unit->scale, unit->symbol);
}

void ry_format_size(uint64_t bytes, char *text, size_t capacity)
{
	format_quantity(bytes, size_units, text, capacity);
}

void ry_format_duration(uint64_t nanoseconds, char *text, size_t capacity)
{
	if (nanoseconds)
		format_quantity(nanoseconds, time_units, text, capacity);
	else
		(void)snprintf(text, capacity, "0 s");
}
