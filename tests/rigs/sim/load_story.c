/* The story of a busy job: lost segments, full ports and ranks that wait for a CPU, and sometimes a
 * real failure in the middle of it. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/sim/stories.h"

static struct sim_rail *any_rail(void)
{
	struct sim_host *host = sim_hosts[sim_below(sim_host_count)];
	return &host->rails[sim_below(host->config.rail_count)];
}

/* Others' traffic fills a port, or a rank loses its CPU for a while. */
static void suffer(uint64_t time, bool congested, uint64_t longest_wait)
{
	for (uint64_t end = sim.now + time; sim.now < end;) {
		struct sim_rail *rail = any_rail();
		if (congested)
			rail->receiving_until =
				ry_max(rail->receiving_until, sim.now + sim_below(400 * RY_MS));
		rail->host->state = SIM_STOPPED;
		sim_run_for(sim_below(longest_wait));
		rail->host->state = SIM_RUNNING;
		sim_run_for(sim_below(60 * RY_MS));
	}
}

void sim_tell_load(void)
{
	sim_net.refusal /= 4;
	sim_traits.max_receives = 32;
	for (uint64_t count = sim_between(2, 3); count; count--)
		sim_add_random_host(sim_between(2, 3));
	sim_wire_at_random(2);
	sim_start_engines();
	for (unsigned i = 0; i < sim_host_count; i++) {
		struct sim_host *to = sim_hosts[(i + 1) % sim_host_count];
		sim_add_stream(sim_hosts[i], to, sim_between(1, 4), 1, 12000)->gap = 40 * RY_MS;
		for (unsigned rail = 0; rail < to->config.rail_count; rail++)
			to->rails[rail].rate_mbps = 100;
	}
	sim_net.packets_queue = true;
	sim_net.longest_queue = sim_between(RY_MS, 200 * RY_MS);
	sim_net.segment_loss = sim_below(31);
	bool congested = sim_chance(600);
	uint64_t longest_wait = sim_chance(500) ? 200 * RY_MS : 0;
	suffer(sim_below(3 * RY_SECOND), congested, longest_wait);
	struct sim_rail *victim = any_rail();
	if (sim_chance(400))
		sim_cut(victim, sim_random_outage());
	suffer(sim_below(2 * RY_SECOND), congested, longest_wait);
	sim_finish_intact();
}
