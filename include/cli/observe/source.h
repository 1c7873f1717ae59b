/* source.h: finds this host's Railyard processes, and copies their pages. It never writes to one.
 * A page is input like any other: a copy has been checked, and its texts are plain. */
#pragma once

#include "cli/output.h"
#include "stats/page.h"

enum ry_read_error {
	RY_READ_OK,
	RY_READ_ABSENT,	 /* There is no such process. */
	RY_READ_NO_PAGE, /* It has no engine, or could not share its counters. */
	RY_READ_DENIED,
	RY_READ_VERSION,
	RY_READ_DAMAGED,
};

struct ry_source {
	pid_t pid; /* as we see it, which a container does not */
	char command[RY_PAGE_TEXT];
	bool stopped;
	enum ry_read_error error; /* why there are no pages */
	struct ry_page **pages;
	size_t page_count;
};

void ry_source_read(pid_t pid, struct ry_source *source);
void ry_source_free(struct ry_source *source);

/* The processes that a command was asked about; with none, all. */
struct ry_pid_list {
	pid_t *pids;
	size_t count;
	const char *job; /* If not NULL, only those of this job. */
};

/* Reads each of them in turn. `take` must free the source, which may be unreadable. */
void ry_sources_read(const struct ry_pid_list *selection,
		     void (*take)(void *context, struct ry_source *source), void *context);

/* A sentence that names the process, the cause and the remedy. */
struct ry_words ry_say_read_error(const struct ry_source *source);
