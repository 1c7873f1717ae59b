/* Matches messages with buffers by tag, in posting order. */
#include "proto/match.h"

_Static_assert((RY_HISTORY & (RY_HISTORY - 1)) == 0, "positions wrap freely");

bool ry_history_advance(struct ry_history *history, uint32_t read)
{
	if (read - history->read > history->next - history->read)
		return false;
	history->read = read;
	return true;
}

bool ry_history_claim(struct ry_history *history, int32_t tag, uint32_t *position)
{
	for (uint32_t at = history->read; at != history->next; at++) {
		if (history->tags[at % RY_HISTORY] == tag && !history->has_cts[at % RY_HISTORY]) {
			history->has_cts[at % RY_HISTORY] = true;
			*position = at;
			return true;
		}
	}
	return false;
}
