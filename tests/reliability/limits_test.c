/* Running out of things, and what idle peers cost. With TEST_FULL, at the sizes that
 * are promised. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define MOST_COMMS 131071

/* Two communicators on their way to a large message. Any step may fail. */
struct attempt {
	void *contexts[2], *listener, *requests[2];
	struct ry_end ends[2];
};

static ry_nccl_result step_towards_comms(struct attempt *attempt, void *handle)
{
	void **send = &attempt->ends[0].comm, **receive = &attempt->ends[1].comm;
	ry_nccl_result result = RY_NCCL_SUCCESS;
	if (!*send)
		result = ry_net_connect(&ry_plugin, attempt->contexts[0], 0, handle, send);
	return result || *receive ? result : ry_net_accept(&ry_plugin, attempt->listener, receive);
}

static ry_nccl_result try_to_connect(struct attempt *attempt)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	ry_nccl_result result =
		ry_net_listen(&ry_plugin, attempt->contexts[1], 0, handle, &attempt->listener);
	RY_AWAIT(result || (result = step_towards_comms(attempt, handle)) ||
		 (attempt->ends[0].comm && attempt->ends[1].comm));
	return result;
}

static ry_nccl_result try_to_transfer(struct attempt *attempt)
{
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	ry_nccl_result result = RY_NCCL_SUCCESS;
	for (int i = 0; i < 2 && !result; i++) {
		struct ry_end *end = &attempt->ends[i];
		result = ry_try_region(end->comm, end->memory, end->bytes, &end->region);
		RY_AWAIT(result || (result = ry_post_result(end, message, &attempt->requests[i])) ||
			 attempt->requests[i]);
	}
	for (int i = 0, size = 0; i < 2 && !result; i++)
		if (!(result = ry_outcome(attempt->requests[i], &size)))
			ry_retire(&attempt->ends[i], message, size);
	return result;
}

static rlim_t set_limit(int resource, rlim_t most)
{
	struct rlimit limit;
	RY_EXPECT(!getrlimit(resource, &limit), "cannot read a limit");
	rlim_t before = limit.rlim_cur;
	limit.rlim_cur = most < limit.rlim_max ? most : limit.rlim_max;
	RY_EXPECT(!setrlimit(resource, &limit), "cannot set a limit");
	return before;
}

static ry_nccl_result attempt_within(int resource, size_t spare)
{
	struct attempt attempt = { .contexts = { ry_communicator_open(), ry_communicator_open() } };
	for (int i = 0; i < 2; i++)
		attempt.ends[i] = (struct ry_end){ .sends = !i,
						   .memory = ry_blank_map(LINK_BYTES),
						   .bytes = LINK_BYTES };
	size_t used = resource == RLIMIT_AS ? ry_mapped_bytes() + ry_heap_bytes()
					    : (size_t)ry_holdings_now().descriptors;
	rlim_t before = set_limit(resource, used + spare);
	ry_nccl_result result = try_to_connect(&attempt);
	result = result ? result : try_to_transfer(&attempt);
	set_limit(resource, before);
	for (int i = 0; i < 2; i++)
		ry_end_close(&attempt.ends[i]);
	RY_OK(ry_plugin.table.close_listen(attempt.listener));
	for (int i = 0; i < 2; i++)
		ry_communicator_close(attempt.contexts[i]);
	return result;
}

/* Each step of the way is in turn the one that finds none left. */
static void raise_limit_until_enough(int resource, size_t step, const char *limit_named)
{
	ry_set("RAILYARD_PEER_TIMEOUT", "1");
	ry_load(RY_NET_ABI_NEWEST);
	void *keeps_plugin_started = ry_communicator_open();
	RY_OK(attempt_within(resource, INT_MAX));
	struct ry_holdings before = ry_holdings_now();
	size_t spare = 0;
	bool explained = false;
	for (char note[64];; spare += step) {
		(void)snprintf(note, sizeof(note), "an attempt with %zu to spare", spare);
		ry_note(note);
		ry_logged_clear();
		ry_nccl_result result = attempt_within(resource, spare);
		/* Within libfabric, it shows as silence. That is explained once a minute. */
		explained |= ry_logged(RY_LOGGED_WARN, "cannot make a connection.*ulimit");
		if (result && !(explained && result == RY_NCCL_REMOTE_ERROR))
			ry_expect_logged(RY_LOGGED_WARN, limit_named);
		ry_expect_holdings(before);
		ry_note(NULL);
		if (!result)
			break;
	}
	ck_assert_uint_gt(spare, 0);
	ry_communicator_close(keeps_plugin_started);
}

START_TEST(running_out_of_descriptors_is_an_error_that_names_the_limit)
{
	RY_SKIP_UNLESS(!RY_SANITIZED, "a sanitizer needs descriptors of its own");
	ry_set("RAILYARD_WORKERS", _i ? "1" : "0");
	raise_limit_until_enough(RLIMIT_NOFILE, getenv("TEST_FULL") ? 1 : 3, "ulimit -n");
}
END_TEST

START_TEST(running_out_of_memory_is_an_error_that_names_the_limit)
{
	RY_SKIP_UNLESS(!RY_SANITIZED, "a sanitizer needs address space of its own");
	raise_limit_until_enough(RLIMIT_AS, 3 * RY_MIB, "memory.*ulimit -v|ulimit -v.*memory");
}
END_TEST

START_TEST(a_comm_past_the_limit_is_refused_at_once)
{
	RY_SKIP_UNLESS(getenv("TEST_FULL"), "it takes long; set TEST_FULL");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	int comms = 1;
	for (;; comms++) {
		struct attempt attempt = { .contexts = { pair.sending, pair.receiving } };
		ry_nccl_result result = try_to_connect(&attempt);
		RY_OK(ry_plugin.table.close_listen(attempt.listener));
		if (result)
			break;
		RY_EXPECT(comms < MOST_COMMS, "there is no limit");
	}
	RY_EXPECT(comms == MOST_COMMS, "only %d comms opened", comms);
	ry_expect_logged(RY_LOGGED_WARN, "131071");
	ry_transfer_each_kind(&pair.link);
}
END_TEST

/* Fewer than would make them share engines, so that each is a peer of its own. */
#define PEERS_IN_A_PROCESS (getenv("TEST_FULL") ? 125 : 40)
#define MOST_PROCESSES 8

static void be_many_peers(int line, int variant)
{
	(void)variant;
	/* They stand for other hosts, and so should leave the CPU to us. */
	(void)setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5);
	ry_load(RY_NET_ABI_NEWEST);
	for (int i = 0; i < PEERS_IN_A_PROCESS; i++) {
		struct ry_end end = ry_end_open(ry_communicator_open(), line, true, RY_KIB);
		ry_finish(&end, ry_nth(0, RY_SMALL), ry_post(&end, ry_nth(0, RY_SMALL)));
	}
	ry_meet(line);
}

static void meet_a_peer_of_each(void *context, const struct ry_process *processes, int count)
{
	void *listeners[MOST_PROCESSES], *comm = NULL;
	for (int i = 0; i < count; i++) {
		char handle[RY_NCCL_HANDLE_BYTES];
		listeners[i] = ry_listener_open(context, 0, handle);
		ry_tell(processes[i].line, handle, sizeof(handle));
	}
	for (int i = 0; i < count; i++) {
		RY_AWAIT((comm = ry_try_accept(listeners[i])));
		RY_OK(ry_plugin.table.close_listen(listeners[i]));
		struct ry_end end = ry_end_of(comm, false, RY_KIB);
		ry_finish(&end, ry_nth(0, RY_SMALL), ry_post(&end, ry_nth(0, RY_SMALL)));
	}
}

START_TEST(idle_peers_cost_next_to_nothing)
{
	bool full = getenv("TEST_FULL");
	int count = full ? MOST_PROCESSES : 1;
	struct ry_process processes[MOST_PROCESSES];
	set_limit(RLIMIT_NOFILE, RLIM_INFINITY);
	for (int i = 0; i < count; i++)
		processes[i] = ry_process_start(be_many_peers, 0);
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	for (int i = 0; i < PEERS_IN_A_PROCESS; i++)
		meet_a_peer_of_each(context, processes, count);
	ry_nap(full ? 10 : 0.5); /* Keepalives grow rarer meanwhile. */
	double seconds = full ? 15 : 1, before = ry_cpu_seconds();
	ry_nap(seconds);
	double percent = 100 * (ry_cpu_seconds() - before) / seconds;
	(void)printf("# figure: CPU time for %d idle peers: %.2f %%, promised 1 %%\n",
		     count * PEERS_IN_A_PROCESS, percent);
	(void)fflush(stdout);
	ck_assert_double_lt(percent, 10);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
	for (int i = 0; i < count; i++)
		ry_meet(processes[i].line);
	for (int i = 0; i < count; i++)
		ry_process_join(processes[i]);
	ry_communicator_close(context);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ running_out_of_descriptors_is_an_error_that_names_the_limit,
		  getenv("TEST_FULL") ? 2 : 1 },
		{ running_out_of_memory_is_an_error_that_names_the_limit, 1 },
		{ a_comm_past_the_limit_is_refused_at_once, 1 },
		{ idle_peers_cost_next_to_nothing, 1 },
	};
	return ry_run_cases("limits", cases, RY_COUNT(cases));
}
