/* `railyard bench --listen`: accepts one link for each contender, and starts its receiver. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/bench/bench.h"
#include "cli/bench/driver.h"
#include "cli/output.h"

#define HELLO_WAIT (3 * RY_SECOND)
#define WATCH_INTERVAL (20 * RY_MS)

struct receiver {
	struct ry_side_setup setup;
	pid_t driver;
	bool has_ended;
};

struct bench_session {
	const struct ry_bench_options *options;
	struct receiver receivers[RY_BENCH_MAX_CONTENDERS];
	size_t count;
	struct ry_bench_hello latest;
};

/* Leaves `reason` empty if the hello is the next that this session needs. */
static void check_hello(const struct bench_session *session, const struct ry_bench_hello *hello,
			char reason[RY_BENCH_ERROR_BYTES])
{
	bool is_next = session->count ? hello->session == session->latest.session &&
						hello->contender == session->latest.contender + 1
				      : hello->contender <= 1;
	if (hello->version != RY_FRAME_VERSION)
		(void)snprintf(reason, RY_BENCH_ERROR_BYTES,
			       "the two sides run different versions of 'railyard bench'");
	else if (hello->plugins != session->options->plugin_count)
		(void)snprintf(
			reason, RY_BENCH_ERROR_BYTES,
			"the connecting side names %" PRIu64
			" plugins and the listening side %zu; give both the same --plugin options",
			hello->plugins, session->options->plugin_count);
	else if (!is_next)
		(void)snprintf(reason, RY_BENCH_ERROR_BYTES,
			       "the listening side is busy with another run");
}

/* Adds the caller to the session, or says why not. */
static bool accept_link(struct bench_session *session, int link)
{
	const struct ry_bench_options *options = session->options;
	struct ry_side_setup setup = { .link = link, .coordinator_is_remote = true };
	if (ry_socket_get_ends(link, &setup.ends))
		return false;
	char caller[RY_SOCKET_TEXT_BYTES];
	ry_socket_format(&setup.ends.peer, caller);

	struct ry_frame frame, answer = { .kind = RY_FRAME_FAILED, .error = "" };
	int error = ry_frame_receive(link, &frame, ry_now() + HELLO_WAIT);
	if (error || frame.kind != RY_FRAME_HELLO) {
		RY_WARN("ignoring %s, which %s", caller, ry_frame_trouble(error ? error : -EPROTO));
		return false;
	}
	check_hello(session, &frame.hello, answer.error);
	if (*answer.error)
		RY_WARN("refusing %s: %s", caller, answer.error);
	else
		answer.kind = RY_FRAME_WELCOME;
	if (ry_frame_send(link, &answer, ry_now() + HELLO_WAIT) || *answer.error)
		return false;

	ry_socket_keep_alive(link, options->workload.timeout);
	setup.plugin = frame.hello.contender ? options->plugins[frame.hello.contender - 1] : NULL;
	setup.devices = *options->workload.devices ? options->workload.devices : NULL;
	session->receivers[session->count++].setup = setup;
	session->latest = frame.hello;
	return true;
}

static int accept_all(struct bench_session *session, int listener)
{
	const struct ry_bench_options *options = session->options;
	uint64_t wait = options->remote.listen_timeout;
	uint64_t deadline = ry_now() + wait;
	while (session->latest.contender < options->plugin_count) {
		if (ry_now() > deadline || ry_socket_wait(listener, POLLIN, deadline)) {
			RY_WARN("no 'railyard bench --connect' %s within %s (see --timeout)",
				session->count ? "finished connecting" : "arrived",
				ry_say_duration(wait).text);
			return -1;
		}
		int link = ry_socket_accept(listener);
		if (link >= 0 && accept_link(session, link)) {
			wait = options->workload.timeout;
			deadline = ry_now() + wait;
		} else if (link >= 0) {
			close(link);
		} else if (link != -EAGAIN) {
			RY_WARN("cannot accept a connection: %s", strerror(-link));
			return -1;
		}
	}
	return 0;
}

/* Returns when every driver has ended, or the connecting side has left one. */
static void watch(struct bench_session *session)
{
	for (size_t running = session->count; running; ry_sleep(WATCH_INTERVAL)) {
		for (struct receiver *receiver = session->receivers;
		     receiver < session->receivers + session->count; receiver++) {
			if (receiver->has_ended)
				continue;
			receiver->has_ended = ry_driver_has_ended(receiver->driver);
			if (receiver->has_ended) {
				shutdown(receiver->setup.link,
					 SHUT_WR); /* Our copy keeps it open. */
				running--;
			} else if (ry_socket_wait(receiver->setup.link, POLLRDHUP, 0) == 0) {
				return;
			}
		}
	}
}

static int run_drivers(struct bench_session *session)
{
	size_t started = 0;
	for (; started < session->count; started++) {
		struct receiver *receiver = &session->receivers[started];
		receiver->setup.drivers_on_host = session->count;
		receiver->driver = ry_driver_start(&receiver->setup);
		if (receiver->driver < 0)
			break;
	}
	bool ended_well = started == session->count;
	if (ended_well)
		watch(session);
	uint64_t deadline = ry_now() + RY_DRIVER_GRACE;
	for (size_t i = 0; i < started; i++)
		ended_well &= ry_driver_reap(session->receivers[i].driver, deadline);
	if (!ended_well)
		RY_WARN("the run ended early: it failed, or the connecting side has gone");
	return ended_well ? 0 : -1;
}

int ry_bench_listen(const struct ry_bench_options *options)
{
	int listener = ry_remote_listen(&options->remote);
	if (listener < 0)
		return -1;
	struct bench_session session = { .options = options };
	int error = accept_all(&session, listener);
	close(listener);
	if (!error)
		error = run_drivers(&session);
	for (size_t i = 0; i < session.count; i++)
		close(session.receivers[i].setup.link);
	if (!error)
		(void)fputs("Done. The connecting side has the results.\n", stderr);
	return error;
}
