/* Stories in which a long or lasting fault must cause no error: a pause, a slow reset, and a broken
 * endpoint. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/sim/stories.h"

#include <errno.h>

#define ours sim_hosts[0]
#define theirs sim_hosts[1]

/* Mostly stands in for the default, which only makes a run longer. */
#define SHORT_TIMEOUT_SECONDS 3
/* The kernel takes 4 s to give up a TCP probe, and the engine's timers a little more. */
#define TIME_TO_NOTICE (7 * RY_SECOND)

static void add_hosts(void)
{
	sim_net.refusal /= 4;
	for (int i = 0; i < 2; i++)
		sim_add_random_host(sim_chance(400) ? 1 : sim_between(2, 3));
}

static void add_stream(struct sim_host *from, struct sim_host *to)
{
	unsigned depth = sim_between(1, 8);
	sim_add_stream(from, to, depth, 1, 12000)->gap = sim_between(20 * RY_MS, 80 * RY_MS);
}

static void add_streams(void)
{
	add_stream(theirs, ours);
	if (sim_chance(500))
		add_stream(ours, theirs);
	sim_run_until_flowing();
}

static void require_loss_within(uint64_t limit)
{
	const struct sim_side *side =
		sim_flows->sender.host == ours ? &sim_flows->sender : &sim_flows->receiver;
	for (uint64_t began = sim.now; !side->over; sim_step())
		if (sim.now - began > limit)
			sim_fail("a peer that is gone still counts as paused");
	SIM_REQUIRE(side->error == -EREMOTEIO);
}

/* Returns false if this network would only fall silent, which takes ten minutes to tell from a
 * pause. */
static bool lose_paused_peer(bool paths_are_known)
{
	if (!sim_net.tcp && !paths_are_known)
		return false; /* Probes over wrongly guessed paths may be held too. */
	if (!sim_net.silent_when_closed && sim_chance(500)) {
		sim_kill(theirs);
		return true;
	}
	if (sim_net.acks_need_receives)
		return false;
	struct sim_outage outage = { .outbound = true, .inbound = true };
	outage.barrier = sim_net.tcp ? sim_below(SIM_BARRIERS) : SIM_ERRORS;
	for (unsigned i = 0; i < theirs->config.rail_count; i++)
		sim_cut(&theirs->rails[i], outage);
	return true;
}

void sim_tell_pause(void)
{
	sim_traits.max_receives = 32;
	add_hosts();
	sim_wire_at_random(1);
	if (sim_chance(900))
		ours->config.settings.peer_timeout = theirs->config.settings.peer_timeout =
			SHORT_TIMEOUT_SECONDS;
	uint64_t timeout = ours->config.settings.peer_timeout * RY_SECOND;
	bool user_set_it = ours->config.settings.peer_timeout_is_set = sim_chance(150);
	uint64_t ran = sim_chance(200) ? 0 : sim_below(2 * RY_SECOND);
	sim_start_engines();
	if (!ran) {
		SIM_TRACE("the connect will be pending");
		add_stream(ours, theirs);
	} else {
		add_streams();
		sim_run_for(ran);
	}
	SIM_TRACE("host1 is stopped");
	theirs->state = SIM_STOPPED;
	/* Without either, nothing answers for the process, whatever completions say. */
	if (user_set_it || (!sim_net.tcp && !sim_traits.nic_acknowledges)) {
		require_loss_within(timeout + 2 * RY_SECOND);
		SIM_REQUIRE(!ours->pauses);
		return;
	}
	sim_run_for(timeout + sim_between(2 * RY_SECOND, timeout + 4 * RY_SECOND));
	sim_require_no_errors();
	SIM_REQUIRE(ours->pauses == 1);
	if (sim_chance(400) && lose_paused_peer(ran > RY_SECOND / 2)) {
		require_loss_within(timeout + TIME_TO_NOTICE);
		return;
	}
	SIM_TRACE("host1 resumes");
	theirs->state = SIM_RUNNING;
	sim_run_until_flowing();
	sim_run_for(100 * RY_MS);
	sim_finish_intact();
	SIM_REQUIRE(ours->pauses == 1 && ours->resumptions == 1 && !theirs->pauses);
}

/* Traffic goes on over the other lanes meanwhile, so receives may finish before the close. */
void sim_tell_slowness(void)
{
	sim_traits.max_write = SIZE_MAX;
	add_hosts();
	for (unsigned i = 0; i < sim_host_count; i++) {
		sim_hosts[i]->slow_calls = sim_below(3 * RY_SECOND);
		sim_hosts[i]->config.settings.lanes = 3;
	}
	sim_start_engines();
	sim_add_flow(sim_between(20, 40), 20000)->gap = sim_between(50 * RY_MS, 300 * RY_MS);
	sim_net.write_error = 80;
	sim_run(false);
	sim_require_intact(sim_flows);
}

/* One host at a time: two that both change their only address cannot find each other again. */
static void break_control_endpoints(struct sim_host *host)
{
	unsigned rails = host->config.rail_count, goal = host->replacements;
	uint64_t broken = sim_chance(700) ? RY_BIT(sim_below(rails)) : ry_low_bits(rails);
	uint64_t outage = sim_chance(200) ? sim_below(RY_SECOND) : 0;
	struct sim_outage dead_nic = { true, true, SIM_ERRORS, .blocks_opening = true };
	RY_EACH_BIT (rail, broken) {
		sim_break_control_endpoint(&host->rails[rail]);
		if (outage)
			sim_plan_outage(&host->rails[rail], dead_nic, sim.now, sim.now + outage);
		goal++;
	}
	for (uint64_t began = sim.now; host->replacements < goal; sim_step())
		if (sim.now - began > outage + 2 * host->slow_calls + RY_SECOND)
			sim_fail("a broken control endpoint is never replaced");
	SIM_REQUIRE(host->replacements == goal);
}

void sim_tell_breakage(void)
{
	if (sim_chance(300))
		sim_add_storm();
	add_hosts();
	sim_wire_at_random(1);
	sim_draw_slow_calls(sim_net.write_error || sim_net.breakage ? 0 : 3 * RY_SECOND);
	sim_start_engines();
	add_streams();
	for (uint64_t count = sim_between(1, 3); count; count--) {
		sim_run_for(sim_below(200 * RY_MS));
		unsigned host = sim_below(2);
		break_control_endpoints(sim_hosts[host]);
		/* Only this shows that the new address has arrived: old streams may move without.
		 */
		if (count > 1)
			add_stream(sim_hosts[host], sim_hosts[!host]);
		sim_run_until_flowing();
		sim_run_until_flowing();
	}
	unsigned from = sim_below(2);
	add_stream(sim_hosts[from], sim_hosts[!from]);
	sim_finish_intact();
}
