/* fence.h: closing lanes, which ends all access to NCCL's buffers through them, and reopening them.
 * A lane that cannot reopen, as on a dead NIC, lies dormant and is tried again. So do a standby's,
 * until they are wanted. */
#pragma once

#include "engine/lanes.h"

/* The lanes in the two masks come back under a new epoch: at once, or for an abort a little later,
 * since more are likely to follow. */
void ry_lanes_fence(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes);
void ry_lanes_fence_for_abort(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes);

/* The incoming lanes through which a grant of this epoch can still be written. */
uint32_t ry_lanes_open_since(const struct ry_engine *engine, uint32_t epoch);

/* After an outage: resets the connections of the rail's lanes that still wait to retransmit to that
 * host. A lane can have one without a chunk, if it was just connecting. */
void ry_lanes_unstick(struct ry_engine *engine, unsigned rail, const struct ry_address *host);

/* The standby's lanes open at the next tick, and stay open. */
void ry_lanes_want_standby(struct ry_engine *engine);

/* The rails that have an outgoing lane, or would open one if asked. */
uint8_t ry_lanes_sending_rails(const struct ry_engine *engine);

void ry_fences_tick(struct ry_engine *engine);
