/* output.h: text, tables and JSON, for what the commands print.
 * Text may come from outside and hold any bytes. Running out of memory ends the program. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* reallocarray(), but never NULL. */
void *ry_resize(void *array, size_t count, size_t item_size);

/* Sorts `values`. NaN if there are none. */
double ry_median(double *values, size_t count);

/* Leaves printable UTF-8: each byte of anything else becomes '?'. */
void ry_make_plain(char *text);
/* The columns that plain text takes on a terminal, after cutting it to at most `most`. */
int ry_fit_width(char *text, int most);

#define RY_TABLE_MAX_COLUMNS 32

/* Start with { .alignment = "lrr" }: a letter per column, for left or right. */
struct ry_cli_table {
	const char *alignment;
	char **cells;
	size_t count;
};

/* Adds the next cell, made plain. A full row starts a new one. */
__attribute__((format(printf, 2, 3))) void ry_table_cell(struct ry_cli_table *table,
							 const char *format, ...);
/* Adds several strings, but none past the end of the row. */
#define RY_TABLE_CELLS(table, ...) ry_table_cells(table, (const char *[]){ __VA_ARGS__, NULL })
void ry_table_cells(struct ry_cli_table *table, const char *const *cells);
/* Three significant digits or the whole part, whichever is more; "-" unless finite. */
void ry_table_number(struct ry_cli_table *table, double value);
/* Prints the table and frees its cells. */
void ry_table_finish(struct ry_cli_table *table, FILE *stream);

/* Bytes that are not UTF-8 become U+FFFD; NULL becomes null. */
json_t *ry_json_text(const char *text);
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

/* Prints the value in ASCII, so that nothing in it can act on a terminal, and frees it. */
void ry_json_finish(json_t *value, FILE *stream);
