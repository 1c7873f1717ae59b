/* The hosts' rates as SVG: a row for each host, and two cells for each of its NICs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/diagnose/net_map.h"
#include "cli/diagnose/verdict.h"
#include "cli/svg.h"

#define MARGIN 16
#define HEADER 64
#define ROW 18
#define CELL 76
#define CHARACTER 7
#define NAME_COLUMNS 28
#define NAME_WIDTH (NAME_COLUMNS * CHARACTER)
#define LEAST_WIDTH 900
#define INK "#1f2328"
#define ALARM "#cf222e"

struct sheet {
	FILE *out;
	const struct ry_diagnosis *diagnosis;
	struct ry_net_map map;
	int width, bottom;
};

/* From pale at the usual speed to dark red at a tenth of it. It also reads in grey. */
static void put_cell(const struct sheet *sheet, int x, int y, const struct ry_port *port,
		     enum ry_leg_end side)
{
	double speed = ry_port_speed(port, side), usual = sheet->map.usual;
	bool down = port->counts[side];
	RY_EACH_OF (leg, port->legs[side], port->counts[side])
		down &= leg->flow->down || leg->flow->unreachable;
	double heat = down ? 1 : speed < usual ? fmin(log10(usual / fmax(speed, 1)), 1) : 0;
	struct ry_words fill = ry_say("#%02x%02x%02x", (int)(255 - 115 * heat * heat),
				      (int)(244 - 234 * heat), (int)(214 - 190 * sqrt(heat)));
	struct ry_words value = down ? ry_say("down") : ry_say_rate(speed);
	(void)fprintf(sheet->out,
		      "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"><title>", x,
		      y, CELL - 1, ROW - 1, isnan(speed) && !down ? "#eaeef2" : fill.text);
	ry_svg_put_escaped(sheet->out,
			   ry_say("%s %s %s: %s", (*port->place->members)->host, port->name,
				  side == RY_SENDING ? "out" : "in", value.text),
			   200);
	(void)fputs("</title></rect>\n", sheet->out);
	ry_svg_put_text(sheet->out, x + 5, y + ROW - 5, heat > 0.6 ? "#fff" : INK, value, 10);
}

static int by_name(const void *left, const void *right)
{
	const struct ry_port *a = *(void *const *)left, *b = *(void *const *)right;
	return strverscmp(a->name, b->name);
}

/* A host may lack a NIC, or have sent nothing over it. NULL if the headings lack that name. */
static struct ry_port **heading_of(const struct ry_ports *headings, struct ry_port *port)
{
	return bsearch(&port, headings->list, headings->count, sizeof(void *), by_name);
}

static void put_row(const struct sheet *sheet, int x, int y, const struct ry_members *place,
		    const struct ry_blame *blame, const struct ry_ports *headings)
{
	const struct ry_ports *ports = &sheet->map.places[place->index];
	const char *host = (*place->members)->host;
	ry_svg_put_text(sheet->out, x, y + ROW - 5, blame ? ALARM : INK,
			blame ? ry_say("%s: %s", host, ry_kind_name(blame->kind))
			      : ry_say("%s", host),
			NAME_COLUMNS - 1);
	bool named_alike = true;
	RY_EACH_OF (port, ports->list, ports->count)
		named_alike &= heading_of(headings, port) != NULL;
	for (size_t i = 0; i < ports->count; i++) {
		int column = named_alike
				     ? (int)(heading_of(headings, ports->list[i]) - headings->list)
				     : (int)i;
		for (enum ry_leg_end side = 0; side < RY_SIDES; side++)
			put_cell(sheet, x + NAME_WIDTH + (2 * column + (int)side) * CELL, y,
				 ports->list[i], side);
	}
}

static void put_headings(const struct sheet *sheet, int x, int y, const struct ry_ports *ports)
{
	const char *job = sheet->diagnosis->job->name;
	ry_svg_put_text(sheet->out, x, y + ROW - 5, INK, ry_say("%s%s", *job ? "job " : "", job),
			NAME_COLUMNS - 1);
	x += NAME_WIDTH;
	RY_EACH_OF (port, ports->list, ports->count) {
		ry_svg_put_text(sheet->out, x + 5, y + ROW - 5, INK,
				ry_say("%s out, in", port->name), 2 * CELL / CHARACTER - 1);
		x += 2 * CELL;
	}
}

/* Many hosts are set in several panels, so that the picture stays about square. */
static void draw_job(struct sheet *sheet)
{
	const struct ry_job *job = sheet->diagnosis->job;
	const struct ry_blame **blames = ry_zeroed(job->place_count, sizeof(void *));
	RY_EACH_IN (blame, sheet->diagnosis->culprits, sheet->diagnosis->count)
		if (blame->place && !blames[blame->place->index])
			blames[blame->place->index] = blame;
	const struct ry_ports *fullest = sheet->map.places;
	RY_EACH_IN (ports, sheet->map.places, job->place_count) {
		if (ports->count)
			qsort(ports->list, ports->count, sizeof(void *), by_name);
		fullest = ports->count > fullest->count ? ports : fullest;
	}
	int panel = NAME_WIDTH + (int)fullest->count * 2 * CELL + MARGIN;
	size_t panels = (size_t)fmax(sqrt((double)job->place_count * ROW / panel), 1);
	size_t rows = ry_divide_up(job->place_count, panels);
	RY_EACH_IN (place, job->places, job->place_count) {
		int x = MARGIN + (int)(place->index / rows) * panel;
		if (place->index % rows == 0)
			put_headings(sheet, x, sheet->bottom, fullest);
		put_row(sheet, x, sheet->bottom + (int)(place->index % rows + 1) * ROW, place,
			blames[place->index], fullest);
	}
	sheet->width = (int)ry_max((uint64_t)sheet->width, MARGIN + panels * (size_t)panel);
	sheet->bottom += (int)(rows + 2) * ROW;
	free(blames);
}

void ry_print_heat_map(const struct ry_diagnosis *diagnoses, size_t count, FILE *stream)
{
	struct ry_svg svg;
	struct sheet sheet = { ry_svg_begin(&svg), .width = LEAST_WIDTH, .bottom = HEADER };
	RY_EACH_IN (diagnosis, diagnoses, count) {
		sheet.diagnosis = diagnosis;
		ry_net_map_make(&sheet.map, diagnosis->job);
		draw_job(&sheet);
		ry_net_map_free(&sheet.map);
	}
	struct ry_words verdict = ry_say_verdict(diagnoses, count);
	int columns = (sheet.width - 2 * MARGIN) / CHARACTER;
	ry_svg_put_text(sheet.out, MARGIN, 2 * MARGIN - 4, INK, verdict, columns);
	ry_svg_put_text(
		sheet.out, MARGIN, 3 * MARGIN, INK,
		ry_say("Each NIC's speed while busy, as the median over its peers. Dark red is "
		       "a tenth of the usual; grey is no traffic."),
		columns);
	ry_svg_finish(&svg, sheet.width, sheet.bottom, verdict, stream);
}
