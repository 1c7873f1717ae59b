/* Makes the calls of many ranks, and shares a few cores among them. */
#include "rigs/sim/crowd.h"

#include "base/numbers.h"
#include "proto/handle.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define GIVE_UP_AFTER (200 * RY_SECOND)

/* Larger crowds join and exchange in waves, or their packets would not fit in memory. */
#define EDGES_PER_WAVE 65536

/* About what Linux and its TCP take. */
#define TIME_SLICE (3 * RY_MS)
#define COST_OF_A_ROUND (50 * RY_US)
#define COST_OF_A_POST (40 * RY_US)
#define BYTES_PER_MICROSECOND 500

struct sim_edge *sim_edges;
size_t sim_edge_count;
uint64_t sim_crowd_period;
static char memory[RY_MIB];
static size_t message;

void sim_crowd_begin(bool tcp, size_t message_bytes, size_t most_edges)
{
	sim_make_plain_world();
	sim_net.tcp = sim_traits.sockets = tcp;
	sim_traits.nic_acknowledges = !tcp;
	sim_net.weightless = true;
	sim_net.latency = 15 * RY_US;
	sim_crowd_period = RY_MS;
	message = message_bytes;
	SIM_REQUIRE(message <= sizeof(memory));
	sim_edges = sim_new(most_edges * sizeof(*sim_edges));
	sim_edge_count = 0;
}

struct sim_host *sim_add_machine(unsigned ranks, unsigned rails)
{
	struct sim_host *first = sim_add_host(rails);
	while (--ranks) {
		struct sim_host *host = sim_add_host(rails);
		host->config.host.boot_id = first->config.host.boot_id;
		memcpy(host->config.host.name, first->config.host.name, RY_HOST_NAME_MAX);
		for (unsigned i = 0; i < rails; i++) {
			host->rails[i].nic = first->rails[i].nic;
			host->rails[i].port = &first->rails[i];
		}
	}
	return first;
}

void sim_cut_machine(const struct sim_host *first, unsigned rail, struct sim_outage outage)
{
	for (unsigned i = first->index;
	     i < sim_host_count && sim_hosts[i]->rails[rail].port == &first->rails[rail]; i++)
		sim_cut(&sim_hosts[i]->rails[rail], outage);
}

void sim_add_edge(struct sim_host *from, struct sim_host *to)
{
	sim_edges[sim_edge_count++] = (struct sim_edge){ .from = from, .to = to };
}

static struct ry_region *register_memory(struct sim_host *host, struct ry_comm *comm)
{
	struct ry_region *region;
	sim_caller = host;
	SIM_REQUIRE(!ry_register(comm, &(struct ry_memory){ .start = memory, .length = message },
				 &region));
	return region;
}

static bool join(struct sim_edge *edge)
{
	if (edge->source)
		return true;
	sim_caller = edge->to;
	if (!edge->handle) {
		edge->handle = sim_new(RY_HANDLE_BYTES);
		SIM_REQUIRE(!ry_listen(edge->to->engine, NULL, edge->handle, &edge->listener));
	}
	if (!edge->receiver)
		SIM_REQUIRE(!ry_accept(edge->listener, &edge->receiver));
	sim_caller = edge->from;
	if (!edge->sender)
		SIM_REQUIRE(!ry_connect(edge->from->engine, NULL, edge->handle, &edge->sender));
	if (!edge->sender || !edge->receiver)
		return false;
	ry_listener_close(edge->listener);
	free(edge->handle);
	edge->source = register_memory(edge->from, edge->sender);
	edge->destination = register_memory(edge->to, edge->receiver);
	return true;
}

static size_t end_of_wave(size_t first)
{
	return ry_min(first + EDGES_PER_WAVE, sim_edge_count);
}

static void until_wave(size_t first, bool (*step)(struct sim_edge *edge))
{
	for (uint64_t began = sim.now;;
	     sim_pass(sim_crowd_period + sim_crowd_period * (sim.now - began) / (64 * RY_MS))) {
		SIM_REQUIRE(sim.now - began < GIVE_UP_AFTER);
		bool all = true;
		for (size_t i = first; i < end_of_wave(first); i++)
			all &= step(&sim_edges[i]);
		if (all)
			return;
	}
}

static void until_all(bool (*step)(struct sim_edge *edge))
{
	for (size_t first = 0; first < sim_edge_count; first = end_of_wave(first))
		until_wave(first, step);
}

void sim_crowd_join(void)
{
	sim_start_engines();
	until_all(join);
}

/* Returns whether the request has just finished. */
static bool finishes(struct sim_edge *edge, struct ry_request **request)
{
	int done = 0;
	if (*request && !edge->error)
		edge->error = ry_test(*request, &done, NULL);
	if (done)
		*request = NULL;
	return done;
}

static void receive(struct sim_edge *edge)
{
	if (edge->to->state != SIM_RUNNING)
		return;
	sim_caller = edge->to;
	if (finishes(edge, &edge->receive)) {
		edge->received++;
		edge->received_at = sim.now;
	}
	if (!edge->receive && edge->received < edge->goal && !edge->error)
		edge->error =
			ry_receive(edge->receiver, 1, (void *[]){ memory }, &message, (int[]){ 0 },
				   (void *[]){ edge->destination }, &edge->receive);
}

static void send(struct sim_edge *edge)
{
	if (edge->from->state != SIM_RUNNING)
		return;
	sim_caller = edge->from;
	edge->sent += finishes(edge, &edge->send);
	if (!edge->send && edge->sent < edge->goal && !edge->error)
		edge->error = ry_send(edge->sender, memory, message, 0, edge->source, &edge->send);
}

static bool post_receive(struct sim_edge *edge)
{
	edge->goal = edge->received + 1;
	receive(edge);
	return edge->receive || edge->error;
}

void sim_crowd_post_receives(void)
{
	until_all(post_receive);
}

static bool reach_goal(struct sim_edge *edge)
{
	send(edge);
	receive(edge);
	return edge->error || ry_min(edge->sent, edge->received) >= edge->goal;
}

uint64_t sim_crowd_exchange(void)
{
	uint64_t longest = 0;
	for (size_t first = 0; first < sim_edge_count; first = end_of_wave(first)) {
		uint64_t began = sim.now;
		until_wave(first, post_receive);
		until_wave(first, reach_goal);
		for (size_t i = first; i < end_of_wave(first); i++)
			longest = ry_max(longest, ry_max(sim_edges[i].received_at, began) - began);
	}
	return longest;
}

static void call_on_all_edges(void)
{
	for (size_t i = 0; i < sim_edge_count; i++) {
		sim_edges[i].goal = UINT_MAX;
		reach_goal(&sim_edges[i]);
	}
}

/* A rank polls for as long as it may. What a post costs at both ends is charged to its sender. */
static void run_slice(struct sim_host *host, unsigned cores)
{
	host->state = SIM_RUNNING;
	sim_caller = host;
	sim_run_overdue_task(host);
	ry_engine_visit(host->engine);
	while (host->cpu_used < TIME_SLICE) {
		call_on_all_edges();
		host->cpu_used += COST_OF_A_ROUND + host->posts * COST_OF_A_POST +
				  host->bytes_posted * RY_US / BYTES_PER_MICROSECOND;
		host->posts = host->bytes_posted = 0;
		sim_pass(COST_OF_A_ROUND / cores);
	}
	host->state = SIM_STOPPED;
}

static void set_states(enum sim_host_state state)
{
	for (unsigned i = 0; i < sim_host_count; i++) {
		sim_hosts[i]->state = state;
		sim_hosts[i]->posts = sim_hosts[i]->bytes_posted = 0;
	}
}

void sim_crowd_stream(uint64_t time, unsigned cores)
{
	uint64_t end = sim.now + time;
	if (!cores) {
		for (; sim.now < end; sim_pass(RY_MS))
			call_on_all_edges();
		return;
	}
	set_states(SIM_STOPPED);
	for (unsigned turn = 0; sim.now < end; turn++) {
		struct sim_host *host = sim_hosts[turn % sim_host_count];
		uint64_t next = sim.now + TIME_SLICE / cores;
		if (host->cpu_used < TIME_SLICE)
			run_slice(host, cores);
		host->cpu_used -= TIME_SLICE;
		sim_pass(next - ry_min(next, sim.now));
	}
	set_states(SIM_RUNNING);
}

void sim_crowd_end(void)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		if (sim_hosts[i]->engine)
			sim_kill_engine(sim_hosts[i]);
	sim_end_world();
	free(sim_edges);
}
