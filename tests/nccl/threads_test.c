/* Threads that share two engines, and abort, register and come and go under each other's traffic.
 * Best run under ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define ABORTS 12

static struct ry_pair pair;
static atomic_int aborters;

static void *transfer(void *unused)
{
	while (aborters)
		ry_transfer_each_kind(&pair.link);
	return unused;
}

static void *abort_in_mid_transfer(void *backwards)
{
	for (int i = 0; i < ABORTS; i++) {
		struct ry_connection link =
			ry_connection_open(backwards ? pair.receiving : pair.sending,
					   backwards ? pair.sending : pair.receiving, LINK_BYTES);
		ry_transfer_each_kind(&link);
		void *receive = ry_post(&link.receiver, ry_nth(0, RY_LARGE));
		ry_post(&link.sender, ry_nth(0, RY_LARGE));
		for (int polls = i % 4; polls && !ry_is_done(receive, NULL); polls--)
			;
		ry_end_close_comm(&link.receiver);
		memset(ry_visible(link.receiver.memory), RY_BLANK, link.receiver.bytes);
		ry_nap(0.003);
		ry_end_close(&link.sender);
		ry_blank_expect(link.receiver.memory, link.receiver.bytes, "an aborted buffer");
		ry_blank_unmap(link.receiver.memory, link.receiver.bytes);
	}
	aborters--;
	return NULL;
}

/* Two threads run this, so they also meet on one region. */
static void *register_and_release(void *unused)
{
	static char memory[4 * RY_KIB];
	struct ry_connection link = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	while (aborters) {
		void *region = ry_region_open(link.receiver.comm, memory, sizeof(memory));
		ry_nap(0.0005);
		RY_OK(ry_plugin.table.dereg_mr(link.receiver.comm, region));
	}
	ry_connection_close(&link);
	return unused;
}

static void *come_and_go(void *unused)
{
	while (aborters) {
		void *context = ry_communicator_open();
		struct ry_connection link = ry_connection_open(context, pair.receiving, LINK_BYTES);
		ry_transfer_each_kind(&link);
		ry_connection_close(&link);
		ry_communicator_close(context);
	}
	return unused;
}

START_TEST(no_byte_is_wrong_or_late)
{
	const struct {
		void *(*run)(void *);
		void *argument;
	} jobs[] = {
		{ abort_in_mid_transfer, NULL },
		{ abort_in_mid_transfer, &pair },
		{ register_and_release, NULL },
		{ register_and_release, NULL },
		{ transfer, NULL },
		{ come_and_go, NULL },
	};
	pthread_t threads[RY_COUNT(jobs)];
	ry_set("RAILYARD_WORKERS", _i ? "2" : "0");
	pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	aborters = 2;
	for (int i = 0; i < RY_COUNT(jobs); i++)
		ck_assert(!pthread_create(&threads[i], NULL, jobs[i].run, jobs[i].argument));
	for (int i = 0; i < RY_COUNT(jobs); i++)
		ck_assert(!pthread_join(threads[i], NULL));
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = { { no_byte_is_wrong_or_late, 2 } };
	return ry_run_cases("threads", cases, RY_COUNT(cases));
}
