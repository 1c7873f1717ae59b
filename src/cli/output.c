/* Text, tables and JSON. libc decodes UTF-8, and Jansson writes the JSON. */
#include "cli/output.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/numbers.h"

#define COLUMN_GAP 2
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"
#define JSON_DIGITS 9
#define JSON_WHOLE_BELOW 1e9

void ry_exit(int status)
{
	if (fflush(stdout) || ferror(stdout))
		RY_DIE("cannot write to standard output: %m");
	exit(status);
}

static void *or_exit(void *memory)
{
	if (!memory)
		RY_DIE("out of memory");
	return memory;
}

void *ry_resize(void *array, size_t count, size_t item_size)
{
	return or_exit(reallocarray(array, count ? count : 1, item_size));
}

void *ry_grow(void *array, size_t count, size_t item_size)
{
	return count & (count - 1) ? array : ry_resize(array, 2 * count, item_size);
}

void *ry_zeroed(size_t count, size_t item_size)
{
	return or_exit(calloc(count ? count : 1, item_size));
}

char *ry_format(const char *format, ...)
{
	char *text;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return or_exit(length < 0 ? NULL : text);
}

static void *allocate(size_t bytes)
{
	return ry_resize(NULL, bytes, 1);
}

/* Jansson would drop a value for which it has no memory, and print the rest. */
__attribute__((constructor)) static void set_json_allocator(void)
{
	json_set_alloc_funcs(allocate, free);
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;
	return RY_COMPARE(a, b);
}

double ry_percentile(double *values, size_t count, double share)
{
	if (!count)
		return NAN;
	qsort(values, count, sizeof(*values), ascending);
	return values[(size_t)((double)count * share)];
}

double ry_median(double *values, size_t count)
{
	double upper = ry_percentile(values, count, 0.5);
	return count ? (values[(count - 1) / 2] + upper) / 2 : upper;
}

struct character {
	wchar_t code; /* 0 for a byte that starts no valid character */
	size_t bytes;
	int width;
};

/* Names are UTF-8 whatever the user's locale, which containers seldom set. */
static struct character decode(const char *text)
{
	static locale_t utf8;
	if (!utf8)
		utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	locale_t previous = uselocale(utf8);
	struct character next = { 0 };
	next.bytes = mbrtowc(&next.code, text, strnlen(text, MB_LEN_MAX), &(mbstate_t){ 0 });
	/* glibc decodes past the end of Unicode. */
	if (next.bytes > MB_LEN_MAX || next.code > 0x10ffff)
		next = (struct character){ .bytes = 1 };
	next.width = next.code ? wcwidth(next.code) : -1;
	uselocale(previous);
	return next;
}

/* libc counts these as printable, but they reorder the text around them. */
static bool is_bidi_control(wchar_t code)
{
	return code == 0x61c || code == 0x200e || code == 0x200f ||
	       (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

void ry_make_plain(char *text)
{
	for (struct character next; *text; text += next.bytes) {
		next = decode(text);
		if (next.width < 0 || is_bidi_control(next.code))
			memset(text, '?', next.bytes);
	}
}

int ry_fit_width(char *text, int most)
{
	int width = 0;
	for (struct character next; *text; text += next.bytes, width += next.width) {
		next = decode(text);
		if (width + next.width > most)
			break;
	}
	*text = '\0';
	return width;
}

struct ry_words ry_say(const char *format, ...)
{
	struct ry_words words;
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(words.text, sizeof(words.text), format, arguments);
	va_end(arguments);
	ry_make_plain(words.text);
	return words;
}

struct ry_words ry_say_number(double value)
{
	int decimals = 0;
	double scaled = fabs(value);
	for (; scaled > 0 && scaled < 99.95 && decimals < 6; decimals++)
		scaled *= 10;
	return isfinite(value) ? ry_say("%.*f", decimals, value) : ry_say("-");
}

/* `units` ends with NULL. The first is one that has no fractions. */
static struct ry_words say(double value, double step, const char *const *units)
{
	bool whole = true;
	for (; value >= 999.5 && units[1]; units++) {
		value /= step;
		whole = false;
	}
	int decimals = whole ? 0 : (value < 99.95) + (value < 9.995);
	return isnan(value) ? ry_say("-") : ry_say("%.*f%s", decimals, value, *units);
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
	if (isinf(seconds) || seconds == 0)
		return ry_say(seconds == 0 ? "0 s" : "longer");
	return say(seconds * 1e6, 1000, (const char *[]){ " us", " ms", " s", NULL });
}

struct ry_words ry_say_share(double share)
{
	return say(100 * share, 1, (const char *[]){ "%", NULL });
}

void ry_table_cells(struct ry_cli_table *table, const char *const *cells)
{
	do {
		char *cell = or_exit(strdup(*cells++));
		ry_make_plain(cell);
		*RY_APPEND(table->cells, table->count) = cell;
	} while (*cells && table->count % strlen(table->alignment));
}

void ry_table_finish(struct ry_cli_table *table, FILE *stream)
{
	size_t columns = strnlen(table->alignment, RY_TABLE_MAX_COLUMNS);
	int widths[RY_TABLE_MAX_COLUMNS] = { 0 };
	for (size_t i = 0; i < table->count; i++) {
		int width = ry_fit_width(table->cells[i], INT_MAX);
		if (widths[i % columns] < width)
			widths[i % columns] = width;
	}

	int spaces = 0; /* Held back until text follows, so that no line ends in one. */
	for (size_t i = 0; i < table->count; i++) {
		size_t column = i % columns;
		int padding = widths[column] - ry_fit_width(table->cells[i], INT_MAX);
		bool on_the_left = table->alignment[column] == 'l';
		spaces += on_the_left ? 0 : padding;
		if (*table->cells[i]) {
			(void)fprintf(stream, "%*s%s", spaces, "", table->cells[i]);
			spaces = 0;
		}
		spaces += COLUMN_GAP + (on_the_left ? padding : 0);
		if (column == columns - 1 || i == table->count - 1) {
			(void)fputc('\n', stream);
			spaces = 0;
		}
		free(table->cells[i]);
	}
	free(table->cells);
	*table = (struct ry_cli_table){ .alignment = table->alignment };
}

json_t *ry_json_text(const char *text)
{
	if (!text)
		return json_null();
	char *valid = ry_resize(NULL, strlen(text) + 1, strlen(REPLACEMENT_CHARACTER)),
	     *end = valid;
	for (struct character next; *text; text += next.bytes) {
		next = decode(text);
		end = next.code ? mempcpy(end, text, next.bytes)
				: stpcpy(end, REPLACEMENT_CHARACTER);
	}
	json_t *string = json_stringn(valid, (size_t)(end - valid));
	free(valid);
	return string;
}

json_t *ry_json_text_or_null(const char *text)
{
	return ry_json_text(*text ? text : NULL);
}

json_t *ry_json_number(double value)
{
	if (value > -JSON_WHOLE_BELOW && value < JSON_WHOLE_BELOW && value == (int)value)
		return json_integer((int)value);
	return isfinite(value) ? json_real(value) : json_null();
}

json_t *ry_json_count(uint64_t count)
{
	return json_integer(count > INT64_MAX ? INT64_MAX : (json_int_t)count);
}

json_t *ry_json_object(const struct ry_json_member *members)
{
	json_t *object = json_object();
	for (; members->key; members++)
		if (members->value)
			json_object_set_new(object, members->key, members->value);
	return object;
}

void ry_json_finish(json_t *value, FILE *stream)
{
	json_dumpf(value, stream,
		   JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_ENCODE_ANY |
			   JSON_REAL_PRECISION(JSON_DIGITS));
	(void)fputc('\n', stream);
	json_decref(value);
}
