/* meter.h: the work of the one thread that drives two lanes, one each way.
 * Threads: that one adds, and any may read. */
#pragma once

#include "proto/width.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct ry_meter {
	_Atomic uint64_t copying, waiting, bytes; /* as in struct ry_lane_work */
	_Atomic uint64_t copied_until;
	atomic_uint unfinished_writes;
};

/* After a call of the provider that began at that time. */
void ry_meter_call(struct ry_meter *meter, uint64_t began, bool fruitful);
void ry_meter_write_ended(struct ry_meter *meter, size_t delivered_bytes);

/* What has been added since `counted` was last passed. */
struct ry_lane_work ry_meter_take(const struct ry_meter *meter, struct ry_lane_work *counted);
