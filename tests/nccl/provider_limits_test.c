/* The built plugin against providers' limits and options, seen from the provider's side. */
#include <rdma/fabric.h>
#include <stdio.h>
#include <sys/resource.h>

#include "rigs/plugin/cases.h"
#include "rigs/strict/provider/counters.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define COMMUNICATORS 64

/* The provider aborts at a seventeenth endpoint. */
START_TEST(sixty_four_communicators_fit_sixteen_endpoints)
{
	const struct ry_parcel small = ry_nth(0, RY_SMALL), large = ry_nth(0, 100 * RY_KIB);
	struct ry_pair pairs[COMMUNICATORS];
	ry_set("STRICT_PROVIDER", "opx");
	ry_set("RAILYARD_LANES", _i ? "4" : "1");
	for (int i = 0; i < COMMUNICATORS; i++)
		pairs[i] = ry_pair_open(RY_NET_ABI_NEWEST, ry_room_for(1, large.size));
	for (int i = 0; i < COMMUNICATORS; i++)
		ry_transfer(&pairs[i].link, small);
	for (int i = 0; i < COMMUNICATORS; i++) {
		ry_transfer(&pairs[i].link, large);
		ry_connection_close(&pairs[i].link);
		ry_communicator_close(pairs[i].sending);
		ry_communicator_close(pairs[i].receiving);
	}
	ck_assert_uint_eq(strict_counted(STRICT_closed_endpoints),
			  strict_counted(STRICT_endpoints));
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

static const struct {
	const char *provider;
	int nccl_class;
	uint32_t label;
} classes[] = {
	{ "cxi", -1, FI_TC_UNSPEC },	   { "efa-direct", 1, FI_TC_LOW_LATENCY },
	{ "efa-direct", 3, FI_TC_UNSPEC }, /* The device has no such class. */
	{ "cxi", 0, FI_TC_BEST_EFFORT },   { "cxi", 3, FI_TC_BULK_DATA },
	{ "cxi", 255, FI_TC_UNSPEC },	   { "opx", 1, FI_TC_UNSPEC },
};

static uint64_t transmits(void)
{
	return strict_counted(STRICT_sends) + strict_counted(STRICT_writes) +
	       strict_counted(STRICT_reads);
}

START_TEST(a_communicators_traffic_class_reaches_the_provider)
{
	ry_set("STRICT_PROVIDER", classes[_i].provider);
	ry_load(RY_NET_ABI_NEWEST);
	struct ry_nccl_config config = { classes[_i].nccl_class };
	void *context = NULL;
	RY_OK(ry_plugin.table.init(&context, 1, &config, ry_keep_log, NULL));
	uint64_t in_others = transmits() - strict_transmits_in(classes[_i].label);
	struct ry_connection link = ry_connection_open(context, context, LINK_BYTES);
	ry_transfer_each_kind(&link);
	ry_connection_close(&link);
	ry_communicator_close(context);
	ck_assert_uint_gt(strict_transmits_in(classes[_i].label), 0);
	ck_assert_uint_eq(transmits() - strict_transmits_in(classes[_i].label), in_others);
}
END_TEST

START_TEST(before_v11_a_connections_traffic_class_reaches_the_provider)
{
	ry_set("STRICT_PROVIDER", "cxi");
	ry_load(10);
	ry_communicator_open();
	struct ry_nccl_config config = { 3 };
	struct ry_nccl_device_handle *device = NULL;
	char handle[RY_NCCL_HANDLE_BYTES] = { 0 };
	void *listener = ry_listener_open(NULL, 0, handle), *send = NULL, *receive = NULL;
	RY_AWAIT((RY_OK(ry_plugin.table.connect_v10(0, &config, handle, &send, &device)), send));
	RY_AWAIT((receive = ry_try_accept(listener)));
	RY_OK(ry_plugin.table.close_listen(listener));
	struct ry_connection link = { ry_end_of(send, true, LINK_BYTES),
				      ry_end_of(receive, false, LINK_BYTES) };
	uint64_t before = strict_transmits_in(FI_TC_BULK_DATA);
	ry_transfer_each_kind(&link);
	ck_assert_uint_ge(strict_transmits_in(FI_TC_BULK_DATA) - before,
			  strict_counted(STRICT_writes));
	ry_connection_close(&link);
}
END_TEST

#define VAST (40 * RY_MIB)

/* The first lane has room for it and the second has not, so there is something to undo. */
START_TEST(a_refused_registration_is_explained_and_leaves_nothing_behind)
{
	bool sender = ry_choose(&_i, 2);
	ry_set("STRICT_PROVIDER", "efa-direct");
	ry_set("STRICT_PIN_LIMIT", "83886080");
	ry_set("RAILYARD_LANES", "2");
	ck_assert(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * RY_KIB, 64 * RY_KIB }));
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	unsigned char *vast = ry_blank_map(VAST);
	uint64_t registered = strict_counted(STRICT_registered_bytes);
	uint64_t registrations = strict_counted(STRICT_host_registrations);
	char pattern[200];
	(void)snprintf(
		pattern, sizeof(pattern),
		"register %zu bytes of host .* has %zu bytes registered.*ulimit -l\\) is 64 ?K",
		VAST, (size_t)registered + VAST);

	void *region = NULL, *comm = sender ? pair.link.sender.comm : pair.link.receiver.comm;
	RY_EXPECT_RESULT(ry_try_region(comm, vast, VAST, &region), RY_NCCL_SYSTEM_ERROR);
	ry_expect_logged(RY_LOGGED_WARN, pattern);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 1);
	ck_assert_uint_eq(strict_counted(STRICT_host_registrations), registrations + 1);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), registered);
	ry_blank_unmap(vast, VAST);
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
	ck_assert_uint_eq(strict_counted(STRICT_registered_bytes), 0);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ sixty_four_communicators_fit_sixteen_endpoints, 2 },
		{ a_communicators_traffic_class_reaches_the_provider, RY_COUNT(classes) },
		{ before_v11_a_connections_traffic_class_reaches_the_provider, 1 },
		{ a_refused_registration_is_explained_and_leaves_nothing_behind, 2 },
	};
	return ry_run_strict_cases("plugin under the strict provider", cases, RY_COUNT(cases));
}
