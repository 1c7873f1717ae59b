/* lanes.h: an engine's set of lanes: opening, staffing, collecting from and fencing them. */
#pragma once

#include "engine/lane.h"
#include "engine/state.h"

int ry_lanes_open(struct ry_engine *engine);
void ry_lanes_close(struct ry_engine *engine);

/* Some providers take writes only from endpoints that the target knows. */
void ry_lanes_admit_writer(const struct ry_engine *engine, struct ry_lane *lane,
			   const struct ry_address *writer);

/* Hands the lanes to workers, if there are CPUs to spare; and takes them back. */
void ry_lanes_staff(struct ry_engine *engine);
void ry_lanes_unstaff(struct ry_engine *engine);

/* Books what the lanes have finished, driving those with no worker. Unless `all`, it skips lanes
 * from which nothing is expected. */
void ry_lanes_collect(struct ry_engine *engine, bool all);
void ry_lanes_tick(struct ry_engine *engine);

/* The standby's lanes open at the next tick, and stay open. */
void ry_lanes_want_standby(struct ry_engine *engine);
/* The rails that have an outgoing lane, or would open one if asked. */
uint8_t ry_lanes_sending_rails(const struct ry_engine *engine);

static inline bool ry_lane_on_standby(const struct ry_engine *engine, const struct ry_lane *lane)
{
	return ry_shape_standby(engine->shape) >> lane->rail & 1;
}

/* A fence ends all access to NCCL's buffers through the lanes in the two masks. They come back
 * under a new epoch: at once, or for an abort a little later, since more are likely to follow.
 * One that cannot, as on a dead NIC, lies dormant and is tried again every second. */
void ry_lanes_fence(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes);
void ry_lanes_fence_for_abort(struct ry_engine *engine, uint32_t in_lanes, uint32_t out_lanes);

/* The incoming lanes through which a grant of this epoch can still be written. */
uint32_t ry_lanes_open_since(const struct ry_engine *engine, uint32_t epoch);
