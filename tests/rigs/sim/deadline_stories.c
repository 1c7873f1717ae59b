/* Stories about how long things take, and what is logged: two hosts and one fault, in
 * calm weather. */
#include "base/numbers.h"
#include "rigs/sim/job.h"
#include "rigs/sim/stories.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define POLLS_PER_TIME_SLICE 70

#define ours sim_hosts[0]
#define theirs sim_hosts[1]

static void keep_promise(uint64_t *record, uint64_t took, uint64_t limit, const char *what)
{
	if (took > limit)
		sim_fail("%s takes %.3f s, and may take %.1f s", what, (double)took / 1e9,
			 (double)limit / 1e9);
	*record = ry_max(*record, took);
}

static void set_timeouts(uint64_t seconds)
{
	sim_set_timeout(ours, seconds);
	sim_set_timeout(theirs, seconds);
}

static void add_hosts(unsigned fewest_rails, unsigned most_rails)
{
	/* A long run of refusals is how a dead rail looks. */
	sim_net.refusal /= 4;
	if (sim_chance(700))
		most_rails = ry_min(most_rails, 3);
	unsigned rails = sim_between(fewest_rails, most_rails);
	sim_add_random_host(rails);
	sim_add_random_host(sim_chance(700) ? rails : sim_between(fewest_rails, most_rails));
}

/* Large messages have a chunk for every rail. */
static void add_streams(bool large)
{
	sim_start_engines();
	unsigned first = sim_below(2), count = sim_chance(300) ? 2 : 1;
	for (unsigned i = first; i < first + count; i++) {
		struct sim_host *from = sim_hosts[i % 2], *to = sim_hosts[(i + 1) % 2];
		unsigned depth = sim_between(1, 8);
		sim_add_stream(from, to, depth, large ? 8600 : 1, large ? 12000 : 9000)->gap =
			sim_between(20 * RY_MS, 80 * RY_MS);
	}
}

static void ensure_striping(void)
{
	for (unsigned i = 0; i < sim_host_count; i++) {
		struct ry_settings *settings = &sim_hosts[i]->config.settings;
		settings->eager = ry_min(settings->eager, 4096);
		settings->chunk = 1024;
	}
}

static void forget_stalls(void)
{
	SIM_EACH_FLOW (flow) {
		flow->longest_stall = 0;
		flow->sender.moved_at = flow->receiver.moved_at = sim.now;
	}
}

static void warm_up(void)
{
	sim_run_until_flowing();
	/* Paths that the first guess missed are found meanwhile. */
	sim_run_for(sim_chance(500) ? sim_below(100 * RY_MS) : 600 * RY_MS);
	sim_run_until_flowing();
	forget_stalls();
}

static void limit_stalls(uint64_t *record, uint64_t limit, const char *what)
{
	SIM_EACH_FLOW (flow)
		keep_promise(record, flow->longest_stall, limit, what);
}

static void require_no_failover(void)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		if (sim_hosts[i]->warnings != sim_hosts[i]->rails_useless)
			sim_fail("host%u warns without a fault: %s", i, sim_hosts[i]->last_warning);
}

static void require_one_warning(const struct sim_rail *victim, bool was_used)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		if (sim_hosts[i]->rails_down > 1)
			sim_fail("host%u warns %u times of one failure of %s", i,
				 sim_hosts[i]->rails_down, victim->nic.name);
	if (was_used && !ours->rails_down && !theirs->rails_down)
		sim_fail("nobody warns that %s is down", victim->nic.name);
}

static void await_comeback(struct sim_rail *rail)
{
	uint64_t began = sim.now;
	sim_mend(rail);
	/* What lands at first may be old. */
	sim_run_for(100 * RY_MS);
	uint64_t written = rail->bytes_written;
	while (rail->bytes_written == written && sim.now - began <= 6 * RY_SECOND)
		sim_step();
	keep_promise(&sim_totals.comeback, sim.now - began, 5 * RY_SECOND, "taking a rail back");
}

static struct sim_rail *shared_rail(void)
{
	struct sim_host *host = sim_hosts[sim_below(2)];
	struct sim_rail *rail;
	do
		rail = &host->rails[sim_below(host->config.rail_count)];
	while (rail->network > 2 || rail->subnet > 2);
	return rail;
}

/* The one that has just returned may be all that is left, or may fail again. */
static void fail_another(void)
{
	struct sim_rail *victim = shared_rail();
	sim_run_for(sim_below(RY_SECOND));
	sim_cut(victim, sim_random_outage());
	sim_run_for(100 * RY_MS);
	sim_run_until_flowing();
}

void sim_tell_failover(void)
{
	add_hosts(2, RY_MAX_RAILS);
	sim_wire_at_random(2);
	ensure_striping();
	bool large = sim_chance(700), at_set_up = sim_chance(250), before_opening = sim_chance(500);
	struct sim_rail *victim = shared_rail();
	struct sim_outage outage = sim_random_outage();
	outage.rejects_tcp_probes = sim_chance(100);
	if (at_set_up && before_opening && !outage.blocks_opening)
		sim_cut(victim, outage);
	add_streams(large);
	if (at_set_up)
		sim_pass(sim_below(3 * RY_MS));
	else
		warm_up();
	require_no_failover();
	bool was_used = victim->bytes_written, idles = !at_set_up && sim_chance(150);
	if (idles)
		SIM_EACH_FLOW (flow)
			flow->next_send = sim.now + sim_below(2 * RY_SECOND);
	sim_run_for(idles ? sim_below(300 * RY_MS) : 0);
	sim_cut(victim, outage);
	sim_run_for(sim_chance(950) ? sim_between(1200 * RY_MS, 1400 * RY_MS) : 8 * RY_SECOND);
	sim_run_until_flowing();
	require_one_warning(victim, large && was_used && !idles);
	if (large && (was_used || at_set_up) && sim_chance(600)) {
		await_comeback(victim);
		if (sim_chance(300))
			fail_another();
	}
	sim_finish_intact();
	limit_stalls(&sim_totals.stall, RY_SECOND / 2, "failing over");
}

void sim_tell_quiet(void)
{
	sim_net.longest_delay = sim_below(RY_MS / 2);
	sim_net.refusal = 0;
	sim_traits.max_write = SIZE_MAX; /* Writes in pieces wait for polls, and so lag. */
	add_hosts(2, RY_MAX_RAILS);
	sim_wire_at_random(2);
	ensure_striping();
	add_streams(sim_chance(700));
	sim_run_for(RY_SECOND);
	warm_up();
	struct sim_rail *victim = shared_rail();
	sim_net.busy_polling = true;
	sim_cut(victim, sim_random_outage());
	sim_run_for(sim_below(RY_SECOND / 2));
	sim_finish_intact();
	limit_stalls(&sim_totals.quiet_stall, RY_SECOND / 10, "failing over");
}

void sim_tell_farewell(void)
{
	add_hosts(2, RY_MAX_RAILS);
	sim_wire_at_random(2);
	add_streams(sim_chance(300));
	if (sim_chance(700))
		sim_run_until_flowing();
	struct sim_rail *victim = shared_rail();
	struct sim_outage outage = sim_random_outage();
	sim_plan_outage(victim, outage, sim.now + sim_below(10 * RY_MS), UINT64_MAX);
	SIM_EACH_FLOW (flow)
		sim_flow_wind_down(flow);
	sim_run(true);
	SIM_EACH_FLOW (flow)
		sim_require_intact(flow);
}

void sim_tell_standby(void)
{
	struct sim_host *host = sim_add_random_host(2);
	host->config.standbys = 1;
	if (sim_chance(700)) {
		sim_add_random_host(2)->config.standbys = 1;
		sim_wire_at_random(2);
	} else {
		sim_add_random_host(sim_between(1, 3));
	}
	ensure_striping();
	bool refuses = host->rails[1].refuses_memory = sim_chance(200);
	set_timeouts(3);
	add_streams(true);
	if (sim_chance(800))
		warm_up();
	require_no_failover();
	SIM_REQUIRE(!host->rails[1].bytes_written);
	sim_cut(&host->rails[0], sim_random_outage());
	if (refuses) {
		SIM_EACH_FLOW (flow)
			sim_flow_wind_down(flow);
		sim_run(false);
		return;
	}
	sim_run_until_flowing();
	sim_run_until_flowing();
	require_one_warning(&host->rails[0], false);
	if (sim_chance(500)) {
		uint64_t mended_at = sim.now;
		await_comeback(&host->rails[0]);
		for (uint64_t written = 0; written != host->rails[1].bytes_written;
		     sim_run_until_flowing()) {
			written = host->rails[1].bytes_written;
			keep_promise(&sim_totals.comeback, sim.now - mended_at, 5 * RY_SECOND,
				     "leaving the standby");
		}
	}
	sim_finish_intact();
	limit_stalls(&sim_totals.standby, 2 * RY_SECOND, "moving to the standby");
}

void sim_tell_only_rail(void)
{
	add_hosts(1, 1);
	bool never = sim_chance(200);
	uint64_t longest = (never ? 100 : 29) * RY_SECOND;
	if (never)
		set_timeouts(0);
	add_streams(sim_chance(500));
	if (sim_chance(800))
		warm_up();
	struct sim_rail *rail = &sim_hosts[sim_below(2)]->rails[0];
	sim_cut(rail, sim_random_outage());
	sim_run_for(sim_below(sim_chance(900) ? 2 * RY_SECOND : longest));
	sim_mend(rail);
	forget_stalls();
	sim_finish_intact();
	limit_stalls(&sim_totals.resumption, RY_SECOND, "resuming on the only rail");
}

static void require_one_report(const struct sim_host *host, const struct sim_host *lost)
{
	char name[64];
	(void)snprintf(name, sizeof(name), "host%u (process %u, ", lost->index,
		       lost->config.host.pid);
	if (host->warnings - host->rails_down - host->rails_useless != 1 ||
	    !strstr(host->last_warning, name))
		sim_fail("host%u has %u warnings for one lost peer, the last: %s", host->index,
			 host->warnings, host->last_warning);
}

/* The engines that gave up on each other serve new comms. */
static void start_afresh(void)
{
	theirs->state = SIM_RUNNING;
	for (unsigned i = 0; i < theirs->config.rail_count; i++)
		sim_mend(&theirs->rails[i]);
	SIM_EACH_FLOW (flow)
		sim_flow_wind_down(flow);
	sim_run(false);
	unsigned from = sim_below(2);
	struct sim_flow *flow = sim_add_stream(sim_hosts[from], sim_hosts[!from], 4, 1, 12000);
	flow->total = 8;
	sim_run(false);
	sim_require_intact(flow);
}

void sim_tell_deadline(void)
{
	add_hosts(1, 4);
	sim_wire_at_random(1);
	bool kills = sim_chance(500), probes_tcp = kills && sim_net.tcp;
	uint64_t seconds = probes_tcp ? 30 * sim_below(2) : sim_between(2, 3);
	set_timeouts(seconds);
	/* A sender of small messages waits for nothing until its window is full. */
	ensure_striping();
	add_streams(true);
	if (sim_chance(700))
		warm_up();
	else if (sim_flow_count == 1 && sim_flows->sender.host == ours &&
		 !(probes_tcp && ours->config.rail_count + theirs->config.rail_count > 2))
		SIM_TRACE("the connect will be pending");
	else
		sim_run_until_flowing();
	uint64_t began = sim.now, timeout = seconds * RY_SECOND;
	if (kills)
		sim_kill(theirs);
	else if (sim_chance(300))
		theirs->state = SIM_STOPPED;
	else
		for (unsigned i = 0; i < theirs->config.rail_count; i++)
			sim_cut(&theirs->rails[i],
				(struct sim_outage){ true, true,
						     .barrier = sim_below(SIM_BARRIERS) });
	SIM_EACH_FLOW (flow) {
		const struct sim_side *side =
			flow->sender.host == ours ? &flow->sender : &flow->receiver;
		while (!side->over && sim.now - began < timeout + 10 * RY_SECOND)
			sim_step();
		uint64_t took = (side->over ? side->ended_at : sim.now) - began;
		if (probes_tcp)
			keep_promise(&sim_totals.kill, took, 5 * RY_SECOND,
				     "reporting a killed peer");
		else
			keep_promise(&sim_totals.overtime, took - ry_min(took, timeout),
				     2 * RY_SECOND, "reporting a lost peer after the timeout");
		/* The peer was last heard a little before the fault. */
		SIM_REQUIRE(kills || took + RY_SECOND / 2 >= timeout);
		SIM_REQUIRE(side->error == -EREMOTEIO);
	}
	require_one_report(ours, theirs);
	if (!kills)
		start_afresh();
}

static void disturb(void)
{
	struct sim_host *host = sim_hosts[sim_below(2)];
	struct sim_flow *flow = &sim_flows[sim_below(sim_flow_count)];
	uint64_t length = sim_below(sim_chance(900) ? RY_SECOND : 5 * RY_SECOND);
	switch (sim_below(4)) {
	case 0:
		SIM_TRACE("an application is late");
		(sim_chance(500) ? &flow->sender : &flow->receiver)->asleep_until =
			sim.now + length;
		sim_run_for(length);
		break;
	case 1:
		SIM_TRACE("the job is suspended");
		sim.now += 100 * length;
		break;
	case 2:
		SIM_TRACE("host%u is stopped", host->index);
		host->state = SIM_STOPPED;
		sim_run_for(ry_min(length, RY_SECOND));
		host->state = SIM_RUNNING;
		break;
	default:
		SIM_TRACE("host%u has a busy CPU", host->index);
		for (uint64_t end = sim.now + length; sim.now < end; sim_step()) {
			host->state = SIM_STOPPED;
			sim_run_for(sim_below(300 * RY_MS));
			host->state = SIM_RUNNING;
			for (int i = 0; i < POLLS_PER_TIME_SLICE; i++)
				SIM_EACH_FLOW (polled)
					sim_flow_step(polled);
		}
	}
}

void sim_tell_patience(void)
{
	/* As many as a real engine has at least, to take in what piles up during a stop. */
	sim_traits.max_receives = 32;
	add_hosts(2, RY_MAX_RAILS);
	sim_wire_at_random(1);
	set_timeouts(3);
	if (sim_chance(300)) {
		ours->longest_nap = 100 * RY_MS;
		sim_net.refusal = 0; /* A few refusals in a row would then be a dead rail's. */
	}
	add_streams(sim_chance(500));
	for (uint64_t count = sim_between(1, 2); count; count--) {
		sim_run_until_flowing();
		disturb();
		sim_run_for(100 * RY_MS);
	}
	sim_finish_intact();
	require_no_failover();
}
