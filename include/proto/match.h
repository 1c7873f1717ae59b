/* match.h: the k-th message with a tag fills the k-th buffer with that tag.
 *
 * The channel keeps order, so the receiver just pairs oldest with oldest. The sender must reach the
 * same verdict for a CTS that was sent ahead and crossed its messages on the way. Such a CTS
 * says how far the receiver had read, and the sender keeps the tags of its messages from there on.
 * A message that has such a CTS may be written with no record, and later records may overtake it.
 * So each record gives the number of the first CTS that it can be for.
 * Neither end keeps anything per tag, so tags may be any numbers at all. */
#pragma once

#include "base/list.h"
#include "proto/wire.h"

#define RY_HISTORY 512

#define RY_NO_CTS UINT64_MAX

struct ry_tagged {
	struct ry_list link;
	int32_t tag;
	uint64_t cts; /* the number of its CTS, if that was sent ahead */
};

/* The oldest with this tag and no earlier CTS than that, or NULL. */
static inline struct ry_tagged *ry_match_find(const struct ry_list *queue, int32_t tag,
					      uint64_t first_cts)
{
	for (struct ry_list *link = queue->next; link != queue; link = link->next) {
		struct ry_tagged *entry = RY_OWNER(link, struct ry_tagged, link);
		if (entry->tag == tag && entry->cts >= first_cts)
			return entry;
	}
	return NULL;
}

/* Removes it too. */
static inline struct ry_tagged *ry_match_take(struct ry_list *queue, int32_t tag,
					      uint64_t first_cts)
{
	struct ry_tagged *entry = ry_match_find(queue, tag, first_cts);
	if (entry)
		ry_list_unlink(&entry->link);
	return entry;
}

/* The eager and RTS records of a comm are numbered by position. */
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
