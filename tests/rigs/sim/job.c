/* Drives all the flows of a world, and checks how they end. */
#include "rigs/sim/job.h"

#include "base/numbers.h"

#include <errno.h>

#define GIVE_UP_AFTER (200 * RY_SECOND)
#define LONGEST_PAUSE (8 * RY_MS)
#define LATEST_WRITE (310 * RY_MS)

struct sim_flow sim_flows[SIM_MAX_FLOWS];
unsigned sim_flow_count;
static uint64_t moved_at;

static void check_access(const void *start, size_t length, bool receiving)
{
	SIM_EACH_FLOW (flow)
		if (sim_flow_check_access(flow, start, length, receiving))
			return;
	sim_fail("the network touches memory outside every buffer");
}

static struct sim_flow *next_flow(void)
{
	SIM_REQUIRE(sim_flow_count < SIM_MAX_FLOWS);
	sim_net.check_access = check_access;
	moved_at = sim.now;
	return &sim_flows[sim_flow_count++];
}

struct sim_flow *sim_add_flow(unsigned messages, size_t largest)
{
	struct sim_flow *flow = next_flow();
	struct sim_host *from = sim_hosts[sim_below(sim_host_count)];
	struct sim_host *to = sim_hosts[sim_below(sim_host_count)];
	sim_flow_script(flow, messages, largest);
	sim_flow_start(flow, from, to);
	return flow;
}

struct sim_flow *sim_add_stream(struct sim_host *from, struct sim_host *to, unsigned depth,
				size_t smallest, size_t largest)
{
	struct sim_flow *flow = next_flow();
	sim_flow_stream(flow, depth, smallest, largest);
	sim_flow_start(flow, from, to);
	return flow;
}

/* As NCCL shares buffers between connections. An abort then cannot rely on the
 * registration's end. */
static void share_memory(const struct sim_flow *flow, struct sim_side *side)
{
	if (!side->may_share || !side->region)
		return;
	const struct sim_flow *second = &sim_flows[sim_below(sim_flow_count)];
	const struct sim_side *other = sim_chance(500) ? &second->sender : &second->receiver;
	if (other != side && other->host == side->host && other->comm) {
		side->may_share = false;
		sim_flow_share(flow, side, other);
	}
}

void sim_step(void)
{
	uint64_t idle = sim_net.busy_polling ? 0 : sim.now - moved_at;
	sim_pass(sim_below(ry_min(RY_MS + idle, LONGEST_PAUSE)));
	SIM_EACH_FLOW (flow) {
		if (sim_flow_step(flow))
			moved_at = sim.now;
		share_memory(flow, &flow->sender);
		share_memory(flow, &flow->receiver);
		/* Nothing tells a listener that its connector has failed. */
		if (flow->sender.over && flow->sender.error && flow->listener &&
		    !flow->sender.posted)
			sim_flow_abort(flow, &flow->receiver);
	}
}

void sim_run_for(uint64_t time)
{
	for (uint64_t end = sim.now + time; sim.now < end;)
		sim_step();
}

static void poll_for(struct sim_flow *flow, uint64_t time, uint64_t step)
{
	for (uint64_t end = sim.now + time; sim.now < end; sim_pass(step))
		sim_flow_step(flow);
}

void sim_warm_up_and_pause(struct sim_flow *flow, uint64_t step)
{
	poll_for(flow, 30 * RY_MS, step);
	flow->next_send = UINT64_MAX;
	poll_for(flow, 10 * RY_MS, step);
	sim_net.check_access = sim_allow_any_access;
}

static bool has_work(const struct sim_host *host)
{
	SIM_EACH_FLOW (flow)
		if ((flow->sender.host == host && !flow->sender.over) ||
		    (flow->receiver.host == host && !flow->receiver.over))
			return true;
	return false;
}

static void describe(const struct sim_flow *flow)
{
	const struct sim_side *sender = &flow->sender, *receiver = &flow->receiver;
	sim_say("host%u posted %u sends and finished %u, error %d; host%u posted %u receives and "
		"finished %u, error %d; of %u",
		sender->host->index, sender->posted, sender->finished, sender->error,
		receiver->host->index, receiver->posted, receiver->finished, receiver->error,
		flow->total);
}

static void give_up(void)
{
	SIM_EACH_FLOW (flow)
		if (!flow->sender.over || !flow->receiver.over)
			describe(flow);
	sim_fail("a request never ends");
}

void sim_run(bool early_leavers)
{
	uint64_t began = sim.now;
	for (bool busy = true; busy;) {
		if (sim.now - began > GIVE_UP_AFTER)
			give_up();
		sim_step();
		busy = false;
		for (unsigned i = 0; i < sim_host_count; i++) {
			if (has_work(sim_hosts[i]))
				busy = true;
			else if (sim_hosts[i]->engine && early_leavers)
				sim_close_engine(sim_hosts[i]);
		}
	}
}

void sim_kill(struct sim_host *host)
{
	SIM_EACH_FLOW (flow) {
		struct sim_side *sides[] = { &flow->sender, &flow->receiver };
		for (int i = 0; i < 2; i++) {
			if (sides[i]->host != host || sides[i]->over)
				continue;
			sim_flow_forget(flow, sides[i]);
			sides[i]->error = -EREMOTEIO;
		}
	}
	sim_kill_engine(host);
	sim_totals.kills++;
}

void sim_require_intact(const struct sim_flow *flow)
{
	const struct sim_side *sender = &flow->sender, *receiver = &flow->receiver;
	if (!sender->error && !receiver->error && sender->finished == flow->total &&
	    receiver->finished == flow->total)
		return;
	describe(flow);
	bool sender_first =
		sender->error && (!receiver->error || sender->ended_at <= receiver->ended_at);
	sim_fail("a flow fails: %s", (sender_first ? sender : receiver)->host->last_warning);
}

void sim_require_no_errors(void)
{
	SIM_EACH_FLOW (flow)
		if (flow->sender.error || flow->receiver.error)
			sim_require_intact(flow);
}

void sim_run_until_flowing(void)
{
	unsigned goals[SIM_MAX_FLOWS] = { 0 };
	uint64_t began = sim.now;
	SIM_EACH_FLOW (flow)
		goals[flow - sim_flows] = flow->sender.posted + 1;
	SIM_EACH_FLOW (flow) {
		while (ry_min(flow->sender.finished, flow->receiver.finished) <
		       goals[flow - sim_flows]) {
			if (sim.now - began > 60 * RY_SECOND)
				sim_fail("a stream never moves again");
			sim_step();
			sim_require_no_errors();
		}
	}
}

void sim_finish_intact(void)
{
	SIM_EACH_FLOW (flow)
		sim_flow_wind_down(flow);
	sim_run(false);
	SIM_EACH_FLOW (flow)
		sim_require_intact(flow);
}

void sim_end_job(void)
{
	sim_pass(LATEST_WRITE);
	sim_end_world();
	while (sim_flow_count)
		sim_flow_free(&sim_flows[--sim_flow_count]);
}
