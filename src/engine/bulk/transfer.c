/* The sending end of bulk transfers: hands their chunks to lanes, and books what became of them. */
#include "engine/bulk/private.h"
#include "proto/stripe.h"

#include <string.h>

/* A peer that is short of CPU makes tcp refuse for a while, since it must accept. */
#define REFUSAL_PATIENCE RY_SECOND

void ry_target_read(struct ry_target *target, const struct ry_cts *record)
{
	target->slot = record->slot;
	target->epoch = record->epoch;
	target->address = record->address;
	target->key_count = ry_cts_key_count(record);
	memcpy(target->keys, record->keys, target->key_count * sizeof(target->keys[0]));
}

bool ry_transfer_has_immediates(const struct ry_transfer *transfer)
{
	return transfer->size && transfer->peer->bulk->immediates;
}

bool ry_transfer_can_tell_size(const struct ry_transfer *transfer)
{
	const struct ry_bulk_peer *to = transfer->peer->bulk;
	return transfer->size && (transfer->chunk_size <= to->longest_measured || !to->immediates);
}

void ry_transfer_tell_size(struct ry_transfer *transfer)
{
	RY_ASSERT(transfer->state == RY_TRANSFER_NEW);
	transfer->marked_chunk = 63 - __builtin_clzll(transfer->to_do);
}

/* Only a choice between paths needs the time. */
static uint64_t pace_clock(const struct ry_peer *peer)
{
	return peer->multipath ? ry_now() : 0;
}

static bool start_next_chunk(struct ry_bulk_peer *to, struct ry_transfer *transfer, uint64_t now)
{
	unsigned index = (unsigned)__builtin_ctzll(transfer->to_do);
	size_t offset = (size_t)index * transfer->chunk_size;
	size_t length = ry_min(transfer->chunk_size, transfer->size - offset);
	struct ry_lane_route *route = ry_route_choose(to, length, now);
	if (!route)
		return false;
	struct ry_peer *peer = to->peer;
	const struct ry_target *target = transfer->target;
	struct ry_lane *lane = route->lane;
	struct ry_chunk *chunk = ry_pool_take(&to->bulk->chunks);
	chunk->op.rma = (struct ry_rma){
		.local = (char *)transfer->data + offset,
		.descriptor = transfer->region->mrs[lane->number].descriptor,
		.length = length,
		.target = route->target,
		.remote_address = target->address + offset,
		.key = target->keys[target->key_count == 1 ? 0 : route->peer_lane],
		.immediate = target->slot << RY_SLOT_SHIFT |
			     (index == transfer->marked_chunk ? RY_ENDS_MESSAGE : 0) | index,
		.with_immediate = to->immediates,
	};
	chunk->transfer = transfer;
	chunk->route = route;
	chunk->index = index;
	chunk->epoch = target->epoch;
	chunk->op.refused_since = route->refused_since;
	chunk->recall_at = 0;
	chunk->began = ry_stats_chunk_began(&peer->stats, &transfer->stats, lane->rail, now);
	transfer->to_do &= ~RY_BIT(index);
	transfer->in_flight++;
	route->chunks++;
	to->chunks++;
	lane->backlog += length;
	ry_link_on_write_began(peer, route->path, length, now);
	ry_bulk_submit(to->bulk, lane, &chunk->op);
	return true;
}

/* False if some must wait for a route. */
RY_NOINLINE RY_FLATTEN static bool start_chunks(struct ry_bulk_peer *to,
						struct ry_transfer *transfer)
{
	/* A void target's renewal is on its way, and makes the transfer ready again. */
	if (ry_before(transfer->target->epoch, to->epoch))
		return true;
	for (uint64_t now = pace_clock(to->peer); transfer->to_do;) {
		if (!start_next_chunk(to, transfer, now)) {
			ry_list_append_once(&to->bulk->blocked_peers, &to->blocked_link);
			return false;
		}
	}
	return true;
}

void ry_chunks_schedule(struct ry_bulk_peer *to)
{
	while (RY_UNLIKELY(!ry_list_empty(&to->ready))) {
		struct ry_transfer *transfer =
			RY_OWNER(to->ready.next, struct ry_transfer, event.link);
		if (!start_chunks(to, transfer))
			return;
		ry_list_remove(&transfer->event.link);
	}
}

void ry_chunks_schedule_blocked(struct ry_bulk *bulk)
{
	RY_LIST_EACH (to, &bulk->blocked_peers, struct ry_bulk_peer, blocked_link) {
		ry_chunks_schedule(to);
		if (ry_list_empty(&to->ready))
			ry_list_remove(&to->blocked_link);
	}
}

static bool is_under_way(const struct ry_transfer *transfer)
{
	return transfer->state == RY_TRANSFER_MOVING || transfer->state == RY_TRANSFER_IN_DOUBT;
}

static void report(struct ry_transfer *transfer, enum ry_transfer_state state)
{
	transfer->state = state;
	if (state != RY_TRANSFER_IN_DOUBT)
		ry_link_count_transfers(transfer->peer, -1);
	ry_list_remove(&transfer->event.link);
	ry_bulk_raise(transfer->peer->bulk->bulk, &transfer->event);
}

/* Moves to the state that the chunks call for. */
static void advance(struct ry_transfer *transfer)
{
	if (!is_under_way(transfer))
		return;
	if (RY_UNLIKELY(transfer->confirmed))
		transfer->to_do = transfer->in_doubt = 0;
	if (RY_LIKELY(!(transfer->to_do | transfer->in_doubt))) {
		if (!transfer->in_flight)
			report(transfer, RY_TRANSFER_DELIVERED);
	} else if (transfer->target_closed) {
		report(transfer, RY_TRANSFER_CANCELLED);
	} else if (!transfer->in_doubt) {
		ry_list_append_once(&transfer->peer->bulk->ready, &transfer->event.link);
	} else if (transfer->in_flight) {
		ry_list_remove(&transfer->event.link);
	} else if (transfer->state == RY_TRANSFER_MOVING) {
		report(transfer, RY_TRANSFER_IN_DOUBT);
	}
}

void ry_transfer_init(struct ry_transfer *transfer, struct ry_peer *peer, const void *data,
		      uint32_t size, struct ry_region *region, uint64_t bytes_ahead, int32_t label)
{
	ry_list_init(&transfer->event.link);
	transfer->event.kind = RY_BULK_TRANSFER;
	transfer->state = RY_TRANSFER_NEW;
	transfer->size = size;
	transfer->chunk_size = ry_routes_chunk_size(peer->bulk, size, bytes_ahead);
	transfer->peer = peer;
	transfer->data = data;
	transfer->region = region;
	transfer->to_do = ry_low_bits(ry_chunk_count(size, transfer->chunk_size));
	transfer->in_doubt = transfer->in_flight = transfer->doubted_lanes = 0;
	transfer->marked_chunk = RY_MAX_CHUNKS;
	transfer->confirmed = transfer->target_closed = false;
	ry_stats_send_began(&peer->stats, &transfer->stats, size, label);
}

void ry_transfer_resume(struct ry_transfer *transfer)
{
	advance(transfer);
	ry_chunks_schedule(transfer->peer->bulk);
}

void ry_transfer_start(struct ry_transfer *transfer, const struct ry_target *target)
{
	RY_ASSERT(transfer->state == RY_TRANSFER_NEW);
	transfer->state = RY_TRANSFER_MOVING;
	transfer->target = target;
	ry_link_count_transfers(transfer->peer, 1);
	struct ry_bulk_peer *to = transfer->peer->bulk;
	if (!transfer->to_do || transfer->confirmed || transfer->target_closed ||
	    !ry_list_empty(&to->ready))
		ry_transfer_resume(transfer);
	else if (!start_chunks(to, transfer))
		ry_list_append(&to->ready, &transfer->event.link);
}

void ry_transfer_repeat(struct ry_transfer *transfer, uint64_t arrived)
{
	if (transfer->state != RY_TRANSFER_IN_DOUBT)
		return;
	transfer->state = RY_TRANSFER_MOVING;
	transfer->to_do |= transfer->in_doubt & ~arrived;
	transfer->in_doubt = transfer->doubted_lanes = 0;
	ry_list_remove(&transfer->event.link);
	ry_transfer_resume(transfer);
}

void ry_transfer_confirm(struct ry_transfer *transfer)
{
	transfer->confirmed = true;
	advance(transfer);
}

void ry_transfer_on_target_closed(struct ry_transfer *transfer, bool has_everything)
{
	transfer->confirmed |= has_everything;
	transfer->target_closed = true;
	advance(transfer);
}

void ry_transfer_finish(struct ry_transfer *transfer)
{
	RY_ASSERT(transfer->state == RY_TRANSFER_DELIVERED);
	ry_list_unlink(&transfer->event.link);
	ry_stats_send_ended(&transfer->peer->stats, &transfer->stats);
}

void ry_transfer_cancel(struct ry_transfer *transfer)
{
	if (is_under_way(transfer))
		ry_link_count_transfers(transfer->peer, -1);
	transfer->state = RY_TRANSFER_CANCELLED;
	ry_list_remove(&transfer->event.link);
}

RY_COLD static void doubt(struct ry_transfer *transfer, const struct ry_chunk *chunk)
{
	if (!transfer->in_doubt || ry_before(transfer->doubted_epoch, chunk->epoch))
		transfer->doubted_epoch = chunk->epoch;
	transfer->in_doubt |= RY_BIT(chunk->index);
	transfer->doubted_lanes |= RY_BIT(chunk->route->peer_lane);
	ry_stats_retry(&transfer->peer->stats, chunk->route->lane->rail);
}

/* Books a chunk that its lane is done with, and frees it. */
static void end_chunk(struct ry_chunk *chunk, uint64_t now)
{
	struct ry_transfer *transfer = chunk->transfer;
	struct ry_peer *peer = transfer->peer;
	struct ry_bulk_peer *to = peer->bulk;
	struct ry_lane_route *route = chunk->route;
	size_t length = chunk->op.rma.length;
	bool delivered = RY_LIKELY(chunk->op.fate == RY_OP_DELIVERED);
	if (chunk->op.fate == RY_OP_UNSENT)
		transfer->to_do |= RY_BIT(chunk->index);
	else if (!delivered)
		doubt(transfer, chunk);
	route->refused_since = chunk->op.fate == RY_OP_UNSENT ? chunk->op.refused_since : 0;
	route->chunks--;
	route->lane->backlog -= length;
	to->chunks--;
	ry_link_on_write_ended(peer, route->path, length, delivered, now);
	ry_stats_chunk_ended(&peer->stats, &transfer->stats, route->lane->rail, length, delivered,
			     chunk->began, now);
	to->bulk->ops_out--;
	ry_list_unlink(&chunk->op.link);
	ry_pool_give(&to->bulk->chunks, chunk);
	transfer->in_flight--;
	advance(transfer);
}

bool ry_chunk_is_orphaned(const struct ry_chunk *chunk)
{
	const struct ry_transfer *transfer = chunk->transfer;
	return transfer->target_closed || transfer->state == RY_TRANSFER_CANCELLED ||
	       ry_before(chunk->epoch,
			 transfer->peer->bulk->in_lanes[chunk->route->peer_lane].epoch);
}

RY_COLD static void blame_path(struct ry_peer *peer, const struct ry_chunk *chunk)
{
	uint64_t refused_for = ry_now() - chunk->op.refused_since;
	if (chunk->op.fate == RY_OP_IN_DOUBT ||
	    refused_for > REFUSAL_PATIENCE + 8 * ry_links_lag(peer->bulk->bulk->links))
		ry_link_on_write_failed(peer, chunk->route->path);
	else
		ry_link_on_write_refused(peer, chunk->route->path, refused_for);
}

void ry_chunk_on_return(struct ry_lane_op *op, uint64_t *now)
{
	struct ry_chunk *chunk = RY_OWNER(op, struct ry_chunk, op);
	struct ry_peer *peer = chunk->transfer->peer;
	if (op->fate != RY_OP_DELIVERED && !ry_chunk_is_orphaned(chunk))
		blame_path(peer, chunk);
	if (!*now)
		*now = pace_clock(peer);
	end_chunk(chunk, peer->multipath ? *now : 0);
	if (RY_UNLIKELY(!ry_list_empty(&peer->bulk->ready))) {
		ry_chunks_schedule(peer->bulk);
		*now = 0;
	}
}

void ry_chunks_on_close(struct ry_lane *lane)
{
	RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link) {
		struct ry_bulk_peer *to = chunk->transfer->peer->bulk;
		end_chunk(chunk, pace_clock(to->peer));
		ry_list_append_once(&lane->bulk->blocked_peers, &to->blocked_link);
	}
}

void ry_bulk_revoke_cancelled(struct ry_bulk *bulk)
{
	uint32_t lanes = 0;
	for (struct ry_lane *lane = bulk->out_lanes; lane < bulk->out_lanes + bulk->lane_count;
	     lane++)
		RY_LIST_EACH (chunk, &lane->ops, struct ry_chunk, op.link)
			if (chunk->transfer->state == RY_TRANSFER_CANCELLED)
				lanes |= RY_BIT(lane->number);
	ry_lanes_reset_for_abort(bulk, lanes);
}
