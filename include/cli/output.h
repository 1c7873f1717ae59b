/* output.h: text, tables and JSON, for what the commands print.
 * Text may come from outside and hold any bytes. Running out of memory ends the program. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/parse.h"

/* Both warn and end the program: the first after work that failed, the second for a command line
 * that makes no sense. They skip exit handlers, as libraries' threads may still run. */
#define RY_DIE(...) (RY_WARN(__VA_ARGS__), _exit(1))
#define RY_REFUSE(...) (RY_WARN(__VA_ARGS__), _exit(2))

/* exit(), but it fails if the standard output was lost. */
_Noreturn void ry_exit(int status);

/* reallocarray(), but never NULL. */
void *ry_resize(void *array, size_t count, size_t item_size);

/* Makes room for one more item at the end of an array, and points to it. The room doubles
 * whenever the count is a power of two, so the array must have had all its items this way. */
#define RY_APPEND(array, count) \
	((array) = ry_grow(array, count, sizeof(__typeof__(*(array)))), &(array)[(count)++])
void *ry_grow(void *array, size_t count, size_t item_size);

/* calloc() and asprintf(), likewise. */
void *ry_zeroed(size_t count, size_t item_size);
__attribute__((format(printf, 1, 2))) char *ry_format(const char *format, ...);
/* snprintf() into an array, which may cut the text short. */
#define RY_PRINT(array, ...) ((void)snprintf(array, sizeof(array), __VA_ARGS__))

#define RY_COUNT(array) (sizeof(array) / sizeof(*(array)))
#define RY_PLURAL(count) ((count) == 1 ? "" : "s")

/* Both sort `values`, and give NaN if there are none. The first gives the value that has this
 * share of them, from 0 to under 1, below it. */
double ry_percentile(double *values, size_t count, double share);
double ry_median(double *values, size_t count);

/* Leaves printable UTF-8: each byte of anything else becomes '?'. */
void ry_make_plain(char *text);
/* The columns that plain text takes on a terminal, after cutting it to at most `most`. */
int ry_fit_width(char *text, int most);

/* ry_phrase(), made plain. */
__attribute__((format(printf, 1, 2))) struct ry_words ry_say(const char *format, ...);
/* Three significant digits or the whole part, whichever is more; "-" unless finite. */
struct ry_words ry_say_number(double value);
/* In three digits and a unit; NaN becomes "-". Rates are shown in bits, as links are rated. */
struct ry_words ry_say_rate(double bytes_per_second);
struct ry_words ry_say_bytes(double bytes);
struct ry_words ry_say_count(double count);
struct ry_words ry_say_time(double seconds);
struct ry_words ry_say_share(double share);

#define RY_TABLE_MAX_COLUMNS 32

/* Start with { .alignment = "lrr" }: a letter per column, for left or right. */
struct ry_cli_table {
	const char *alignment;
	char **cells;
	size_t count;
};

/* Adds strings, made plain, but none past the end of the row. A full row starts a new one. */
#define RY_TABLE_CELLS(table, ...) ry_table_cells(table, (const char *[]){ __VA_ARGS__, NULL })
void ry_table_cells(struct ry_cli_table *table, const char *const *cells);
/* Prints the table and frees its cells. */
void ry_table_finish(struct ry_cli_table *table, FILE *stream);

/* Bytes that are not UTF-8 become U+FFFD; NULL becomes null. */
json_t *ry_json_text(const char *text);
json_t *ry_json_text_or_null(const char *text); /* So does an empty text. */
/* NaN and the infinities become null, and a whole number has no fraction. */
json_t *ry_json_number(double value);
/* Jansson's integers are signed, so a larger count becomes INT64_MAX. */
json_t *ry_json_count(uint64_t count);

/* An object, from members such as { "pid", json_integer(pid) }. It owns the values, and leaves out
 * those that are NULL. */
#define RY_JSON_OBJECT(...) ry_json_object((struct ry_json_member[]){ __VA_ARGS__, { 0 } })
struct ry_json_member {
	const char *key;
	json_t *value;
};
json_t *ry_json_object(const struct ry_json_member *members);

/* Adds such an object to an array. */
#define RY_JSON_APPEND(array, ...) json_array_append_new(array, RY_JSON_OBJECT(__VA_ARGS__))

/* Prints the value in ASCII, so that nothing in it can act on a terminal, and frees it. */
void ry_json_finish(json_t *value, FILE *stream);
#define RY_JSON_PRINT(...) ry_json_finish(RY_JSON_OBJECT(__VA_ARGS__), stdout)
