/* The coordinator's end of a contender's two drivers: set-up, orders and answers. */
#include "cli/bench/pair.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/bench/driver.h"
#include "cli/output.h"

/* A driver that times out itself can say more than we can, so it goes first. */
#define TIMEOUT_MARGIN (2 * RY_SECOND)

int ry_pair_start_driver(struct ry_driver_pair *pair, enum ry_bench_role role,
			 struct ry_side_setup setup)
{
	int link[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link)) {
		RY_WARN("cannot make a socket pair: %m");
		return -1;
	}
	setup.is_sender = role == RY_SENDER;
	setup.link = link[1];
	pair->links[role] = link[0];
	pair->drivers[role] = ry_driver_start(&setup);
	close(link[1]);
	return pair->drivers[role] < 0 ? -1 : 0;
}

void ry_pair_hang_up(struct ry_driver_pair *pair)
{
	for (int role = 0; role < RY_ROLES; role++) {
		if (pair->links[role] < 0)
			continue;
		shutdown(pair->links[role], SHUT_RDWR); /* Drivers have inherited copies. */
		close(pair->links[role]);
		pair->links[role] = -1;
	}
}

int ry_pair_reap(struct ry_driver_pair *pair, uint64_t deadline)
{
	bool ended_well = true;
	for (int role = 0; role < RY_ROLES; role++)
		if (pair->drivers[role] > 0)
			ended_well &= ry_driver_reap(pair->drivers[role], deadline);
	return ended_well ? 0 : -1;
}

static int fail(const struct ry_driver_pair *pair, int role, const char *joint, const char *trouble)
{
	const char *side = role == RY_SENDER ? "sending" : "receiving";
	if (!pair->drivers[role])
		side = "listening";
	if (pair->complaint)
		(void)snprintf(pair->complaint, RY_BENCH_ERROR_BYTES, "%s%.900s",
			       *joint == ':' ? "" : "a process ", trouble);
	else
		RY_WARN("%s, the %s side%s%s", pair->plugin ? pair->plugin : "plain TCP", side,
			joint, trouble);
	return -1;
}

static void show_progress(const struct ry_driver_pair *pair, const struct ry_progress *progress)
{
	char name[RY_NAME_BYTES];
	memcpy(name, pair->identity.name, sizeof(name));
	ry_make_printable(name);
	(void)fprintf(stderr, "%8.3f s %9.5f GB/s  %s\n", (double)progress->elapsed / RY_SECOND,
		      (double)progress->bytes / (double)progress->interval, name);
}

/* 1 for the answer, 0 for a sign of life, or -1. */
static int receive_answer(const struct ry_driver_pair *pair, int role, enum ry_frame_kind expected,
			  struct ry_frame *answer)
{
	int error = ry_frame_receive(pair->links[role], answer, ry_now() + pair->timeout);
	if (!error && answer->kind == RY_FRAME_FAILED)
		return fail(pair, role, ": ", answer->error);
	if (!error && answer->kind == RY_FRAME_PROGRESS) {
		show_progress(pair, &answer->progress);
		return 0;
	}
	if (error || (answer->kind != expected && answer->kind != RY_FRAME_BUSY))
		return fail(pair, role, ", ", ry_frame_trouble(error ? error : -EPROTO));
	return answer->kind == expected;
}

/* A link that is not awaited has a descriptor of -1. */
static int await_answers(const struct ry_driver_pair *pair, struct pollfd awaited[RY_ROLES],
			 enum ry_frame_kind expected, struct ry_frame answers[RY_ROLES])
{
	uint64_t last_frame[RY_ROLES] = { ry_now(), ry_now() };
	while (awaited[RY_SENDER].fd >= 0 || awaited[RY_RECEIVER].fd >= 0) {
		int quieter =
			last_frame[RY_SENDER] < last_frame[RY_RECEIVER] ? RY_SENDER : RY_RECEIVER;
		if (awaited[quieter].fd < 0)
			quieter = !quieter;
		if (ry_socket_wait_any(awaited, RY_ROLES,
				       last_frame[quieter] + pair->timeout + TIMEOUT_MARGIN))
			return fail(pair, quieter, ", ", ry_frame_trouble(-ETIMEDOUT));
		for (int role = 0; role < RY_ROLES; role++) {
			if (!awaited[role].revents)
				continue;
			int answered = receive_answer(pair, role, expected, &answers[role]);
			if (answered < 0)
				return -1;
			last_frame[role] = ry_now();
			if (answered)
				awaited[role].fd = -1;
		}
	}
	return 0;
}

/* Sends the orders that are not NULL, then waits for an answer to each. */
static int ask(struct ry_driver_pair *pair, const struct ry_frame *orders[RY_ROLES],
	       enum ry_frame_kind expected, struct ry_frame answers[RY_ROLES])
{
	struct pollfd awaited[RY_ROLES] = { { .fd = -1 }, { .fd = -1 } };
	for (int role = 0; role < RY_ROLES; role++) {
		if (!orders[role])
			continue;
		int error =
			ry_frame_send(pair->links[role], orders[role], ry_now() + pair->timeout);
		if (error)
			return fail(pair, role, ", ", ry_frame_trouble(error));
		awaited[role] = (struct pollfd){ .fd = pair->links[role], .events = POLLIN };
	}
	return await_answers(pair, awaited, expected, answers);
}

static int ask_both(struct ry_driver_pair *pair, const struct ry_frame *order,
		    enum ry_frame_kind expected, struct ry_frame answers[RY_ROLES])
{
	return ask(pair, (const struct ry_frame *[]){ order, order }, expected, answers);
}

int ry_pair_run(struct ry_driver_pair *pair, const struct ry_pass *pass, struct ry_timing *timing)
{
	struct ry_frame order = { .kind = RY_FRAME_PASS, .pass = *pass };
	struct ry_frame answers[RY_ROLES] = { 0 };
	order.pass.seed = ry_random();
	if (ask_both(pair, &order, RY_FRAME_TIMING, answers))
		return -1;
	*timing = answers[RY_SENDER].timing;
	timing->cpu_time += answers[RY_RECEIVER].timing.cpu_time;
	return 0;
}

/* Threads may spin for a moment after their last work; that is not the cost of idling. */
#define SETTLE_TIME (50 * RY_MS)
#define IDLE_TIME (200 * RY_MS)

static int open_plugins(struct ry_driver_pair *pair, const struct ry_workload *workload)
{
	struct ry_frame order = { .kind = RY_FRAME_OPEN, .workload = *workload }, answers[RY_ROLES];
	if (ask_both(pair, &order, RY_FRAME_IDENTITY, answers))
		return -1;
	pair->identity = answers[RY_SENDER].identity;
	const char *other_name = answers[RY_RECEIVER].identity.name;
	/* Railyard's name follows NCCL_NET, which may differ between two doctors' hosts. */
	if (pair->complaint || strcmp(pair->identity.name, other_name) == 0)
		return 0;
	RY_WARN("this side loaded '%s' where the listening side loaded '%s'; give both the same --plugin options",
		pair->identity.name, other_name);
	return -1;
}

/* Carries the handles across, as NCCL's bootstrap network does. */
static int connect_comms(struct ry_driver_pair *pair, enum ry_bench_role from,
			 enum ry_bench_role to, uint64_t count)
{
	static const struct ry_frame accept = { .kind = RY_FRAME_ACCEPT };
	while (count) {
		uint64_t round = count < RY_CONNECT_ROUND ? count : RY_CONNECT_ROUND;
		struct ry_frame listen = { .kind = RY_FRAME_LISTEN, .listeners = round };
		struct ry_frame handles[RY_ROLES], answers[RY_ROLES];
		const struct ry_frame *orders[RY_ROLES] = { NULL };
		orders[to] = &listen;
		if (ask(pair, orders, RY_FRAME_HANDLES, handles))
			return -1;
		orders[from] = &handles[to];
		orders[to] = &accept;
		if (ask(pair, orders, RY_FRAME_DONE, answers))
			return -1;
		count -= round;
	}
	return 0;
}

static int connect_all(struct ry_driver_pair *pair, const struct ry_workload *workload)
{
	if (connect_comms(pair, RY_SENDER, RY_RECEIVER, workload->comms + workload->idle_comms))
		return -1;
	return connect_comms(pair, RY_RECEIVER, RY_SENDER, 1);
}

static int register_buffers(struct ry_driver_pair *pair)
{
	static const struct ry_frame order = { .kind = RY_FRAME_REGISTER };
	struct ry_frame answers[RY_ROLES];
	return ask_both(pair, &order, RY_FRAME_DONE, answers);
}

int ry_pair_read_usage(struct ry_driver_pair *pair, struct ry_usage usage[RY_ROLES])
{
	static const struct ry_frame order = { .kind = RY_FRAME_GET_USAGE };
	struct ry_frame answers[RY_ROLES];
	if (ask_both(pair, &order, RY_FRAME_USAGE, answers))
		return -1;
	for (int role = 0; role < RY_ROLES; role++)
		usage[role] = answers[role].usage;
	return 0;
}

static int64_t larger(uint64_t first, uint64_t second)
{
	return (int64_t)first > (int64_t)second ? (int64_t)first : (int64_t)second;
}

#define GROWTH(before, after, field) \
	larger((after)[RY_SENDER].field - (before)[RY_SENDER].field, \
	       (after)[RY_RECEIVER].field - (before)[RY_RECEIVER].field)

int ry_pair_prepare(struct ry_driver_pair *pair, const struct ry_workload *workload)
{
	struct ry_footprint *footprint = &pair->footprint;
	struct ry_usage opened[RY_ROLES], connected[RY_ROLES], rested[RY_ROLES];
	if (open_plugins(pair, workload) || ry_pair_read_usage(pair, opened))
		return -1;

	uint64_t start = ry_now();
	if (connect_all(pair, workload))
		return -1;
	footprint->connect_seconds = (double)(ry_now() - start) / RY_SECOND;

	ry_sleep(SETTLE_TIME);
	if (ry_pair_read_usage(pair, connected))
		return -1;
	ry_sleep(IDLE_TIME);
	if (ry_pair_read_usage(pair, rested))
		return -1;
	int64_t idle_cpu_time =
		larger(rested[RY_SENDER].cpu_time_before - connected[RY_SENDER].cpu_time_after,
		       rested[RY_RECEIVER].cpu_time_before - connected[RY_RECEIVER].cpu_time_after);
	footprint->idle_cores = (double)idle_cpu_time / IDLE_TIME;
	footprint->resident_bytes = GROWTH(opened, connected, resident_bytes);
	footprint->descriptors = GROWTH(opened, connected, descriptors);
	footprint->threads = GROWTH(opened, connected, threads);
	return register_buffers(pair);
}

int ry_pair_prepare_quickly(struct ry_driver_pair *pair, const struct ry_workload *workload)
{
	return open_plugins(pair, workload) || connect_all(pair, workload) ? -1
									   : register_buffers(pair);
}

int ry_pair_close(struct ry_driver_pair *pair)
{
	struct ry_frame answers[RY_ROLES];
	return ask_both(pair, &(struct ry_frame){ .kind = RY_FRAME_CLOSE }, RY_FRAME_DONE, answers);
}
