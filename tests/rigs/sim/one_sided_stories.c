/* Stories about puts, gets and signals, under every fault at once. */
#include "rigs/sim/stories.h"
#include "rigs/sim/team.h"

#include <errno.h>

#define TIMEOUT 10
#define LONGEST_KEEPALIVE 60

static void start_team(void)
{
	sim_start_engines();
	if (sim_chance(20))
		sim_team_start(900, 300); /* past a comm's requests and credit */
	else
		sim_team_start(sim_between(1, 60), sim_chance(30) ? 66000 : 9000);
}

static void make_impatient_chaos(void)
{
	sim_make_chaos();
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_set_timeout(sim_hosts[i], TIMEOUT);
}

static void run_until_joined(void)
{
	while (!sim_team_has_joined())
		sim_team_run_for(1);
}

void sim_tell_signals(void)
{
	sim_make_chaos();
	start_team();
	if (sim_chance(800))
		run_until_joined();
	if (sim_chance(800))
		sim_plan_outages();
	sim_team_run();
	sim_team_end(true);
}

/* All its rails fail alike, or one could still answer what another hears. */
static void isolate(struct sim_host *host)
{
	struct sim_outage outage = sim_random_outage();
	outage.blocks_opening = outage.blocks_self_reads = false;
	for (unsigned i = 0; i < host->config.rail_count; i++)
		sim_cut(&host->rails[i], outage);
}

static void lose(struct sim_host *victim)
{
	if (sim_chance(500))
		sim_team_kill(victim);
	else
		isolate(victim);
}

void sim_tell_lost_rank(void)
{
	make_impatient_chaos();
	start_team();
	if (sim_chance(300)) {
		sim_team_run(); /* Then nobody waits for anything that the engine knows of. */
		sim_team_run_for(sim_chance(300) ? 20 * RY_SECOND : 0); /* Keepalives grow rare. */
	} else {
		sim_team_run_for(sim_below(40 * RY_MS));
	}
	lose(sim_hosts[sim_below(sim_host_count)]);
	/* A rank may begin to connect to it just before the news comes round. */
	sim_team_run_until_failed((TIMEOUT + 8) * RY_SECOND);
	for (unsigned i = 0; i < sim_host_count; i++)
		SIM_REQUIRE(sim_team_error(sim_hosts[i]) == -EREMOTEIO);
	sim_team_end(false);
}

void sim_tell_early_exit(void)
{
	make_impatient_chaos();
	sim_start_engines();
	/* With few operations, no later one need show that the target has gone. */
	sim_team_start(sim_between(1, sim_chance(700) ? 4 : 60), 9000);
	run_until_joined();
	const struct sim_host *target = sim_team_run_until_last_get();
	unsigned finished = target ? target->index : sim_below(sim_host_count);
	sim_team_run_for(sim_below(target ? 3 * RY_MS : 20 * RY_MS));
	sim_team_finish(sim_hosts[finished]);
	sim_team_run_until_done();
	if (sim_host_count > 2) {
		sim_team_run_for(sim_below(RY_SECOND));
		lose(sim_hosts[(finished + sim_between(1, 2)) % sim_host_count]);
		sim_team_run_until_failed((TIMEOUT + LONGEST_KEEPALIVE + 8) * RY_SECOND);
	}
	sim_team_end(false);
}

void sim_tell_scant_team(void)
{
	make_impatient_chaos();
	start_team();
	run_until_joined();
	sim_plan_outages();
	sim.allocations_until_failure = (long)sim_below(30);
	sim_team_run();
	bool any_failed = false;
	for (unsigned i = 0; i < sim_host_count; i++)
		any_failed |= sim_team_error(sim_hosts[i]) != 0;
	SIM_REQUIRE(!any_failed || sim.allocation_failed);
	sim_team_end(false);
}
