/* listen, connect and accept, in every order that NCCL may use. */
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/wire.h"
#include "rigs/plugin/cases.h"
#include "rigs/support/namespace.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define PEERS_IN_A_ROUND 128

static void connect_then_keep_silent(int line, int sends)
{
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = ry_end_open(context, line, sends, LINK_BYTES);
	ry_meet(line);
	ry_pass_each_kind(&end);
	ry_end_close(&end);
	ry_communicator_close(context);
}

START_TEST(a_side_that_has_its_comm_need_not_call_again_for_the_peer)
{
	struct ry_process peer = ry_process_start(connect_then_keep_silent, _i);
	connect_then_keep_silent(peer.line, !_i);
	ry_process_join(peer);
}
END_TEST

START_TEST(connect_and_a_small_send_finish_before_accept_is_called)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	char handle[RY_NCCL_HANDLE_BYTES];
	void *listener = ry_listener_open(pair.receiving, 0, handle), *comm = NULL;
	RY_AWAIT((comm = ry_try_connect(pair.sending, 0, handle)));
	struct ry_connection link = { .sender = ry_end_of(comm, true, RY_KIB) };
	struct ry_parcel message = ry_nth(0, RY_SMALL);
	ry_finish(&link.sender, message, ry_post(&link.sender, message));

	RY_AWAIT((comm = ry_try_accept(listener)));
	link.receiver = ry_end_of(comm, false, RY_KIB);
	ry_finish(&link.receiver, message, ry_post(&link.receiver, message));
	RY_OK(ry_plugin.table.close_listen(listener));
	ry_connection_close(&link);
	ry_pair_close(&pair);
}
END_TEST

START_TEST(listen_fills_the_whole_handle_at_any_alignment)
{
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	unsigned char *page = ry_blank_map(RY_KIB), *handle = page + 1;
	/* A random byte may equal the junk by chance, but not eight times running. */
	bool ever_written[RY_NCCL_HANDLE_BYTES] = { false };
	for (int round = 0; round < 8; round++) {
		unsigned char junk = round % 2 ? RY_BLANK : RY_SCRIBBLE;
		memset(handle, junk, RY_NCCL_HANDLE_BYTES);
		void *listener = ry_listener_open(context, 0, handle);
		ck_assert_mem_eq(handle, "RYRD", 4);
		ck_assert_int_eq(handle[4], RY_WIRE_VERSION);
		for (int i = 0; i < RY_NCCL_HANDLE_BYTES; i++)
			ever_written[i] |= handle[i] != junk;
		struct ry_connection link =
			ry_connection_join(context, 0, handle, listener, RY_KIB);
		ry_connection_close(&link);
	}
	for (int i = 0; i < RY_NCCL_HANDLE_BYTES; i++)
		RY_EXPECT(ever_written[i], "listen leaves byte %d of the handle as it was", i);
	ry_blank_expect(page, 1, "the byte before the handle");
	ry_blank_expect(handle + RY_NCCL_HANDLE_BYTES, RY_GUARD, "the memory after the handle");
	ry_communicator_close(context);
}
END_TEST

/* With shared comms NCCL listens for many peers, polls them all, and only some ever connect. */
START_TEST(each_handle_reaches_its_own_listener_and_comms_outlive_listeners)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, RY_KIB);
	static char handles[PEERS_IN_A_ROUND][RY_NCCL_HANDLE_BYTES];
	static struct ry_connection links[PEERS_IN_A_ROUND];
	void *listeners[PEERS_IN_A_ROUND];
	for (int i = 0; i < PEERS_IN_A_ROUND; i++)
		listeners[i] = ry_listener_open(pair.receiving, 0, handles[i]);
	for (int i = PEERS_IN_A_ROUND - 2; i >= 0; i -= 2)
		links[i] = ry_connection_join(pair.sending, 0, handles[i], listeners[i], RY_KIB);
	for (int i = 1; i < PEERS_IN_A_ROUND; i += 2) {
		ck_assert_ptr_null(ry_try_accept(listeners[i]));
		RY_OK(ry_plugin.table.close_listen(listeners[i]));
	}
	for (int i = 0; i < PEERS_IN_A_ROUND; i += 2) {
		struct ry_parcel message = ry_nth(0, (size_t)i);
		ry_finish(&links[i].sender, message, ry_post(&links[i].sender, message));
	}
	for (int i = PEERS_IN_A_ROUND - 2; i >= 0; i -= 2) {
		struct ry_parcel message = ry_nth(0, (size_t)i);
		ry_finish(&links[i].receiver, message, ry_post(&links[i].receiver, message));
		ry_connection_close(&links[i]);
	}
	ry_pair_close(&pair);
}
END_TEST

START_TEST(connect_to_a_closed_listener_fails)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	char closed[RY_NCCL_HANDLE_BYTES], successor[RY_NCCL_HANDLE_BYTES];
	RY_OK(ry_plugin.table.close_listen(ry_listener_open(pair.receiving, 0, closed)));
	void *listener = ry_listener_open(pair.receiving, 0, successor);
	RY_EXPECT_RESULT(ry_connect_failure(pair.sending, closed), RY_NCCL_REMOTE_ERROR);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 1);

	ck_assert_ptr_null(ry_try_accept(listener));
	RY_OK(ry_plugin.table.close_listen(listener));
	ry_transfer_each_kind(&pair.link);
	ry_pair_close(&pair);
}
END_TEST

/* An abort leaves listeners open and connects half done. */
START_TEST(finalize_reclaims_abandoned_listeners_and_connects)
{
	struct ry_holdings before = ry_holdings_now();
	ry_load(RY_NET_ABI_NEWEST);
	void *contexts[] = { ry_communicator_open(), ry_communicator_open() };
	char handles[4][RY_NCCL_HANDLE_BYTES];
	for (int i = 0; i < RY_COUNT(handles); i++)
		ry_listener_open(contexts[0], 0, handles[i]);
	for (int i = 1; i < RY_COUNT(handles); i++) {
		void *comm = ry_try_connect(contexts[1], 0, handles[i]);
		if (comm)
			RY_OK(ry_plugin.table.close_send(comm));
	}
	ry_nap(0.02); /* Lets the handshakes get as far as they can unattended. */
	memset(handles, RY_SCRIBBLE, sizeof(handles));
	ry_communicator_close(contexts[_i]);
	ry_communicator_close(contexts[!_i]);
	ry_expect_holdings(before);
}
END_TEST

/* Both sides share one address here, and the provider does not count who uses it. */
START_TEST(closing_one_connection_leaves_others_to_the_same_peer_working)
{
	struct ry_pair pair = ry_pair_open(_i ? 10 : RY_NET_ABI_NEWEST, LINK_BYTES);
	for (int round = 0; round < 4; round++) {
		struct ry_connection brief =
			round % 2 ? ry_connection_open(pair.sending, pair.receiving, LINK_BYTES)
				  : ry_connection_open(pair.receiving, pair.sending, LINK_BYTES);
		ry_transfer_each_kind(&brief);
		ry_connection_close(&brief);
		ry_transfer_each_kind(&pair.link);
	}
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

START_TEST(a_peer_can_be_connected_again_after_its_last_comm_closed)
{
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	for (int round = 0; round < 12; round++) {
		ry_transfer_each_kind(&pair.link);
		ry_connection_close(&pair.link);
		if (round % 3 == 1)
			ry_nap(0.03); /* The goodbyes are through, instead of still in flight. */
		pair.link = round % 4 < 2
				    ? ry_connection_open(pair.sending, pair.receiving, LINK_BYTES)
				    : ry_connection_open(pair.receiving, pair.sending, LINK_BYTES);
	}
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

static bool add_two_interfaces(void)
{
	char *arguments[] = { "sh", "-ec",
			      "PATH=$PATH:/usr/sbin:/sbin\n"
			      "ip link add rail0 type veth peer name rail1\n"
			      "for n in 0 1; do\n"
			      "	ip address add 10.9.$n.1/24 dev rail$n\n"
			      "	ip link set rail$n up\n"
			      "done\n"
			      "until ip link show rail0 | grep -q 'state UP'; do sleep 0.05; done",
			      NULL };
	pid_t shell;
	int status = 1;
	return !posix_spawnp(&shell, "sh", NULL, NULL, arguments, environ) &&
	       waitpid(shell, &status, 0) == shell && status == 0;
}

START_TEST(devices_are_distinct_and_the_two_ends_may_use_different_ones)
{
	RY_SKIP_UNLESS(ry_enter_network_namespace() && add_two_interfaces(),
		       "it needs a network namespace, the ip command and veth");
	ry_set("NCCL_SOCKET_IFNAME", "rail");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	int count = 0;
	RY_OK(ry_plugin.table.devices(&count));
	ck_assert_int_eq(count, 2);
	struct ry_nccl_properties_v12 devices[2];
	for (int i = 0; i < 2; i++) {
		RY_OK(ry_net_properties(&ry_plugin, i, &devices[i]));
		ck_assert_int_eq(devices[i].members.devices[0], i);
	}
	ck_assert_str_ne(devices[0].name, devices[1].name);
	ck_assert(devices[0].guid != devices[1].guid || devices[0].port != devices[1].port);

	for (int ends = 0; ends < 4; ends++) {
		char handle[RY_NCCL_HANDLE_BYTES];
		void *listener = ry_listener_open(context, ends / 2, handle);
		struct ry_connection link =
			ry_connection_join(context, ends % 2, handle, listener, LINK_BYTES);
		ry_transfer_each_kind(&link);
		ry_connection_close(&link);
	}
	ry_communicator_close(context);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ a_side_that_has_its_comm_need_not_call_again_for_the_peer, 2 },
		{ connect_and_a_small_send_finish_before_accept_is_called, 1 },
		{ listen_fills_the_whole_handle_at_any_alignment, 1 },
		{ each_handle_reaches_its_own_listener_and_comms_outlive_listeners, 1 },
		{ connect_to_a_closed_listener_fails, 1 },
		{ finalize_reclaims_abandoned_listeners_and_connects, 2 },
		{ closing_one_connection_leaves_others_to_the_same_peer_working, 2 },
		{ a_peer_can_be_connected_again_after_its_last_comm_closed, 1 },
		{ devices_are_distinct_and_the_two_ends_may_use_different_ones, 1 },
	};
	return ry_run_cases("connect", cases, RY_COUNT(cases));
}
