/* inbox.h: the control endpoints, and the receiving half of every channel. */
#pragma once

#include "engine/state.h"

/* Posts receive buffers up to the high mark. */
int ry_inbox_refill(struct ry_engine *engine, unsigned rail_index);
/* The same, but only below the low mark. A refusal is left for the next call. */
void ry_inbox_top_up(struct ry_engine *engine, const struct ry_rail *rail);
/* Returns whether anything came. */
bool ry_inbox_poll(struct ry_engine *engine, struct ry_rail *rail);
