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

struct ry_wait_words {
	const char *request; /* "send", "receive", "connect", "accept" or "flush" */
	const char *object;  /* what that waits for */
	bool has_message;    /* and so a size and a tag */
};

struct ry_wait_words ry_wait_words(uint32_t reason); /* Takes any number. */

/* Such as "rank 3 on node7 (process 4242)". */
void ry_peer_counters_describe(const struct ry_peer_counters *counters, char *text, size_t size);

/* Such as "a send (8 bytes, tag 3) with node7 (process 4242), 950 ms for the peer to ...". */
void ry_wait_describe(const struct ry_page *page, const struct ry_wait *wait, char *text,
		      size_t size);

/* The oldest few in a sentence for the log, those with the peer `first` ahead of the others. Empty
 * if nothing waits. */
void ry_waits_summarize(const struct ry_page *page, uint32_t first, char *text, size_t size);
