/* Tells the time that a lane's thread copies from the time that it waits. */
#include "engine/bulk/meter.h"

#include "base/numbers.h"
#include "base/system.h"

/* The provider does not say when it has copied a part of a write, but then its call takes longer.
 */
#define LONGEST_EMPTY_CALL (5 * RY_US / 2)
/* Beyond these, the thread was descheduled; and the traffic has paused. */
#define LONGEST_COPY RY_MS
#define LONGEST_IDLENESS (200 * RY_US)

static uint64_t get(const _Atomic uint64_t *value)
{
	return atomic_load_explicit(value, memory_order_relaxed);
}

static void add(_Atomic uint64_t *sum, uint64_t value)
{
	atomic_store_explicit(sum, get(sum) + value, memory_order_relaxed);
}

void ry_meter_call(struct ry_meter *meter, uint64_t began, bool fruitful)
{
	uint64_t now = ry_now(), gap = began - ry_min(began, get(&meter->copied_until));
	if (!fruitful && now - began < LONGEST_EMPTY_CALL)
		return;
	add(&meter->waiting, meter->unfinished_writes ? gap : ry_min(gap, LONGEST_IDLENESS));
	add(&meter->copying, ry_min(now - began, LONGEST_COPY));
	atomic_store_explicit(&meter->copied_until, now, memory_order_relaxed);
}

void ry_meter_write_ended(struct ry_meter *meter, size_t delivered_bytes)
{
	meter->unfinished_writes--;
	add(&meter->bytes, delivered_bytes);
}

static uint64_t take(const _Atomic uint64_t *sum, uint64_t *counted)
{
	uint64_t before = *counted;
	*counted = get(sum);
	return *counted - before;
}

struct ry_lane_work ry_meter_take(const struct ry_meter *meter, struct ry_lane_work *counted)
{
	return (struct ry_lane_work){
		.copying = take(&meter->copying, &counted->copying),
		.waiting = take(&meter->waiting, &counted->waiting),
		.bytes = take(&meter->bytes, &counted->bytes),
	};
}
