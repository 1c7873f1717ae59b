/* Which rails reach which, their outages, and the connections that an outage stalls. */
#include "rigs/sim/transit.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdlib.h>

/* Linux's, for tcp. */
#define FIRST_BACK_OFF (200 * RY_MS)
#define LAST_BACK_OFF (120 * RY_SECOND)

#define MOST_HELD 200
#define OVERFLOW_LOSS 100 /* per thousand */
#define BUCKET_BITS 21

/* A connection that waits to retransmit. All that is sent on it meanwhile waits too, and may arrive
 * long after the sending endpoint has closed. */
struct stall {
	struct sim_event retry;
	struct ry_list link, bucket_link, held;
	unsigned held_count;
	bool overflowed;
	uint64_t from, to;
	const struct sim_endpoint *owner;
	uint64_t since, pause;
};

static struct ry_list stalls = { &stalls, &stalls };

static struct ry_list *bucket_of(uint64_t from, const struct sim_rail *to)
{
	static struct ry_list buckets[1 << BUCKET_BITS];
	uint64_t key = (from >> 32) << 32 | sim_name(to, 0) >> 32;
	struct ry_list *bucket = &buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
	if (!bucket->next)
		ry_list_init(bucket);
	return bucket;
}

bool sim_loses_segment(bool overflowed)
{
	return sim_net.tcp && sim_chance(sim_net.segment_loss + (overflowed ? OVERFLOW_LOSS : 0));
}

bool sim_passable(const struct sim_rail *from, const struct sim_rail *to)
{
	return from->network == to->network && !from->outage.outbound && !to->outage.inbound;
}

static bool passable_both_ways(const struct sim_rail *a, const struct sim_rail *b)
{
	return sim_passable(a, b) && sim_passable(b, a);
}

struct sim_outage sim_obstacle(const struct sim_rail *a, const struct sim_rail *b)
{
	if (a->network != b->network)
		return (struct sim_outage){ .barrier = sim_net.between_networks,
					    .rejects_tcp_probes = sim_net.strangers_refuse };
	return a->outage.outbound || a->outage.inbound ? a->outage : b->outage;
}

static bool too_large(const struct sim_parcel *parcel)
{
	return parcel->kind == SIM_WRITE && (sim_rail_of(parcel->from)->outage.writes_only ||
					     sim_rail_of(parcel->to)->outage.writes_only);
}

static struct stall *find_stall(uint64_t from, uint64_t to)
{
	if (ry_list_empty(&stalls))
		return NULL;
	RY_LIST_EACH (stall, bucket_of(from, sim_rail_of(to)), struct stall, bucket_link)
		if (stall->from == from && stall->to == to &&
		    stall->owner == sim_find_endpoint(from))
			return stall;
	return NULL;
}

bool sim_link_refuses(uint64_t from, uint64_t to)
{
	const struct sim_rail *ours = sim_rail_of(from), *theirs = sim_rail_of(to);
	const struct stall *stall = find_stall(from, to);
	if (stall && stall->held_count >= MOST_HELD)
		return true;
	if (passable_both_ways(ours, theirs))
		return sim_net.tcp && !stall && !sim_find_endpoint(to);
	return sim_obstacle(ours, theirs).barrier == SIM_REFUSES;
}

static void end_stall(struct stall *stall, void (*fate)(struct sim_parcel *parcel))
{
	ry_list_remove(&stall->link);
	ry_list_remove(&stall->bucket_link);
	RY_LIST_EACH (parcel, &stall->held, struct sim_parcel, link)
		fate(parcel);
}

static void retry(void *event)
{
	struct stall *stall = event;
	const struct sim_rail *from = sim_rail_of(stall->from), *to = sim_rail_of(stall->to);
	if (!ry_list_linked(&stall->link)) {
		free(stall);
		return;
	}
	const struct sim_parcel *first = RY_LIST_FIRST(&stall->held, struct sim_parcel, link);
	if (passable_both_ways(from, to) && !(first && too_large(first)) &&
	    !sim_loses_segment(stall->overflowed))
		end_stall(stall, sim_deliver);
	else if (sim_net.retry_limit && sim.now - stall->since > sim_net.retry_limit)
		end_stall(stall, sim_give_up);
	else if (sim_net.tcp)
		stall->pause = ry_min(2 * stall->pause, LAST_BACK_OFF);
	sim_schedule(&stall->retry, sim.now + stall->pause, retry);
}

static struct stall *begin_stall(const struct sim_parcel *parcel)
{
	struct stall *stall = sim_new(sizeof(*stall));
	stall->from = parcel->from;
	stall->to = parcel->to;
	stall->owner =
		parcel->kind == SIM_RECEIPT ? sim_find_endpoint(parcel->from) : parcel->origin;
	stall->since = sim.now;
	stall->pause = sim_net.tcp ? FIRST_BACK_OFF : sim_between(20 * RY_MS, 70 * RY_MS);
	ry_list_init(&stall->held);
	stall->overflowed = parcel->overflowed;
	ry_list_append(&stalls, &stall->link);
	ry_list_append(bucket_of(stall->from, sim_rail_of(stall->to)), &stall->bucket_link);
	sim_schedule(&stall->retry, sim.now + stall->pause, retry);
	return stall;
}

static void hold(struct stall *stall, struct sim_parcel *parcel)
{
	ry_list_append(&stall->held, &parcel->link);
	stall->held_count++;
}

static void obstruct(struct sim_parcel *parcel, enum sim_barrier barrier)
{
	bool vanishes = barrier == SIM_DROPS && parcel->kind == SIM_PACKET;
	bool unnoticed = vanishes && !parcel->origin->rail->nic.traits.nic_acknowledges;
	if (vanishes || barrier == SIM_ERRORS)
		sim_complete_early(parcel, unnoticed ? 0 : EIO);
	if (vanishes || (barrier == SIM_ERRORS && (parcel->kind != SIM_WRITE || sim_chance(500)))) {
		free(parcel);
	} else if (barrier == SIM_ERRORS) {
		/* Its connection is gone, so nothing queues behind it. */
		struct stall *stall = begin_stall(parcel);
		stall->from = sim_name(sim_rail_of(parcel->from), 0);
		stall->owner = NULL;
		hold(stall, parcel);
	} else {
		hold(begin_stall(parcel), parcel);
	}
}

void sim_arrive(void *event)
{
	struct sim_parcel *parcel = event;
	const struct sim_rail *from = sim_rail_of(parcel->from), *to = sim_rail_of(parcel->to);
	struct stall *stall = find_stall(parcel->from, parcel->to);
	if (stall) {
		hold(stall, parcel);
	} else if (too_large(parcel)) {
		obstruct(parcel,
			 from->outage.writes_only ? from->outage.barrier : to->outage.barrier);
	} else if (!sim_passable(from, to)) {
		obstruct(parcel, sim_obstacle(from, to).barrier);
	} else if (sim_loses_segment(parcel->overflowed)) {
		obstruct(parcel, SIM_HOLDS);
	} else {
		/* With no acknowledgement coming back, tcp sends nothing after this. */
		if (sim_net.tcp && parcel->kind != SIM_RECEIPT && !sim_passable(to, from) &&
		    sim_obstacle(from, to).barrier != SIM_ERRORS)
			begin_stall(parcel);
		sim_deliver(parcel);
	}
}

bool sim_reset_stalls(uint64_t from, const struct sim_rail *to)
{
	bool any = false;
	RY_LIST_EACH (stall, bucket_of(from, to), struct stall, bucket_link) {
		if (stall->from != from || sim_rail_of(stall->to) != to ||
		    stall->owner != sim_find_endpoint(from))
			continue;
		SIM_TRACE(SIM_NAME " > " SIM_NAME " is reset after a stall", SIM_NAME_PARTS(from),
			  SIM_NAME_PARTS(stall->to));
		end_stall(stall, sim_give_up);
		sim_totals.stall_resets++;
		any = true;
	}
	return any;
}

void sim_cut(struct sim_rail *rail, struct sim_outage outage)
{
	static const char *const barriers[] = { "holds", "drops", "errors", "refuses" };
	SIM_TRACE("CUT %s%s%s%s: %s%s%s%s", rail->nic.name, outage.outbound ? " outbound" : "",
		  outage.inbound ? " inbound" : "", outage.writes_only ? " for writes" : "",
		  barriers[outage.barrier], outage.blocks_opening ? ", no opening" : "",
		  outage.blocks_self_reads ? ", no self-reads" : "",
		  outage.rejects_tcp_probes ? ", rejects TCP probes" : "");
	rail->outage = outage;
	rail->has_failed = true;
	sim_totals.outages++;
}

void sim_mend(struct sim_rail *rail)
{
	SIM_TRACE("MEND %s", rail->nic.name);
	rail->outage = (struct sim_outage){ 0 };
}

struct planned_outage {
	struct sim_event event;
	struct sim_rail *rail;
	struct sim_outage outage;
	uint64_t until;
};

static void end_outage(void *event)
{
	struct planned_outage *planned = event;
	sim_mend(planned->rail);
	free(planned);
}

static void begin_outage(void *event)
{
	struct planned_outage *planned = event;
	sim_cut(planned->rail, planned->outage);
	sim_schedule(&planned->event, planned->until, end_outage);
}

void sim_plan_outage(struct sim_rail *rail, struct sim_outage outage, uint64_t from, uint64_t until)
{
	struct planned_outage *planned = sim_new(sizeof(*planned));
	*planned = (struct planned_outage){ .rail = rail, .outage = outage, .until = until };
	sim_schedule(&planned->event, from, begin_outage);
}

void sim_network_end(void)
{
	SIM_REQUIRE(sim_open_tcp_probes() == 0);
	RY_LIST_EACH (stall, &stalls, struct stall, link)
		end_stall(stall, sim_give_up);
	sim_endpoints_end();
}
