/* Stories about what arrives: random traffic among a few hosts, under every fault at once. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/sim/stories.h"

#include <errno.h>

#define MOST_HOSTS 3
#define SLOWEST_CALL (500 * RY_MS)

static void add_hosts(unsigned fewest, unsigned several_rails_chance)
{
	for (uint64_t count = sim_between(fewest, MOST_HOSTS); count; count--) {
		unsigned most = sim_chance(250) ? RY_MAX_RAILS : 3;
		unsigned rails = sim_chance(several_rails_chance) ? sim_between(2, most) : 1;
		struct sim_host *host = sim_add_random_host(rails);
		if (rails > 1 && sim_chance(300))
			host->config.standbys = sim_between(1, ry_min(rails - 1, RY_MAX_STANDBYS));
	}
	sim_draw_slow_calls(SLOWEST_CALL);
}

static void add_traffic(void)
{
	sim_start_engines();
	for (uint64_t count = sim_between(1, SIM_MAX_FLOWS - 1); count; count--) {
		if (sim_chance(10)) {
			sim_add_flow(1300, 600); /* past the credit and the window */
			continue;
		}
		unsigned messages = sim_between(1, sim_chance(100) ? 120 : 30);
		sim_add_flow(messages, sim_chance(30) ? 66000 : 9000);
	}
}

static void require_all_intact(bool early_leavers)
{
	sim_run(early_leavers);
	SIM_EACH_FLOW (flow)
		sim_require_intact(flow);
}

static void require_only_remote_errors(const struct sim_flow *flow)
{
	SIM_REQUIRE(!flow->sender.error || flow->sender.error == -EREMOTEIO);
	SIM_REQUIRE(!flow->receiver.error || flow->receiver.error == -EREMOTEIO);
}

void sim_tell_calm(void)
{
	struct sim_totals before = sim_totals;
	add_hosts(1, 500);
	add_traffic();
	require_all_intact(true);
	SIM_REQUIRE(sim_totals.retries == before.retries);
	SIM_REQUIRE(sim_totals.dropped_packets == before.dropped_packets);
	for (unsigned i = 0; i < sim_host_count; i++)
		SIM_REQUIRE(!sim_hosts[i]->warnings);
}

void sim_tell_storm(void)
{
	sim_add_storm();
	add_hosts(1, 500);
	add_traffic();
	/* A linger is 2 s, which enough lost packets in a row can outlast. */
	require_all_intact(!sim_net.loss);
}

/* Dooms some flows, and requires that the others do not notice. */
static void run_with_aborts(unsigned chance)
{
	bool doomed[SIM_MAX_FLOWS] = { 0 };
	SIM_EACH_FLOW (flow) {
		if (flow->streams || !sim_chance(chance))
			continue;
		doomed[flow - sim_flows] = true;
		if (sim_chance(600))
			flow->sender.abort_after = sim_between(1, 4 * flow->count);
		if (sim_chance(600))
			flow->receiver.abort_after = sim_between(1, 4 * flow->count);
	}
	sim_run(false);
	SIM_EACH_FLOW (flow) {
		if (!doomed[flow - sim_flows])
			sim_require_intact(flow);
		require_only_remote_errors(flow);
	}
}

void sim_tell_aborts(void)
{
	sim_add_storm();
	add_hosts(1, 500);
	add_traffic();
	run_with_aborts(500);
}

uint64_t sim_plan_outages(void)
{
	uint64_t latest = sim.now;
	for (uint64_t count = sim_between(1, 4); count; count--) {
		struct sim_host *host = sim_hosts[sim_below(sim_host_count)];
		struct sim_rail *rail = &host->rails[sim_below(host->config.rail_count)];
		bool vital = rail == sim_vital_rail(host);
		uint64_t from = sim.now + sim_below(sim_chance(700) ? 30 * RY_MS : 500 * RY_MS);
		for (uint64_t flaps = sim_chance(200) ? sim_between(2, 4) : 1; flaps; flaps--) {
			uint64_t length = sim_below(sim_chance(500) ? 100 * RY_MS : 700 * RY_MS);
			bool for_ever = !vital && flaps == 1 && sim_chance(400);
			struct sim_outage outage = sim_random_outage();
			if (sim_chance(100))
				outage = (struct sim_outage){ .writes_only = true,
							      .barrier = outage.barrier };
			sim_plan_outage(rail, outage, from, for_ever ? UINT64_MAX : from + length);
			from += length + sim_below(300 * RY_MS);
			if (!for_ever && from > latest)
				latest = from;
		}
	}
	return latest;
}

void sim_make_chaos(void)
{
	if (sim_chance(500))
		sim_add_storm();
	add_hosts(2, 900);
	sim_wire_at_random(1);
	sim_hosts[0]->longest_nap = sim_chance(100) ? 100 * RY_MS : 0;
}

void sim_tell_chaos(void)
{
	sim_make_chaos();
	add_traffic();
	uint64_t calm_at = sim_plan_outages();
	/* Its buffers are in use again by the time that a returning rail lets old
	 * writes through. */
	if (sim_chance(400)) {
		struct sim_flow *stream = sim_add_stream(sim_hosts[0], sim_hosts[1], 2, 1, 9000);
		stream->gap = 60 * RY_MS;
		stream->total = (calm_at - sim.now) / stream->gap + 2;
	}
	run_with_aborts(sim_chance(300) ? 400 : 0);
}

void sim_tell_scarcity(void)
{
	sim_make_chaos();
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_set_timeout(sim_hosts[i], 5);
	sim_start_engines();
	sim_plan_outages();
	for (int i = 0; i < 2; i++)
		sim_add_flow(sim_between(1, 30), 9000);
	sim.allocations_until_failure = (long)sim_below(sim_chance(500) ? 30 : 100);
	sim_run(false);
	SIM_EACH_FLOW (flow)
		SIM_REQUIRE(flow->sender.error || flow->receiver.error ||
			    flow->receiver.finished == flow->total);
}

static void cut_off(struct sim_host *host, uint64_t when)
{
	for (unsigned i = 0; i < host->config.rail_count; i++) {
		struct sim_outage outage = sim_random_outage();
		outage.blocks_opening = outage.blocks_self_reads = false;
		sim_plan_outage(&host->rails[i], outage, when, UINT64_MAX);
	}
}

void sim_tell_death(void)
{
	sim_make_chaos();
	bool has_outages = sim_chance(300);
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_set_timeout(sim_hosts[i], has_outages || sim_net.loss ? 10 : 3);
	add_traffic();
	uint64_t calm_at = has_outages ? sim_plan_outages() : sim.now;
	sim_run_for(sim_below(30 * RY_MS));
	struct sim_host *victim = sim_hosts[sim_below(sim_host_count)];
	if (sim_chance(500))
		sim_kill(victim);
	else
		cut_off(victim, calm_at);
	sim_run(false);
	SIM_EACH_FLOW (flow) {
		if (flow->sender.host != victim && flow->receiver.host != victim)
			sim_require_intact(flow);
		require_only_remote_errors(flow);
	}
}
