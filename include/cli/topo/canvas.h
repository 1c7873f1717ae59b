/* canvas.h: boxes, curves and monospaced text in SVG. Sizes are whole pixels. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* Of text at the ordinary size, rounded up for the widest of the usual fonts. */
#define RY_CHARACTER_WIDTH 7

struct ry_box {
	int x, y, width, height;
};

struct ry_pen {
	const char *colour;
	int size; /* of text in pixels, or of a line in tenths of one */
	bool bold, dashed, right_aligned;
};

void ry_canvas_begin(FILE *stream, int width, int height, const char *title);
void ry_canvas_end(FILE *stream);

void ry_canvas_box(FILE *stream, struct ry_box box, const char *fill, struct ry_pen pen);
/* Joins the middle of one box's right side to that of another's left. */
void ry_canvas_branch(FILE *stream, struct ry_box from, struct ry_box to, struct ry_pen pen);
void ry_canvas_curve(FILE *stream, struct ry_box from, struct ry_box to, struct ry_pen pen);

/* Any bytes stay text. More than `most` characters are cut short with an ellipsis. */
void ry_canvas_text(FILE *stream, int x, int baseline, struct ry_pen pen, const char *text,
		    size_t most);
