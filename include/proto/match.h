/* match.h: the k-th message with a tag fills the k-th buffer with that tag.
 *
 * The channel keeps order, so the receiver just pairs oldest with oldest. The sender must reach the
 * same verdict for a CTS that was sent ahead and crossed its messages on the way. Such a CTS
 * says how far the receiver had read, and the sender keeps the tags of its messages from there on.
 * Neither end keeps anything per tag, so tags may be any numbers at all. */
#pragma once

#include "base/list.h"
#include "proto/wire.h"

#define RY_HISTORY 512

struct ry_tagged {
	struct ry_list link;
	int32_t tag;
};

/* Removes and returns the oldest with this tag, or NULL. */
static inline struct ry_tagged *ry_match_take(struct ry_list *queue, int32_t tag)
{
	for (struct ry_list *link = queue->next; link != queue; link = link->next) {
		struct ry_tagged *entry = RY_OWNER(link, struct ry_tagged, link);
		if (entry->tag == tag) {
			ry_list_unlink(link);
			return entry;
		}
	}
	return NULL;
}

/* The messages of a comm are numbered by position. */
struct ry_history {
	uint32_t read, next; /* The receiver may not have seen these yet. */
	int32_t tags[RY_HISTORY];
	bool has_cts[RY_HISTORY];
};

static inline bool ry_history_has_room(const struct ry_history *history)
{
	return history->next - history->read < RY_HISTORY;
}

/* Returns the message's position. */
static inline uint32_t ry_history_add(struct ry_history *history, int32_t tag, bool has_cts)
{
	history->tags[history->next % RY_HISTORY] = tag;
	history->has_cts[history->next % RY_HISTORY] = has_cts;
	return history->next++;
}

/* Notes how far the receiver has read; false if it cannot have. */
bool ry_history_advance(struct ry_history *history, uint32_t read);

/* Finds the message that a CTS sent ahead is for; false if it has not been sent yet. */
bool ry_history_claim(struct ry_history *history, int32_t tag, uint32_t *position);
