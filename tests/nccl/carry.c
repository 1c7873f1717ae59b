/* Usage: carry SENDING RECEIVING COMMAND...
 * Fuses all devices in each of two processes, and sends checked messages from one to the other in
 * rounds, until one round gives a fair share to every interface named. SENDING and RECEIVING are
 * lists such as "rail0,rail1". COMMAND, such as `with-rails on b`, starts the receiver.
 * CARRY_BACKWARDS makes a process fuse in falling order, and CARRY_UNFUSED use its first device.
 * CARRY_WARNING is a pattern for the one warning that the sender must get; without it, the sender
 * must get none. */
#include "base/file.h"
#include "nccl/fusing.h"
#include "rigs/plugin/cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WINDOW 16
#define MESSAGE_BYTES (512 * RY_KIB)
#define MOST_INTERFACES 8
#define CONNECT_SECONDS 5 /* Waiting for a rail that reaches nothing would take 30. */

struct watch {
	const char *counter;
	char *names[MOST_INTERFACES];
	unsigned long long bytes[MOST_INTERFACES];
	int count;
};

static char **arguments;

/* Whether each interface has carried at least half an even share since the last call. */
static bool all_had_a_share(struct watch *watch)
{
	bool fair = true;
	for (int i = 0; i < watch->count; i++) {
		char line[32];
		RY_EXPECT(ry_read_line(line, sizeof(line), "/sys/class/net/%s/statistics/%s",
				       watch->names[i], watch->counter),
			  "there is no interface %s", watch->names[i]);
		unsigned long long bytes = strtoull(line, NULL, 10);
		fair &= bytes - watch->bytes[i] >=
			WINDOW * MESSAGE_BYTES / 2 / (size_t)watch->count;
		watch->bytes[i] = bytes;
	}
	return fair;
}

static int fuse_all(void)
{
	struct ry_nccl_members_v12 members = { .count = getenv("CARRY_UNFUSED")
								? 1
								: ry_device_count() };
	for (int i = 0; i < members.count && i < RY_COUNT(members.devices); i++)
		members.devices[i] = getenv("CARRY_BACKWARDS") ? members.count - 1 - i : i;
	return ry_fuse(members);
}

static struct ry_end open_end(void *context, int line, bool sends)
{
	char handle[RY_NCCL_HANDLE_BYTES];
	int device = fuse_all();
	void *comm = NULL;
	if (sends) {
		ry_hear(line, handle, sizeof(handle));
		double began = ry_seconds();
		RY_AWAIT((comm = ry_try_connect(context, device, handle)));
		printf("connected in %.3f s\n", ry_seconds() - began);
		RY_EXPECT(getenv("IN_ROCE_VM") || ry_seconds() - began < CONNECT_SECONDS,
			  "the connection was held up");
	} else {
		void *listener = ry_listener_open(context, device, handle);
		ry_tell(line, handle, sizeof(handle));
		RY_AWAIT((comm = ry_try_accept(listener)));
		RY_OK(ry_plugin.table.close_listen(listener));
	}
	return ry_end_of(comm, sends, ry_room_for(WINDOW, MESSAGE_BYTES));
}

static void pass_round(const struct ry_end *end, int round)
{
	struct ry_parcel messages[WINDOW];
	void *requests[WINDOW];
	for (int i = 0; i < WINDOW; i++) {
		messages[i] = ry_nth(i, MESSAGE_BYTES);
		messages[i].serial = round;
		requests[i] = ry_post(end, messages[i]);
	}
	for (int i = 0; i < WINDOW; i++)
		while (!ry_try_finish(end, messages[i], &requests[i]))
			ry_nap(100e-6);
}

static void carry(int line, bool sends, char *interfaces)
{
	struct watch watch = { .counter = sends ? "tx_bytes" : "rx_bytes" };
	while (interfaces && watch.count < MOST_INTERFACES)
		watch.names[watch.count++] = strsep(&interfaces, ",");
	ry_load(RY_NET_ABI_NEWEST);
	void *context = ry_communicator_open();
	struct ry_end end = open_end(context, line, sends);
	double began = ry_seconds();
	bool fair = false, fair_there = false;
	int round = 0;
	for (; !fair || !fair_there; round++) {
		ry_keep_waiting(began, "every rail to carry its share", __FILE__, __LINE__);
		all_had_a_share(&watch);
		ry_meet(line);
		pass_round(&end, round);
		ry_meet(line);
		fair = all_had_a_share(&watch);
		ry_tell(line, &fair, sizeof(fair));
		ry_hear(line, &fair_there, sizeof(fair_there));
	}
	const char *warning = getenv("CARRY_WARNING");
	if (sends) {
		printf("all rails had their share in round %d\n", round);
		RY_AWAIT(!warning || (ry_nap(0.01), ry_logged(RY_LOGGED_WARN, warning)));
		RY_EXPECT(ry_logged(RY_LOGGED_WARN, ".") == !!warning, "unexpected warnings");
		ry_logged_print();
	}
	ry_meet(line);
	ry_end_close(&end);
	ry_communicator_close(context);
}

static void become_receiver(int line, int argument_count)
{
	char descriptor[16];
	(void)snprintf(descriptor, sizeof(descriptor), "%d", dup(line));
	ry_set("CARRY_LINE", descriptor);
	char *command[16] = { 0 };
	int count = argument_count - 3;
	RY_EXPECT(count + 2 < RY_COUNT(command), "the command is too long");
	memcpy((void *)command, (void *)(arguments + 3), (size_t)count * sizeof(*command));
	command[count] = arguments[0];
	command[count + 1] = arguments[2];
	execvp(command[0], command);
	RY_FAIL("cannot run %s", command[0]);
}

int main(int argc, char **argv)
{
	const char *line = getenv("CARRY_LINE");
	if (line) {
		carry((int)strtol(line, NULL, 10), false, argv[1]);
		return 0;
	}
	RY_EXPECT(argc > 3, "usage: carry SENDING RECEIVING COMMAND...");
	arguments = argv;
	struct ry_process receiver = ry_process_start(become_receiver, argc);
	carry(receiver.line, true, argv[1]);
	ry_process_join(receiver);
	return 0;
}
