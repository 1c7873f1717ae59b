/* The coordinator's end of a contender's two drivers: set-up, orders and answers. */
#include "cli/bench/pair.h"

#include <errno.h>

#include "base/numbers.h"

/* A driver that times out itself can say more than we can, so it goes first. */
#define TIMEOUT_MARGIN (2 * RY_SECOND)

static void fail(struct ry_driver_pair *pair, int role, const char *error, bool is_lost)
{
	if (*pair->error)
		return;
	RY_PRINT(pair->error, "%s", *error ? error : "failed");
	pair->failed_role = role;
	pair->is_lost = is_lost;
}

/* Whether it is the answer, and not just a sign of life. */
static bool receive(struct ry_driver_pair *pair, int role, enum ry_frame_kind expected)
{
	struct ry_frame *frame = &pair->answers[role];
	const struct ry_progress *progress = &frame->progress;
	int error = ry_frame_receive(pair->links[role], frame, ry_now() + pair->timeout);
	if (error)
		fail(pair, role, ry_frame_trouble(error), true);
	else if (frame->kind == RY_FRAME_FAILED)
		fail(pair, role, frame->error, false);
	else if (frame->kind == RY_FRAME_PROGRESS)
		(void)fprintf(stderr, "%8.3f s %9.5f GB/s  %s\n",
			      (double)progress->elapsed / RY_SECOND,
			      (double)progress->bytes / (double)progress->interval,
			      ry_say("%s", pair->identities[RY_SENDER].name).text);
	else if (frame->kind != expected && frame->kind != RY_FRAME_BUSY)
		fail(pair, role, ry_frame_trouble(-EPROTO), true);
	return frame->kind == expected;
}

/* Returns what to poll for its answer. */
static struct pollfd tell(struct ry_driver_pair *pair, int role, const struct ry_frame *order)
{
	int link = order && !*pair->error ? pair->links[role] : -1;
	int error = link < 0 ? 0 : ry_frame_send(link, order, ry_now() + pair->timeout);
	if (error)
		fail(pair, role, ry_frame_trouble(error), true);
	return (struct pollfd){ .fd = link, .events = POLLIN };
}

/* Sends the orders that are not NULL, then waits for an answer to each. */
static void ask(struct ry_driver_pair *pair, const struct ry_frame *orders[RY_ROLES])
{
	struct pollfd awaited[RY_ROLES]; /* One that is not awaited has a descriptor of -1. */
	for (int role = 0; role < RY_ROLES; role++)
		awaited[role] = tell(pair, role, orders[role]);
	uint64_t heard[RY_ROLES] = { ry_now(), ry_now() };
	while (!*pair->error && (awaited[RY_SENDER].fd >= 0 || awaited[RY_RECEIVER].fd >= 0)) {
		int quieter = heard[RY_SENDER] < heard[RY_RECEIVER] ? RY_SENDER : RY_RECEIVER;
		if (awaited[quieter].fd < 0)
			quieter = !quieter;
		if (ry_socket_wait_any(awaited, RY_ROLES,
				       heard[quieter] + pair->timeout + TIMEOUT_MARGIN))
			fail(pair, quieter, ry_frame_trouble(-ETIMEDOUT), true);
		for (int role = 0; role < RY_ROLES && !*pair->error; role++) {
			if (!awaited[role].revents)
				continue;
			if (receive(pair, role, orders[role]->kind))
				awaited[role].fd = -1;
			heard[role] = ry_now();
		}
	}
}

static void ask_both(struct ry_driver_pair *pair, const struct ry_frame *order)
{
	ask(pair, (const struct ry_frame *[]){ order, order });
}

void ry_pair_open(struct ry_driver_pair *pair, struct ry_side_setup setup,
		  const struct ry_workload *workload)
{
	setup.remote_link = pair->links[RY_RECEIVER];
	for (int role = 0, link[2]; role < RY_ROLES; role++) {
		if (pair->links[role] >= 0)
			continue;
		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link)) {
			fail(pair, role, ry_say("cannot make a socket pair: %m").text, false);
			return;
		}
		setup.is_sender = role == RY_SENDER;
		setup.link = link[1];
		pair->links[role] = link[0];
		if ((pair->drivers[role] = ry_driver_start(&setup)) < 0)
			fail(pair, role, "cannot start a process", false);
		close(link[1]);
	}
	ask_both(pair, &(struct ry_frame){ RY_FRAME_OPEN, .workload = *workload });
	for (int role = 0; role < RY_ROLES; role++)
		pair->identities[role] = pair->answers[role].identity;
}

bool ry_pair_end(struct ry_driver_pair *pair, uint64_t patience)
{
	for (int role = 0; role < RY_ROLES; role++) {
		if (pair->links[role] >= 0) {
			shutdown(pair->links[role], SHUT_RDWR); /* Drivers have inherited copies. */
			close(pair->links[role]);
		}
	}
	return ry_helpers_reap(pair->drivers, RY_ROLES, ry_now() + RY_DRIVER_GRACE + patience);
}

/* Carries the handles across, as NCCL's bootstrap network does. */
static void connect_comms(struct ry_driver_pair *pair, enum ry_bench_role to, uint64_t count)
{
	static const struct ry_frame accept = { .kind = RY_FRAME_ACCEPT };
	for (uint64_t done = 0; done < count; done += RY_CONNECT_ROUND) {
		struct ry_frame frame = { RY_FRAME_LISTEN,
					  .handles.count = ry_min(count - done, RY_CONNECT_ROUND) };
		const struct ry_frame *orders[RY_ROLES] = { NULL };
		orders[to] = &frame;
		ask(pair, orders);
		frame = (struct ry_frame){ RY_FRAME_CONNECT, .handles = pair->answers[to].handles };
		orders[!to] = &frame;
		orders[to] = &accept;
		ask(pair, orders);
	}
}

void ry_pair_connect(struct ry_driver_pair *pair, const struct ry_workload *workload)
{
	connect_comms(pair, RY_RECEIVER, workload->comms + workload->idle_comms);
	connect_comms(pair, RY_SENDER, 1);
}

void ry_pair_order(struct ry_driver_pair *pair, enum ry_frame_kind kind)
{
	ask_both(pair, &(struct ry_frame){ kind, .handles = { 0 } });
}

void ry_pair_read_usage(struct ry_driver_pair *pair, struct ry_usage usage[RY_ROLES])
{
	ry_pair_order(pair, RY_FRAME_USAGE);
	for (int role = 0; role < RY_ROLES; role++)
		usage[role] = pair->answers[role].usage;
}

struct ry_pass ry_pair_run(struct ry_driver_pair *pair, struct ry_pass pass)
{
	pass.seed = ry_random();
	ask_both(pair, &(struct ry_frame){ RY_FRAME_PASS, .pass = pass });
	bool goes_back = pass.traffic == RY_STREAM_BACK;
	pass = pair->answers[goes_back ? RY_RECEIVER : RY_SENDER].pass;
	pass.cpu_time += pair->answers[goes_back ? RY_SENDER : RY_RECEIVER].pass.cpu_time;
	return pass;
}
