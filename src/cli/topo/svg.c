/* The topology report as SVG: a line for each row of the tree, and beside the first rail of each
 * device a box, which curves join to its rails and GPUs. */
#include <string.h>

#include "base/numbers.h"
#include "cli/svg.h"
#include "cli/topo/report.h"

#define MARGIN 16
#define HEADER 64
#define PADDING 8
#define PITCH 26 /* from one row to the next */
#define BOX_HEIGHT 22
#define INDENT 18
#define CHARACTER 7 /* the width of one, in the widest usual font */
#define ROW_COLUMNS 72
#define DEVICE_COLUMNS 56
#define CURVE_WIDTH 70

#define INK "#1f2328"
#define WIRE "#8c959f"
#define ALARM "#cf222e"

/* Red is kept for warnings. */
static const struct hue {
	const char *dark, *light;
} hues[] = {
	{ "#0969da", "#ddf0ff" }, { "#9a6700", "#fff3c4" }, { "#1a7f37", "#daf7e0" },
	{ "#8250df", "#f3e8ff" }, { "#087f8c", "#d5f5f6" }, { "#bc4c00", "#ffe9d9" },
	{ "#3f51b5", "#e4e7fa" }, { "#bf3989", "#ffe8f4" },
}, no_hue = { WIRE, "#f6f8fa" };

struct drawing {
	const struct ry_topo_report *report;
	FILE *out;
	int right;	     /* where the rows end */
	int width, baseline; /* the latter of the last note */
};

static void put_box(FILE *out, int x, int middle, int width, const char *fill, const char *outline)
{
	(void)fprintf(
		out,
		"<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"4\" fill=\"%s\" stroke=\"%s\" stroke-width=\"%d\"/>\n",
		x, middle - BOX_HEIGHT / 2, width, BOX_HEIGHT, fill, outline,
		strcmp(outline, ALARM) ? 1 : 3);
}

static int middle_of(const struct drawing *drawing, const struct ry_topo_row *row)
{
	return HEADER + (int)(row - drawing->report->rows) * PITCH + PITCH / 2;
}

/* GPUs are solid, and NICs pale, in their device's colour. */
static void draw_row(const struct drawing *drawing, const struct ry_topo_row *row)
{
	const struct ry_topo_report *report = drawing->report;
	FILE *out = drawing->out;
	int x = MARGIN + row->depth * INDENT, y = middle_of(drawing, row), right = drawing->right;
	if (row->depth)
		(void)fprintf(out, "<path d=\"M%d %dV%dH%d\" fill=\"none\" stroke=\"" WIRE "\"/>\n",
			      x - INDENT / 2,
			      middle_of(drawing, &report->rows[row->parent]) + BOX_HEIGHT / 2, y,
			      x);
	struct hue hue = row->device < 0 ? no_hue : hues[(size_t)row->device % RY_COUNT(hues)];
	const char *outline = hue.dark;
	for (unsigned i = 0; row->part != RY_NO_PART && i < report->warning_count; i++)
		if (report->warnings[i].part == row->part)
			outline = ALARM;
	bool is_solid = row->device >= 0 && row->nic == RY_NO_NIC;
	const char *ink = is_solid ? "#fff" : INK;
	const char *title = is_solid ? report->layout.machine.parts[row->part].title : "";
	put_box(out, x, y, right - x, is_solid ? hue.dark : hue.light, outline);
	ry_svg_put_text(out, x + PADDING, y + 4, ink, ry_say("%s %s", row->name.text, title), 22);
	ry_svg_put_text(out, right - 47 * CHARACTER, y + 4, ink, row->address, 13);
	ry_svg_put_text(out, right - 33 * CHARACTER, y + 4, ink, row->link, 20);
	ry_svg_put_text(out, right - 12 * CHARACTER, y + 4, ink, row->network, 11);
}

static void draw_device(const struct drawing *drawing, unsigned index)
{
	const struct ry_topo_report *report = drawing->report;
	const struct ry_layout *layout = &report->layout;
	const struct ry_topo_device *device = &layout->devices[index];
	struct hue hue = hues[index % RY_COUNT(hues)];
	int x = drawing->right + CURVE_WIDTH, halfway = x - CURVE_WIDTH / 2;
	int y = middle_of(drawing, ry_topo_row_of_nic(report, (int)device->rails[0]));
	for (const struct ry_topo_row *row = report->rows; row < report->rows + report->row_count;
	     row++) {
		bool is_gpu = row->device >= 0 && row->nic == RY_NO_NIC;
		int from = middle_of(drawing, row);
		if (is_gpu ? (device->gpus & ry_part_gpus(&layout->machine, row->part)) != 0
			   : row->device == (int)index)
			(void)fprintf(
				drawing->out,
				"<path d=\"M%d %dC%d %d %d %d %d %d\" fill=\"none\" stroke=\"%s\" stroke-dasharray=\"%s\"/>\n",
				drawing->right, from, halfway, from, halfway, y, x, y, hue.dark,
				is_gpu ? "4 3" : "none");
	}
	struct ry_words words =
		ry_say("device %u: %s for %s%s", index, ry_say_speed(device->speed_mbps).text,
		       device->gpus ? "GPU " : "no GPU",
		       device->gpus ? ry_say_gpus(device->gpus).text : "");
	if (device->standby != RY_NO_NIC)
		words = ry_say("%s, standby %s", words.text, layout->nics[device->standby].name);
	put_box(drawing->out, x, y, DEVICE_COLUMNS * CHARACTER, hue.light, hue.dark);
	ry_svg_put_text(drawing->out, x + PADDING, y + 4, INK, words, DEVICE_COLUMNS - 2);
}

static void add_note(struct drawing *drawing, const char *colour, const char *text)
{
	int most = (drawing->width - 2 * MARGIN) / CHARACTER;
	for (int length; *text; text += length) {
		length = (int)strnlen(text, (size_t)most);
		const char *space = text[length] ? memrchr(text, ' ', (size_t)length) : NULL;
		if (space)
			length = (int)(space + 1 - text);
		drawing->baseline += 2 * PADDING;
		ry_svg_put_text(drawing->out, MARGIN, drawing->baseline, colour,
				ry_say("%.*s", length, text), most);
	}
}

void ry_topo_print_svg(const struct ry_topo_report *report, FILE *stream)
{
	struct ry_svg svg;
	struct drawing drawing = { report, ry_svg_begin(&svg), .baseline = MARGIN };
	uint64_t depth = 0;
	for (unsigned i = 0; i < report->row_count; i++)
		depth = ry_max(depth, (uint64_t)report->rows[i].depth);
	drawing.right = MARGIN + (int)depth * INDENT + ROW_COLUMNS * CHARACTER;
	drawing.width = drawing.right + CURVE_WIDTH + DEVICE_COLUMNS * CHARACTER + MARGIN;
	add_note(&drawing, INK, ry_say_summary(report).text);
	add_note(
		&drawing, INK,
		"A colour is a device. Solid curves join it to its rails, and dashed ones to the GPUs that it serves.");
	for (unsigned i = 0; i < report->row_count; i++)
		draw_row(&drawing, &report->rows[i]);
	for (unsigned i = 0; i < report->layout.device_count; i++)
		draw_device(&drawing, i);
	drawing.baseline = HEADER + (int)report->row_count * PITCH + PADDING;
	add_note(&drawing, INK, ry_say_nccl_file(report).text);
	for (unsigned i = 0; i < report->warning_count; i++)
		add_note(&drawing, ALARM,
			 ry_say("Warning: %s", report->warnings[i].words.text).text);
	ry_svg_finish(&svg, drawing.width, drawing.baseline + MARGIN, ry_say_summary(report),
		      stream);
}
