#include "cli/bench/listener.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/bench/driver.h"

/* Time for a person to start the other side. */
#define FIRST_WAIT (600 * RY_SECOND)
#define HELLO_WAIT (3 * RY_SECOND)
#define WATCH_INTERVAL (20 * RY_MS)

struct guest {
	struct ry_side_setup setup;
	pid_t driver;
	bool has_ended;
};

struct visit {
	const struct ry_bench_options *options;
	struct guest guests[RY_BENCH_MAX_CONTENDERS];
	size_t count;
	struct ry_hello latest;
};

/* Leaves `reason` empty if the hello is the next that this visit needs. */
static void judge(const struct visit *visit, const struct ry_hello *hello,
		  char reason[RY_BENCH_ERROR_BYTES])
{
	bool is_next = visit->count ? hello->session == visit->latest.session &&
					      hello->contender == visit->latest.contender + 1
				    : hello->contender <= 1;
	if (hello->version != RY_FRAME_VERSION)
		(void)snprintf(reason, RY_BENCH_ERROR_BYTES,
			       "the two sides run different versions of 'railyard bench'");
	else if (hello->plugins != visit->options->plugin_count)
		(void)snprintf(
			reason, RY_BENCH_ERROR_BYTES,
			"the connecting side names %" PRIu64
			" plugins and the listening side %zu; give both the same --plugin options",
			hello->plugins, visit->options->plugin_count);
	else if (!is_next)
		(void)snprintf(reason, RY_BENCH_ERROR_BYTES,
			       "the listening side is busy with another run");
}

/* Adds the caller to the visit, or says why not. */
static bool admit(struct visit *visit, int link)
{
	const struct ry_bench_options *options = visit->options;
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
	judge(visit, &frame.hello, answer.error);
	if (*answer.error)
		RY_WARN("refusing %s: %s", caller, answer.error);
	else
		answer.kind = RY_FRAME_WELCOME;
	if (ry_frame_send(link, &answer, ry_now() + HELLO_WAIT) || *answer.error)
		return false;

	ry_socket_keep_alive(link, options->workload.timeout);
	setup.plugin = frame.hello.contender ? options->plugins[frame.hello.contender - 1] : NULL;
	setup.devices = *options->workload.devices ? options->workload.devices : NULL;
	visit->guests[visit->count++].setup = setup;
	visit->latest = frame.hello;
	return true;
}

static int gather(struct visit *visit, int listener)
{
	const struct ry_bench_options *options = visit->options;
	uint64_t wait = options->timeout_given ? options->workload.timeout : FIRST_WAIT;
	uint64_t deadline = ry_now() + wait;
	while (visit->latest.contender < options->plugin_count) {
		if (ry_now() > deadline || ry_socket_wait(listener, POLLIN, deadline)) {
			char waited[RY_FORMAT_MAX];
			ry_format_duration(wait, waited, sizeof(waited));
			RY_WARN("no 'railyard bench --connect' %s within %s (see --timeout)",
				visit->count ? "finished connecting" : "arrived", waited);
			return -1;
		}
		int link = ry_socket_accept(listener);
		if (link >= 0 && admit(visit, link)) {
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
static void watch(struct visit *visit)
{
	for (size_t running = visit->count; running; ry_sleep(WATCH_INTERVAL)) {
		for (struct guest *guest = visit->guests; guest < visit->guests + visit->count;
		     guest++) {
			if (guest->has_ended)
				continue;
			guest->has_ended = ry_driver_has_ended(guest->driver);
			if (guest->has_ended) {
				shutdown(guest->setup.link, SHUT_WR); /* Our copy keeps it open. */
				running--;
			} else if (ry_socket_wait(guest->setup.link, POLLRDHUP, 0) == 0) {
				return;
			}
		}
	}
}

static int host_drivers(struct visit *visit)
{
	size_t started = 0;
	for (; started < visit->count; started++) {
		struct guest *guest = &visit->guests[started];
		guest->setup.drivers_on_host = visit->count;
		guest->driver = ry_driver_start(&guest->setup);
		if (guest->driver < 0)
			break;
	}
	bool ended_well = started == visit->count;
	if (ended_well)
		watch(visit);
	uint64_t deadline = ry_now() + RY_DRIVER_GRACE;
	for (size_t i = 0; i < started; i++)
		ended_well &= ry_driver_reap(visit->guests[i].driver, deadline);
	if (!ended_well)
		RY_WARN("the run ended early: it failed, or the connecting side has gone");
	return ended_well ? 0 : -1;
}

int ry_bench_listen(const struct ry_bench_options *options)
{
	union ry_socket_address address;
	int listener = ry_host_listen(&options->host, &address);
	if (listener < 0)
		return -1;
	char text[RY_SOCKET_TEXT_BYTES];
	ry_socket_format(&address, text);
	(void)fprintf(stderr, "Listening on %s\n", text);

	struct visit visit = { .options = options };
	int error = gather(&visit, listener);
	close(listener);
	if (!error)
		error = host_drivers(&visit);
	for (size_t i = 0; i < visit.count; i++)
		close(visit.guests[i].setup.link);
	if (!error)
		(void)fputs("Done. The connecting side has the results.\n", stderr);
	return error;
}
