#include "cli/observe/units.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

/* `units` ends with NULL. The first is one that has no fractions. */
static struct ry_words say(double value, double step, const char *const *units)
{
	struct ry_words words = { "-" };
	bool whole = true;
	for (; value >= 999.5 && units[1]; units++) {
		value /= step;
		whole = false;
	}
	int decimals = whole ? 0 : (value < 99.95) + (value < 9.995);
	if (!isnan(value))
		(void)snprintf(words.text, sizeof(words.text), "%.*f%s", decimals, value, *units);
	return words;
}

struct ry_words ry_say_rate(double bytes_per_second)
{
	return say(8 * bytes_per_second, 1000,
		   (const char *[]){ " b/s", " kb/s", " Mb/s", " Gb/s", " Tb/s", NULL });
}

struct ry_words ry_say_bytes(double bytes)
{
	return say(bytes, 1024,
		   (const char *[]){ " B", " KiB", " MiB", " GiB", " TiB", " PiB", NULL });
}

struct ry_words ry_say_count(double count)
{
	return say(count, 1000, (const char *[]){ "", "k", "M", "G", "T", NULL });
}

struct ry_words ry_say_time(double seconds)
{
	if (isinf(seconds))
		return (struct ry_words){ "longer" };
	if (seconds == 0)
		return (struct ry_words){ "0 s" };
	return say(seconds * 1e6, 1000, (const char *[]){ " us", " ms", " s", NULL });
}

struct ry_words ry_say_share(double share)
{
	return say(100 * share, 1, (const char *[]){ "%", NULL });
}
