/* The registration cache, and NCCL's service thread at work beside its progress thread. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define REPEATS 16

static void release(const struct ry_end *end)
{
	RY_OK(ry_plugin.table.dereg_mr(end->comm, end->region));
}

static struct ry_end registered_again(struct ry_end end)
{
	end.region = ry_region_open(end.comm, end.memory, end.bytes);
	return end;
}

static struct ry_connection link_registered_again(const struct ry_connection *link)
{
	return (struct ry_connection){ registered_again(link->sender),
				       registered_again(link->receiver) };
}

static void release_link(const struct ry_connection *link)
{
	release(&link->sender);
	release(&link->receiver);
}

/* A shared comm's pool is registered once for each connection, and they go one by one. */
START_TEST(a_range_registered_many_times_lasts_until_its_last_release)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_parcel message = ry_nth(0, RY_LARGE);
	for (int i = 0; i < REPEATS; i++) {
		struct ry_connection older = pair.link;
		pair.link = link_registered_again(&older);
		void *receive = ry_post(&pair.link.receiver, message);
		void *send = ry_post(&pair.link.sender, message);
		release_link(&older);
		ry_finish_both(&pair.link, message, send, receive);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(comms_share_a_range_and_release_it_separately)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_connection own = ry_connection_open(pair.sending, pair.receiving, RY_KIB),
			     borrowed = pair.link;
	borrowed.sender.comm = own.sender.comm;
	borrowed.receiver.comm = own.receiver.comm;
	borrowed = link_registered_again(&borrowed);
	ry_transfer_each_kind(&borrowed);

	struct ry_parcel message = ry_nth(0, RY_LARGE);
	void *receive = ry_post(&pair.link.receiver, message);
	void *send = ry_post(&pair.link.sender, message);
	release_link(&borrowed);
	ry_connection_close(&own);
	ry_finish_both(&pair.link, message, send, receive);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(a_part_of_a_range_outlives_the_whole)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, 3 * LINK_BYTES);
	struct ry_connection part = pair.link;
	part.sender.memory += LINK_BYTES;
	part.receiver.memory += LINK_BYTES + 3;
	part.sender.bytes = part.receiver.bytes = LINK_BYTES;
	part = link_registered_again(&part);
	ry_transfer_each_kind(&part);
	release_link(&pair.link);
	ry_transfer_each_kind(&part);

	pair.link = link_registered_again(&pair.link);
	release_link(&part);
	ry_transfer(&pair.link, ry_nth(0, 2 * RY_LARGE));
	ry_pair_close(&pair);
}
END_TEST

START_TEST(new_pages_at_an_old_address_can_be_registered)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_end *receiver = &pair.link.receiver;
	for (int i = 0; i < 3; i++) {
		ry_transfer_each_kind(&pair.link);
		release(receiver);
		ck_assert_ptr_eq(mmap(receiver->memory, LINK_BYTES, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 receiver->memory);
		memset(receiver->memory, RY_BLANK, LINK_BYTES);
		*receiver = registered_again(*receiver);
	}
	ry_pair_close(&pair);
}
END_TEST

struct service {
	struct ry_pair pair;
	atomic_int rounds;
	atomic_bool stop;
};

static void *serve(void *argument)
{
	struct service *service = argument;
	const struct ry_pair *pair = &service->pair;
	while (!atomic_load_explicit(&service->stop, memory_order_relaxed)) {
		struct ry_connection again = link_registered_again(&pair->link);
		struct ry_connection user = { ry_end_of(pair->link.sender.comm, true, RY_KIB),
					      ry_end_of(pair->link.receiver.comm, false, RY_KIB) };
		struct ry_connection fresh =
			ry_connection_open(pair->sending, pair->receiving, LINK_BYTES);
		release_link(&again);
		ry_transfer_each_kind(&fresh);
		release_link(&user);
		ry_blank_unmap(user.sender.memory, RY_KIB);
		ry_blank_unmap(user.receiver.memory, RY_KIB);
		ry_connection_close(&fresh);
		atomic_fetch_add_explicit(&service->rounds, 1, memory_order_relaxed);
	}
	return NULL;
}

START_TEST(another_thread_may_register_and_connect_during_traffic)
{
	int abi = ry_choose(&_i, 2) ? 10 : RY_NET_ABI_NEWEST;
	ry_set("RAILYARD_WORKERS", ry_choose(&_i, 2) ? "2" : "0");
	struct service service = { .pair = ry_pair_open(abi, LINK_BYTES) };
	pthread_t thread;
	ck_assert(!pthread_create(&thread, NULL, serve, &service));
	RY_AWAIT((ry_transfer_each_kind(&service.pair.link),
		  atomic_load_explicit(&service.rounds, memory_order_relaxed) >= REPEATS));
	service.stop = true;
	ck_assert(!pthread_join(thread, NULL));
	ry_pair_close(&service.pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_range_registered_many_times_lasts_until_its_last_release, 1 },
		{ comms_share_a_range_and_release_it_separately, 1 },
		{ a_part_of_a_range_outlives_the_whole, 1 },
		{ new_pages_at_an_old_address_can_be_registered, 1 },
		{ another_thread_may_register_and_connect_during_traffic, 4 },
	};
	return ry_run_cases("registration", cases, RY_COUNT(cases));
}
