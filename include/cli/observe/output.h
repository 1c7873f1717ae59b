/* output.h: the forms in which a snapshot is shown on the standard output. */
#pragma once

#include "cli/observe/snapshot.h"

#define RY_NO_JOBS "No process on this host has a Railyard connection."

/* What follows a process's name: ", rank 3 of job 812 on node7", or just " on node7". */
struct ry_words ry_say_place(const struct ry_launch *launch, const char *host);
json_t *ry_json_rank(const struct ry_launch *launch);

void ry_print_tables(const struct ry_snapshot *snapshot);
void ry_print_json(const struct ry_snapshot *snapshot);
void ry_print_prometheus(const struct ry_snapshot *snapshot);
/* The same without the series of each peer, and with the host in every one. */
void ry_write_scrape(FILE *out, const struct ry_snapshot *snapshot);
/* Serves that over HTTP, at the value of --listen, until it is told to end. */
void ry_serve_prometheus(const char *address, const struct ry_pid_list *selection);

enum ry_line_style {
	RY_LINE_PLAIN,
	RY_LINE_TITLE,
	RY_LINE_HEADING,
	RY_LINE_QUIET,
	RY_LINE_WARNING,
	RY_LINE_ALARM,
};

/* What top shows. Set `width` and `unicode`, and keep the rest from one drawing to the next.
 * Free the lines after the last. */
struct ry_screen {
	int width;
	bool unicode;
	double full_bar; /* in bytes a second */
	struct ry_line {
		struct ry_words words;
		enum ry_line_style style;
	} * lines;
	size_t count;
};

void ry_screen_draw(struct ry_screen *screen, const struct ry_snapshot *snapshot);

void ry_top_run(const struct ry_pid_list *selection, uint64_t interval);

/* What each engine of a process waits for, and what it did last. */
struct ry_dump {
	struct ry_source source;
	uint64_t now;	 /* on the monotonic clock, which the process shares */
	double unix_now; /* the same moment, in seconds */
};

void ry_dump_print(const struct ry_dump *dump);
void ry_dump_print_json(const struct ry_dump *dump);
/* Only the records of stats/snapshot.h, a line each. */
void ry_dumps_print_records(const struct ry_dump *dumps, size_t count);
