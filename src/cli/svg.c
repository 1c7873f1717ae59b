/* The frame and the text of a drawing. libxml2 escapes the text. */
#include "cli/svg.h"

#include <libxml/parser.h>
#include <stdlib.h>

void ry_svg_put_escaped(FILE *out, struct ry_words words, int most)
{
	bool cut = ry_fit_width(words.text, sizeof(words.text)) > most;
	(void)ry_fit_width(words.text, most - cut);
	xmlChar *escaped = xmlEncodeEntitiesReentrant(NULL, (xmlChar *)words.text);
	(void)fprintf(out, "%s%s", escaped ? (char *)escaped : "", cut ? "&#8230;" : "");
	xmlFree(escaped);
}

void ry_svg_put_text(FILE *out, int x, int baseline, const char *colour, struct ry_words words,
		     int most)
{
	if (!*words.text)
		return;
	(void)fprintf(out, "<text x=\"%d\" y=\"%d\" fill=\"%s\">", x, baseline, colour);
	ry_svg_put_escaped(out, words, most);
	(void)fputs("</text>\n", out);
}

FILE *ry_svg_begin(struct ry_svg *svg)
{
	svg->out = open_memstream(&svg->body, &svg->size);
	if (!svg->out)
		RY_DIE("out of memory");
	return svg->out;
}

void ry_svg_finish(struct ry_svg *svg, int width, int height, struct ry_words title, FILE *stream)
{
	if (fclose(svg->out))
		RY_DIE("out of memory");
	(void)fprintf(
		stream,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
		"font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"11\">\n<title>",
		width, height, width, height);
	ry_svg_put_escaped(stream, title, sizeof(title));
	(void)fprintf(
		stream,
		"</title>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n",
		svg->body);
	free(svg->body);
}
