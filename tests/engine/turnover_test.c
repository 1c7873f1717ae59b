/* A rank meets 10,000 peers that then die, and must be left as it was after 100. */
#include "engine/link/private.h"
#include "engine/private.h"
#include "rigs/sim/job.h"
#include "rigs/sim/stories.h"
#include "rigs/support/suite.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define AT_ONCE SIM_MAX_FLOWS
#define FEW 100
#define MANY 10000
/* malloc counts the chunks in its caches as used. */
#define HEAP_SLACK (256 * RY_KIB)

#define rank sim_hosts[0]

enum fate {
	KILLED,
	VANISHED,
	FINALIZED,
	FATES,
};

struct holdings {
	size_t packets_reserved, packet_capacity, stats_entries, heap;
};

static void set_rails(struct sim_host *host, bool cut)
{
	for (unsigned i = 0; i < host->config.rail_count; i++)
		if (cut)
			sim_cut(&host->rails[i],
				(struct sim_outage){ true, true, .barrier = SIM_DROPS });
		else
			sim_mend(&host->rails[i]);
}

/* Each has a process id and ports of its own. */
static void meet_and_lose(enum fate fate)
{
	static uint32_t last_pid = 2000;
	for (unsigned i = 1; i <= AT_ONCE; i++) {
		set_rails(sim_hosts[i], false);
		sim_hosts[i]->state = SIM_RUNNING;
		sim_hosts[i]->config.host.pid = ++last_pid;
	}
	sim_start_engines();
	for (unsigned i = 1; i <= AT_ONCE; i++)
		sim_add_stream(i % 2 ? rank : sim_hosts[i], i % 2 ? sim_hosts[i] : rank, 2, 9000,
			       12000);
	sim_run_until_flowing();
	SIM_EACH_FLOW (flow) {
		bool sends = flow->sender.host == rank;
		struct sim_side *theirs = sends ? &flow->receiver : &flow->sender;
		if (fate == VANISHED)
			set_rails(theirs->host, true);
		if (fate == FINALIZED) {
			sim_flow_abort(flow, theirs);
			sim_close_engine(theirs->host);
		} else {
			sim_kill(theirs->host);
		}
		sim_flow_abort(flow, sends ? &flow->sender : &flow->receiver);
	}
	sim_pass(400 * RY_MS);
	while (sim_flow_count)
		sim_flow_free(&sim_flows[--sim_flow_count]);
}

static struct holdings holdings_after(unsigned peers, enum fate fate, bool tcp)
{
	sim_make_plain_world();
	sim_net.tcp = sim_traits.sockets = tcp;
	sim_net.retry_limit = tcp ? 0 : RY_SECOND;
	sim_net.weightless = true;
	sim_traits.max_receives = 16;
	sim_traits.resolves_writers = !tcp;
	sim_traits.nic_acknowledges = !tcp;
	for (unsigned i = 0; i <= AT_ONCE; i++)
		sim_set_timeout(sim_add_host(2), 1);
	for (unsigned met = 0; met < peers; met += AT_ONCE)
		meet_and_lose(fate);
	sim_require_nothing_stays();
	uint64_t packets = sim_totals.packets;
	sim_pass(60 * RY_SECOND);
	ck_assert_uint_eq(sim_totals.packets, packets);
	ck_assert(ry_list_empty(&rank->engine->core.peers));
	const struct ry_pool *pool = &rank->engine->links->packets;
	struct holdings holdings = { pool->reserved, pool->capacity,
				     rank->engine->core.stats->page->peer_count, 0 };
	sim_end_job();
	holdings.heap = mallinfo2().uordblks;
	return holdings;
}

START_TEST(many_peers_leave_no_more_than_a_few)
{
	static const char *const fates[FATES] = { "killed", "vanished", "finalized" };
	bool tcp = _i % 2 == 0;
	unsigned peers = _i == VANISHED || getenv("TEST_FULL") ? MANY : MANY / 10;
	struct holdings few = holdings_after(FEW, _i, tcp), many = holdings_after(peers, _i, tcp);
	printf("%s, %d and %u peers: %zu and %zu packets, %zu and %zu entries in the stats\n",
	       fates[_i], FEW, peers, few.packet_capacity, many.packet_capacity, few.stats_entries,
	       many.stats_entries);
	ck_assert_uint_eq(many.packets_reserved, few.packets_reserved);
	ck_assert_uint_eq(many.packet_capacity, few.packet_capacity);
	ck_assert_uint_le(many.stats_entries, few.stats_entries + 2 * (size_t)AT_ONCE);
	ck_assert_uint_le(many.heap, few.heap + HEAP_SLACK);
}
END_TEST

int main(void)
{
	(void)setvbuf(stdout, NULL, _IOLBF, 0);
	Suite *suite = suite_create("turnover");
	TCase *tests = tcase_create("turnover");
	tcase_set_timeout(tests, 0);
	tcase_add_loop_test(tests, many_peers_leave_no_more_than_a_few, 0, FATES);
	suite_add_tcase(suite, tests);
	return ry_run_suite(suite);
}
