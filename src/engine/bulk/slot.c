/* The receiving end of bulk transfers: buffers that peers may write to, and the chunks
 * that land. */
#include "engine/bulk/private.h"
#include "proto/stripe.h"

/* One whose completion was lost with a rail has failed over by then. */
#define SENDER_ASKS_WITHIN (500 * RY_MS)

bool ry_bulk_has_spare_slots(const struct ry_bulk *bulk)
{
	return bulk->slots.count <= RY_TABLE_CAPACITY / 2;
}

/* Keys that are about to change would only cost the sender a retry. */
bool ry_slot_is_ready(const struct ry_bulk *bulk, const struct ry_slot *slot, bool for_retry)
{
	uint32_t unsettled = bulk->unannounced | bulk->missed_writers;
	if (RY_UNLIKELY(for_retry))
		unsettled |= bulk->closing;
	return !(unsettled & ry_incoming_lanes(bulk)) &&
	       (slot->id || bulk->slots.count < RY_TABLE_CAPACITY);
}

unsigned ry_slot_key_count(const struct ry_region *region)
{
	return region ? region->key_count : 1;
}

void ry_slot_describe(struct ry_slot *slot, struct ry_peer *peer, const struct ry_region *region,
		      const void *data, struct ry_cts *record)
{
	struct ry_bulk *bulk = peer->bulk->bulk;
	if (!slot->id) {
		slot->id = ry_table_add(&bulk->slots, slot);
		RY_ASSERT(slot->id);
		slot->peer = peer;
		slot->arrived = slot->rails = 0;
		if (!slot->expected)
			slot->stats.chunk_size = 0;
		slot->event.kind = RY_BULK_SLOT_FULL;
		ry_list_init(&slot->event.link);
		bulk->core->plain_polls = 0;
	}
	record->slot = slot->id;
	record->epoch = slot->epoch = bulk->epoch;
	record->arrived = slot->arrived;
	if (RY_UNLIKELY(!region)) {
		record->address = record->keys[0] = 0;
		return;
	}
	record->address = ry_region_address(region, data);
	for (unsigned i = region->key_count; i--;)
		record->keys[i] = region->keys[i];
}

/* An empty message has no chunk to announce it, so it is never full. */
static bool is_full(const struct ry_slot *slot)
{
	return slot->expected && (slot->arrived & slot->expected) == slot->expected;
}

bool ry_slot_expect(struct ry_slot *slot, uint32_t size, uint32_t chunk_size)
{
	slot->stats.chunk_size = chunk_size;
	slot->expected = ry_low_bits(ry_chunk_count(size, chunk_size));
	return slot->id && is_full(slot);
}

uint64_t ry_slot_written_size(const struct ry_slot *slot)
{
	if (!slot->last_length)
		return 0;
	return (uint64_t)(63 - __builtin_clzll(slot->expected)) * slot->stats.chunk_size +
	       slot->last_length;
}

struct ry_slot *ry_slot_find(const struct ry_bulk *bulk, uint32_t id)
{
	return ry_table_find(&bulk->slots, id);
}

void ry_slot_close(struct ry_slot *slot)
{
	ry_list_unlink(&slot->event.link);
	ry_table_remove(&slot->peer->bulk->bulk->slots, slot->id);
	slot->id = 0;
}

void ry_slots_on_arrival(struct ry_lane *lane, struct ry_arrival arrival)
{
	struct ry_bulk *bulk = lane->bulk;
	unsigned rail = lane->rail, index = arrival.immediate % RY_MAX_CHUNKS;
	struct ry_core *core = bulk->core;
	core->progressed = true;
	lane->used_at = core->clock;
	struct ry_slot *slot = ry_table_find_part(&bulk->slots, arrival.immediate >> RY_SLOT_SHIFT,
						  UINT32_MAX >> RY_SLOT_SHIFT);
	if (!slot)
		return; /* The sender's notice came first, or the slot was revoked. */
	if (arrival.length > slot->stats.chunk_size)
		slot->stats.chunk_size = arrival.length;
	if (arrival.immediate & RY_ENDS_MESSAGE) {
		slot->expected = UINT64_MAX >> (RY_MAX_CHUNKS - 1 - index);
		slot->last_length = arrival.length;
	}
	slot->arrived |= RY_BIT(index);
	slot->stats.rail_of_chunk[index] = rail;
	slot->rails |= RY_BIT(rail);
	ry_link_on_write_arrived(slot->peer);
	if (is_full(slot))
		ry_bulk_raise(bulk, &slot->event);
}

void ry_slots_take_arrivals(struct ry_lane *lane)
{
	for (struct ry_arrival arrival; ry_lane_take_arrival(lane, &arrival);)
		ry_slots_on_arrival(lane, arrival);
}

bool ry_bulk_has_fresh_arrivals(const struct ry_bulk *bulk)
{
	RY_EACH_LANE (lane, bulk)
		if (bulk->core->clock - lane->used_at < SENDER_ASKS_WITHIN)
			return true;
	return false;
}

/* The incoming lanes that may take writes with the keys of this epoch. */
static uint32_t lanes_open_since(const struct ry_bulk *bulk, uint32_t epoch)
{
	uint32_t lanes = 0;
	for (unsigned i = 0; i < bulk->lane_count; i++)
		if (!ry_before(epoch, bulk->in_lanes[i].epoch))
			lanes |= RY_BIT(i);
	return lanes;
}

void ry_slot_revoke(const struct ry_slot *slot)
{
	struct ry_bulk *bulk = slot->peer->bulk->bulk;
	ry_lanes_reset_for_abort(bulk, lanes_open_since(bulk, slot->epoch));
}

void ry_bulk_end_writes(struct ry_bulk *bulk, uint32_t lanes, uint32_t epoch)
{
	ry_lanes_reset(bulk, lanes & lanes_open_since(bulk, epoch));
}
