/* Many peers share a NIC's short queues, and some of them fail. Times are simulated, and the
 * simulation itself fails a run that calls a healthy path down. */
#include "base/numbers.h"
#include "rigs/sim/crowd.h"
#include "rigs/sim/transit.h"
#include "rigs/support/suite.h"

#include <stdio.h>
#include <string.h>

/* The queues are those of efa on four rails. */
enum {
	FAST_RAILS = 4,
	FAST_MBPS = 100000,
	LANE_DEPTH = 64,
	CONTROL_DEPTH = 128,
};

static struct sim_host *start_scatter_injecting(unsigned peers, size_t message, size_t max_inject)
{
	sim_crowd_begin(false, message, peers);
	sim_traits.max_inject = max_inject;
	sim_net.lane_depth = LANE_DEPTH;
	sim_net.control_depth = CONTROL_DEPTH;
	struct sim_host *from = sim_add_machine(1, FAST_RAILS);
	for (unsigned i = 0; i < peers; i++)
		sim_add_edge(from, sim_add_machine(1, FAST_RAILS));
	for (unsigned i = 0; i < sim_host_count * FAST_RAILS; i++) {
		struct sim_rail *rail = &sim_hosts[i / FAST_RAILS]->rails[i % FAST_RAILS];
		rail->rate_mbps = rail->nic.speed_mbps = FAST_MBPS;
	}
	sim_crowd_join();
	sim_crowd_period = 20 * RY_US;
	sim_crowd_exchange();
	sim_pass(RY_SECOND);
	return from;
}

static struct sim_host *start_scatter(unsigned peers, size_t message)
{
	return start_scatter_injecting(peers, message, 0);
}

/* Both ways. A NIC holds what it cannot deliver there. */
static void cut_rail(const struct sim_host *machine, unsigned rail)
{
	sim_cut_machine(machine, rail, (struct sim_outage){ true, true, .barrier = SIM_HOLDS });
}

static void check_that_no_edge_failed(void)
{
	for (size_t i = 0; i < sim_edge_count; i++)
		ck_assert_int_eq(sim_edges[i].error, 0);
}

START_TEST(writes_to_a_thousand_peers_keep_short_queues_full)
{
	const size_t peers = 1024, message = 512 * RY_KIB;
	const struct sim_host *from = start_scatter(peers, message);
	double least = 8000.0 * (double)(peers * message) / (FAST_RAILS * FAST_MBPS);
	double full = 100 * least / (double)sim_crowd_exchange();
	printf("512 KiB to each of %zu peers: the rails are %.1f%% full\n", peers, full);
	ck_assert_double_ge(full, 97);
	ck_assert_uint_eq(from->refused_writes, 0);
	sim_crowd_end();
}
END_TEST

static uint64_t last_message_left_at;

static void note_message(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)from, (void)to, (void)packet;
	if (length > 4 * RY_KIB)
		last_message_left_at = sim.now;
}

START_TEST(packets_to_a_thousand_peers_keep_a_short_queue_full)
{
	const unsigned peers = 1024;
	start_scatter(peers, 4 * RY_KIB);
	uint64_t began = sim.now, round_trip = 2 * sim_net.latency + sim_crowd_period;
	sim_net.on_post = note_message;
	sim_crowd_exchange();
	uint64_t time = last_message_left_at - began;
	printf("4 KiB to each of %u peers: the last leaves after %.2f ms\n", peers,
	       (double)time / RY_MS);
	ck_assert_uint_le(time, peers / CONTROL_DEPTH * round_trip);
	sim_crowd_end();
}
END_TEST

/* Our NIC fails, or those of half the peers. It holds what it cannot deliver. */
START_TEST(a_failure_that_fills_a_queue_is_not_held_against_other_peers)
{
	const unsigned peers = 128, failing = 64;
	start_scatter(peers, RY_MIB);
	sim_crowd_period = RY_MS;
	for (unsigned i = _i ? 1 : 0; i <= (_i ? failing : 0); i++)
		cut_rail(sim_hosts[i], 0);
	ck_assert_uint_le(sim_crowd_exchange(), RY_SECOND / 10);
	sim_crowd_stream(RY_SECOND, 0);
	check_that_no_edge_failed();
	ck_assert_uint_gt(sim_hosts[0]->rails_down, 0);
	sim_crowd_end();
}
END_TEST

/* More peers lose a rail than its queue has entries, as when a switch fails. */
enum {
	CUT_PEERS = 300,
	SPARED_PEERS = 32,
};

static unsigned writes_to_cut, writes_to_spared;

static void count_write_on_cut_rail(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)length;
	if (!packet && !sim_rail_of(from)->index && !sim_rail_of(to)->index)
		++*(sim_host_of(to)->index > CUT_PEERS ? &writes_to_spared : &writes_to_cut);
}

static void exchange_for_then_count_writes(uint64_t time)
{
	for (uint64_t began = sim.now; sim.now - began < time; sim_pass(200 * RY_MS))
		sim_crowd_exchange();
	writes_to_cut = writes_to_spared = 0;
	sim_net.on_post = count_write_on_cut_rail;
	sim_crowd_exchange();
}

/* The first cut comes just after their keepalives. In the second run the NIC gives up on what it
 * holds, so probes could fill its queue again. The simulation fails if a healthy path is called
 * down. */
START_TEST(a_rail_that_hundreds_of_peers_lose_stays_in_use_for_the_rest)
{
	const struct sim_host *from = start_scatter(CUT_PEERS + SPARED_PEERS, RY_MIB);
	sim_crowd_period = 5 * RY_MS;
	sim_net.retry_limit = _i ? RY_SECOND / 2 : 0;
	sim_pass(_i ? 300 * RY_MS : 0);
	for (unsigned i = 1; i <= CUT_PEERS; i++)
		cut_rail(sim_hosts[i], 0);
	uint64_t stall = sim_crowd_exchange();
	printf("%d peers that lose a rail stall for %.3f s\n", CUT_PEERS,
	       (double)stall / RY_SECOND);
	ck_assert_uint_le(stall, RY_SECOND / 4);
	exchange_for_then_count_writes(3 * RY_SECOND);
	ck_assert_uint_ge(writes_to_spared, SPARED_PEERS / 2);
	ck_assert_ptr_nonnull(strstr(from->last_warning, "The fault is at the peer's NIC"));

	for (unsigned i = 1; i <= CUT_PEERS; i++)
		sim_mend(&sim_hosts[i]->rails[0]);
	exchange_for_then_count_writes(4 * RY_SECOND);
	ck_assert_uint_ge(writes_to_cut, CUT_PEERS / 2);
	check_that_no_edge_failed();
	sim_crowd_end();
}
END_TEST

static void check_that_half_the_queue_is_free(struct sim_rail *rail)
{
	unsigned held = 0;
	RY_LIST_EACH (endpoint, &rail->endpoints, struct sim_endpoint, link)
		held += endpoint->role == RY_ROLE_CONTROL ? endpoint->posted : 0;
	ck_assert_uint_gt(held, 0);
	ck_assert_uint_le(held, CONTROL_DEPTH / 2);
}

START_TEST(probes_to_dead_nics_leave_half_the_queue_free)
{
	const unsigned peers = 200;
	struct sim_host *from = start_scatter(peers, RY_MIB);
	sim_crowd_period = 5 * RY_MS;
	sim_net.retry_limit = RY_SECOND / 2;
	for (unsigned i = 1; i <= peers; i++)
		cut_rail(sim_hosts[i], 0);
	exchange_for_then_count_writes(4 * RY_SECOND);
	check_that_half_the_queue_is_free(&from->rails[0]);
	sim_crowd_end();
}
END_TEST

/* Where small packets are injected, as on cxi, the queue keeps the probes that ask the NIC. */
START_TEST(probes_to_lost_hosts_leave_half_the_queue_free)
{
	const unsigned peers = 24;
	struct sim_host *from = start_scatter_injecting(peers, RY_MIB, 128);
	sim_crowd_period = 5 * RY_MS;
	for (unsigned i = 0; i < peers * FAST_RAILS; i++)
		cut_rail(sim_hosts[1 + i / FAST_RAILS], i % FAST_RAILS);
	sim_crowd_stream(4 * RY_SECOND, 0);
	check_that_half_the_queue_is_free(&from->rails[0]);
	sim_crowd_end();
}
END_TEST

/* Their keepalives have just arrived, so echoes could take all the room that probes need. */
START_TEST(our_own_nic_is_named_though_its_queue_is_full)
{
	struct sim_host *from = start_scatter(CUT_PEERS + SPARED_PEERS, RY_MIB);
	sim_crowd_period = 5 * RY_MS;
	cut_rail(from, 0);
	ck_assert_uint_le(sim_crowd_exchange(), RY_SECOND / 2);
	sim_pass(2 * RY_SECOND);
	ck_assert_ptr_nonnull(strstr(from->last_warning, "The fault is at our NIC"));
	sim_crowd_end();
}
END_TEST

/* Here the queues of both ends are full, so an echo may find no room. Shorter queues stand in for
 * more ranks. */
START_TEST(in_a_mesh_the_ranks_that_keep_a_rail_do_not_blame_each_other)
{
	const unsigned ranks = 80, cut = 48, ranks_per_machine = 8;
	sim_crowd_begin(false, 256 * RY_KIB, (size_t)ranks * ranks / 2);
	sim_traits.max_inject = 0;
	sim_traits.max_receives = 56;
	sim_net.lane_depth = LANE_DEPTH;
	sim_net.control_depth = CONTROL_DEPTH / 4;
	while (sim_host_count < ranks)
		sim_add_machine(ranks_per_machine, 2);
	for (unsigned a = 0; a < ranks; a++)
		for (unsigned b = 0; b < a; b++)
			sim_add_edge(sim_hosts[(a + b) % 2 ? a : b],
				     sim_hosts[(a + b) % 2 ? b : a]);
	sim_crowd_join();
	sim_crowd_period = 5 * RY_MS;
	sim_crowd_exchange();
	sim_pass(RY_SECOND);
	for (unsigned i = 0; i < cut; i += ranks_per_machine)
		cut_rail(sim_hosts[i], 0);
	for (int round = 0; round < 6; round++) {
		ck_assert_uint_le(sim_crowd_exchange(), RY_SECOND / 2);
		sim_pass(RY_SECOND / 2);
	}
	ck_assert_ptr_nonnull(strstr(sim_hosts[0]->last_warning, "The fault is at our NIC"));
	check_that_no_edge_failed();
	sim_crowd_end();
}
END_TEST

/* Only the first peer is healthy. In the second run the others still answer, so their writes fill
 * every lane again after each reset. The simulation fails if a healthy path is called down. */
START_TEST(writes_to_lost_hosts_get_no_other_path_called_down)
{
	const unsigned peers = 9, rails = 2;
	sim_crowd_begin(false, RY_MIB, peers);
	sim_net.lane_depth = 1;
	struct sim_host *from = sim_add_machine(1, rails);
	for (unsigned i = 0; i < peers; i++)
		sim_add_edge(from, sim_add_machine(1, rails));
	sim_crowd_join();
	sim_crowd_exchange();
	sim_crowd_post_receives();
	sim_pass(10 * RY_MS);
	for (unsigned i = rails; i < peers * rails; i++)
		sim_cut_machine(
			sim_edges[i / rails].to, i % rails,
			(struct sim_outage){ !_i, !_i, .barrier = SIM_HOLDS, .writes_only = _i });
	sim_crowd_stream(8 * RY_SECOND, 0);
	ck_assert_int_eq(sim_edges[0].error, 0);
	ck_assert_uint_gt(sim_edges[0].received, _i ? 10 : 1000);
	ck_assert(_i || !from->rails_down);
	sim_crowd_end();
}
END_TEST

/* Each of their ranks is sent a message on 16 comms. Only the first peer is healthy. */
START_TEST(writes_to_lost_hosts_hold_up_no_other_peer)
{
	const unsigned lost = 1 + _i % 2 * 3, rails = 1 + _i / 2, ranks = 8, comms = 16;
	sim_crowd_begin(false, RY_MIB, 1 + (size_t)lost * ranks * comms);
	sim_net.lane_depth = LANE_DEPTH;
	sim_net.control_depth = CONTROL_DEPTH;
	struct sim_host *from = sim_add_machine(1, rails), *first = NULL;
	sim_add_edge(from, sim_add_machine(1, rails));
	for (unsigned i = 0; i < lost * ranks * comms; i++) {
		first = i % (ranks * comms) ? first : sim_add_machine(ranks, rails);
		sim_add_edge(from, sim_hosts[first->index + i % ranks]);
	}
	sim_crowd_join();
	sim_crowd_exchange();
	sim_crowd_post_receives();
	sim_pass(RY_SECOND);
	for (unsigned i = 0; i < lost * rails; i++)
		cut_rail(sim_hosts[2 + i / rails * ranks], i % rails);
	uint64_t stall = 0;
	for (uint64_t began = sim.now; sim.now - began < 3 * RY_SECOND;) {
		sim_crowd_stream(RY_MS, 0);
		stall = ry_max(stall, sim.now - ry_max(sim_edges[0].received_at, began));
	}
	printf("%u lost ranks on %u rails stall another for %.3f s\n", lost * ranks, rails,
	       (double)stall / RY_SECOND);
	ck_assert_int_eq(sim_edges[0].error, 0);
	ck_assert_uint_le(stall, RY_SECOND / 4);
	ck_assert_uint_eq(from->rails_down, 0);

	for (unsigned i = 2 * rails; i < sim_host_count * rails; i++)
		sim_mend(&sim_hosts[i / rails]->rails[i % rails]);
	sim_crowd_stream(2 * RY_SECOND, 0);
	for (size_t i = 0; i < sim_edge_count; i++)
		ck_assert(!sim_edges[i].error && sim_edges[i].received > 1);
	sim_crowd_end();
}
END_TEST

int main(void)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("queues");
	TCase *tests = tcase_create("queues");
	tcase_set_timeout(tests, 0);
	tcase_add_test(tests, writes_to_a_thousand_peers_keep_short_queues_full);
	tcase_add_test(tests, packets_to_a_thousand_peers_keep_a_short_queue_full);
	tcase_add_loop_test(tests, a_failure_that_fills_a_queue_is_not_held_against_other_peers, 0,
			    2);
	tcase_add_loop_test(tests, writes_to_lost_hosts_get_no_other_path_called_down, 0, 2);
	tcase_add_loop_test(tests, writes_to_lost_hosts_hold_up_no_other_peer, 0, 4);
	suite_add_tcase(suite, tests);

	tests = tcase_create("reserve");
	tcase_set_timeout(tests, 0);
	tcase_add_loop_test(tests, a_rail_that_hundreds_of_peers_lose_stays_in_use_for_the_rest, 0,
			    2);
	tcase_add_test(tests, probes_to_dead_nics_leave_half_the_queue_free);
	tcase_add_test(tests, probes_to_lost_hosts_leave_half_the_queue_free);
	tcase_add_test(tests, in_a_mesh_the_ranks_that_keep_a_rail_do_not_blame_each_other);
	tcase_add_test(tests, our_own_nic_is_named_though_its_queue_is_full);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
