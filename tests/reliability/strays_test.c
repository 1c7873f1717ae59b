/* What does not belong to the job arrives at its ports, all inside a network of the test's own. */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/handle.h"
#include "reliability/stranger.h"
#include "rigs/plugin/cases.h"

#define LINK_BYTES ry_room_for(1, RY_LARGE)
#define MOST_DESCRIPTORS 256

static int list_own_ports(struct sockaddr_in ports[RY_MOST_PORTS])
{
	int count = 0;
	for (int fd = 0; fd < MOST_DESCRIPTORS && count < RY_MOST_PORTS; fd++) {
		int listens = 0;
		socklen_t size = sizeof(listens), length = sizeof(*ports);
		if (!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) && listens &&
		    !getsockname(fd, (struct sockaddr *)&ports[count], &length) &&
		    ports[count].sin_family == AF_INET)
			count++;
	}
	return count;
}

static const struct {
	const char *text; /* NULL for noise */
	size_t length;
	bool stays;
} callers[] = {
	{ "", 0, false }, /* a health check */
	{ "", 0, true },   { "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n", 42, true },
	{ NULL, 3, true }, { NULL, 64 * RY_KIB, false },
};

static int call(const struct sockaddr_in *port, int kind)
{
	static unsigned char noise[64 * RY_KIB];
	ry_payload_write(noise, sizeof(noise), (uint64_t)kind);
	int line = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	ck_assert(!connect(line, (const struct sockaddr *)port, sizeof(*port)));
	const void *data = callers[kind].text ? (const void *)callers[kind].text : noise;
	(void)send(line, data, callers[kind].length, MSG_NOSIGNAL | MSG_DONTWAIT);
	if (callers[kind].stays)
		return line;
	(void)close(line);
	return -1;
}

START_TEST(stray_connections_to_every_port_change_nothing)
{
	RY_NEEDS_PRIVATE_NETWORK();
	ry_set("RAILYARD_WORKERS", _i ? "2" : "0");
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	ry_transfer_each_kind(&pair.link);
	struct sockaddr_in ports[RY_MOST_PORTS];
	int count = list_own_ports(ports), lines[RY_MOST_PORTS];
	ck_assert_int_ge(count, 4);
	int descriptors = ry_holdings_now().descriptors;

	for (int kind = 0; kind < RY_COUNT(callers); kind++) {
		struct ry_parcel message = ry_nth(0, RY_LARGE);
		void *receive = ry_post(&pair.link.receiver, message);
		for (int i = 0; i < count; i++)
			lines[i] = call(&ports[i], kind);
		ry_expect_pending(receive);
		ry_blank_expect(pair.link.receiver.memory, LINK_BYTES, "a posted buffer");
		ry_finish_both(&pair.link, message, ry_post(&pair.link.sender, message), receive);
		ry_transfer_each_kind(&pair.link);
		for (int i = 0; i < count; i++)
			if (lines[i] >= 0)
				(void)close(lines[i]);
	}
	RY_AWAIT((ry_transfer_each_kind(&pair.link), ry_holdings_now().descriptors <= descriptors));
	struct ry_connection later = ry_connection_open(pair.receiving, pair.sending, LINK_BYTES);
	ry_transfer_each_kind(&later);
	ry_connection_close(&later);
	ry_pair_close(&pair);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

static struct ry_handle handle_of(void *context)
{
	char bytes[RY_HANDLE_BYTES];
	struct ry_handle handle;
	RY_OK(ry_plugin.table.close_listen(ry_listener_open(context, 0, bytes)));
	ck_assert_int_eq(ry_handle_decode(bytes, &handle), RY_HANDLE_GOOD);
	return handle;
}

START_TEST(truncated_stale_and_foreign_messages_are_dropped_and_counted)
{
	RY_NEEDS_PRIVATE_NETWORK();
	struct ry_process stranger = ry_process_start(ry_stranger_run, 0);
	struct ry_pair pair = ry_pair_open(RY_NET_ABI_NEWEST, LINK_BYTES);
	struct ry_parcel message = ry_nth(0, RY_SMALL);
	void *receive = ry_post(&pair.link.receiver, message);
	struct ry_stranger_aim aim = { .target = handle_of(pair.receiving),
				       .its_peer = handle_of(pair.sending) };
	aim.port_count = list_own_ports(aim.ports);
	ry_tell(stranger.line, &aim, sizeof(aim));
	int sent = 0;
	/* Lanes are polled only while there is bulk work. */
	struct ry_connection other = ry_connection_open(pair.sending, pair.receiving, LINK_BYTES);
	struct ry_connection back = ry_connection_open(pair.receiving, pair.sending, LINK_BYTES);
	RY_AWAIT((ry_transfer_each_kind(&other), ry_transfer_each_kind(&back),
		  recv(stranger.line, &sent, sizeof(sent), MSG_DONTWAIT) >= 0));
	ck_assert_int_gt(sent, 0);
	ry_expect_pending(receive);
	ry_connection_close(&other);
	ry_connection_close(&back);
	ry_blank_expect(pair.link.receiver.memory, LINK_BYTES, "a posted buffer");
	ry_finish_both(&pair.link, message, ry_post(&pair.link.sender, message), receive);
	ry_transfer_each_kind(&pair.link);
	ry_meet(stranger.line);
	ry_process_join(stranger);
	ry_pair_close(&pair);

	char pattern[32];
	(void)snprintf(pattern, sizeof(pattern), "\\<%d dropped", sent);
	ry_expect_logged(RY_LOGGED_INFO, pattern);
	ck_assert_int_eq(ry_logged(RY_LOGGED_WARN, "."), 0);
}
END_TEST

static void tell_first_handle(int line, int variant)
{
	(void)variant;
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	char bytes[RY_HANDLE_BYTES];
	ry_listener_open(context, 0, bytes);
	ry_tell(line, bytes, sizeof(bytes));
	ry_communicator_close(context);
}

/* Chance gives fewer than 8 differing bits of 64 once in ten billion runs. */
START_TEST(two_processes_with_one_history_have_unrelated_tokens)
{
	struct ry_handle handles[2];
	for (int i = 0; i < RY_COUNT(handles); i++) {
		char bytes[RY_HANDLE_BYTES];
		struct ry_process process = ry_process_start(tell_first_handle, 0);
		ry_hear(process.line, bytes, sizeof(bytes));
		ry_process_join(process);
		ck_assert_int_eq(ry_handle_decode(bytes, &handles[i]), RY_HANDLE_GOOD);
	}
	ck_assert_int_ge(__builtin_popcountll(handles[0].engine ^ handles[1].engine), 8);
	ck_assert_int_ge(__builtin_popcountll(handles[0].listener ^ handles[1].listener), 8);
}
END_TEST

int main(void)
{
	const struct ry_case cases[] = {
		{ stray_connections_to_every_port_change_nothing, 2 },
		{ truncated_stale_and_foreign_messages_are_dropped_and_counted, 1 },
		{ two_processes_with_one_history_have_unrelated_tokens, 1 },
	};
	return ry_run_cases("strays", cases, RY_COUNT(cases));
}
