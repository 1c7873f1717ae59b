/* What a rank pays for its peers: memory, connections and keepalives. Every peer is a real engine.
 * TEST_PEERS sets how many. */
#include "base/numbers.h"
#include "proto/handle.h"
#include "rigs/sim/hosts.h"
#include "rigs/support/suite.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MESSAGE (512 * RY_KIB)
#define WATCH (2 * RY_SECOND)
#define MAX_MAPPINGS 1000

static char memory[MESSAGE];
static unsigned peer_count;

/* Of the rank, which is host 0. */
static struct {
	size_t heap;
	unsigned mapping_count;
	struct {
		void *start;
		size_t bytes;
	} mappings[MAX_MAPPINGS];
	uint64_t packets, probes;
} bill;

struct crowd_link {
	struct sim_host *from, *to;
	char handle[RY_HANDLE_BYTES];
	struct ry_listener *listener;
	struct ry_comm *sender, *receiver;
	struct ry_region *source, *destination;
	struct ry_request *send, *receive;
	bool posted; /* the send */
};

/* An endpoint and the one that it posts to. A pair that talks both ways is one connection. */
static struct connection {
	uint64_t ours, theirs;
} * connections;
static size_t connection_slots, connection_count;

static void note_allocation(void *start, size_t bytes, bool mapped)
{
	if (sim_caller != sim_hosts[0])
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
	const struct ry_header *header = packet;
	(void)length;
	bool outgoing = sim_host_of(from) == sim_hosts[0];
	bill.packets += outgoing && header;
	bill.probes += outgoing && header && header->flags & RY_HEADER_PROBE;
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

static struct ry_region *register_memory(struct sim_host *host, struct ry_comm *comm)
{
	struct ry_region *region;
	sim_caller = host;
	SIM_REQUIRE(!ry_register(comm, &(struct ry_memory){ .start = memory, .length = MESSAGE },
				 &region));
	return region;
}

static bool join(struct crowd_link *link)
{
	if (link->sender && link->receiver)
		return true;
	sim_caller = link->to;
	if (!link->listener)
		SIM_REQUIRE(!ry_listen(link->to->engine, NULL, link->handle, &link->listener));
	if (!link->receiver)
		SIM_REQUIRE(!ry_accept(link->listener, &link->receiver));
	sim_caller = link->from;
	if (!link->sender)
		SIM_REQUIRE(!ry_connect(link->from->engine, NULL, link->handle, &link->sender));
	if (link->sender && link->receiver) {
		ry_listener_close(link->listener);
		link->source = register_memory(link->from, link->sender);
		link->destination = register_memory(link->to, link->receiver);
	}
	return false;
}

static bool post_receive(struct crowd_link *link)
{
	sim_caller = link->to;
	link->posted = false;
	if (!link->receive)
		SIM_REQUIRE(!ry_receive(link->receiver, 1, (void *[]){ memory },
					(size_t[]){ MESSAGE }, (int[]){ 0 },
					(void *[]){ link->destination }, &link->receive));
	return link->receive;
}

static bool post_send(struct crowd_link *link)
{
	sim_caller = link->from;
	if (!link->send)
		SIM_REQUIRE(!ry_send(link->sender, memory, MESSAGE, 0, link->source, &link->send));
	return link->send;
}

static bool test(struct sim_host *host, struct ry_request **request)
{
	int done = 0;
	sim_caller = host;
	SIM_REQUIRE(!*request || !ry_test(*request, &done, NULL));
	if (done)
		*request = NULL;
	return !*request;
}

static bool send_and_finish(struct crowd_link *link)
{
	link->posted = link->posted || post_send(link);
	bool sent = link->posted && test(link->from, &link->send);
	return test(link->to, &link->receive) && sent;
}

static void for_all(struct crowd_link *links, bool (*step)(struct crowd_link *link))
{
	uint64_t began = sim.now;
	for (bool all = false; !all; sim_pass(RY_MS)) {
		SIM_REQUIRE(sim.now - began < 10 * RY_SECOND);
		all = true;
		for (unsigned i = 0; i < 2 * peer_count; i++)
			all &= step(&links[i]);
	}
}

/* Each peer here has no other, and so asks for signs of life as often as any may. Among ranks that
 * all have this many peers, each would answer as often as it asks. */
static void count_keepalives(const char *when, uint64_t most_probes)
{
	sim_pass(WATCH);
	bill.packets = bill.probes = 0;
	sim_pass(WATCH);
	uint64_t probes = bill.probes * RY_SECOND / WATCH;
	printf("  %s: %" PRIu64 " probes a second, and %" PRIu64 " answers\n", when, probes,
	       (bill.packets - bill.probes) * RY_SECOND / WATCH);
	ck_assert_uint_le(probes, most_probes);
}

static void exchange(struct crowd_link *links)
{
	for_all(links, post_receive);
	for_all(links, send_and_finish);
}

static void end_crowd(struct crowd_link *links)
{
	for (unsigned i = 0; i < sim_host_count; i++)
		sim_kill_engine(sim_hosts[i]);
	sim_end_world();
	free(links);
	free(connections);
}

static struct crowd_link *make_crowd(unsigned rails, bool tcp)
{
	sim_make_plain_world();
	sim_net.tcp = sim_traits.sockets = tcp;
	sim.on_allocation = note_allocation;

	sim_net.weightless = true;
	sim_net.latency = 15 * RY_US;
	connection_slots = (size_t)peer_count * 64;
	connections = sim_new(connection_slots * sizeof(*connections));
	struct crowd_link *links = sim_new(2 * sizeof(*links) * peer_count);
	struct sim_host *rank = sim_add_host(rails);
	sim_traits.max_receives = 2; /* Only the rank needs a full pool. */
	for (size_t i = 0; i < peer_count; i++) {
		links[2 * i].from = links[2 * i + 1].to = rank;
		links[2 * i].to = links[2 * i + 1].from = sim_add_host(rails);
	}
	sim_start_engines();
	return links;
}

START_TEST(a_rank_can_afford_its_peers)
{
	unsigned rails = _i ? 4 : 1;
	size_t reserved;
	struct crowd_link *links = make_crowd(rails, false);
	sim_net.on_post = note_post;
	size_t alone = resident_bytes(&reserved);
	for_all(links, join);
	size_t connected = resident_bytes(&reserved), first_connections = connection_count;
	exchange(links);
	size_t used = resident_bytes(&reserved);

	printf("%u peers on %u rails, with a comm each way:\n"
	       "  memory: %.1f MiB alone, %.1f connected, %.1f after 512 KiB to and from each at once; "
	       "%.1f GiB of address space\n"
	       "  connections: %zu after connecting, %zu after that traffic\n",
	       peer_count, rails, (double)alone / RY_MIB, (double)connected / RY_MIB,
	       (double)used / RY_MIB, (double)reserved / 1024 / RY_MIB, first_connections,
	       connection_count);
	count_keepalives("idle", UINT64_C(60) * rails);
	for_all(links, post_receive);
	count_keepalives("waiting for every peer", (peer_count + UINT64_C(120)) * rails);
	ck_assert_uint_eq(sim_hosts[0]->warnings, 0);
	ck_assert_uint_le(connection_count, (size_t)peer_count * rails * 3);
	ck_assert_uint_le(connected - alone, (size_t)peer_count * 32 * RY_KIB);

	end_crowd(links);
}
END_TEST

START_TEST(a_rail_that_fails_under_all_peers_at_once_stalls_them_briefly)
{
	struct crowd_link *links = make_crowd(2, _i % 2);
	for_all(links, join);
	exchange(links);
	sim_pass(RY_SECOND);
	sim_cut(&sim_hosts[0]->rails[0], (struct sim_outage){ true, true, .barrier = _i / 2 });
	uint64_t began = sim.now, packets = sim_totals.packets;
	struct ry_counters counters;
	exchange(links);
	ry_engine_counters(sim_hosts[0]->engine, &counters);
	printf("a rail fails under %u peers: %.3f s, %" PRIu64 " resets, %" PRIu64 " packets\n",
	       peer_count, (double)(sim.now - began) / RY_SECOND, counters.resets,
	       sim_totals.packets - packets);
	ck_assert_uint_le(sim.now - began, RY_SECOND / 2);
	ck_assert_uint_le(counters.resets, 20);
	ck_assert_uint_le(sim_hosts[0]->warnings, peer_count);
	end_crowd(links);
}
END_TEST

int main(void)
{
	const char *peers = getenv("TEST_PEERS");
	peer_count = peers ? ry_clamp(strtoul(peers, NULL, 0), 1, SIM_MAX_HOSTS - 1) : 128;
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("crowd");
	TCase *tests = tcase_create("crowd");
	tcase_set_timeout(tests, 0);
	tcase_add_loop_test(tests, a_rank_can_afford_its_peers, 0, 2);
	tcase_add_loop_test(tests, a_rail_that_fails_under_all_peers_at_once_stalls_them_briefly, 0,
			    2 * SIM_BARRIERS);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
