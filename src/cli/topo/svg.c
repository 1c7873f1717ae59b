/* The topology report as SVG. The tree grows to the right, with a band for each socket. GPUs and
 * NICs line up in one column, and curves join them to their devices in the last. */
#include "base/numbers.h"
#include "cli/output.h"
#include "cli/topo/report.h"

#include <libxml/parser.h>
#include <stdlib.h>
#include <string.h>

#define MARGIN 16
#define HEADER 64
#define BAND_HEADER 26
#define PADDING 8
#define LINE 16
#define LEAF_HEIGHT 22
#define LEAF_WIDTH 530
#define BRANCH_HEIGHT 32
#define BRANCH_WIDTH 104
#define COLUMN (BRANCH_WIDTH + 22)
#define CURVE_WIDTH 70
#define DEVICE_HEIGHT 48
#define DEVICE_WIDTH 260
#define BRANCH_STUB 10
#define CHARACTER_WIDTH 7 /* of the widest usual font */

#define INK "#1f2328"
#define GREY "#59636e"
#define WIRE "#8c959f"
#define ALARM "#cf222e"

struct box {
	int x, y, width, height;
};

struct pen {
	const char *colour;
	int size; /* of text in pixels, or of a line in tenths of one */
	bool bold, dashed, right_aligned;
};

static const struct pen plain = { .colour = INK, .size = 11 };
static const struct pen strong = { .colour = INK, .size = 11, .bold = true };
static const struct pen faint = { .colour = GREY, .size = 11 };
static const struct pen wire = { .colour = WIRE, .size = 10 };

/* Red is kept for warnings. */
static const struct hue {
	const char *dark, *light;
} hues[] = {
	{ "#0969da", "#ddf0ff" }, { "#9a6700", "#fff3c4" }, { "#1a7f37", "#daf7e0" },
	{ "#8250df", "#f3e8ff" }, { "#087f8c", "#d5f5f6" }, { "#bc4c00", "#ffe9d9" },
	{ "#3f51b5", "#e4e7fa" }, { "#bf3989", "#ffe8f4" },
};

struct drawing {
	const struct ry_topo_report *report;
	const struct ry_layout *layout;
	FILE *stream;
	struct box *parts, *nics, *devices;
	struct box outside; /* the band of the NICs that have no place */
	int leaf_x, width;
	int bottom; /* of what has been placed so far */
};

/* Cuts the text to `most` columns. The output is ASCII, so that it survives being pasted. */
static void write_escaped(FILE *stream, const char *text, size_t most)
{
	struct ry_label label = { "" };
	ry_label_add(&label, "%s", text);
	int columns = (int)ry_min(most, RY_LABEL_MAX);
	bool cut = ry_fit_width(label.text, RY_LABEL_MAX) > columns;
	(void)ry_fit_width(label.text, columns - cut);
	xmlChar *escaped = xmlEncodeEntitiesReentrant(NULL, (xmlChar *)label.text);
	(void)fprintf(stream, "%s%s", escaped ? (char *)escaped : "", cut ? "&#8230;" : "");
	xmlFree(escaped);
}

static void svg_begin(FILE *stream, int width, int height, const char *title)
{
	(void)fprintf(
		stream,
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
		"font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\">\n<title>",
		width, height, width, height);
	write_escaped(stream, title, SIZE_MAX);
	(void)fputs("</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n", stream);
}

static void finish_shape(FILE *stream, const char *fill, struct pen pen)
{
	(void)fprintf(stream, " fill=\"%s\" stroke=\"%s\" stroke-width=\"%d.%d\"%s/>\n", fill,
		      pen.colour, pen.size / 10, pen.size % 10,
		      pen.dashed ? " stroke-dasharray=\"4 3\"" : "");
}

static void svg_box(FILE *stream, struct box box, const char *fill, struct pen pen)
{
	(void)fprintf(stream, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"4\"", box.x,
		      box.y, box.width, box.height);
	finish_shape(stream, fill, pen);
}

static int middle(struct box box)
{
	return box.y + box.height / 2;
}

static void svg_branch(FILE *stream, struct box from, struct box to, struct pen pen)
{
	(void)fprintf(stream, "<path d=\"M%d %dh%dV%dH%d\"", from.x + from.width, middle(from),
		      BRANCH_STUB, middle(to), to.x);
	finish_shape(stream, "none", pen);
}

static void svg_curve(FILE *stream, struct box from, struct box to, struct pen pen)
{
	int start = from.x + from.width;
	int halfway = (start + to.x) / 2;
	(void)fprintf(stream, "<path d=\"M%d %dC%d %d %d %d %d %d\"", start, middle(from), halfway,
		      middle(from), halfway, middle(to), to.x, middle(to));
	finish_shape(stream, "none", pen);
}

static void svg_text(FILE *stream, int x, int baseline, struct pen pen, const char *text,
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

static struct hue hue_of(unsigned device)
{
	return hues[device % (sizeof(hues) / sizeof(*hues))];
}

static bool is_leaf(const struct drawing *drawing, struct ry_topo_row row)
{
	return row.nic != RY_NO_NIC || drawing->layout->machine.parts[row.part].kind == RY_PART_GPU;
}

static struct box *box_of(const struct drawing *drawing, struct ry_topo_row row)
{
	return row.nic != RY_NO_NIC ? &drawing->nics[row.nic] : &drawing->parts[row.part];
}

static int count_columns(const struct drawing *drawing, int parent)
{
	int most = 0;
	struct ry_topo_row row;
	for (unsigned cursor = 0; ry_topo_next_row(drawing->layout, parent, &cursor, &row);)
		if (!is_leaf(drawing, row))
			most = (int)ry_max(most, 1 + count_columns(drawing, row.part));
	return most;
}

/* Returns the height at which the parent is level with the middle of its rows. */
static int place_rows(struct drawing *drawing, int parent, int x)
{
	int first = 0;
	int last = 0;
	struct ry_topo_row row;
	for (unsigned cursor = 0; ry_topo_next_row(drawing->layout, parent, &cursor, &row);) {
		if (is_leaf(drawing, row)) {
			last = drawing->bottom + 2 + LEAF_HEIGHT / 2;
			*box_of(drawing, row) = (struct box){ drawing->leaf_x, drawing->bottom + 2,
							      LEAF_WIDTH, LEAF_HEIGHT };
			drawing->bottom += LEAF_HEIGHT + 4;
		} else {
			drawing->bottom += 3;
			last = place_rows(drawing, row.part, x + COLUMN);
			*box_of(drawing, row) = (struct box){ x, last - BRANCH_HEIGHT / 2,
							      BRANCH_WIDTH, BRANCH_HEIGHT };
			drawing->bottom =
				(int)ry_max(drawing->bottom, last + BRANCH_HEIGHT / 2 + 2);
		}
		first = first ? first : last;
	}
	return (first + last) / 2;
}

static struct box place_band(struct drawing *drawing, int socket)
{
	struct box band = { MARGIN, drawing->bottom,
			    drawing->leaf_x + LEAF_WIDTH + PADDING - MARGIN, 0 };
	drawing->bottom += BAND_HEADER;
	if (!place_rows(drawing, socket, MARGIN + PADDING)) {
		drawing->bottom = band.y;
		return band;
	}
	band.height = drawing->bottom + PADDING - band.y;
	drawing->bottom += 2 * PADDING;
	return band;
}

static int compare_heights(const void *left, const void *right, void *boxes)
{
	const struct box *box = boxes;
	return box[*(const unsigned *)left].y - box[*(const unsigned *)right].y;
}

/* Each is level with its rails, unless the one above is in the way. */
static void place_devices(struct drawing *drawing, unsigned *order)
{
	const struct ry_layout *layout = drawing->layout;
	for (unsigned i = 0; i < layout->device_count; i++) {
		const struct ry_topo_device *device = &layout->devices[i];
		int y = (LEAF_HEIGHT - DEVICE_HEIGHT) / 2;
		for (unsigned rail = 0; rail < device->rail_count; rail++)
			y += drawing->nics[device->rails[rail]].y / (int)device->rail_count;
		drawing->devices[i] = (struct box){ drawing->width - MARGIN - DEVICE_WIDTH, y,
						    DEVICE_WIDTH, DEVICE_HEIGHT };
		order[i] = i;
	}
	qsort_r(order, layout->device_count, sizeof(*order), compare_heights, drawing->devices);
	int free_from = HEADER;
	for (unsigned i = 0; i < layout->device_count; i++) {
		struct box *box = &drawing->devices[order[i]];
		box->y = (int)ry_max(box->y, free_from);
		free_from = box->y + DEVICE_HEIGHT + 4;
	}
	drawing->bottom = (int)ry_max(drawing->bottom, free_from);
}

static void place(struct drawing *drawing, unsigned *order)
{
	int columns = (int)ry_max(count_columns(drawing, 0), 1) - 1; /* Sockets are bands. */
	drawing->leaf_x = MARGIN + PADDING + columns * COLUMN;
	drawing->width = drawing->leaf_x + LEAF_WIDTH + CURVE_WIDTH + DEVICE_WIDTH + MARGIN;
	drawing->bottom = HEADER;
	struct ry_topo_row row;
	for (unsigned cursor = 0; ry_topo_next_row(drawing->layout, 0, &cursor, &row);)
		drawing->parts[row.part] = place_band(drawing, row.part);
	drawing->outside = place_band(drawing, RY_NO_PART);
	place_devices(drawing, order);
}

static bool is_warned_of(const struct drawing *drawing, int part)
{
	for (unsigned i = 0; part != RY_NO_PART && i < drawing->report->warning_count; i++)
		if (drawing->report->warnings[i].part == part)
			return true;
	return false;
}

static struct pen outline(const struct drawing *drawing, int part, const char *colour)
{
	return is_warned_of(drawing, part) ? (struct pen){ .colour = ALARM, .size = 25 }
					   : (struct pen){ .colour = colour, .size = 10 };
}

static struct hue hue_of_gpu(const struct ry_layout *layout, int part)
{
	for (unsigned i = 0; i < layout->device_count; i++)
		if (layout->devices[i].gpus & ry_part_gpus(&layout->machine, part))
			return hue_of(i);
	return (struct hue){ GREY, "#fff" };
}

/* GPUs are solid, and NICs pale, in their device's colour. */
static void draw_leaf(const struct drawing *drawing, struct ry_topo_row row)
{
	const struct ry_layout *layout = drawing->layout;
	struct box box = *box_of(drawing, row);
	struct ry_label label = ry_label_row(layout, row);
	struct pen name = strong;
	struct pen detail = plain;
	int baseline = box.y + 15;
	if (row.nic == RY_NO_NIC) {
		struct hue hue = hue_of_gpu(layout, row.part);
		svg_box(drawing->stream, box, hue.dark, outline(drawing, row.part, hue.dark));
		ry_label_add(&label, " %s", layout->machine.parts[row.part].title);
		name.colour = detail.colour = "#fff";
	} else {
		unsigned rail;
		struct hue hue = hue_of(ry_topo_device_of(layout, row.nic, &rail));
		svg_box(drawing->stream, box, hue.light, outline(drawing, row.part, hue.dark));
		struct ry_label role = { "" };
		ry_label_add(&role, "%s, rail %u",
			     ry_label_speed(layout->nics[row.nic].speed_mbps).text, rail);
		svg_text(drawing->stream, box.x + box.width - PADDING, baseline,
			 (struct pen){ .colour = INK, .size = 11, .right_aligned = true },
			 role.text, 19);
	}
	svg_text(drawing->stream, box.x + PADDING, baseline, name, label.text, 22);
	svg_text(drawing->stream, box.x + 164, baseline, detail, ry_label_address(layout, row).text,
		 13);
	if (row.part != RY_NO_PART)
		svg_text(drawing->stream, box.x + 258, baseline, detail,
			 ry_label_link(&layout->machine.parts[row.part]).text, 20);
}

static void draw_branch(const struct drawing *drawing, struct ry_topo_row row)
{
	struct box box = *box_of(drawing, row);
	struct ry_label label = ry_label_row(drawing->layout, row);
	struct ry_label address = ry_label_address(drawing->layout, row);
	if (!*address.text) { /* A node's number goes on the second line. */
		char *space = strrchr(label.text, ' ');
		ry_label_add(&address, "%s", space + 1);
		*space = '\0';
	}
	svg_box(drawing->stream, box, "#fff", outline(drawing, row.part, WIRE));
	svg_text(drawing->stream, box.x + PADDING, box.y + 14, strong, label.text, 13);
	svg_text(drawing->stream, box.x + PADDING, box.y + 27, faint, address.text, 13);
}

static void draw_rows(const struct drawing *drawing, int parent, bool joined)
{
	struct ry_topo_row row;
	for (unsigned cursor = 0; ry_topo_next_row(drawing->layout, parent, &cursor, &row);) {
		if (joined)
			svg_branch(drawing->stream, drawing->parts[parent], *box_of(drawing, row),
				   wire);
		if (is_leaf(drawing, row)) {
			draw_leaf(drawing, row);
		} else {
			draw_rows(drawing, row.part, true);
			draw_branch(drawing, row);
		}
	}
}

static void draw_band(const struct drawing *drawing, struct box band, int socket, const char *title)
{
	svg_box(drawing->stream, band, "#f6f8fa", (struct pen){ .colour = "#d1d9e0", .size = 10 });
	svg_text(drawing->stream, band.x + PADDING, band.y + 18,
		 (struct pen){ .colour = INK, .size = 13, .bold = true }, title, SIZE_MAX);
	draw_rows(drawing, socket, false);
}

static void draw_device(const struct drawing *drawing, unsigned index)
{
	const struct ry_layout *layout = drawing->layout;
	const struct ry_topo_device *device = &layout->devices[index];
	struct box box = drawing->devices[index];
	struct pen pen = { .colour = hue_of(index).dark, .size = 15 };
	for (unsigned rail = 0; rail < device->rail_count; rail++)
		svg_curve(drawing->stream, drawing->nics[device->rails[rail]], box, pen);
	svg_box(drawing->stream, box, hue_of(index).light, pen);
	pen.dashed = true;
	RY_EACH_BIT (gpu, device->gpus)
		svg_curve(drawing->stream, drawing->parts[layout->machine.gpus[gpu]], box, pen);

	struct ry_label lines[3] = { { "" }, { "" }, { "" } };
	ry_label_add(&lines[0], "device %u: %s", index, ry_label_speed(device->speed_mbps).text);
	ry_label_add(&lines[1], "%u rail%s for %s%s", device->rail_count,
		     device->rail_count == 1 ? "" : "s", device->gpus ? "GPU " : "no GPU",
		     device->gpus ? ry_label_gpus(device->gpus).text : "");
	if (device->standby != RY_NO_NIC)
		ry_label_add(&lines[2], "standby %s", layout->nics[device->standby].name);
	else
		ry_label_add(&lines[2], "%s", device->name);
	const struct pen pens[] = { strong, plain, faint };
	for (int i = 0; i < 3; i++)
		svg_text(drawing->stream, box.x + PADDING, box.y + 14 * (i + 1), pens[i],
			 lines[i].text, (DEVICE_WIDTH - 2 * PADDING) / CHARACTER_WIDTH);
}

static size_t line_length(const char *text, size_t most)
{
	if (strlen(text) <= most)
		return strlen(text);
	const char *space = memrchr(text, ' ', most);
	return space ? (size_t)(space + 1 - text) : most;
}

/* Returns the baseline after the last. Without a stream, it only measures. */
static int write_paragraph(const struct drawing *drawing, FILE *stream, int baseline,
			   struct pen pen, const char *text)
{
	for (size_t length; *text; text += length, baseline += LINE) {
		length = line_length(text, (size_t)(drawing->width - 2 * MARGIN) / CHARACTER_WIDTH);
		struct ry_label line = { "" };
		ry_label_add(&line, "%.*s", (int)length, text);
		if (stream)
			svg_text(stream, MARGIN, baseline, pen, line.text, SIZE_MAX);
	}
	return baseline;
}

static int write_notes(const struct drawing *drawing, FILE *stream)
{
	const struct ry_topo_report *report = drawing->report;
	int baseline = write_paragraph(drawing, stream, drawing->bottom + LINE, plain,
				       ry_label_nccl_file(report).text);
	for (unsigned i = 0; i < report->warning_count; i++) {
		struct ry_label warning = { "" };
		ry_label_add(&warning, "Warning: %s", report->warnings[i].text);
		baseline =
			write_paragraph(drawing, stream, baseline + 4,
					(struct pen){ .colour = ALARM, .size = 11 }, warning.text);
	}
	return baseline;
}

static void draw(const struct drawing *drawing)
{
	const struct ry_layout *layout = drawing->layout;
	struct ry_label summary = ry_label_summary(drawing->report);
	svg_begin(drawing->stream, drawing->width, write_notes(drawing, NULL), summary.text);
	svg_text(drawing->stream, MARGIN, 28,
		 (struct pen){ .colour = INK, .size = 15, .bold = true }, summary.text,
		 (size_t)(drawing->width - 2 * MARGIN) / 9);
	svg_text(
		drawing->stream, MARGIN, 48, faint,
		"A colour is a device. Solid curves join it to its rails, and dashed ones to the GPUs that it serves.",
		SIZE_MAX);
	struct ry_topo_row row;
	for (unsigned cursor = 0; ry_topo_next_row(layout, 0, &cursor, &row);)
		draw_band(drawing, drawing->parts[row.part], row.part,
			  ry_label_row(layout, row).text);
	if (drawing->outside.height)
		draw_band(drawing, drawing->outside, RY_NO_PART, "outside the PCI tree");
	for (unsigned i = 0; i < layout->device_count; i++)
		draw_device(drawing, i);
	(void)write_notes(drawing, drawing->stream);
	(void)fputs("</svg>\n", drawing->stream);
}

void ry_topo_print_svg(const struct ry_topo_report *report, FILE *stream)
{
	const struct ry_layout *layout = &report->layout;
	struct box *boxes = ry_resize(
		NULL, layout->machine.count + layout->nic_count + layout->device_count + 1,
		sizeof(*boxes));
	unsigned *order = ry_resize(NULL, layout->device_count + 1, sizeof(*order));
	struct drawing drawing = {
		.report = report,
		.layout = layout,
		.stream = stream,
		.parts = boxes,
		.nics = boxes + layout->machine.count,
		.devices = boxes + layout->machine.count + layout->nic_count,
	};
	place(&drawing, order);
	draw(&drawing);
	free(boxes);
	free(order);
}
