/* `railyard bench --listen`: accepts one link for each contender, and starts its receiver. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "cli/bench/bench.h"

#define HELLO_WAIT (3 * RY_SECOND)
#define WATCH_INTERVAL (20 * RY_MS)

struct bench_session {
	const struct ry_bench *bench;
	struct ry_side_setup setups[RY_BENCH_MAX_CONTENDERS];
	pid_t drivers[RY_BENCH_MAX_CONTENDERS];
	size_t count;
	struct ry_bench_hello latest;
};

/* Whether the caller says the hello that this session needs next. If not, both are told why. */
static bool welcome(struct bench_session *session, int link, const char *caller)
{
	struct ry_frame frame, answer = { .kind = RY_FRAME_FAILED, .error = "" };
	int error = ry_frame_receive(link, &frame, ry_now() + HELLO_WAIT);
	if (error || frame.kind != RY_FRAME_HELLO) {
		RY_WARN("ignoring %s, which %s", caller, ry_frame_trouble(error ? error : -EPROTO));
		return false;
	}
	const struct ry_bench_hello *hello = &frame.hello, *latest = &session->latest;
	if (hello->version != RY_FRAME_VERSION)
		RY_PRINT(answer.error, "the two sides run different versions of 'railyard bench'");
	else if (hello->plugins != session->bench->plugin_count)
		RY_PRINT(answer.error,
			 "the connecting side names %" PRIu64
			 " plugins and the listening side %zu; give both the same --plugin options",
			 hello->plugins, session->bench->plugin_count);
	else if (session->count ? hello->session != latest->session ||
					  hello->contender != latest->contender + 1
				: hello->contender > 1)
		RY_PRINT(answer.error, "the listening side is busy with another run");
	else
		answer.kind = RY_FRAME_WELCOME;
	if (*answer.error)
		RY_WARN("refusing %s: %s", caller, answer.error);
	if (ry_frame_send(link, &answer, ry_now() + HELLO_WAIT) || *answer.error)
		return false;
	session->latest = *hello;
	return true;
}

static void accept_all(struct bench_session *session, int listener)
{
	const struct ry_bench *bench = session->bench;
	uint64_t wait = bench->remote.listen_timeout, deadline = ry_now() + wait;
	while (session->latest.contender < bench->plugin_count) {
		struct ry_side_setup setup = { .coordinator_is_remote = true };
		struct ry_words caller;
		setup.link = setup.remote_link = ry_remote_accept(listener, deadline, &caller);
		if (setup.link == -ETIMEDOUT)
			RY_DIE("no 'railyard bench --connect' %s within %s (see --timeout)",
			       session->count ? "finished connecting" : "arrived",
			       ry_say_duration(wait).text);
		if (setup.link < 0)
			RY_DIE("cannot accept a connection: %s", strerror(-setup.link));
		if (!welcome(session, setup.link, caller.text)) {
			close(setup.link);
			continue;
		}
		uint64_t contender = session->latest.contender;
		setup.plugin = contender ? bench->plugins[contender - 1] : NULL;
		setup.devices = *bench->workload.devices ? bench->workload.devices : NULL;
		session->setups[session->count++] = setup;
		wait = bench->workload.timeout;
		deadline = ry_now() + wait;
		ry_socket_keep_alive(setup.link, wait);
	}
}

/* False once every driver has ended, or the connecting side has left one. */
static bool is_running(const struct bench_session *session)
{
	size_t ended = 0;
	for (size_t i = 0; i < session->count; i++) {
		int link = session->setups[i].link;
		if (ry_helper_has_ended(session->drivers[i])) {
			shutdown(link, SHUT_WR); /* Our copy keeps it open. */
			ended++;
		} else if (ry_socket_wait(link, POLLRDHUP, 0) == 0) {
			return false;
		}
	}
	return ended < session->count;
}

void ry_bench_listen(const struct ry_bench *bench)
{
	int listener = ry_remote_listen(&bench->remote);
	struct bench_session session = { .bench = bench };
	accept_all(&session, listener);
	close(listener);
	for (size_t i = 0; i < session.count; i++) {
		session.setups[i].drivers_on_host = session.count;
		if ((session.drivers[i] = ry_driver_start(&session.setups[i])) < 0)
			ry_exit(1);
	}
	while (is_running(&session))
		ry_sleep(WATCH_INTERVAL);
	if (!ry_helpers_reap(session.drivers, session.count, ry_now() + RY_DRIVER_GRACE))
		RY_DIE("the run ended early: it failed, or the connecting side has gone");
	(void)fputs("Done. The connecting side has the results.\n", stderr);
}
