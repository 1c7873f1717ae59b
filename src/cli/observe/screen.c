/* Lays out what top shows, as lines of text. */
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/observe/output.h"
#include "cli/output.h"

#define MOST_FINDINGS 6
#define MOST_PEERS 20
#define WIDE 110 /* From here on there is room for more columns. */
#define SHORTEST_BAR 4
#define LONGEST_BAR 30
#define EIGHTHS 8
#define RATE_WIDTH 9

/* The scale follows a rise at once and a fall slowly, so that a fall shows. */
#define SCALE_DECAY 0.95

__attribute__((format(printf, 3, 4))) static void
add_line(struct ry_screen *screen, enum ry_line_style style, const char *format, ...)
{
	screen->lines = ry_resize(screen->lines, screen->count + 1, sizeof(*screen->lines));
	struct ry_line *line = &screen->lines[screen->count];
	line->style = style;
	va_list arguments;
	va_start(arguments, format);
	screen->count += vasprintf(&line->text, format, arguments) >= 0;
	va_end(arguments);
}

static enum ry_line_style style_of(enum ry_verdict verdict)
{
	if (ry_is_trouble(verdict))
		return verdict == RY_VERDICT_SLOW ? RY_LINE_WARNING : RY_LINE_ALARM;
	return verdict == RY_VERDICT_OK ? RY_LINE_PLAIN : RY_LINE_QUIET;
}

/* A table whose rows have styles. */
struct section {
	struct ry_cli_table table;
	enum ry_line_style *styles;
	size_t rows;
	int bar_width;
	bool wide;
};

static void begin_row(struct section *section, enum ry_line_style style)
{
	section->styles = ry_resize(section->styles, section->rows + 1, sizeof(style));
	section->styles[section->rows++] = style;
}

static void add_headings(struct section *section, const char *const *headings)
{
	begin_row(section, RY_LINE_HEADING);
	ry_table_cells(&section->table, headings);
}

static void finish(struct section *section, struct ry_screen *screen)
{
	char *text = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&text, &size);
	if (stream) {
		ry_table_finish(&section->table, stream);
		(void)fclose(stream);
	}
	add_line(screen, RY_LINE_PLAIN, "%s", "");
	char *rest = text;
	for (size_t i = 0; i < section->rows && rest; i++)
		add_line(screen, section->styles[i], "%s", strsep(&rest, "\n"));
	free(text);
	free(section->styles);
}

static void add_bar(struct section *section, const struct ry_screen *screen, double rate)
{
	static const char *const blocks[EIGHTHS + 1] = {
		" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"
	};
	int left = 0; /* in eighths of a cell; any traffic at all gets one */
	if (rate > 0)
		left = 1 + (int)(rate / screen->full_bar * (section->bar_width * EIGHTHS - 1));
	char bar[LONGEST_BAR * sizeof("█")] = "", *end = bar;
	for (int i = 0; i < section->bar_width; i++) {
		int filled = left < EIGHTHS ? left : EIGHTHS;
		left -= filled;
		end = stpcpy(end, screen->unicode || !filled ? blocks[filled] : "#");
	}
	ry_table_cell(&section->table, "%*s %s", RATE_WIDTH, ry_say_rate(rate).text, bar);
}

static void add_start(struct section *section, const struct ry_process_row *job,
		      const struct ry_row *row)
{
	begin_row(section, style_of(row->verdict));
	ry_table_cell(&section->table, "%d", job->pid);
	ry_table_cell(&section->table, "%s", row->name);
	char health[16];
	RY_PRINT(health, "%s", ry_verdict_name(row->verdict));
	for (char *letter = health; ry_is_trouble(row->verdict) && *letter; letter++)
		*letter -= 'a' - 'A';
	ry_table_cell(&section->table, "%s", health);
	RY_TABLE_CELLS(&section->table, ry_say_rate(ry_busy_speed(row)).text);
}

static void add_details(struct section *section, const struct ry_row *row)
{
	if (section->wide)
		RY_TABLE_CELLS(&section->table, ry_say_count(row->messages).text,
			       ry_say_share(ry_eager_share(row)).text,
			       ry_say_count((double)row->retries).text,
			       ry_say_count((double)row->failovers).text,
			       ry_say_count((double)row->errors).text);
}

#define DETAILS "MSG/S", "EAGER", "RETRY", "FAILOVER", "ERROR", NULL
#define DETAILS_WIDTH 38

/* Sets the scale, and returns how much room the bars have. */
static int measure_rails(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	size_t longest_name = strlen("RAIL");
	screen->full_bar *= SCALE_DECAY;
	for (size_t i = 0; i < snapshot->job_count; i++) {
		for (size_t j = 0; j < snapshot->jobs[i].rail_count; j++) {
			const struct ry_row *row = &snapshot->jobs[i].rails[j].row;
			longest_name = ry_max(longest_name, strlen(row->name));
			if (row->sending > screen->full_bar)
				screen->full_bar = row->sending;
			if (row->receiving > screen->full_bar)
				screen->full_bar = row->receiving;
		}
	}
	int others = (int)(sizeof("1234567  standby  WHILE BUSY  ") + longest_name) +
		     2 * (RATE_WIDTH + 3) + (screen->width >= WIDE ? DETAILS_WIDTH : 0);
	int room = (screen->width - others) / 2;
	return room < SHORTEST_BAR ? SHORTEST_BAR : (int)ry_min((uint64_t)room, LONGEST_BAR);
}

static void add_rails(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	struct section section = { .wide = screen->width >= WIDE,
				   .bar_width = measure_rails(screen, snapshot) };
	section.table.alignment = section.wide ? "rllrllrrrrr" : "rllrll";
	add_headings(&section, (const char *[]){ "PID", "RAIL", "HEALTH", "WHILE BUSY", "      OUT",
						 "       IN", DETAILS });
	for (size_t i = 0; i < snapshot->job_count; i++) {
		const struct ry_process_row *job = &snapshot->jobs[i];
		for (size_t j = 0; j < job->rail_count; j++) {
			const struct ry_row *row = &job->rails[j].row;
			add_start(&section, job, row);
			add_bar(&section, screen, row->sending);
			add_bar(&section, screen, row->receiving);
			add_details(&section, row);
		}
	}
	finish(&section, screen);
}

static void add_peers(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	size_t count;
	struct ry_ranked_peer *ranked = ry_rank_peers(snapshot->jobs, snapshot->job_count, &count);
	struct section section = { .wide = screen->width >= WIDE };
	section.table.alignment = section.wide ? "rllrrrrrrrr" : "rllrrr";
	add_headings(&section, (const char *[]){ "PID", "SLOWEST PEERS", "HEALTH", "WHILE BUSY",
						 "P99", "WAITING", DETAILS });
	for (size_t i = 0; i < count && i < MOST_PEERS; i++) {
		const struct ry_row *row = &ranked[i].peer->row;
		add_start(&section, ranked[i].job, row);
		RY_TABLE_CELLS(&section.table,
			       ry_say_time(ry_quantile(&row->completion, 0.99)).text);
		/* Several engines may wait for one peer at once. */
		RY_TABLE_CELLS(&section.table,
			       ry_say_share(row->waiting > 1 ? 1 : row->waiting).text);
		add_details(&section, row);
	}
	finish(&section, screen);
	if (count > MOST_PEERS)
		add_line(screen, RY_LINE_QUIET, "and %zu more, which 'railyard stats' lists",
			 count - MOST_PEERS);
	free(ranked);
}

static void add_title(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	double sending = 0, receiving = 0;
	for (size_t i = 0; i < snapshot->job_count; i++) {
		for (size_t j = 0; j < snapshot->jobs[i].peer_count; j++) {
			const struct ry_row *row = &snapshot->jobs[i].peers[j].row;
			sending += isnan(row->sending) ? 0 : row->sending;
			receiving += isnan(row->receiving) ? 0 : row->receiving;
		}
	}
	add_line(screen, RY_LINE_TITLE, "railyard top: %zu process%s, %s out, %s in (q quits)",
		 snapshot->job_count, snapshot->job_count == 1 ? "" : "es",
		 ry_say_rate(sending).text, ry_say_rate(receiving).text);
}

void ry_screen_clear(struct ry_screen *screen)
{
	for (size_t i = 0; i < screen->count; i++)
		free(screen->lines[i].text);
	free(screen->lines);
	screen->lines = NULL;
	screen->count = 0;
}

void ry_screen_draw(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	ry_screen_clear(screen);
	add_title(screen, snapshot);
	for (size_t i = 0; i < snapshot->finding_count && i < MOST_FINDINGS; i++)
		add_line(screen,
			 strcmp(snapshot->findings[i].kind, "slow") == 0 ? RY_LINE_WARNING
									 : RY_LINE_ALARM,
			 "! %s", snapshot->findings[i].words.text);
	if (snapshot->finding_count > MOST_FINDINGS)
		add_line(screen, RY_LINE_WARNING, "! and %zu more, which 'railyard stats' lists",
			 snapshot->finding_count - MOST_FINDINGS);
	if (snapshot->job_count) {
		add_rails(screen, snapshot);
		add_peers(screen, snapshot);
	} else if (!snapshot->finding_count) {
		add_line(screen, RY_LINE_QUIET, RY_NO_JOBS);
	}
}
