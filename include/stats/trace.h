/* trace.h: a page's events and waiting requests in Chrome's JSON trace format, for Perfetto.
 * The pages must be sound: their texts ended, and their counts and indices in range. */
#pragma once

#include "stats/stats.h"

#include <limits.h>
#include <stdio.h>

const char *ry_health_name(uint32_t health); /* Takes any number. */
void ry_put_json_string(FILE *out, const char *text);

/* Such as "sent 1048576 bytes with tag 3 to node7 (process 4242)". Returns as snprintf. */
int ry_event_describe(const struct ry_page *page, const struct ry_event *event, char *text,
		      size_t size);

/* Each page is an engine of one process. */
void ry_trace_write(FILE *out, const struct ry_page *const *pages, size_t count);

/* Has `write` fill FOLDER/STEM-HOST-PID-XXXXXX.json, under a new name: the folder may be shared.
 * Both return 0 or -errno. */
int ry_save_new_file(const char *folder, const char *stem, const struct ry_page *page,
		     int (*write)(FILE *out, const void *what), const void *what,
		     char path[PATH_MAX]);

/* Writes a new file in the folder, the first time that an engine asks. Gives a sentence about the
 * outcome, after a space; or nothing. */
void ry_trace_save(struct ry_stats *stats, const char *folder, char *text, size_t size);
