#include "engine/fetch.h"

#include "base/numa.h"
#include "base/system.h"
#include "engine/fence.h"
#include "engine/region.h"

#include <errno.h>
#include <stdlib.h>

#define SLOTS 64
#define FLUSH_BYTES 4
#define PATIENCE RY_SECOND
#define PATIENCE_WITH_A_CHOICE (100 * RY_MS)
#define QUICK_RETRIES 8
#define SLOW_RETRY_EVERY (200 * RY_MS)

/* The receives are for flushes. Each buffer, of those or of real ones, may be read on every rail.
 */
#define PROMISES(engine) \
	(const struct ry_promise[]){ { &(engine)->receives, RY_MAX_RECEIVES }, \
				     { &(engine)->fetches, \
				       RY_MAX_SENDS * (size_t)2 * (engine)->config.rail_count } }, \
		2

struct self_target {
	bool resolved;
	uint32_t epoch;
	uint64_t target;
};

struct ry_staging {
	struct ry_memory memory; /* a line for flushes to land in, then the slots */
	struct ry_region *region;
	size_t slot_bytes;
	uint64_t free_slots;
	unsigned last_rail;
	struct ry_list waiting; /* fetches that lack a slot or an open lane */
	struct self_target targets[RY_MAX_RAILS];
};

static int open_staging(struct ry_engine *engine)
{
	struct ry_staging *staging = engine->staging = ry_allocate(sizeof(*staging));
	if (!staging)
		return -ENOMEM;
	ry_list_init(&staging->waiting);
	staging->free_slots = ry_low_bits(SLOTS);
	staging->slot_bytes = ry_round_up(engine->plan.eager_accepted, RY_CHUNK_ALIGNMENT);
	staging->memory.length = RY_CHUNK_ALIGNMENT + SLOTS * staging->slot_bytes;
	staging->memory.start = ry_map_pages(staging->memory.length);
	if (staging->memory.start)
		ry_numa_prefer(staging->memory.start, staging->memory.length,
			       engine->config.nics[0]->numa_node);
	int error = staging->memory.start ? ry_region_open_for_receiving(engine, &staging->memory,
									 &staging->region)
					  : -ENOMEM;
	if (error)
		ry_staging_close(engine);
	return error;
}

void ry_staging_close(struct ry_engine *engine)
{
	struct ry_staging *staging = engine->staging;
	if (!staging)
		return;
	if (staging->region)
		ry_region_close(staging->region);
	ry_unmap_pages(staging->memory.start, staging->memory.length);
	free(staging);
	engine->staging = NULL;
}

int ry_fetches_prepare(struct ry_receive_comm *receiver)
{
	struct ry_engine *engine = receiver->comm.engine;
	if (receiver->flush_notes || !engine->config.nics[0]->traits.self_read)
		return 0;
	int error = engine->staging ? 0 : open_staging(engine);
	if (!error)
		error = ry_promise_all(PROMISES(engine));
	if (error)
		return error;
	receiver->flush_notes = ry_allocate(sizeof(*receiver->flush_notes));
	if (receiver->flush_notes)
		return 0;
	ry_unpromise_all(PROMISES(engine));
	return -ENOMEM;
}

void ry_fetches_close(struct ry_receive_comm *receiver)
{
	if (receiver->flush_notes)
		ry_unpromise_all(PROMISES(receiver->comm.engine));
	free(receiver->flush_notes);
}

static struct ry_receive_comm *receiver_of(const struct ry_fetch *fetch)
{
	return ry_receiver(fetch->buffer->receive->request.comm);
}

static struct ry_lane *lane_on(const struct ry_engine *engine, unsigned rail)
{
	return &engine->in_lanes[(size_t)rail * engine->plan.lanes_per_rail];
}

static uint8_t rails_with_lanes(const struct ry_engine *engine)
{
	uint8_t rails = 0;
	for (unsigned rail = 0; rail < engine->config.rail_count; rail++)
		if (!(engine->dormant_lanes & RY_BIT(lane_on(engine, rail)->number)))
			rails |= RY_BIT(rail);
	return rails;
}

/* The first rail from `from` on, and round, that can read. */
static unsigned next_rail(const struct ry_engine *engine, unsigned from)
{
	uint8_t open = rails_with_lanes(engine);
	uint8_t rails = open & ~engine->mute_rails ? open & ~engine->mute_rails : open;
	uint8_t later = rails & ~ry_low_bits(from);
	return rails ? __builtin_ctz(later ? later : rails) : 0;
}

static char *first_slot(const struct ry_staging *staging)
{
	return (char *)staging->memory.start + RY_CHUNK_ALIGNMENT;
}

static bool stage(struct ry_staging *staging, struct ry_fetch *fetch)
{
	if (!staging->free_slots)
		return false;
	unsigned slot = (unsigned)__builtin_ctzll(staging->free_slots);
	staging->free_slots &= ~RY_BIT(slot);
	fetch->slot = first_slot(staging) + slot * staging->slot_bytes;
	ry_parked_copy(fetch->parked, fetch->slot);
	ry_parked_free(receiver_of(fetch), fetch->parked);
	fetch->parked = NULL;
	ry_receive_return_credit(receiver_of(fetch), fetch->buffer->match.tag, fetch->buffer->size);
	return true;
}

static bool resolve_self(struct ry_lane *lane, struct self_target *self)
{
	if (self->resolved && self->epoch == lane->epoch)
		return true;
	self->resolved = ry_lane_resolve(lane, ry_endpoint_address(lane->endpoint), &self->target);
	self->epoch = lane->epoch;
	return self->resolved;
}

static struct ry_read read_between(const struct ry_lane *lane, const struct ry_region *from,
				   const void *source, const struct ry_region *to,
				   void *destination)
{
	return (struct ry_read){
		.destination = destination,
		.descriptor = to->mrs[lane->number].descriptor,
		.remote_address = ry_region_address(from, source),
		.key = from->mrs[lane->number].key,
	};
}

/* A NIC may be unable to read only while its link is down. */
static bool hopeless(const struct ry_engine *engine, const struct ry_fetch *fetch)
{
	uint64_t timeout = engine->config.settings.peer_timeout * RY_SECOND;
	return fetch->failures > QUICK_RETRIES && timeout &&
	       engine->clock - fetch->begun_at > timeout;
}

static void start(struct ry_engine *engine, struct ry_fetch *fetch)
{
	struct ry_staging *staging = engine->staging;
	struct ry_comm *comm = &receiver_of(fetch)->comm;
	/* The writes of a NIC that cannot read were fenced, so any other may flush for it. */
	if (fetch->failures || lane_on(engine, fetch->rail)->failed)
		fetch->rail = next_rail(engine, fetch->rail + 1);
	if (fetch->parked || fetch->slot)
		fetch->buffer->receive->rails_written |= RY_BIT(fetch->rail);
	struct ry_lane *lane = lane_on(engine, fetch->rail);
	struct self_target *self = &staging->targets[fetch->rail];
	if (comm->fault.kind || !lane->endpoint || (fetch->parked && !stage(staging, fetch)))
		return;
	if (hopeless(engine, fetch) || !resolve_self(lane, self)) {
		ry_comm_fail(comm, (struct ry_fault){ .kind = RY_FAULT_SELF_READ });
		return;
	}
	const struct ry_buffer *buffer = fetch->buffer;
	struct ry_read *read = &fetch->transfer.read;
	if (fetch->slot)
		*read = read_between(lane, staging->region, fetch->slot, buffer->region,
				     buffer->data);
	else
		*read = read_between(lane, buffer->region, buffer->data, staging->region,
				     staging->memory.start);
	read->length = fetch->slot ? buffer->size : ry_min(buffer->size, FLUSH_BYTES);
	read->target = self->target;
	fetch->transfer.refused_since = 0;
	fetch->started_at = 0;
	fetch->failed = false;
	ry_list_remove(&fetch->transfer.link);
	engine->transfers_out++;
	ry_engine_watch_lanes(engine);
	ry_lane_submit(lane, &fetch->transfer);
}

static void begin(struct ry_buffer *buffer, struct ry_parked *parked, unsigned rail)
{
	struct ry_engine *engine = buffer->receive->request.comm->engine;
	struct ry_fetch *fetch = ry_pool_take(&engine->fetches);
	fetch->buffer = buffer;
	fetch->parked = parked;
	fetch->slot = NULL;
	fetch->rail = rail;
	fetch->failures = 0;
	fetch->begun_at = engine->clock;
	ry_list_append(&engine->staging->waiting, &fetch->transfer.link);
	start(engine, fetch);
}

void ry_fetch_eager(struct ry_buffer *buffer, struct ry_parked *parked)
{
	struct ry_engine *engine = buffer->receive->request.comm->engine;
	unsigned rail = engine->staging->last_rail =
		next_rail(engine, engine->staging->last_rail + 1);
	ry_grants_withdraw(buffer);
	engine->counters.eager_copies_to_gpu++;
	begin(buffer, parked, rail);
}

void ry_fetch_flush(struct ry_buffer *buffer, uint8_t rails)
{
	struct ry_engine *engine = buffer->receive->request.comm->engine;
	const struct ry_paths *paths = &buffer->receive->request.comm->peer->paths;
	uint8_t dead = engine->mute_rails & ~ry_rails_in(paths->up);
	rails &= rails_with_lanes(engine) & ~dead;
	if (!rails)
		rails = RY_BIT(next_rail(engine, 0));
	buffer->flush_reads = __builtin_popcount(rails);
	engine->counters.flushes++;
	RY_EACH_BIT (rail, rails)
		begin(buffer, NULL, rail);
}

void ry_fetches_resume(struct ry_engine *engine)
{
	if (engine->staging)
		RY_LIST_EACH (fetch, &engine->staging->waiting, struct ry_fetch, transfer.link)
			start(engine, fetch);
}

static void end(struct ry_engine *engine, struct ry_fetch *fetch)
{
	struct ry_staging *staging = engine->staging;
	if (fetch->parked)
		ry_parked_free(receiver_of(fetch), fetch->parked);
	if (fetch->slot)
		staging->free_slots |=
			RY_BIT((size_t)(fetch->slot - first_slot(staging)) / staging->slot_bytes);
	ry_list_remove(&fetch->transfer.link);
	ry_pool_give(&engine->fetches, fetch);
}

/* A fetch that failed stays with its lane, which the next tick fences: it may still be writing. */
void ry_fetch_on_return(struct ry_engine *engine, struct ry_transfer *transfer)
{
	struct ry_fetch *fetch = RY_OWNER(transfer, struct ry_fetch, transfer);
	if (transfer->fate ==
	    RY_TRANSFER_UNSENT) { /* Only refused so far, and there is no other route. */
		ry_list_remove(&transfer->link);
		ry_lane_submit(lane_on(engine, fetch->rail), transfer);
		return;
	}
	if (transfer->fate == RY_TRANSFER_IN_DOUBT) {
		fetch->failed = true;
		return;
	}
	struct ry_buffer *buffer = fetch->buffer;
	bool last = fetch->slot || !--buffer->flush_reads;
	engine->transfers_out--;
	end(engine, fetch);
	if (last && !buffer->receive->request.comm->fault.kind)
		ry_buffer_finish(buffer);
	ry_fetches_resume(engine);
}

void ry_fetches_on_fence(struct ry_engine *engine, struct ry_lane *lane)
{
	RY_LIST_EACH (fetch, &lane->transfers, struct ry_fetch, transfer.link) {
		engine->transfers_out--;
		ry_list_remove(&fetch->transfer.link);
		ry_list_append(&engine->staging->waiting, &fetch->transfer.link);
	}
}

uint32_t ry_fetches_lanes_of(const struct ry_receive_comm *receiver)
{
	const struct ry_engine *engine = receiver->comm.engine;
	uint32_t lanes = 0;
	for (unsigned i = 0; i < engine->lane_count; i++)
		RY_LIST_EACH (fetch, &engine->in_lanes[i].transfers, struct ry_fetch, transfer.link)
			if (receiver_of(fetch) == receiver)
				lanes |= RY_BIT(i);
	return lanes;
}

static uint64_t patience_with(const struct ry_engine *engine, const struct ry_fetch *fetch)
{
	if (fetch->failed)
		return fetch->failures < QUICK_RETRIES ? 0 : SLOW_RETRY_EVERY;
	return engine->config.rail_count > 1 && !fetch->failures ? PATIENCE_WITH_A_CHOICE
								 : PATIENCE;
}

uint32_t ry_fetches_stuck_lanes(struct ry_engine *engine)
{
	uint32_t lanes = 0;
	for (unsigned i = 0; i < engine->lane_count; i++) {
		RY_LIST_EACH (fetch, &engine->in_lanes[i].transfers, struct ry_fetch,
			      transfer.link) {
			/* Between ticks the clock may be a whole pause behind. */
			if (!fetch->started_at)
				fetch->started_at = engine->clock;
			if (engine->clock - fetch->started_at >= patience_with(engine, fetch)) {
				if (fetch->failures++)
					ry_lanes_want_standby(engine);
				engine->mute_rails |= RY_BIT(fetch->rail);
				lanes |= RY_BIT(i);
			}
		}
	}
	return lanes;
}

void ry_fetches_drop(struct ry_receive_comm *receiver)
{
	struct ry_engine *engine = receiver->comm.engine;
	if (!engine->staging)
		return;
	RY_LIST_EACH (fetch, &engine->staging->waiting, struct ry_fetch, transfer.link)
		if (receiver_of(fetch) == receiver)
			end(engine, fetch);
	ry_fetches_resume(engine);
}
