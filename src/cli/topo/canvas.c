#include "cli/topo/canvas.h"

#include <locale.h>
#include <stdint.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#define REPLACEMENT_CHARACTER 0xfffd
#define ELLIPSIS 0x2026
#define BRANCH_STUB 10

/* Under a UTF-8 locale. What is not printable includes all that XML forbids. */
static wchar_t take_character(const char **text)
{
	wchar_t character;
	size_t length = mbrtowc(&character, *text, strlen(*text), &(mbstate_t){ 0 });
	bool valid = length < (size_t)-2;
	*text += valid ? length : 1;
	return valid && iswprint((wint_t)character) ? character : REPLACEMENT_CHARACTER;
}

/* The output is ASCII, so that it survives being pasted. */
static void write_escaped(FILE *stream, const char *text, size_t most)
{
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	locale_t before = uselocale(utf8);
	for (size_t written = 0; *text && written < most; written++) {
		wchar_t character = take_character(&text);
		if (written + 1 == most && *text)
			character = ELLIPSIS;
		if (character > '~' || strchr("<>&\"", (int)character))
			(void)fprintf(stream, "&#%u;", (unsigned)character);
		else
			(void)fputc((int)character, stream);
	}
	(void)uselocale(before);
	if (utf8)
		freelocale(utf8);
}

void ry_canvas_begin(FILE *stream, int width, int height, const char *title)
{
	(void)fprintf(
		stream,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
		"font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\">\n<title>",
		width, height, width, height);
	write_escaped(stream, title, SIZE_MAX);
	(void)fputs("</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n", stream);
}

void ry_canvas_end(FILE *stream)
{
	(void)fputs("</svg>\n", stream);
}

static void finish_shape(FILE *stream, const char *fill, struct ry_pen pen)
{
	(void)fprintf(stream, " fill=\"%s\" stroke=\"%s\" stroke-width=\"%d.%d\"%s/>\n", fill,
		      pen.colour, pen.size / 10, pen.size % 10,
		      pen.dashed ? " stroke-dasharray=\"4 3\"" : "");
}

void ry_canvas_box(FILE *stream, struct ry_box box, const char *fill, struct ry_pen pen)
{
	(void)fprintf(stream, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"4\"", box.x,
		      box.y, box.width, box.height);
	finish_shape(stream, fill, pen);
}

static int middle(struct ry_box box)
{
	return box.y + box.height / 2;
}

void ry_canvas_branch(FILE *stream, struct ry_box from, struct ry_box to, struct ry_pen pen)
{
	(void)fprintf(stream, "<path d=\"M%d %dh%dV%dH%d\"", from.x + from.width, middle(from),
		      BRANCH_STUB, middle(to), to.x);
	finish_shape(stream, "none", pen);
}

void ry_canvas_curve(FILE *stream, struct ry_box from, struct ry_box to, struct ry_pen pen)
{
	int start = from.x + from.width;
	int halfway = (start + to.x) / 2;
	(void)fprintf(stream, "<path d=\"M%d %dC%d %d %d %d %d %d\"", start, middle(from), halfway,
		      middle(from), halfway, middle(to), to.x, middle(to));
	finish_shape(stream, "none", pen);
}

void ry_canvas_text(FILE *stream, int x, int baseline, struct ry_pen pen, const char *text,
		    size_t most)
{
	if (!*text)
		return;
	(void)fprintf(stream, "<text x=\"%d\" y=\"%d\" font-size=\"%d\" fill=\"%s\"%s%s>", x,
		      baseline, pen.size, pen.colour, pen.bold ? " font-weight=\"bold\"" : "",
		      pen.right_aligned ? " text-anchor=\"end\"" : "");
	write_escaped(stream, text, most);
	(void)fputs("</text>\n", stream);
}
