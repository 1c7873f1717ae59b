/* Lays out what top shows, as lines of text. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/numbers.h"
#include "cli/observe/output.h"

#define MOST_FINDINGS 6
#define MOST_PEERS 20
#define WIDE 110 /* From here on there is room for more columns. */
#define SHORTEST_BAR 4
#define LONGEST_BAR 30
#define EIGHTHS 8
#define RATE_WIDTH 9
#define BLANK ((struct ry_words){ "" })

/* The scale follows a rise at once and a fall slowly, so that a fall shows. */
#define SCALE_DECAY 0.95

static void add_line(struct ry_screen *screen, enum ry_line_style style, struct ry_words words)
{
	*RY_APPEND(screen->lines, screen->count) = (struct ry_line){ words, style };
}

static enum ry_line_style style_of(enum ry_verdict verdict)
{
	if (ry_is_trouble(verdict))
		return verdict == RY_VERDICT_SLOW ? RY_LINE_WARNING : RY_LINE_ALARM;
	return verdict == RY_VERDICT_OK ? RY_LINE_PLAIN : RY_LINE_QUIET;
}

/* A narrow screen's rows end before these. */
#define DETAILS "MSG/S", "EAGER", "RETRY", "FAILOVER", "ERROR"
#define DETAILS_WIDTH 38

/* The two cells are those in which rails and peers differ. Its line stays blank for now. */
static void add_row(struct ry_screen *screen, struct ry_cli_table *table, const struct ry_row *row,
		    const char *first, const char *second)
{
	add_line(screen, style_of(row->verdict), BLANK);
	struct ry_words health = ry_say("%s", ry_verdict_name(row->verdict));
	for (char *letter = health.text; ry_is_trouble(row->verdict) && *letter; letter++)
		*letter -= 'a' - 'A';
	RY_TABLE_CELLS(table, ry_say("%d", row->process).text, row->name, health.text,
		       ry_say_rate(ry_busy_speed(row)).text, first, second,
		       ry_say_count(row->messages).text, ry_say_share(ry_eager_share(row)).text,
		       ry_say_count((double)row->retries).text,
		       ry_say_count((double)row->failovers).text,
		       ry_say_count((double)row->errors).text);
}

/* Adds the line of a table's headings, and returns its index. */
static size_t begin_table(struct ry_screen *screen)
{
	add_line(screen, RY_LINE_PLAIN, BLANK);
	add_line(screen, RY_LINE_HEADING, BLANK);
	return screen->count - 1;
}

/* Fills the lines from `first` on, now that the widths of the columns are known. */
static void finish_table(struct ry_screen *screen, struct ry_cli_table *table, size_t first)
{
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);
	if (stream) {
		ry_table_finish(table, stream);
		(void)fclose(stream);
	}
	for (char *rest = text; rest && first < screen->count; first++)
		screen->lines[first].words = ry_say("%s", strsep(&rest, "\n"));
	free(text);
}

static struct ry_words say_bar(const struct ry_screen *screen, int width, double rate)
{
	static const char *const blocks[] = { " ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█" };
	/* In eighths of a cell; any traffic at all gets one. */
	int left = rate > 0 ? 1 + (int)(rate / screen->full_bar * (width * EIGHTHS - 1)) : 0;
	char bar[LONGEST_BAR * sizeof("█")] = "", *end = bar;
	for (int i = 0; i < width; i++) {
		int filled = MIN(left, EIGHTHS);
		left -= filled;
		end = stpcpy(end, screen->unicode || !filled ? blocks[filled] : "#");
	}
	return ry_say("%*s %s", RATE_WIDTH, ry_say_rate(rate).text, bar);
}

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
	return MIN(MAX((screen->width - others) / 2, SHORTEST_BAR), LONGEST_BAR);
}

static void add_rails(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	int width = measure_rails(screen, snapshot);
	size_t first = begin_table(screen);
	struct ry_cli_table table = { .alignment =
					      screen->width >= WIDE ? "rllrllrrrrr" : "rllrll" };
	RY_TABLE_CELLS(&table, "PID", "RAIL", "HEALTH", "WHILE BUSY", "      OUT", "       IN",
		       DETAILS);
	for (size_t i = 0; i < snapshot->job_count; i++) {
		for (size_t j = 0; j < snapshot->jobs[i].rail_count; j++) {
			const struct ry_row *row = &snapshot->jobs[i].rails[j].row;
			add_row(screen, &table, row, say_bar(screen, width, row->sending).text,
				say_bar(screen, width, row->receiving).text);
		}
	}
	finish_table(screen, &table, first);
}

static void add_peers(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	size_t count, first = begin_table(screen);
	struct ry_peer_row *ranked = ry_rank_peers(snapshot->jobs, snapshot->job_count, &count);
	struct ry_cli_table table = { .alignment =
					      screen->width >= WIDE ? "rllrrrrrrrr" : "rllrrr" };
	RY_TABLE_CELLS(&table, "PID", "SLOWEST PEERS", "HEALTH", "WHILE BUSY", "P99", "WAITING",
		       DETAILS);
	for (size_t i = 0; i < count && i < MOST_PEERS; i++) {
		const struct ry_row *row = &ranked[i].row;
		/* Several engines may wait for one peer at once. */
		add_row(screen, &table, row, ry_say_time(ry_quantile(&row->completion, 0.99)).text,
			ry_say_share(row->waiting > 1 ? 1 : row->waiting).text);
	}
	finish_table(screen, &table, first);
	if (count > MOST_PEERS)
		add_line(screen, RY_LINE_QUIET,
			 ry_say("and %zu more, which 'railyard stats' lists", count - MOST_PEERS));
	free(ranked);
}

static struct ry_words say_title(const struct ry_snapshot *snapshot)
{
	double sending = 0, receiving = 0;
	for (size_t i = 0; i < snapshot->job_count; i++) {
		for (size_t j = 0; j < snapshot->jobs[i].peer_count; j++) {
			const struct ry_row *row = &snapshot->jobs[i].peers[j].row;
			sending += isnan(row->sending) ? 0 : row->sending;
			receiving += isnan(row->receiving) ? 0 : row->receiving;
		}
	}
	return ry_say("railyard top: %zu process%s, %s out, %s in (q quits)", snapshot->job_count,
		      snapshot->job_count == 1 ? "" : "es", ry_say_rate(sending).text,
		      ry_say_rate(receiving).text);
}

void ry_screen_draw(struct ry_screen *screen, const struct ry_snapshot *snapshot)
{
	screen->count = 0;
	add_line(screen, RY_LINE_TITLE, say_title(snapshot));
	for (size_t i = 0; i < snapshot->finding_count && i < MOST_FINDINGS; i++) {
		const struct ry_alert *finding = &snapshot->findings[i];
		add_line(screen, strcmp(finding->kind, "slow") ? RY_LINE_ALARM : RY_LINE_WARNING,
			 ry_say("! %s", finding->words.text));
	}
	if (snapshot->finding_count > MOST_FINDINGS)
		add_line(screen, RY_LINE_WARNING,
			 ry_say("! and %zu more, which 'railyard stats' lists",
				snapshot->finding_count - MOST_FINDINGS));
	if (snapshot->job_count) {
		add_rails(screen, snapshot);
		add_peers(screen, snapshot);
	} else if (!snapshot->finding_count) {
		add_line(screen, RY_LINE_QUIET, ry_say(RY_NO_JOBS));
	}
}
