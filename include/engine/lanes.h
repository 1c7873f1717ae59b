/* lanes.h: an engine's set of lanes: opening them, and collecting what they have finished. */
#pragma once

#include "engine/lane.h"
#include "engine/state.h"

int ry_lanes_open(struct ry_engine *engine);
void ry_lanes_close(struct ry_engine *engine);

/* Gives a closed lane an endpoint, and every region a key on it. */
int ry_lanes_open_one(struct ry_engine *engine, struct ry_lane *lane);

/* Some providers take writes only from endpoints that the target knows. */
void ry_lanes_admit_writer(const struct ry_engine *engine, struct ry_lane *lane,
			   const struct ry_address *writer);

enum ry_lane_choice {
	RY_LANES_LIKELY,    /* as the next, less those that cost a system call and have lain idle */
	RY_LANES_EXPECTING, /* those on which something may finish */
	RY_LANES_ALL,
};

/* Books what the lanes have finished, driving those with no worker. */
void ry_lanes_collect(struct ry_engine *engine, enum ry_lane_choice choice);
void ry_lanes_collect_arrivals(struct ry_engine *engine, struct ry_lane *lane);

/* In each direction; the standby's come after them. */
static inline unsigned ry_regular_lanes(const struct ry_engine *engine)
{
	return ry_regular_rails(&engine->config) * engine->plan.lanes_per_rail;
}

static inline bool ry_lane_on_standby(const struct ry_engine *engine, const struct ry_lane *lane)
{
	return ry_shape_standby(engine->shape) >> lane->rail & 1;
}
