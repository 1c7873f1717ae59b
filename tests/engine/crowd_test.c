/* What a rank pays for its peers, and how it fares when many of them fail at once. Every peer is a
 * real engine. TEST_PEERS sets how many a lone rank has, and TEST_MESH the ranks of a full mesh. */
#include "base/numbers.h"
#include "rigs/sim/crowd.h"
#include "rigs/support/suite.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MESSAGE (512 * RY_KIB)
#define WATCH (2 * RY_SECOND)
#define MAX_MAPPINGS 1000
#define RANKS_PER_MACHINE 8
#define TIMEOUT_SECONDS 5

/* For each process, as docs/reliability.md promises. */
#define PROBES_PER_SECOND 3000
#define PROBE_BURST 2000
#define CONNECTS_PER_SECOND 100
#define CONNECT_BURST 80

#define rank sim_hosts[0]

static unsigned peer_count, mesh_ranks;

/* Of the rank. */
static struct {
	size_t heap;
	unsigned mapping_count;
	struct {
		void *start;
		size_t bytes;
	} mappings[MAX_MAPPINGS];
	uint64_t packets;
} bill;

/* An endpoint and the one that it posts to. A pair that talks both ways is one connection. */
static struct connection {
	uint64_t ours, theirs;
} * connections;
static size_t connection_slots, connection_count;

static void note_allocation(void *start, size_t bytes, bool mapped)
{
	if (sim_caller != rank)
		return;
	bill.heap += mapped ? 0 : bytes;
	if (mapped) {
		SIM_REQUIRE(bill.mapping_count < MAX_MAPPINGS);
		bill.mappings[bill.mapping_count].start = start;
		bill.mappings[bill.mapping_count++].bytes = bytes;
	}
}

static void note_post(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)length;
	bool outgoing = sim_host_of(from) == rank;
	bill.packets += outgoing && packet;
	if (!outgoing && sim_host_of(to) != rank)
		return;
	struct connection used = { outgoing ? from : to, outgoing ? to : from };
	size_t at = (used.ours * 31 + used.theirs) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
	for (;; at++) {
		struct connection *slot = &connections[at % connection_slots];
		if (!slot->theirs) {
			*slot = used;
			SIM_REQUIRE(++connection_count < connection_slots);
		}
		if (slot->ours == used.ours && slot->theirs == used.theirs)
			return;
	}
}

/* Heap is counted as asked for, with nothing taken off for what was freed. */
static size_t resident_bytes(size_t *reserved)
{
	size_t page = (size_t)getpagesize(), resident = bill.heap;
	*reserved = 0;
	for (unsigned i = 0; i < bill.mapping_count; i++) {
		size_t pages = ry_divide_up(bill.mappings[i].bytes, page);
		unsigned char *present = sim_new(pages);
		SIM_REQUIRE(!mincore(bill.mappings[i].start, bill.mappings[i].bytes, present));
		for (size_t at = 0; at < pages; at++)
			resident += present[at] & 1 ? page : 0;
		*reserved += bill.mappings[i].bytes;
		free(present);
	}
	return resident;
}

/* The peers of a lone rank have no other, and so ask for signs of life as often as any may. */
static void count_keepalives(const char *when, uint64_t most_probes)
{
	sim_pass(WATCH);
	bill.packets = rank->probes = 0;
	sim_pass(WATCH);
	uint64_t probes = rank->probes * RY_SECOND / WATCH;
	printf("  %s: %" PRIu64 " probes a second, and %" PRIu64 " answers\n", when, probes,
	       (bill.packets - rank->probes) * RY_SECOND / WATCH);
	ck_assert_uint_le(probes, most_probes);
}

/* The rank has a machine to itself, and a comm to and from each peer. */
static unsigned make_star(unsigned rails, bool tcp)
{
	sim_crowd_begin(tcp, MESSAGE, 2 * (size_t)peer_count);
	sim_add_machine(1, rails);
	sim_traits.max_receives = 2; /* Only the rank needs a full pool. */
	while (sim_host_count <= peer_count)
		sim_add_machine(RANKS_PER_MACHINE, rails);
	for (unsigned i = 1; i <= peer_count; i++) {
		sim_add_edge(rank, sim_hosts[i]);
		sim_add_edge(sim_hosts[i], rank);
	}
	return peer_count;
}

static bool may_fail(unsigned host)
{
	return host < RANKS_PER_MACHINE || host >= mesh_ranks - RANKS_PER_MACHINE;
}

static void add_mesh_edges(bool failing)
{
	for (unsigned step = 1; step < mesh_ranks; step++)
		for (unsigned a = step, b = 0; a < mesh_ranks; a++, b++)
			if ((may_fail(a) || may_fail(b)) == failing)
				sim_add_edge(sim_hosts[step % 2 ? a : b],
					     sim_hosts[step % 2 ? b : a]);
}

/* Every two ranks have one comm, and each rank sends on half of its comms. All those of the
 * machines that fail are in the first wave. */
static unsigned make_mesh(unsigned rails, bool tcp)
{
	sim_crowd_begin(tcp, MESSAGE, (size_t)mesh_ranks * mesh_ranks / 2);
	sim_add_machine(RANKS_PER_MACHINE, rails);
	sim_traits.max_receives = 32; /* Only the rank needs a full pool. */
	while (sim_host_count < mesh_ranks)
		sim_add_machine(RANKS_PER_MACHINE, rails);
	add_mesh_edges(true);
	add_mesh_edges(false);
	return mesh_ranks - 1;
}

static const struct shape {
	const char *name;
	unsigned (*make)(unsigned rails, bool tcp);
	unsigned rails;
} shapes[] = {
	{ "a lone rank", make_star, 1 },
	{ "a lone rank", make_star, 4 },
	{ "a rank of a mesh", make_mesh, 2 },
};

START_TEST(a_rank_can_afford_its_peers)
{
	const struct shape *shape = &shapes[_i];
	size_t reserved, peers = shape->make(shape->rails, false);
	connection_slots = peers * 64;
	connections = sim_new(connection_slots * sizeof(*connections));
	sim.on_allocation = note_allocation;
	sim_net.on_post = note_post;
	sim_start_engines();
	size_t alone = resident_bytes(&reserved);
	sim_crowd_join();
	size_t connected = resident_bytes(&reserved), first_connections = connection_count;
	sim_crowd_exchange();
	size_t used = resident_bytes(&reserved);

	printf("%s with %zu peers on %u rails:\n"
	       "  memory: %.1f MiB alone, %.1f connected, %.1f after 512 KiB on every comm at once; "
	       "%.1f GiB of address space\n"
	       "  connections: %zu after connecting, %zu after that traffic\n",
	       shape->name, peers, shape->rails, (double)alone / RY_MIB, (double)connected / RY_MIB,
	       (double)used / RY_MIB, (double)reserved / 1024 / RY_MIB, first_connections,
	       connection_count);
	count_keepalives("idle", UINT64_C(60) * shape->rails);
	sim_crowd_post_receives();
	count_keepalives("waiting on every comm",
			 ry_min(peers, 1000) + UINT64_C(120) * shape->rails);
	printf("  simulating all ranks took %.1f s\n", (double)clock() / CLOCKS_PER_SEC);
	ck_assert_uint_eq(rank->warnings, 0);
	ck_assert_uint_le(connection_count, peers * shape->rails * 3);
	ck_assert_uint_le(connected - alone, peers * 32 * RY_KIB);
	sim_crowd_end();
	free(connections);
}
END_TEST

static uint64_t failed_at;

static unsigned start_crowd(const struct shape *shape, bool tcp)
{
	unsigned peers = shape->make(2, tcp);
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_set_timeout(sim_hosts[i], TIMEOUT_SECONDS);
	sim_crowd_join();
	sim_crowd_exchange();
	sim_pass(RY_SECOND);
	rank->probes = rank->tcp_probes = 0;
	failed_at = sim.now;
	return peers;
}

/* A path that is tried for the first time gets one probe more. */
static void end_within_budgets(const char *fault, const struct shape *shape, unsigned peers,
			       uint64_t stall)
{
	double seconds = (double)(sim.now - failed_at) / RY_SECOND;
	printf("%s fails under %s with %u peers, %s: stall %.3f s; %.0f probes and %.0f connects a second\n",
	       fault, shape->name, peers, sim_net.tcp ? "tcp" : "RDMA", (double)stall / RY_SECOND,
	       (double)rank->probes / seconds, (double)rank->tcp_probes / seconds);
	ck_assert(rank->probes <= PROBES_PER_SECOND * seconds + PROBE_BURST + 2 * peers);
	ck_assert(rank->tcp_probes <= CONNECTS_PER_SECOND * seconds + CONNECT_BURST + 1);
	sim_crowd_end();
}

static uint64_t exchange_without_errors(void)
{
	uint64_t stall = sim_crowd_exchange();
	for (size_t i = 0; i < sim_edge_count; i++)
		ck_assert_int_eq(sim_edges[i].error, 0);
	ck_assert_uint_le(stall, sim_host_count < 4096 ? RY_SECOND / 10 : RY_SECOND / 4);
	sim_pass(WATCH);
	return stall;
}

static void require_one_warning(const struct sim_host *host, const char *culprit)
{
	ck_assert_msg(host->warnings == 1 && strstr(host->last_warning, culprit),
		      "host%u has %u warnings, the last: %s", host->index, host->warnings,
		      host->last_warning);
}

START_TEST(a_nic_that_fails_under_all_peers_stalls_them_briefly_and_is_named_once)
{
	const struct shape *shape = &shapes[1 + _i / 2 % 2];
	unsigned peers = start_crowd(shape, _i % 2);
	sim_cut_machine(rank, 0, (struct sim_outage){ true, true, .barrier = _i / 4 });
	uint64_t stall = exchange_without_errors();
	struct ry_counters counters;
	ry_engine_counters(rank->engine, &counters);
	ck_assert_uint_le(counters.resets, 20);
	require_one_warning(rank, "at our NIC host0-rail0");
	/* A peer that has nobody else to ask may not know which end it is. */
	for (unsigned i = RANKS_PER_MACHINE; i < peers; i++)
		require_one_warning(sim_hosts[i], shape->make == make_mesh
							  ? "at the peer's NIC host0-rail0"
							  : "host0-rail0");
	end_within_budgets("a NIC", shape, peers, stall);
}
END_TEST

START_TEST(a_whole_rail_that_fails_stalls_all_briefly_and_is_named_once)
{
	const struct shape *shape = &shapes[1 + _i / 2];
	unsigned peers = start_crowd(shape, _i % 2);
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_cut(&sim_hosts[i]->rails[0],
			(struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	uint64_t stall = exchange_without_errors();
	require_one_warning(rank, "at our NIC host0-rail0 or its switch");
	end_within_budgets("a whole rail", shape, peers, stall);
}
END_TEST

/* A probe that asks for a completion stays with the provider for as long as the outage lasts. */
START_TEST(probing_a_dead_rail_takes_no_memory)
{
	peer_count = 512;
	size_t reserved, peers = make_star(2, false);
	sim.on_allocation = note_allocation;
	sim_crowd_join();
	sim_cut_machine(rank, 0, (struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	sim_crowd_exchange();
	sim_crowd_post_receives();
	size_t before = resident_bytes(&reserved);
	sim_pass(2 * WATCH);
	ck_assert_uint_le(resident_bytes(&reserved) - before, peers * RY_KIB);
	sim_crowd_end();
}
END_TEST

START_TEST(a_host_that_fails_ends_its_requests_in_time_and_no_others)
{
	const struct shape *shape = &shapes[1 + _i / 2];
	unsigned peers = start_crowd(shape, _i % 2);
	const struct sim_host *victim = sim_hosts[sim_host_count - RANKS_PER_MACHINE];
	for (unsigned rail = 0; rail < 2; rail++)
		sim_cut_machine(victim, rail,
				(struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	uint64_t stall = sim_crowd_exchange();
	for (const struct sim_edge *edge = sim_edges; edge < sim_edges + sim_edge_count; edge++)
		if (ry_max(edge->from->index, edge->to->index) < victim->index)
			ck_assert_int_eq(edge->error, 0);
	ck_assert_uint_le(stall, RY_SECOND / 10);
	ck_assert_uint_le(sim.now - failed_at, (TIMEOUT_SECONDS + 2) * RY_SECOND);
	ck_assert_uint_eq(rank->rails_down, 0);
	end_within_budgets("a host", shape, peers, stall);
}
END_TEST

/* Asking each of them once takes twenty seconds. */
START_TEST(when_all_peers_are_killed_the_first_error_comes_within_five_seconds)
{
	peer_count = 1024;
	make_star(2, true);
	sim_crowd_join();
	sim_crowd_exchange();
	sim_crowd_post_receives();
	for (unsigned i = 1; i < sim_host_count; i++)
		sim_kill_engine(sim_hosts[i]);
	sim_pass(5 * RY_SECOND);
	sim_crowd_post_receives(); /* which tests those that are open */
	unsigned errors = 0;
	for (size_t i = 0; i < sim_edge_count; i++)
		errors += sim_edges[i].error == -EREMOTEIO;
	ck_assert_uint_gt(errors, 0);
	sim_crowd_end();
}
END_TEST

START_TEST(idle_peers_are_asked_which_end_has_failed)
{
	peer_count = 3 * RANKS_PER_MACHINE;
	start_crowd(&shapes[1], _i % 2);
	sim_pass(30 * RY_SECOND); /* Keepalives grow too rare to tell. */
	sim_edge_count = 2;
	sim_cut_machine(sim_hosts[_i / 2], 0,
			(struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	exchange_without_errors();
	require_one_warning(rank,
			    _i / 2 ? "at the peer's NIC host1-rail0" : "at our NIC host0-rail0");
	sim_crowd_end();
}
END_TEST

static unsigned ranks_from(const char *variable, unsigned fallback)
{
	const char *text = getenv(variable);
	uint64_t count = ry_clamp(text ? strtoul(text, NULL, 0) : fallback, 3 * RANKS_PER_MACHINE,
				  SIM_MAX_HOSTS - 1);
	return count / RANKS_PER_MACHINE * RANKS_PER_MACHINE;
}

/* A large crowd takes minutes for each case, so CK_RUN_CASE can pick one. */
static void add_case(Suite *suite, const char *name, const TTest *test, int first, int end)
{
	TCase *tests = tcase_create(name);
	tcase_set_timeout(tests, 0);
	tcase_add_loop_test(tests, test, first, end);
	suite_add_tcase(suite, tests);
}

int main(void)
{
	peer_count = ranks_from("TEST_PEERS", 512);
	mesh_ranks = ranks_from("TEST_MESH", 32);
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("crowd");
	/* A crowd of a chosen size gets only its own shape, and one kind of outage. */
	bool lone = getenv("TEST_PEERS"), mesh = getenv("TEST_MESH");
	int first = mesh && !lone ? 2 : 0, end = lone && !mesh ? 2 : 4;
	add_case(suite, "cost", a_rank_can_afford_its_peers, first, end == 2 ? 2 : 3);
	add_case(suite, "nic",
		 a_nic_that_fails_under_all_peers_stalls_them_briefly_and_is_named_once, first,
		 lone || mesh ? end : 4 * SIM_BARRIERS);
	add_case(suite, "rail", a_whole_rail_that_fails_stalls_all_briefly_and_is_named_once, first,
		 end);
	add_case(suite, "host", a_host_that_fails_ends_its_requests_in_time_and_no_others, first,
		 end);
	add_case(suite, "probes", probing_a_dead_rail_takes_no_memory, 0, 1);
	add_case(suite, "kill", when_all_peers_are_killed_the_first_error_comes_within_five_seconds,
		 0, 1);
	add_case(suite, "idle", idle_peers_are_asked_which_end_has_failed, 0, 4);
	return ry_run_suite(suite);
}
