/* Reads by an incoming lane from itself, and the staging area that they copy from and flush into.
 * A read that fails or hangs is tried again on another rail, once its own lane is reset. */
#include "base/numa.h"
#include "engine/bulk/private.h"

#define STAGED_COPIES 32
#define FLUSH_BYTES 4
#define PATIENCE RY_SECOND
#define PATIENCE_WITH_A_CHOICE (60 * RY_MS)
#define PATIENCE_IN_DOUBT (10 * RY_MS)
#define QUICK_RETRIES 8
#define SLOW_RETRY_EVERY (200 * RY_MS)

static int map_staging(struct ry_bulk *bulk)
{
	struct ry_staging *staging = &bulk->staging;
	staging->free_copies = ry_low_bits(STAGED_COPIES);
	staging->copy_bytes = ry_round_up(bulk->core->plan.eager_accepted, RY_CHUNK_ALIGNMENT);
	staging->memory.length = RY_CHUNK_ALIGNMENT + STAGED_COPIES * staging->copy_bytes;
	staging->memory.start = ry_map_pages(staging->memory.length);
	if (!staging->memory.start)
		return -ENOMEM;
	ry_numa_prefer(staging->memory.start, staging->memory.length,
		       bulk->core->config.nics[0]->numa_node);
	return 0;
}

/* What a failed call has set up stays for the next. */
int ry_bulk_prepare_loopback(struct ry_bulk *bulk)
{
	struct ry_staging *staging = &bulk->staging;
	int error = staging->memory.start ? 0 : map_staging(bulk);
	if (!error && !staging->region)
		error = ry_region_get(bulk, &staging->memory, &staging->region);
	return error ? error : ry_region_register(staging->region, RY_FOR_RECEIVING);
}

void ry_staging_close(struct ry_bulk *bulk)
{
	if (bulk->staging.region)
		ry_region_put(bulk->staging.region);
	ry_unmap_pages(bulk->staging.memory.start, bulk->staging.memory.length);
}

static char *first_copy(const struct ry_staging *staging)
{
	return (char *)staging->memory.start + RY_CHUNK_ALIGNMENT;
}

char *ry_bulk_take_staging(struct ry_bulk *bulk)
{
	struct ry_staging *staging = &bulk->staging;
	if (!staging->free_copies)
		return NULL;
	unsigned index = (unsigned)__builtin_ctzll(staging->free_copies);
	staging->free_copies &= ~RY_BIT(index);
	return first_copy(staging) + index * staging->copy_bytes;
}

/* While any lane of a rail is in service, peers write there, and that NIC must flush. */
static struct ry_lane *lane_on(const struct ry_bulk *bulk, unsigned rail)
{
	unsigned first = ry_our_first_lane(bulk->core, rail);
	uint32_t serving =
		(ry_low_bits(ry_our_first_lane(bulk->core, rail + 1)) & ~bulk->out_of_service) >>
		first;
	return &bulk->in_lanes[first + (serving ? __builtin_ctz(serving) : 0)];
}

/* Those whose lane is open, or about to be again. */
static uint8_t rails_with_lanes(const struct ry_bulk *bulk)
{
	uint8_t rails = 0;
	for (unsigned rail = 0; rail < bulk->core->config.rail_count; rail++) {
		const struct ry_lane *lane = lane_on(bulk, rail);
		if (lane->state == RY_LANE_OPEN || bulk->unannounced & RY_BIT(lane->number))
			rails |= RY_BIT(rail);
	}
	return rails;
}

/* The first rail from `from` on, and round, that can read. */
static unsigned next_rail(const struct ry_bulk *bulk, unsigned from)
{
	uint8_t open = rails_with_lanes(bulk), sound = open & ~bulk->staging.mute_rails;
	uint8_t rails = sound ? sound : open;
	uint8_t later = rails & ~ry_low_bits(from);
	return rails ? __builtin_ctz(later ? later : rails) : 0;
}

uint8_t ry_bulk_flush_rails(const struct ry_peer *peer, uint8_t rails)
{
	const struct ry_bulk *bulk = peer->bulk->bulk;
	uint8_t dead = bulk->staging.mute_rails & ~ry_link_working_rails(peer);
	rails &= rails_with_lanes(bulk) & ~dead;
	return rails ? rails : RY_BIT(next_rail(bulk, 0));
}

static void end(struct ry_bulk *bulk, struct ry_loopback *loopback, enum ry_loopback_state state)
{
	loopback->state = state;
	ry_list_remove(&loopback->op.link);
	ry_bulk_raise(bulk, &loopback->event);
}

static struct ry_rma read_between(const struct ry_lane *lane, const struct ry_region *from,
				  const void *source, const struct ry_region *to, void *destination)
{
	return (struct ry_rma){
		.local = destination,
		.descriptor = to->mrs[lane->number].descriptor,
		.remote_address = ry_region_address(from, source),
		.key = from->mrs[lane->number].key,
	};
}

/* A NIC may be unable to read only while its link is down. */
static bool is_hopeless(const struct ry_core *core, const struct ry_loopback *loopback)
{
	uint64_t timeout = ry_core_timeout(core);
	return loopback->failures > QUICK_RETRIES && timeout &&
	       core->clock - loopback->begun_at > timeout;
}

static void post(struct ry_bulk *bulk, struct ry_loopback *loopback, struct ry_lane *lane,
		 uint64_t self)
{
	const struct ry_staging *staging = &bulk->staging;
	struct ry_rma *read = &loopback->op.rma;
	if (loopback->staged)
		*read = read_between(lane, staging->region, loopback->staged, loopback->region,
				     loopback->data);
	else
		*read = read_between(lane, loopback->region, loopback->data, staging->region,
				     (char *)staging->memory.start +
					     (size_t)lane->rail * FLUSH_BYTES);
	read->length = loopback->size;
	read->target = self;
	loopback->op.refused_since = loopback->tried_at = 0;
	loopback->rails |= RY_BIT(loopback->rail);
	loopback->lane = lane->number;
	loopback->state = RY_LOOPBACK_POSTED;
	ry_list_remove(&loopback->op.link);
	ry_bulk_submit(bulk, lane, &loopback->op);
}

static void try_posting(struct ry_bulk *bulk, struct ry_loopback *loopback)
{
	/* The writes of a NIC that cannot read were ended by a reset, so another may flush. */
	if (bulk->out_of_service & RY_BIT(lane_on(bulk, loopback->rail)->number))
		loopback->rail = next_rail(bulk, loopback->rail + 1);
	struct ry_lane *lane = lane_on(bulk, loopback->rail);
	struct ry_self_target *self = &bulk->staging.selves[lane->number];
	bool resolved = self->resolved && self->epoch == lane->epoch;
	if (lane->state != RY_LANE_OPEN || (!resolved && lane->claimed))
		return;
	if (!resolved) {
		self->resolved = ry_lane_resolve(lane, lane, ry_endpoint_address(lane->endpoint),
						 &self->target);
		self->epoch = lane->epoch;
		self->connected = !ry_core_traits(bulk->core)->connects;
	}
	if (!self->resolved || is_hopeless(bulk->core, loopback))
		end(bulk, loopback, RY_LOOPBACK_FAILED);
	else
		post(bulk, loopback, lane, self->target);
}

static void begin(struct ry_bulk *bulk, struct ry_loopback *loopback, unsigned rail,
		  const struct ry_region *region, char *data, uint32_t size)
{
	ry_list_init(&loopback->event.link);
	loopback->event.kind = RY_BULK_LOOPBACK;
	loopback->state = RY_LOOPBACK_WAITING;
	loopback->region = region;
	loopback->data = data;
	loopback->size = size;
	loopback->rail = rail;
	loopback->rails = loopback->failures = 0;
	loopback->begun_at = bulk->core->clock;
	ry_list_append(&bulk->staging.waiting, &loopback->op.link);
	try_posting(bulk, loopback);
}

void ry_loopback_copy(struct ry_bulk *bulk, struct ry_loopback *loopback, char *staged,
		      const struct ry_region *region, char *data, uint32_t size)
{
	loopback->staged = staged;
	bulk->staging.last_rail = next_rail(bulk, bulk->staging.last_rail + 1);
	begin(bulk, loopback, bulk->staging.last_rail, region, data, size);
}

void ry_loopback_flush(struct ry_bulk *bulk, struct ry_loopback *loopback, unsigned rail,
		       const struct ry_region *region, char *data, uint32_t size)
{
	loopback->staged = NULL;
	begin(bulk, loopback, rail, region, data, ry_min(size, FLUSH_BYTES));
}

void ry_loopbacks_resume(struct ry_bulk *bulk)
{
	RY_LIST_EACH (loopback, &bulk->staging.waiting, struct ry_loopback, op.link)
		try_posting(bulk, loopback);
}

void ry_loopback_cancel(struct ry_bulk *bulk, struct ry_loopback *loopback)
{
	if (loopback->state == RY_LOOPBACK_WAITING) {
		end(bulk, loopback, RY_LOOPBACK_CANCELLED);
	} else if (loopback->state < RY_LOOPBACK_CANCELLING) {
		loopback->state = RY_LOOPBACK_CANCELLING;
		ry_lanes_reset_for_abort(bulk, RY_BIT(loopback->lane));
	}
}

void ry_loopback_finish(struct ry_bulk *bulk, struct ry_loopback *loopback)
{
	struct ry_staging *staging = &bulk->staging;
	RY_ASSERT(loopback->state >= RY_LOOPBACK_DONE);
	ry_list_unlink(&loopback->event.link);
	if (loopback->staged)
		staging->free_copies |= RY_BIT((size_t)(loopback->staged - first_copy(staging)) /
					       staging->copy_bytes);
}

void ry_loopback_on_return(struct ry_lane *lane, struct ry_lane_op *op)
{
	struct ry_loopback *loopback = RY_OWNER(op, struct ry_loopback, op);
	RY_ASSERT(loopback->state == RY_LOOPBACK_POSTED);
	if (op->fate == RY_OP_UNSENT) { /* Only refused so far, and there is no other route. */
		ry_list_remove(&op->link);
		ry_lane_submit(lane, op);
	} else if (op->fate == RY_OP_IN_DOUBT) {
		loopback->state = RY_LOOPBACK_SPOILT;
	} else {
		lane->bulk->staging.selves[lane->number].connected = true;
		lane->bulk->ops_out--;
		end(lane->bulk, loopback, RY_LOOPBACK_DONE);
	}
}

void ry_loopbacks_on_close(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	RY_LIST_EACH (loopback, &lane->ops, struct ry_loopback, op.link) {
		bulk->ops_out--;
		if (loopback->state == RY_LOOPBACK_CANCELLING) {
			end(bulk, loopback, RY_LOOPBACK_CANCELLED);
			continue;
		}
		loopback->state = RY_LOOPBACK_WAITING;
		if (loopback->failures)
			loopback->rail = next_rail(bulk, lane->rail + 1);
		ry_list_remove(&loopback->op.link);
		ry_list_append(&bulk->staging.waiting, &loopback->op.link);
	}
}

static uint64_t patience_with(const struct ry_lane *lane, const struct ry_loopback *loopback)
{
	const struct ry_core *core = lane->bulk->core;
	/* Connecting asks the subnet's manager for a route, as thousands of ranks may at once. */
	uint64_t brief = lane->bulk->staging.selves[lane->number].connected ? PATIENCE_WITH_A_CHOICE
									    : PATIENCE;
	if (ry_links_doubt_rail(lane->bulk->links, lane->rail))
		brief = PATIENCE_IN_DOUBT;
	if (loopback->state == RY_LOOPBACK_SPOILT)
		return loopback->failures < QUICK_RETRIES ? 0 : SLOW_RETRY_EVERY;
	return core->config.rail_count > 1 && !loopback->failures
		       ? brief + 4 * ry_links_lag(lane->bulk->links)
		       : PATIENCE;
}

bool ry_loopbacks_tick(struct ry_lane *lane)
{
	struct ry_bulk *bulk = lane->bulk;
	uint64_t clock = bulk->core->clock;
	bool stuck = false;
	RY_LIST_EACH (loopback, &lane->ops, struct ry_loopback, op.link) {
		/* Time counts from a tick, since between ticks the clock may be far behind. */
		if (!loopback->tried_at || !ry_lane_is_usable(lane))
			loopback->tried_at = clock;
		if (!ry_lane_is_usable(lane) ||
		    clock - loopback->tried_at < patience_with(lane, loopback))
			continue;
		if (loopback->failures++)
			ry_lanes_want_standby(bulk);
		bulk->staging.mute_rails |= RY_BIT(lane->rail);
		stuck = true;
	}
	return stuck;
}
