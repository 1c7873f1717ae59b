/* table.h: collects cells row by row, then prints them in aligned columns. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#define RY_TABLE_MAX_COLUMNS 32

/* Start with { .alignment = "lrr" }: a letter per column, for left or right. The first row is
 * the heading. */
struct ry_table {
	const char *alignment;
	char **cells;
	size_t count;
	bool out_of_memory;
};

/* Adds the next cell; a full row starts a new one. Control characters become '?'. */
__attribute__((format(printf, 2, 3))) void ry_table_cell(struct ry_table *table, const char *format,
							 ...);
/* Three significant digits or the whole part, whichever is more; "-" unless finite. */
void ry_table_number(struct ry_table *table, double value);

/* Prints the table and frees its cells. 0, or -ENOMEM if a cell was lost. */
int ry_table_finish(struct ry_table *table, FILE *stream);
