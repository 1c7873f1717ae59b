/* svg.h: what the commands' drawings share. They are ASCII, so that they survive being pasted. */
#pragma once

#include "cli/output.h"

/* The size is known only once it is drawn, so the body is kept until then. */
struct ry_svg {
	FILE *out;
	char *body;
	size_t size;
};

/* Returns the stream for the body. */
FILE *ry_svg_begin(struct ry_svg *svg);
void ry_svg_finish(struct ry_svg *svg, int width, int height, struct ry_words title, FILE *stream);

/* Both cut the text to `most` columns. */
void ry_svg_put_escaped(FILE *out, struct ry_words words, int most);
void ry_svg_put_text(FILE *out, int x, int baseline, const char *colour, struct ry_words words,
		     int most);
