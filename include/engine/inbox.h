/* inbox.h: the control endpoints, and the receiving half of every channel. */
#pragma once

#include "engine/state.h"

/* Posts receive buffers up to the high mark. */
int ry_inbox_refill(struct ry_engine *engine, unsigned rail_index);
/* Returns whether anything came. */
bool ry_inbox_poll(struct ry_engine *engine, unsigned rail_index);
