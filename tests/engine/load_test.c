/* All pairs of ranks stream while CPUs or ports are overloaded. Rates are in simulated time, and
 * the simulation itself fails a run that calls a healthy path down. */
#include "base/numbers.h"
#include "rigs/sim/crowd.h"
#include "rigs/sim/transit.h"
#include "rigs/support/suite.h"

#include <stdio.h>

#define MESSAGE 100000
#define RANKS_PER_MACHINE 4
#define WARM_UP (2 * RY_SECOND)
#define WATCH (6 * RY_SECOND)

static const struct load {
	const char *name;
	unsigned machines, cores, port_mbps, segment_loss;
} loads[] = {
	{ "CPU overload", 8, .cores = 2 },
	{ "congested ports", 4, .port_mbps = 25 },
	{ "3% loss", 3, .port_mbps = 1000, .segment_loss = 30 },
};

static void start_job(const struct load *load, unsigned rails)
{
	size_t ranks = (size_t)load->machines * RANKS_PER_MACHINE;
	sim_crowd_begin(true, MESSAGE, ranks * ranks);
	sim_traits.software = true;
	for (unsigned i = 0; i < load->machines; i++) {
		struct sim_host *machine = sim_add_machine(RANKS_PER_MACHINE, rails);
		for (unsigned rail = 0; rail < rails; rail++)
			machine->rails[rail].rate_mbps = load->port_mbps;
	}
	for (unsigned from = 0; from < ranks; from++) {
		for (unsigned rail = 0; rail < rails; rail++)
			sim_hosts[from]->rails[rail].network = sim_hosts[from]->rails[rail].subnet =
				rail + 1;
		for (unsigned to = 0; to < ranks; to++)
			if (from / RANKS_PER_MACHINE != to / RANKS_PER_MACHINE)
				sim_add_edge(sim_hosts[from], sim_hosts[to]);
	}
	sim_crowd_join();
	sim_net.packets_queue = true;
	sim_net.longest_queue = 100 * RY_MS;
	sim_net.segment_loss = load->segment_loss;
	sim_crowd_stream(WARM_UP, load->cores);
}

/* In MB/s, between the ranks from `first` on. Every edge must move, and none fail. */
static double watch(const struct load *load, unsigned first)
{
	for (size_t i = 0; i < sim_edge_count; i++)
		sim_edges[i].received = 0;
	sim_crowd_stream(WATCH, load->cores);
	double bytes = 0;
	for (const struct sim_edge *edge = sim_edges; edge < sim_edges + sim_edge_count; edge++) {
		ck_assert_int_eq(edge->error, 0);
		if (ry_min(edge->from->index, edge->to->index) >= first)
			bytes += (double)edge->received * MESSAGE;
	}
	return bytes * 1000 / WATCH;
}

static double rate_on(const struct load *load, unsigned rails)
{
	start_job(load, rails);
	double rate = watch(load, 0);
	for (unsigned i = 0; i < sim_host_count; i++)
		ck_assert_msg(!sim_hosts[i]->warnings, "%s", sim_hosts[i]->last_warning);
	uint64_t first_rail = 0, last_rail = 0;
	for (unsigned i = 0; i < sim_host_count; i++) {
		first_rail += sim_hosts[i]->rails[0].bytes_written;
		last_rail += sim_hosts[i]->rails[rails - 1].bytes_written;
	}
	ck_assert(first_rail < 2 * last_rail && last_rail < 2 * first_rail);
	sim_crowd_end();
	return rate;
}

START_TEST(a_second_rail_is_no_burden_under_load)
{
	const struct load *load = &loads[_i];
	double one = rate_on(load, 1), two = rate_on(load, 2);
	printf("%s: %.1f MB/s on one rail, and %.1f on two\n", load->name, one, two);
	bool ports_limit = load->port_mbps && !load->segment_loss;
	ck_assert_double_ge(two, 0.9 * (ports_limit ? 2 * one : one));
}
END_TEST

START_TEST(a_failure_under_load_spares_healthy_pairs)
{
	const struct load *load = &loads[_i];
	start_job(load, 2);
	double before = watch(load, RANKS_PER_MACHINE);
	sim_cut_machine(sim_hosts[0], 0, (struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	double after = watch(load, RANKS_PER_MACHINE);
	printf("%s: healthy pairs move %.1f MB/s before a NIC fails, and %.1f after\n", load->name,
	       before, after);
	ck_assert_double_ge(after, 0.8 * before);
	sim_crowd_stream(20 * RY_SECOND, load->cores);
	for (size_t i = 0; i < sim_edge_count; i++) {
		ck_assert_int_eq(sim_edges[i].error, 0);
		ck_assert_msg(sim.now - sim_edges[i].received_at < 20 * RY_SECOND,
			      "host%u to host%u is stuck", sim_edges[i].from->index,
			      sim_edges[i].to->index);
	}
	for (unsigned i = 0; i < sim_host_count; i++)
		ck_assert_uint_eq(sim_hosts[i]->warnings, 1);
	sim_crowd_end();
}
END_TEST

enum {
	PEERS = 16
};
static uint8_t rails_written[1 + PEERS];

static void note_write(uint64_t from, uint64_t to, const void *packet, size_t length)
{
	(void)length;
	if (!packet)
		rails_written[sim_host_of(to)->index] |= RY_BIT(sim_rail_of(from)->index);
}

/* On tcp, each further rail that a peer is written on is one more connection to poll. */
START_TEST(a_rank_that_is_short_of_cpu_keeps_each_peer_on_one_rail_from_the_first_round)
{
	sim_crowd_begin(true, 2 * MESSAGE, PEERS);
	sim_traits.software = true;
	struct sim_host *from = sim_add_machine(1, 2);
	for (int i = 0; i < PEERS; i++)
		sim_add_edge(from, sim_add_machine(1, 2));
	sim_crowd_join();
	for (int slices = 0; slices < 10; slices++) {
		from->state = SIM_STOPPED;
		sim_pass(100 * RY_MS);
		from->state = SIM_RUNNING;
		sim_pass(30 * RY_MS);
	}
	sim_net.on_post = note_write;
	sim_crowd_exchange();
	unsigned doubled = 0, used = 0;
	for (int i = 1; i <= PEERS; i++) {
		doubled += rails_written[i] == 3;
		used |= rails_written[i];
	}
	ck_assert_uint_eq(used, 3);
	ck_assert_uint_lt(doubled, 6); /* Three for each rail make a crowd. */
	sim_crowd_end();
}
END_TEST

/* A keepalive that the provider refuses has not left, so its silence says nothing of load. */
START_TEST(refused_keepalives_do_not_slow_a_later_failover)
{
	sim_crowd_begin(_i, MESSAGE, 1);
	struct sim_host *from = sim_add_machine(1, 2);
	sim_add_edge(from, sim_add_machine(1, 2));
	sim_crowd_join();
	for (int i = 0; i < 8; i++) {
		sim_crowd_exchange();
		sim_pass(200 * RY_MS);
		sim_net.refusal = 1000;
		for (uint64_t refused = from->refused_packets; from->refused_packets == refused;)
			sim_pass(RY_MS);
		sim_net.refusal = 0;
		sim_pass(300 * RY_MS);
	}
	sim_cut_machine(from, 0, (struct sim_outage){ true, true, .barrier = SIM_HOLDS });
	ck_assert_uint_le(ry_max(sim_crowd_exchange(), sim_crowd_exchange()), RY_SECOND / 10);
	sim_crowd_end();
}
END_TEST

int main(void)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("load");
	TCase *tests = tcase_create("load");
	tcase_set_timeout(tests, 0);
	tcase_add_loop_test(tests, a_second_rail_is_no_burden_under_load, 0, RY_ROWS(loads));
	tcase_add_loop_test(tests, a_failure_under_load_spares_healthy_pairs, 0, RY_ROWS(loads));
	tcase_add_loop_test(tests, refused_keepalives_do_not_slow_a_later_failover, 0, 2);
	tcase_add_test(
		tests,
		a_rank_that_is_short_of_cpu_keeps_each_peer_on_one_rail_from_the_first_round);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
