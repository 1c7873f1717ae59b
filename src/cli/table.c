#include "cli/table.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/text.h"

#define COLUMN_GAP 2

void ry_table_cell(struct ry_table *table, const char *format, ...)
{
	char **cells = reallocarray(table->cells, table->count + 1, sizeof(*cells));
	if (!cells) {
		table->out_of_memory = true;
		return;
	}
	table->cells = cells;

	va_list arguments;
	va_start(arguments, format);
	if (vasprintf(&cells[table->count], format, arguments) < 0)
		table->out_of_memory = true;
	else
		ry_make_plain(cells[table->count++]);
	va_end(arguments);
}

void ry_table_number(struct ry_table *table, double value)
{
	int decimals = 0;
	double scaled = value < 0 ? -value : value;
	while (scaled > 0 && scaled < 99.95 && decimals < 6) {
		scaled *= 10;
		decimals++;
	}
	if (isfinite(value))
		ry_table_cell(table, "%.*f", decimals, value);
	else
		ry_table_cell(table, "-");
}

/* Counts UTF-8 characters rather than bytes. */
static int width_of(const char *text)
{
	int width = 0;
	for (; *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

static void print_cells(const struct ry_table *table, FILE *stream)
{
	size_t columns = strnlen(table->alignment, RY_TABLE_MAX_COLUMNS);
	int widths[RY_TABLE_MAX_COLUMNS] = { 0 };
	for (size_t i = 0; i < table->count; i++)
		if (widths[i % columns] < width_of(table->cells[i]))
			widths[i % columns] = width_of(table->cells[i]);

	int spaces = 0; /* Held back until text follows, so that no line ends in one. */
	for (size_t i = 0; i < table->count; i++) {
		size_t column = i % columns;
		int padding = widths[column] - width_of(table->cells[i]);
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
	}
}

int ry_table_finish(struct ry_table *table, FILE *stream)
{
	int error = table->out_of_memory ? -ENOMEM : 0;
	if (!error)
		print_cells(table, stream);
	for (size_t i = 0; i < table->count; i++)
		free(table->cells[i]);
	free(table->cells);
	*table = (struct ry_table){ .alignment = table->alignment };
	return error;
}
