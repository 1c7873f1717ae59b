/* A communicator that outlives its peers, and ones that end after their peer's host is lost. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "reliability/rails.h"
#include "reliability/scenario.h"
#include "rigs/plugin/link.h"
#include "rigs/plugin/peer.h"
#include "rigs/plugin/resources.h"

#define MESSAGE (80 * RY_KIB) /* above every eager limit */
#define MOST_AT_ONCE 100
#define PROMISED_PARTING 0.25
/* libfabric's tcp keeps a record of each connection that it has accepted, and 1.17 an fi_info. */
#define HEAP_SLACK (32 * RY_KIB)
#define HEAP_SLACK_PER_LANE 1600

/* A comm each way, on a communicator. */
struct tie {
	void *context;
	struct ry_end out, in;
};

static struct tie ties[MOST_AT_ONCE];

static void enter(int host)
{
	ry_rails_enter(host);
	ry_load(RY_NET_ABI_NEWEST);
}

static void pass(const struct ry_end *end, size_t size)
{
	ry_finish(end, ry_nth(0, size), ry_post(end, ry_nth(0, size)));
}

static struct tie tie_up(void *context, int line, int host)
{
	struct tie tie = { .context = context };
	for (int turn = 0; turn < 2; turn++) {
		struct ry_end *end = turn == host ? &tie.out : &tie.in;
		*end = ry_end_open(context, line, turn == host, ry_room_for(1, MESSAGE));
		pass(end, RY_SMALL);
		pass(end, MESSAGE);
	}
	return tie;
}

static void untie(const struct tie *tie)
{
	ry_end_close(&tie->out);
	ry_end_close(&tie->in);
}

/* The connects that this host has begun. */
static long count_dials(void)
{
	char line[1024], *at = NULL;
	FILE *file = fopen("/proc/self/net/snmp", "re");
	RY_EXPECT(file, "cannot read the kernel's counters");
	for (int seen = 0; seen < 2 && fgets(line, sizeof(line), file);)
		if (strncmp(line, "Tcp:", strlen("Tcp:")) == 0 && ++seen == 2)
			at = line + strlen("Tcp:");
	(void)fclose(file);
	RY_EXPECT(at, "the kernel has no counters for TCP");
	long active_opens = 0;
	for (int column = 0; column < 5; column++)
		active_opens = strtol(at, &at, 10);
	return active_opens;
}

/* The plugin opens one for a moment whenever it looks for new sockets. */
static int count_descriptors(void)
{
	int first = ry_holdings_now().descriptors;
	ry_nap(0.003);
	int second = ry_holdings_now().descriptors;
	return first < second ? first : second;
}

/* Opens the engine, and returns the descriptors that the process has without any peer. */
static int settle_in(void *context)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	RY_OK(ry_plugin.table.close_listen(ry_listener_open(context, 0, handle)));
	ry_nap(0.1);
	return count_descriptors();
}

/* Until nothing has happened for longer than an idle peer stays known. */
static void await_forgetting(int descriptors, size_t heap)
{
	for (double began = ry_seconds();;) {
		long dials = count_dials();
		size_t before = ry_heap_bytes();
		ry_nap(2.2);
		int open = count_descriptors();
		size_t used = ry_heap_bytes();
		dials = count_dials() - dials;
		if (!dials && open <= descriptors && used <= heap && used >= before)
			return;
		RY_EXPECT(ry_seconds() - began < RY_PATIENCE_SECONDS / 2.0,
			  "%ld dials, %d descriptors for %d, and %zu bytes of heap for %zu", dials,
			  open, descriptors, used, heap);
	}
}

static size_t resident_bytes(void)
{
	char line[128], *at;
	FILE *file = fopen("/proc/self/statm", "re");
	RY_EXPECT(file && fgets(line, sizeof(line), file), "cannot read /proc/self/statm");
	(void)fclose(file);
	(void)strtoul(line, &at, 10);
	return strtoul(at, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void show_holdings(int peers)
{
	double cpu = ry_cpu_seconds(), watch = getenv("TEST_FULL") ? 3 : 0.1;
	ry_nap(watch);
	(void)printf(
		"# holdings: after %d peers: %d descriptors, %zu KiB of heap, %zu KiB resident, "
		"%.2f%% of a core\n",
		peers, count_descriptors(), ry_heap_bytes() / RY_KIB, resident_bytes() / RY_KIB,
		100 * (ry_cpu_seconds() - cpu) / watch);
	(void)fflush(stdout);
}

static struct {
	int lines[2]; /* between the keeper and whichever process visits it */
	int first, rounds, at_once, workers;
	bool busy;
} visits;

static void keep_house(int conductor, int unused)
{
	(void)unused;
	enter(0);
	void *context = ry_communicator_open();
	int descriptors = settle_in(context) + visits.workers; /* They start with the traffic. */
	size_t heap = SIZE_MAX;
	for (int round = 1; round <= visits.rounds; round++) {
		ry_meet(conductor);
		for (int i = 0; i < visits.at_once; i++)
			ties[i] = tie_up(context, visits.lines[0], 0);
		for (int i = 0; i < visits.at_once && visits.busy; i++) {
			(void)ry_post(&ties[i].in, ry_nth(0, MESSAGE));
			(void)ry_post(&ties[i].out, ry_nth(0, MESSAGE));
		}
		ry_hear(visits.lines[0], &(char){ 0 }, 1);
		ry_meet(conductor);
		ry_meet(conductor); /* The visitor is gone. */
		for (int i = 0; i < visits.at_once; i++)
			untie(&ties[i]);
		if (round != visits.first && round != visits.rounds)
			continue;
		await_forgetting(descriptors, heap);
		show_holdings(round * visits.at_once);
		descriptors = count_descriptors();
		heap = ry_heap_bytes() + HEAP_SLACK +
		       (size_t)(visits.rounds - round) * visits.at_once * (1 + visits.workers) *
			       HEAP_SLACK_PER_LANE;
	}
	ry_communicator_close(context);
	ry_meet(conductor);
}

/* Each of its communicators is a peer. */
static void visit(int conductor, int unused)
{
	(void)unused;
	enter(1);
	for (int i = 0; i < visits.at_once; i++)
		ties[i] = tie_up(ry_communicator_open(), visits.lines[1], 1);
	ry_tell(visits.lines[1], "", 1);
	ry_meet(conductor);
	for (int i = 0; i < visits.at_once; i++) {
		untie(&ties[i]);
		ry_communicator_close(ties[i].context);
	}
}

/* by=kill, vanishing or finalize. `peers` come, `at-once` in each process, and must leave no more
 * behind than the `first` did. With busy=1 they go while requests wait for them. workers=N is the
 * setting. */
void ry_scenario_turnover(void)
{
	ry_rails_prepare();
	ry_set("RAILYARD_PEER_TIMEOUT", "2");
	bool vanishes = ry_option_is("by", "vanishing"), finalizes = ry_option_is("by", "finalize");
	visits.at_once = (int)ry_number("at-once", 10);
	RY_EXPECT(visits.at_once > 0 && visits.at_once <= MOST_AT_ONCE, "at-once is out of range");
	visits.first = (int)ry_number("first", 20) / visits.at_once;
	visits.rounds = (int)ry_number("peers", 60) / visits.at_once;
	RY_EXPECT(visits.first > 0 && visits.first < visits.rounds, "there is nothing to compare");
	visits.workers = (int)ry_number("workers", 0);
	ry_set("RAILYARD_WORKERS", ry_option("workers", "0"));
	visits.busy = ry_number("busy", 0) > 0;
	RY_EXPECT(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, visits.lines), "no socket pair");
	struct ry_process keeper = ry_process_start(keep_house, 0);
	for (int round = 0; round < visits.rounds; round++) {
		ry_meet(keeper.line);
		struct ry_process visitor = ry_process_start(visit, 0);
		ry_meet(keeper.line);
		if (vanishes)
			ry_rails_renumber_b(round + 1);
		if (finalizes) {
			ry_meet(visitor.line);
			ry_process_join(visitor);
		} else {
			ry_process_signal(visitor, SIGKILL);
			(void)close(visitor.line);
		}
		ry_meet(keeper.line);
	}
	ry_meet(keeper.line);
	ry_process_join(keeper);
}

static void come_back(int line, int meets_first)
{
	enter(1);
	struct tie old = tie_up(ry_communicator_open(), line, 1), fresh;
	ry_meet(line);
	ry_meet(line); /* It has been forgotten. */
	if (meets_first)
		fresh = tie_up(old.context, line, 1);
	void *request = ry_post(&old.in, ry_nth(0, MESSAGE));
	RY_EXPECT_RESULT(ry_outcome(request, NULL), RY_NCCL_REMOTE_ERROR);
	if (!meets_first)
		fresh = tie_up(old.context, line, 1);
	ry_meet(line);
	untie(&old);
	untie(&fresh);
	ry_communicator_close(old.context);
}

/* The peer was only cut off, and sets no timeout: its host answers, so it would wait for ever.
 * With first=connect it opens new comms before it tries the old. */
void ry_scenario_comeback(void)
{
	ry_rails_prepare();
	struct ry_process peer = ry_process_start(come_back, ry_option_is("first", "connect"));
	ry_set("RAILYARD_PEER_TIMEOUT", ry_option("timeout", "3"));
	ry_set("RAILYARD_WORKERS", "0"); /* They would open descriptors later. */
	enter(0);
	void *context = ry_communicator_open();
	int descriptors = settle_in(context);
	struct tie tie = tie_up(context, peer.line, 0);
	ry_meet(peer.line);
	ry_nap(0.2);
	ry_rail_cut(0, "drop", "both");
	untie(&tie);
	await_forgetting(descriptors, SIZE_MAX);
	ry_rail_restore(0);
	ry_meet(peer.line);
	tie = tie_up(context, peer.line, 0);
	ry_meet(peer.line);
	untie(&tie);
	ry_communicator_close(context);
	ry_process_join(peer);
}

static void stay_behind(int line, int count)
{
	enter(1);
	for (int i = 0; i <= count; i++)
		ties[i] = tie_up(ry_communicator_open(), line, 1);
	ry_meet(line);
	ry_meet(line); /* The last message is on its way. */
	ry_nap(0.3);
	ry_rail_restore(0);
	pass(&ties[count].in, RY_SMALL);
}

/* That many idle `communicators` end. One more has just sent, and waits for the rail's return. */
void ry_scenario_parting(void)
{
	ry_rails_prepare();
	int count = (int)ry_number("communicators", 8);
	RY_EXPECT(count > 0 && count < MOST_AT_ONCE, "communicators is out of range");
	struct ry_process peer = ry_process_start(stay_behind, count);
	enter(0);
	for (int i = 0; i <= count; i++)
		ties[i] = tie_up(ry_communicator_open(), peer.line, 0);
	ry_meet(peer.line);
	ry_nap(0.6);
	ry_rail_cut(0, "drop", "both");
	double began = ry_seconds();
	for (int i = 0; i < count; i++) {
		untie(&ties[i]);
		ry_communicator_close(ties[i].context);
	}
	ry_figure("ending idle communicators after a host is lost", ry_seconds() - began,
		  PROMISED_PARTING);
	pass(&ties[count].out, RY_SMALL);
	ry_meet(peer.line);
	untie(&ties[count]);
	ry_communicator_close(ties[count].context);
	ry_process_join(peer);
}
