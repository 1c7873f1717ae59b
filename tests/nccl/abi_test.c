/* Each exported version of NCCL's ABI. Variant n of a test is version 6 + n. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "rigs/plugin/cases.h"

#define VERSIONS (RY_NET_ABI_NEWEST - RY_NET_ABI_OLDEST + 1)
#define JUNK_INT ((int)0xa5a5a5a5)
#define JUNK_WORD UINT64_C(0xa5a5a5a5a5a5a5a5)

/* As NCCL's own headers give them, so that a slip in nccl/net.h cannot hide itself. */
static const size_t table_bytes[VERSIONS] = { 136, 152, 152, 160, 160, 176, 176 };
static const size_t properties_bytes[VERSIONS] = { 48, 56, 64, 104, 104, 112, 128 };

static size_t exported_bytes(int abi)
{
	char name[32];
	(void)snprintf(name, sizeof(name), "ncclNetPlugin_v%d", abi);
	Dl_info place;
	const ElfW(Sym) *symbol = NULL;
	RY_EXPECT(dladdr1(dlsym(ry_plugin.library, name), &place, (void **)&symbol, RTLD_DL_SYMENT),
		  "%s is not exported", name);
	return symbol->st_size;
}

START_TEST(table_is_named_and_has_every_required_member)
{
	ry_load(RY_NET_ABI_OLDEST + _i);
	const struct ry_nccl_net *table = &ry_plugin.table;
	ck_assert_uint_eq(ry_nccl_net_bytes(ry_plugin.abi), table_bytes[_i]);
	ck_assert_uint_ge(exported_bytes(ry_plugin.abi), table_bytes[_i]);
	ck_assert_str_eq(table->name, "Railyard");
	ck_assert(table->init && table->devices && table->get_properties);
	ck_assert(table->listen && table->connect && table->accept);
	ck_assert(table->reg_mr && table->dereg_mr);
	ck_assert(table->isend && table->irecv && table->iflush && table->test);
	ck_assert(table->close_send && table->close_recv && table->close_listen);
	ck_assert(table->finalize || ry_plugin.abi < 11);
	/* NCCL would hand it requests that test has already retired. */
	ck_assert(!table->irecv_consumed);
}
END_TEST

static void expect_identity(const struct ry_nccl_properties_v12 *device)
{
	ck_assert(device->name && (uintptr_t)device->name != JUNK_WORD && *device->name);
	ck_assert((uintptr_t)device->pci_path != JUNK_WORD);
	ck_assert(!device->pci_path || strncmp(device->pci_path, "/sys/", 5) == 0);
	ck_assert(device->guid != JUNK_WORD);
	ck_assert_int_ge(device->port, 0);
	ck_assert_int_eq(device->members.count, 1);
	ck_assert_int_eq(device->members.devices[0], 0);
	for (int i = 1; i < RY_COUNT(device->members.devices); i++)
		ck_assert_int_ne(device->members.devices[i], JUNK_INT);
	/* Loopback is on no rail and in no plane, and 0 would be a real id. */
	ck_assert_int_eq(device->rail_id, RY_NCCL_ID_UNDEFINED);
	ck_assert_int_eq(device->plane_id, RY_NCCL_ID_UNDEFINED);
}

static void expect_abilities(const struct ry_nccl_properties_v12 *device)
{
	ck_assert(device->memory_kinds & RY_NCCL_PTR_HOST);
	ck_assert_uint_le((unsigned)device->memory_kinds, 7);
	ck_assert_uint_le((unsigned)device->registration_is_global, 1);
	ck_assert_uint_le((unsigned)device->force_flush, 1);
	ck_assert_int_gt(device->speed_mbps, 0);
	ck_assert(device->latency_us >= 0 && device->latency_us < 1e6F);
	ck_assert_int_gt(device->max_comms, 0);
	ck_assert_int_eq(device->max_receives, 8);
	ck_assert_int_eq(device->device_type, 0);
	ck_assert_int_eq(device->device_version, 0);
	ck_assert_uint_ge(device->max_p2p_bytes, (size_t)1 << 30);
	ck_assert_uint_le(device->max_p2p_bytes, (size_t)1 << 40);
	ck_assert_uint_ge(device->max_collective_bytes, 1);
	ck_assert_uint_le(device->max_collective_bytes, (size_t)1 << 40);
	ck_assert_int_eq(device->max_multi_request, 1);
}

START_TEST(every_property_is_written_and_nothing_beyond)
{
	ry_load(RY_NET_ABI_OLDEST + _i);
	void *context = ry_communicator_open();
	int count = RY_STALE_INT;
	RY_OK(ry_plugin.table.devices(&count));
	ck_assert_int_eq(count, 1);

	struct ry_nccl_properties_v12 device;
	RY_OK(ry_net_properties(&ry_plugin, 0, &device));
	expect_identity(&device);
	expect_abilities(&device);

	unsigned char *raw = ry_blank_map(RY_KIB);
	RY_OK(ry_plugin.table.get_properties_v6(0, (void *)raw));
	ry_blank_expect(raw + properties_bytes[_i], RY_KIB - properties_bytes[_i],
			"the memory after the properties");
	ry_communicator_close(context);
}
END_TEST

/* Sizes are ints in some arrays and size_t in others, which only a group can tell apart. */
static void transfer_a_group(const struct ry_connection *link)
{
	const size_t lengths[] = { RY_SMALL, 0, RY_LARGE, 1 };
	enum {
		COUNT = RY_COUNT(lengths)
	};
	struct ry_parcel messages[COUNT];
	void *data[COUNT], *regions[COUNT], *sends[COUNT], *receive = NULL;
	size_t capacities[COUNT];
	int tags[COUNT], sizes[COUNT];
	for (int i = COUNT - 1; i >= 0; i--) {
		messages[i] =
			(struct ry_parcel){ ry_nth(i, RY_LARGE).offset, lengths[i], 7 * i, 0 };
		data[i] = link->receiver.memory + messages[i].offset;
		regions[i] = link->receiver.region;
		capacities[i] = lengths[i] + 9;
		tags[i] = messages[i].tag;
		sends[i] = ry_post(&link->sender, messages[i]);
	}
	receive = ry_try_receive(link->receiver.comm, COUNT, data, capacities, tags, regions);
	RY_EXPECT(receive, "an idle comm declined a receive");
	RY_OK(ry_outcome(receive, sizes));
	for (int i = COUNT - 1; i >= 0; i--) {
		ry_retire(&link->receiver, messages[i], sizes[i]);
		ry_finish(&link->sender, messages[i], sends[i]);
	}
}

START_TEST(messages_and_groups_arrive)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_OLDEST + _i, ry_room_for(4, RY_LARGE));
	ry_transfer_each_kind(&pair.link);
	transfer_a_group(&pair.link);
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

/* NCCL's bootstrap passes NULL for everything optional. */
START_TEST(optional_arguments_may_be_null)
{
	ry_load(RY_NET_ABI_NEWEST);
	const struct ry_nccl_net *net = &ry_plugin.table;
	char handle[RY_NCCL_HANDLE_BYTES];
	void *context = ry_communicator_open(), *listener = ry_listener_open(context, 0, handle);
	void *send_comm = NULL, *receive_comm = NULL;
	RY_AWAIT((RY_OK(net->connect(context, 0, handle, &send_comm, NULL)), send_comm));
	RY_AWAIT((RY_OK(net->accept(listener, &receive_comm, NULL)), receive_comm));
	struct ry_connection link = { ry_end_of(send_comm, true, RY_KIB),
				      ry_end_of(receive_comm, false, RY_KIB) };

	struct ry_parcel message = ry_nth(0, RY_SMALL);
	void *data = link.receiver.memory + message.offset, *receive = NULL;
	RY_OK(net->irecv(receive_comm, 1, &data, &message.size, &message.tag, &link.receiver.region,
			 NULL, &receive));
	ck_assert_ptr_nonnull(receive);
	RY_OK(ry_outcome(ry_post(&link.sender, message), NULL));
	RY_OK(ry_outcome(receive, NULL));
	ry_retire(&link.receiver, message, RY_SMALL);

	ry_connection_close(&link);
	RY_OK(ry_plugin.table.close_listen(listener));
	ry_communicator_close(context);
}
END_TEST

/* NCCL cannot recover from a failed registration, and turns LL128 on for GPU memory. */
START_TEST(tcp_offers_only_host_memory_and_refuses_the_rest)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_OLDEST + _i, RY_KIB);
	struct ry_nccl_properties_v12 device;
	RY_OK(ry_net_properties(&ry_plugin, 0, &device));
	ck_assert_int_eq(device.memory_kinds, RY_NCCL_PTR_HOST);

	const struct ry_end *end = &pair.link.receiver;
	void *region = NULL;
	ck_assert_int_ne(ry_net_reg_mr(&ry_plugin, end->comm, end->memory, end->bytes,
				       RY_NCCL_PTR_CUDA, &region),
			 RY_NCCL_SUCCESS);
	ck_assert_ptr_null(region);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "memory"), 1);
	ry_transfer(&pair.link, ry_nth(0, RY_SMALL));
	ry_pair_close(&pair);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ table_is_named_and_has_every_required_member, VERSIONS },
		{ every_property_is_written_and_nothing_beyond, VERSIONS },
		{ messages_and_groups_arrive, VERSIONS },
		{ optional_arguments_may_be_null, 1 },
		{ tcp_offers_only_host_memory_and_refuses_the_rest, 1 },
	};
	return ry_run_cases("abi", cases, RY_COUNT(cases));
}
