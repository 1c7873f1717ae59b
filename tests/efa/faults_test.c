/* Aborts, outages and shortages that only the real efa provider shows. Run it under with-efa. */
#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "efa/outage.h"
#include "rigs/efa/counters.h"
#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define MOST_CROSSINGS 9
#define MOST_LATER_CROSSINGS 5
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

/* An old release keeps each lane that has not got idle in time, and Railyard says so. */
static void expect_device_unused_after_abort(void)
{
	int kept = ry_logged(RY_LOGGED_WARN, "stays open until the process ends");
	if (!kept)
		expect_device_unused();
	ck_assert(!kept || fi_version() < FI_VERSION(2, 3));
	RY_AWAIT(counted(EFA_queue_pairs, EFA_ALL_NICS).now == (uint64_t)kept);
}

/* Without RDMA writes the receiver reads a large message, and one of this size takes six packets.
 */
#define MEDIUM ((size_t)48 << 10)
#define MOST_MESSAGES 8

/* Messages of one size. The sender comes first, and a request that is done is NULL. */
struct flight {
	size_t size;
	struct ry_end *ends[2];
	void *requests[2][MOST_MESSAGES];
};

static bool has_landed(struct flight *flight)
{
	bool landed = true;
	for (int i = 0; i < 2; i++) {
		for (int n = 0; n < MOST_MESSAGES; n++)
			if (flight->requests[i][n])
				landed &= ry_try_finish(flight->ends[i], ry_nth(n, flight->size),
							&flight->requests[i][n]);
	}
	return landed;
}

/* Leaves the network held. */
static struct flight stop_after(struct ry_connection *link, int count, size_t size, int crossings)
{
	struct flight flight = { size, .ends = { &link->sender, &link->receiver } };
	hold(true);
	for (int i = 0; i < 2; i++)
		for (int n = 0; n < count; n++)
			flight.requests[i][n] = ry_post(flight.ends[i], ry_nth(n, size));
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
	struct flight flight = stop_after(&pair.link, 1, RY_LARGE, crossings);
	struct ry_end *end = flight.ends[quitter];
	void *others = flight.requests[!quitter][0];

	/* A close waits a little for what is in flight. */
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
	expect_device_unused_after_abort();
}
END_TEST

/* The network stands still for the whole abort, as under a NIC that never gives up. */
START_TEST(an_abort_waits_for_no_nic_and_its_buffer_is_not_touched_again)
{
	int quitter = ry_choose(&_i, 2);
	size_t size = ry_choose(&_i, 2) ? MEDIUM : RY_LARGE;
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	struct flight flight = stop_after(&pair.link, 1, size, _i);
	struct ry_end *end = flight.ends[quitter];
	RY_OK(ry_plugin.table.dereg_mr(end->comm, end->region));
	end->region = NULL;
	memset(ry_visible(end->memory), end->sends ? RY_SCRIBBLE : RY_BLANK, end->bytes);

	hold(false);
	if (flight.requests[!quitter][0])
		ry_outcome(flight.requests[!quitter][0], &(int){ 0 });
	struct ry_connection next = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	ry_transfer_each_kind(&next);
	if (end->sends)
		RY_EXPECT(!memchr(ry_visible(pair.link.receiver.memory), RY_SCRIBBLE, LINK_BYTES),
			  "a send buffer was read after its abort");
	else
		ry_blank_expect(end->memory, end->bytes, "the buffer of an aborted receive");
	ry_connection_close(&next);
	ry_pair_close(&pair);
	expect_device_unused_after_abort();
}
END_TEST

static void outlast_outage(int count, size_t size, size_t size_before, int crossings)
{
	ry_set("EFA_GIVE_UP_MS", "10");
	ry_set("RAILYARD_PEER_TIMEOUT", "10");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer(&pair.link, ry_nth(0, size_before));
	struct flight flight = stop_after(&pair.link, count, size, crossings);
	set_outages("0 both\n");
	hold(false);
	RY_AWAIT(has_landed(&flight) || counted(EFA_failures, EFA_ALL_NICS).total);
	ry_nap(0.02);
	set_outages("");
	RY_AWAIT(has_landed(&flight));
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	expect_device_unused();
}

/* If one of the provider's own operations is lost, a write neither fails nor ends. */
START_TEST(an_outage_at_any_crossing_of_a_first_message_only_delays_it)
{
	outlast_outage(1, RY_LARGE, 0, _i);
}
END_TEST

/* The provider reports each lost packet, and may still report success afterwards. */
START_TEST(an_outage_under_writes_of_several_packets_only_delays_them)
{
	outlast_outage(MOST_MESSAGES, MEDIUM, MEDIUM, _i);
}
END_TEST

/* The abort resets the lanes, which register all that is held again. A dma-buf would keep its
 * pages, so nothing would refuse it but the device's own check. */
START_TEST(memory_that_was_freed_while_registered_keeps_no_lane_closed)
{
	if (getenv("EFA_GPU"))
		ry_set("EFA_GPU", "peermem");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_connection doomed = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	ry_transfer_each_kind(&doomed);
	struct ry_end freed = ry_end_of(pair.link.receiver.comm, false, LINK_BYTES);
	if (ry_is_on_gpu(freed.memory))
		ry_blank_unmap(freed.memory, freed.bytes);
	/* A hole might be filled again. */
	ck_assert(mmap(freed.memory, freed.bytes, PROT_NONE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
	ry_expect_pending(ry_post(&doomed.receiver, ry_nth(0, RY_LARGE)));
	RY_OK(ry_plugin.table.dereg_mr(doomed.receiver.comm, doomed.receiver.region));
	doomed.receiver.region = NULL;

	ry_transfer_each_kind(&pair.link);
	RY_EXPECT_RESULT(ry_post_result(&freed, ry_nth(0, RY_LARGE), &(void *){ NULL }),
			 RY_NCCL_INVALID_ARGUMENT);
	RY_OK(ry_plugin.table.dereg_mr(freed.comm, freed.region));
	ry_connection_close(&doomed);
	ry_pair_close(&pair);
	expect_device_unused_after_abort();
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
		{ an_abort_waits_for_no_nic_and_its_buffer_is_not_touched_again,
		  4 * MOST_LATER_CROSSINGS },
		{ an_outage_at_any_crossing_of_a_first_message_only_delays_it, MOST_CROSSINGS },
		{ an_outage_under_writes_of_several_packets_only_delays_them,
		  MOST_LATER_CROSSINGS },
		{ memory_that_was_freed_while_registered_keeps_no_lane_closed, 1 },
		{ a_shortage_refuses_a_new_communicator_and_spares_the_others,
		  RY_COUNT(shortages) },
	};
	return ry_run_cases("faults on efa", cases, RY_COUNT(cases));
}
