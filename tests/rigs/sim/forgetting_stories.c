/* Stories in which peers are forgotten, and the check that nothing of them stays. */
#include "engine/bulk/private.h"
#include "engine/link/private.h"
#include "engine/message/private.h"
#include "engine/private.h"
#include "rigs/sim/job.h"
#include "rigs/sim/stories.h"

#define ours sim_hosts[0]
#define theirs sim_hosts[1]

#define TIMEOUT_SECONDS 2
/* A link that a late packet makes needs a timeout of its own. */
#define FORGOTTEN_WITHIN (20 * RY_SECOND)
#define TOLD_WITHIN (10 * RY_SECOND)

static bool knows_peers(const struct sim_host *host)
{
	return host->engine->core.peers_by_token.count;
}

static bool is_awake(const struct sim_host *host)
{
	return host->engine && host->state == SIM_RUNNING;
}

/* Such a NIC may keep a packet for ever, and with it the link. */
static bool may_keep_packets(void)
{
	return !sim_net.tcp &&
	       (sim_net.silent_when_closed || !sim_net.retry_limit || sim_net.acks_need_receives);
}

static bool has_settled(const struct sim_host *host)
{
	if (!is_awake(host))
		return true;
	RY_LIST_EACH (peer, &host->engine->core.peers, struct ry_peer, link) {
		const struct ry_link *link = ry_link_of(peer);
		if (!peer->forgotten || !may_keep_packets() ||
		    (ry_list_empty(&link->written_off) && ry_list_empty(&link->in_transit)))
			return false;
	}
	return true;
}

static void require_as_new(const struct sim_host *host)
{
	const struct ry_engine *engine = host->engine;
	const struct ry_links *links = engine->links;
	SIM_REQUIRE(!links->peer_count && !links->tcp_probes);
	if (!ry_list_empty(&engine->core.peers))
		return;
	SIM_REQUIRE(ry_list_empty(&links->active) && ry_list_empty(&engine->core.peers_to_flush));
	SIM_REQUIRE(!links->shared_packets_out && !links->spare_packets_out);
	SIM_REQUIRE(!engine->bulk->chunks.reserved && !engine->messages->comms.count);
	SIM_REQUIRE(!sim_count_addresses(host));
	SIM_REQUIRE(engine->core.stats->vacant == engine->core.stats->page->peer_count - 1);
}

static void close_comms(const struct sim_host *host)
{
	SIM_EACH_FLOW (flow) {
		if (flow->sender.host == host && !flow->sender.over)
			sim_flow_abort(flow, &flow->sender);
		if (flow->receiver.host == host && !flow->receiver.over)
			sim_flow_abort(flow, &flow->receiver);
	}
	/* That leaves the connects that were pending. */
	ry_engine_evict(host->engine, NULL);
}

void sim_require_nothing_stays(void)
{
	for (unsigned i = 0; i < sim_host_count; i++) {
		struct sim_host *host = sim_caller = sim_hosts[i];
		if (!is_awake(host))
			continue;
		close_comms(host);
		host->engine->core.config.settings.peer_timeout = TIMEOUT_SECONDS;
		host->engine->core.config.settings.peer_timeout_is_set = true;
	}
	uint64_t began = sim.now;
	for (unsigned i = 0; i < sim_host_count; i++) {
		for (; !has_settled(sim_hosts[i]); sim_pass(100 * RY_MS))
			if (sim.now - began > FORGOTTEN_WITHIN)
				sim_fail("host%u never forgets a peer", i);
		if (is_awake(sim_hosts[i]))
			require_as_new(sim_hosts[i]);
	}
}

static void add_hosts(unsigned count)
{
	sim_net.refusal /= 4;
	while (count--)
		sim_add_random_host(sim_chance(400) ? 1 : sim_between(2, 3));
	sim_wire_at_random(1);
}

static struct sim_flow *add_stream(struct sim_host *one, struct sim_host *other)
{
	bool outwards = sim_chance(500);
	unsigned depth = sim_between(1, 8);
	struct sim_flow *flow =
		sim_add_stream(outwards ? one : other, outwards ? other : one, depth, 1, 12000);
	flow->gap = sim_between(20 * RY_MS, 80 * RY_MS);
	return flow;
}

static void cut_off(struct sim_host *host)
{
	struct sim_outage outage = sim_random_outage();
	outage.blocks_opening = outage.blocks_self_reads = false;
	for (unsigned i = 0; i < host->config.rail_count; i++)
		sim_cut(&host->rails[i], outage);
}

static void bring_back(struct sim_host *host)
{
	host->state = SIM_RUNNING;
	for (unsigned i = 0; i < host->config.rail_count; i++)
		sim_mend(&host->rails[i]);
}

static struct sim_side *side_of(struct sim_flow *flow, const struct sim_host *host)
{
	return flow->sender.host == host ? &flow->sender : &flow->receiver;
}

static void await_end(struct sim_flow *flow, const struct sim_host *host, const char *otherwise)
{
	for (uint64_t began = sim.now; !side_of(flow, host)->over; sim_step())
		if (sim.now - began > TOLD_WITHIN)
			sim_fail("host%u %s", host->index, otherwise);
}

static void pass_some_messages(struct sim_flow *flow, bool must_arrive)
{
	flow->total = 8;
	await_end(flow, flow->sender.host, "cannot send to a peer that it meets again");
	await_end(flow, flow->receiver.host, "cannot receive from a peer that it meets again");
	if (must_arrive)
		sim_require_intact(flow);
}

/* The peer has no deadline, so only our word can end its wait. */
void sim_tell_comeback(void)
{
	sim_net.duplication = sim_chance(500) ? sim_below(200) : 0;
	add_hosts(2);
	sim_set_timeout(ours, TIMEOUT_SECONDS);
	sim_set_timeout(theirs, 0);
	sim_start_engines();
	struct sim_flow *old = add_stream(ours, theirs);
	sim_run_until_flowing();
	/* A first hello that comes after its link is forgotten may fail a new comm too. */
	bool hellos_are_in = sim_chance(800);
	sim_run_for(hellos_are_in ? RY_SECOND : 0);
	/* That leaves packets waiting for earlier ones. */
	sim_net.loss = hellos_are_in ? 500 : 0;
	sim_run_for(sim_net.loss ? 100 * RY_MS : 0);
	sim_net.loss = 0;
	bool idles = sim_chance(300);
	side_of(old, theirs)->asleep_until = idles ? UINT64_MAX : 0;
	if (sim_chance(300))
		theirs->state = SIM_STOPPED;
	else
		cut_off(theirs);
	sim_run_for(sim_below(RY_SECOND));
	close_comms(ours);
	for (uint64_t began = sim.now; knows_peers(ours); sim_step())
		if (sim.now - began > FORGOTTEN_WITHIN)
			sim_fail("a lost peer is never forgotten");
	sim_run_for(sim_below(RY_SECOND));
	/* A new comm may be waiting already, and then meets all that the old link has left. */
	struct sim_flow *early = sim_chance(300) ? add_stream(ours, theirs) : NULL;
	ours->engine->core.config.settings.peer_timeout = 0;
	sim_run_for(sim_below(100 * RY_MS));
	bring_back(theirs);
	if (early || sim_chance(500))
		pass_some_messages(early ? early : add_stream(ours, theirs), hellos_are_in);
	side_of(old, theirs)->asleep_until = 0;
	await_end(old, theirs, "waits for ever for a peer that has forgotten it");
	SIM_REQUIRE(side_of(old, theirs)->error == -EREMOTEIO);
	sim_run_for(hellos_are_in ? 0 : RY_SECOND);
	pass_some_messages(add_stream(ours, theirs), true);
	sim_require_nothing_stays();
}

static void lose(struct sim_host *guest, struct sim_flow *flow)
{
	switch (sim_below(4)) {
	case 0:
		sim_kill(guest);
		break;
	case 1:
		cut_off(guest);
		sim_kill(guest);
		break;
	case 2:
		sim_flow_abort(flow, side_of(flow, guest));
		sim_close_engine(guest);
		break;
	default:
		sim_flow_abort(flow, side_of(flow, guest));
	}
	sim_flow_abort(flow, side_of(flow, ours));
}

/* A guest that keeps its engine is met again at about the time when it is forgotten. */
void sim_tell_turnover(void)
{
	if (sim_chance(500))
		sim_add_storm();
	add_hosts(3);
	sim_draw_slow_calls(500 * RY_MS);
	struct sim_host *guest = sim_hosts[2];
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_set_timeout(sim_hosts[i], 10);
	sim_start_engines();
	struct sim_flow *steady = add_stream(ours, theirs);
	steady->gap *= 4;
	for (uint64_t visits = sim_between(2, 4); visits; visits--) {
		bring_back(guest);
		sim_start_engines();
		struct sim_flow *flow = add_stream(ours, guest);
		unsigned goal = sim_between(1, 5);
		for (uint64_t began = sim.now; flow->receiver.finished < goal || !flow->sender.comm;
		     sim_step())
			if (flow->sender.error || flow->receiver.error ||
			    sim.now - began > 60 * RY_SECOND)
				sim_require_intact(flow);
		lose(guest, flow);
		sim_run_for(sim_chance(500) ? sim_between(1900 * RY_MS, 2100 * RY_MS)
					    : sim_below(3 * RY_SECOND));
	}
	sim_flow_wind_down(steady);
	sim_run(false);
	sim_require_intact(steady);
	sim_require_nothing_stays();
}

void sim_tell_parting(void)
{
	add_hosts(2);
	sim_start_engines();
	add_stream(ours, theirs);
	add_stream(ours, theirs);
	sim_run_until_flowing();
	/* The comms stay open, with nothing posted. */
	SIM_EACH_FLOW (flow) {
		sim_flow_wind_down(flow);
		flow->lingers = true;
	}
	SIM_EACH_FLOW (flow)
		while (ry_min(flow->sender.finished, flow->receiver.finished) < flow->total)
			sim_step();
	sim_pass(sim_between(600 * RY_MS, 3 * RY_SECOND));
	cut_off(theirs);
	sim_pass(sim_below(RY_SECOND));
	uint64_t began = sim.now;
	close_comms(ours);
	sim_close_engine(ours);
	if (sim.now - began > 250 * RY_MS)
		sim_fail("ending takes %.3f s", (double)(sim.now - began) / 1e9);
}

void sim_tell_debt(void)
{
	sim_traits.gpu_memory = sim_traits.self_read = false;
	add_hosts(2);
	ours->config.settings.eager = theirs->config.settings.eager = 1024;
	sim_start_engines();
	struct sim_flow *flow = sim_add_stream(ours, theirs, 4, 1, 1000);
	flow->gap = 20 * RY_MS;
	sim_run_until_flowing();
	cut_off(theirs);
	sim_flow_wind_down(flow);
	await_end(flow, ours, "waits for a peer to which it only sends small messages");
	sim_run_for(sim_between(2 * RY_SECOND, 6 * RY_SECOND));
	bring_back(theirs);
	sim_run(false);
	sim_require_intact(flow);
}
