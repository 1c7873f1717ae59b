/* waits.h: the list of waiting requests on a page, and the words for them.
 * The engine renews it a few times a second, so it can be read even once the process is stopped. */
#pragma once

#include "stats/stats.h"

#define RY_WAITS_PERIOD (250 * RY_MS)

/* A full list keeps the oldest. */
void ry_waits_begin(struct ry_stats *stats);
void ry_waits_add(struct ry_stats *stats, const struct ry_wait *wait);
void ry_waits_end(struct ry_stats *stats);

/* The oldest first. */
void ry_waits_sort(struct ry_waits *waits);

/* "send", "receive", "connect" or "flush"; and what that waits for. Both take any number. */
const char *ry_wait_request(uint32_t reason);
const char *ry_wait_object(uint32_t reason);
bool ry_wait_has_message(uint32_t reason); /* and so a size and a tag */

/* Such as "node7 (process 4242)". */
void ry_peer_counters_describe(const struct ry_peer_counters *counters, char *text, size_t size);

/* Such as "a send (8 bytes, tag 3) with node7 (process 4242), 950 ms for the peer to ...". */
void ry_wait_describe(const struct ry_page *page, const struct ry_wait *wait, char *text,
		      size_t size);

/* The oldest few in a sentence for the log, those with the peer `first` ahead of the others. Empty
 * if nothing waits. */
void ry_waits_summarize(const struct ry_page *page, uint32_t first, char *text, size_t size);
