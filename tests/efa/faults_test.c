/* Aborts and shortages that only the real efa provider shows. Run it under with-efa. */
#include <dlfcn.h>
#include <pthread.h>

#include "rigs/efa/counters.h"
#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define MOST_CROSSINGS 7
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

static void poll_until_still(void *requests[2])
{
	for (int round = 0; round < 20; round++) {
		hold(true);
		for (int i = 0; i < 2; i++)
			if (requests[i] && ry_is_done(requests[i], &(int){ 0 }))
				requests[i] = NULL;
	}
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
	struct ry_end *ends[] = { &pair.link.sender, &pair.link.receiver };
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	ry_transfer(&pair.link, ry_nth(0, 0));
	hold(true);
	void *requests[] = { ry_post(ends[0], message), ry_post(ends[1], message) };
	for (poll_until_still(requests); crossings--; poll_until_still(requests))
		step();

	/* A close may wait for what is in flight. */
	pthread_t releaser;
	RY_EXPECT(!pthread_create(&releaser, NULL, release_soon, NULL), "cannot start a thread");
	RY_OK(ry_plugin.table.dereg_mr(ends[quitter]->comm, ends[quitter]->region));
	ends[quitter]->region = NULL;
	pthread_join(releaser, NULL);
	ry_nccl_result result =
		requests[!quitter] ? ry_outcome(requests[!quitter], &(int){ 0 }) : 0;
	RY_EXPECT_RESULT(result, result ? RY_NCCL_REMOTE_ERROR : RY_NCCL_SUCCESS);

	struct ry_connection next = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	ry_transfer_each_kind(&next);
	ry_connection_close(&next);
	ry_pair_close(&pair);
	expect_device_unused();
}
END_TEST

static const struct {
	const char *variable, *value, *warning;
} shortages[] = {
	{ "EFA_QUEUE_PAIRS", "10", "cannot open an endpoint on rdmap" },
	{ "EFA_PIN_LIMIT", "100000000", "ulimit -l" },
};

START_TEST(a_shortage_refuses_a_new_communicator_and_spares_the_others)
{
	void *contexts[MOST_COMMUNICATORS], *listeners[MOST_COMMUNICATORS];
	char handle[RY_NCCL_HANDLE_BYTES];
	int count = 0;
	ry_set(shortages[_i].variable, shortages[_i].value);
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
		{ a_shortage_refuses_a_new_communicator_and_spares_the_others,
		  RY_COUNT(shortages) },
	};
	return ry_run_cases("faults on efa", cases, RY_COUNT(cases));
}
