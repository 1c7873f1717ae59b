/* Aborts, outages and shortages that only the real efa provider shows. Run it under with-efa. */
#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>

#include "rigs/efa/counters.h"
#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define MOST_CROSSINGS 9
#define POLLS_IN_A_STEP 20
#define MOST_COMMUNICATORS 64

static __typeof__(efa_counted) *counted;
static __typeof__(efa_hold) *hold;
static __typeof__(efa_step) *step;

static void expect_device_unused(void)
{
	RY_AWAIT(!counted(EFA_queue_pairs, EFA_ALL_NICS).now &&
		 !counted(EFA_completion_queues, EFA_ALL_NICS).now &&
		 !counted(EFA_registrations, EFA_ALL_NICS).now &&
		 !counted(EFA_address_handles, EFA_ALL_NICS).now);
}

/* One message. The sender comes first, and a request that is done is NULL. */
struct flight {
	struct ry_end *ends[2];
	void *requests[2];
};

static bool has_landed(struct flight *flight)
{
	for (int i = 0; i < 2; i++)
		if (flight->requests[i])
			ry_try_finish(flight->ends[i], ry_nth(0, RY_LARGE), &flight->requests[i]);
	return !flight->requests[0] && !flight->requests[1];
}

/* Leaves the network held. */
static struct flight stop_after(struct ry_connection *link, int crossings)
{
	struct flight flight = { .ends = { &link->sender, &link->receiver } };
	hold(true);
	for (int i = 0; i < 2; i++)
		flight.requests[i] = ry_post(flight.ends[i], ry_nth(0, RY_LARGE));
	for (int round = 1; round < (crossings + 1) * POLLS_IN_A_STEP; round++) {
		if (round % POLLS_IN_A_STEP == 0)
			step();
		hold(true);
		has_landed(&flight);
	}
	return flight;
}

static void *release_soon(void *unused)
{
	ry_nap(0.02);
	hold(false);
	return unused;
}

/* The provider's own handshakes, reads and receipts then fail, and it reports those as events. */
START_TEST(an_abort_at_any_crossing_of_a_first_message_is_at_most_an_error)
{
	int quitter = ry_choose(&_i, 2), crossings = _i;
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer(&pair.link, ry_nth(0, 0));
	struct flight flight = stop_after(&pair.link, crossings);
	struct ry_end *end = flight.ends[quitter];
	void *others = flight.requests[!quitter];

	/* A close may wait for what is in flight. */
	pthread_t releaser;
	RY_EXPECT(!pthread_create(&releaser, NULL, release_soon, NULL), "cannot start a thread");
	RY_OK(ry_plugin.table.dereg_mr(end->comm, end->region));
	end->region = NULL;
	pthread_join(releaser, NULL);
	ry_nccl_result result = others ? ry_outcome(others, &(int){ 0 }) : 0;
	RY_EXPECT_RESULT(result, result ? RY_NCCL_REMOTE_ERROR : RY_NCCL_SUCCESS);

	struct ry_connection next = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	ry_transfer_each_kind(&next);
	ry_connection_close(&next);
	ry_pair_close(&pair);
	expect_device_unused();
}
END_TEST

static void set_outage(const char *line)
{
	FILE *file = fopen(getenv("EFA_OUTAGES"), "we");
	RY_EXPECT(file && fputs(line, file) >= 0 && !fclose(file), "cannot write the outages");
}

/* If one of the provider's own operations is lost, a write neither fails nor ends. */
START_TEST(an_outage_at_any_crossing_of_a_first_message_only_delays_it)
{
	ry_set("EFA_GIVE_UP_MS", "10");
	ry_set("RAILYARD_PEER_TIMEOUT", "10");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer(&pair.link, ry_nth(0, 0));
	struct flight flight = stop_after(&pair.link, _i);
	set_outage("0 both\n");
	hold(false);
	RY_AWAIT(has_landed(&flight) || counted(EFA_failures, EFA_ALL_NICS).total);
	ry_nap(0.02);
	set_outage("");
	RY_AWAIT(has_landed(&flight));
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	expect_device_unused();
}
END_TEST

static const struct {
	const char *variable, *values[2], *warning;
} shortages[] = {
	{ "EFA_QUEUE_PAIRS", { "10", "10" }, "on rdmap.* the NIC's queues" },
	{ "EFA_PIN_LIMIT", { "100000000", "15000000" }, "ulimit -l" },
};

START_TEST(a_shortage_refuses_a_new_communicator_and_spares_the_others)
{
	void *contexts[MOST_COMMUNICATORS], *listeners[MOST_COMMUNICATORS];
	char handle[RY_NCCL_HANDLE_BYTES];
	int count = 0;
	RY_SKIP_UNLESS(!_i || fi_version() >= FI_VERSION(2, 6),
		       "this release pins as it first polls");
	/* Only the efa fabric pins its queues. */
	const char *generation = getenv("EFA_GENERATION");
	bool direct = generation && *generation == '3';
	ry_set(shortages[_i].variable, shortages[_i].values[direct]);
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_nccl_result result = RY_NCCL_SUCCESS;
	for (; !result && count < MOST_COMMUNICATORS; count++) {
		contexts[count] = ry_communicator_open();
		result = ry_net_listen(&ry_plugin, contexts[count], 0, handle, &listeners[count]);
	}
	RY_EXPECT_RESULT(result, RY_NCCL_SYSTEM_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, shortages[_i].warning);
	ry_transfer_each_kind(&pair.link);
	for (int i = 0; i < count; i++) {
		if (i < count - 1)
			RY_OK(ry_plugin.table.close_listen(listeners[i]));
		ry_communicator_close(contexts[i]);
	}
	ry_pair_close(&pair);
	expect_device_unused();
}
END_TEST

int main(void)
{
	counted = dlsym(RTLD_DEFAULT, "efa_counted");
	hold = dlsym(RTLD_DEFAULT, "efa_hold");
	step = dlsym(RTLD_DEFAULT, "efa_step");
	RY_EXPECT(counted, "run this under tests/rigs/efa/with-efa");
	const struct ry_case cases[] = {
		{ an_abort_at_any_crossing_of_a_first_message_is_at_most_an_error,
		  2 * MOST_CROSSINGS },
		{ an_outage_at_any_crossing_of_a_first_message_only_delays_it, MOST_CROSSINGS },
		{ a_shortage_refuses_a_new_communicator_and_spares_the_others,
		  RY_COUNT(shortages) },
	};
	return ry_run_cases("faults on efa", cases, RY_COUNT(cases));
}
