/* A contender's processes, and the conversation with them. */
#include "cli/bench/pair.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/bench/driver.h"

/* A driver that times out itself can say more than we can, so it goes first. */
#define TIMEOUT_MARGIN (2 * RY_SECOND)

int ry_pair_start_driver(struct ry_pair *pair, enum ry_role role, struct ry_side_setup setup)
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

static int call_listener(struct ry_pair *pair, const struct ry_host_port *host,
			 const struct ry_hello *hello, struct ry_socket_ends *ends)
{
	int link = pair->links[RY_RECEIVER] = ry_host_connect(host, pair->timeout, "bench");
	if (link < 0)
		return -1;
	struct ry_frame frame = { .kind = RY_FRAME_HELLO, .hello = *hello };
	uint64_t deadline = ry_now() + pair->timeout;
	int error = ry_socket_get_ends(link, ends);
	if (!error)
		error = ry_frame_send(link, &frame, deadline);
	if (!error)
		error = ry_frame_receive(link, &frame, deadline);
	if (!error && frame.kind == RY_FRAME_WELCOME)
		return 0;
	if (!error && frame.kind == RY_FRAME_FAILED)
		RY_WARN("%s refuses: %s", host->name, frame.error);
	else
		RY_WARN("the program at %s, port %d, %s. Is it 'railyard bench --listen'?",
			host->name, host->port, ry_frame_trouble(error ? error : -EPROTO));
	return -1;
}

int ry_pair_start(struct ry_pair *pair, const struct ry_bench_options *options, size_t number,
		  uint64_t session)
{
	*pair = (struct ry_pair){
		.plugin = number ? options->plugins[number - 1] : NULL,
		.timeout = options->workload.timeout,
		.links = { -1, -1 },
	};
	struct sockaddr_in loopback = { .sin_family = AF_INET,
					.sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	bool is_remote = options->mode == RY_BENCH_CONNECT;
	size_t contenders = options->plugin_count + !options->skips_baseline;
	struct ry_side_setup setup = {
		.plugin = pair->plugin,
		.ends = { .local.v4 = loopback, .peer.v4 = loopback },
		.drivers_on_host = is_remote ? contenders : RY_ROLES * contenders,
	};
	struct ry_hello hello = { RY_FRAME_VERSION, session, number, options->plugin_count };
	int error = is_remote ? call_listener(pair, &options->host, &hello, &setup.ends)
			      : ry_pair_start_driver(pair, RY_RECEIVER, setup);
	return error ? error : ry_pair_start_driver(pair, RY_SENDER, setup);
}

void ry_pair_hang_up(struct ry_pair *pair)
{
	for (int role = 0; role < RY_ROLES; role++) {
		if (pair->links[role] < 0)
			continue;
		shutdown(pair->links[role], SHUT_RDWR); /* Drivers have inherited copies. */
		close(pair->links[role]);
		pair->links[role] = -1;
	}
}

int ry_pair_reap(struct ry_pair *pair, uint64_t deadline)
{
	bool ended_well = true;
	for (int role = 0; role < RY_ROLES; role++)
		if (pair->drivers[role] > 0)
			ended_well &= ry_driver_reap(pair->drivers[role], deadline);
	return ended_well ? 0 : -1;
}

static int complain(const struct ry_pair *pair, int role, const char *joint, const char *trouble)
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

static void show_progress(const struct ry_pair *pair, const struct ry_progress *progress)
{
	char name[RY_NAME_BYTES];
	memcpy(name, pair->identity.name, sizeof(name));
	ry_make_printable(name);
	(void)fprintf(stderr, "%8.3f s %9.5f GB/s  %s\n", (double)progress->elapsed / RY_SECOND,
		      (double)progress->bytes / (double)progress->interval, name);
}

/* 1 for the answer, 0 for a sign of life, or -1. */
static int hear(const struct ry_pair *pair, int role, enum ry_frame_kind expected,
		struct ry_frame *answer)
{
	int error = ry_frame_receive(pair->links[role], answer, ry_now() + pair->timeout);
	if (!error && answer->kind == RY_FRAME_FAILED)
		return complain(pair, role, ": ", answer->error);
	if (!error && answer->kind == RY_FRAME_PROGRESS) {
		show_progress(pair, &answer->progress);
		return 0;
	}
	if (error || (answer->kind != expected && answer->kind != RY_FRAME_BUSY))
		return complain(pair, role, ", ", ry_frame_trouble(error ? error : -EPROTO));
	return answer->kind == expected;
}

/* A link that is not awaited has a descriptor of -1. */
static int await_answers(const struct ry_pair *pair, struct pollfd awaited[RY_ROLES],
			 enum ry_frame_kind expected, struct ry_frame answers[RY_ROLES])
{
	uint64_t last_heard[RY_ROLES] = { ry_now(), ry_now() };
	while (awaited[RY_SENDER].fd >= 0 || awaited[RY_RECEIVER].fd >= 0) {
		int quieter =
			last_heard[RY_SENDER] < last_heard[RY_RECEIVER] ? RY_SENDER : RY_RECEIVER;
		if (awaited[quieter].fd < 0)
			quieter = !quieter;
		if (ry_socket_wait_any(awaited, RY_ROLES,
				       last_heard[quieter] + pair->timeout + TIMEOUT_MARGIN))
			return complain(pair, quieter, ", ", ry_frame_trouble(-ETIMEDOUT));
		for (int role = 0; role < RY_ROLES; role++) {
			if (!awaited[role].revents)
				continue;
			int answered = hear(pair, role, expected, &answers[role]);
			if (answered < 0)
				return -1;
			last_heard[role] = ry_now();
			if (answered)
				awaited[role].fd = -1;
		}
	}
	return 0;
}

int ry_pair_ask(struct ry_pair *pair, const struct ry_frame *orders[RY_ROLES],
		enum ry_frame_kind expected, struct ry_frame answers[RY_ROLES])
{
	struct pollfd awaited[RY_ROLES] = { { .fd = -1 }, { .fd = -1 } };
	for (int role = 0; role < RY_ROLES; role++) {
		if (!orders[role])
			continue;
		int error =
			ry_frame_send(pair->links[role], orders[role], ry_now() + pair->timeout);
		if (error)
			return complain(pair, role, ", ", ry_frame_trouble(error));
		awaited[role] = (struct pollfd){ .fd = pair->links[role], .events = POLLIN };
	}
	return await_answers(pair, awaited, expected, answers);
}

int ry_pair_ask_both(struct ry_pair *pair, const struct ry_frame *order,
		     enum ry_frame_kind expected, struct ry_frame answers[RY_ROLES])
{
	return ry_pair_ask(pair, (const struct ry_frame *[]){ order, order }, expected, answers);
}

int ry_pair_run(struct ry_pair *pair, const struct ry_pass *pass, struct ry_timing *timing)
{
	struct ry_frame order = { .kind = RY_FRAME_PASS, .pass = *pass };
	struct ry_frame answers[RY_ROLES] = { 0 };
	order.pass.seed = ry_random();
	if (ry_pair_ask_both(pair, &order, RY_FRAME_TIMING, answers))
		return -1;
	*timing = answers[RY_SENDER].timing;
	timing->cpu_time += answers[RY_RECEIVER].timing.cpu_time;
	return 0;
}
