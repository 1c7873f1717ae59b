/* trace.h: a page's events and waiting requests in Chrome's JSON trace format, for Perfetto.
 * The pages must be sound: their texts ended, and their counts and indices in range. */
#pragma once

#include "stats/stats.h"

#include <stdio.h>

/* The index of the oldest event that is still there; take it modulo RY_PAGE_EVENTS. */
static inline uint64_t ry_oldest_event(const struct ry_page *page)
{
	return page->event_count > RY_PAGE_EVENTS ? page->event_count - RY_PAGE_EVENTS : 0;
}

const char *ry_health_name(uint32_t health);

/* Such as "sent 1048576 bytes with tag 3 to node7 (process 4242)". */
void ry_event_describe(const struct ry_page *page, const struct ry_event *event, char *text,
		       size_t size);

/* Each page is an engine of one process. */
void ry_trace_write(FILE *out, const struct ry_page *const *pages, size_t count);

/* Writes a new file in the folder, the first time that an engine asks. Gives a sentence about the
 * outcome, after a space; or nothing. */
void ry_trace_save(struct ry_stats *stats, const char *folder, char *text, size_t size);
