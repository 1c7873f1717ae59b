/* `railyard doctor --listen`: starts a driver for each trial of one visitor. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/parse.h"
#include "cli/bench/driver.h"
#include "cli/doctor/meeting.h"
#include "cli/doctor/trial.h"

/* Time for a person to start the other side. */
#define FIRST_WAIT (600 * RY_SECOND)
#define GREETING_WAIT (3 * RY_SECOND)

struct reception {
	struct ry_exam *exam;
	int listener;
	uint64_t session;
	pid_t driver;
};

/* The next caller's link; -EAGAIN for a stranger, or another -errno. */
static int admit(const struct reception *reception, struct ry_greeting *greeting)
{
	int link = ry_socket_accept(reception->listener);
	if (link < 0)
		return link;
	int error = ry_greeting_receive(link, greeting, ry_now() + GREETING_WAIT);
	if (!error && (reception->session ? greeting->session == reception->session &&
						    greeting->rail < reception->exam->here.count
					  : greeting->session && greeting->rail == RY_NO_RAIL))
		return link;
	struct ry_socket_ends ends;
	char caller[RY_SOCKET_TEXT_BYTES] = "a caller";
	if (ry_socket_get_ends(link, &ends) == 0)
		ry_socket_format(&ends.peer, caller);
	RY_WARN("ignoring %s, which %s", caller,
		error ? ry_meeting_trouble(error) : "is no part of this test");
	close(link);
	return -EAGAIN;
}

static int await_visitor(struct reception *reception, uint64_t deadline)
{
	struct ry_greeting greeting = { 0 };
	int link = -EAGAIN;
	while (link == -EAGAIN)
		link = ry_now() > deadline || ry_socket_wait(reception->listener, POLLIN, deadline)
			       ? -ETIMEDOUT
			       : admit(reception, &greeting);
	reception->session = greeting.session;
	return link;
}

static void dismiss_driver(struct reception *reception)
{
	if (reception->driver > 0)
		(void)ry_driver_reap(reception->driver, ry_now() + RY_DRIVER_GRACE);
	reception->driver = 0;
}

static int start_driver(struct reception *reception)
{
	const struct ry_exam *exam = reception->exam;
	struct ry_greeting greeting = { 0 };
	int link = admit(reception, &greeting);
	if (link < 0)
		return link == -EAGAIN ? 0 : link;
	dismiss_driver(reception);
	struct ry_side_setup setup = ry_trial_side(exam, exam->here.rails[greeting.rail].name);
	setup.is_sender = greeting.listener_sends;
	setup.link = link;
	reception->driver = ry_driver_start(&setup);
	close(link);
	return reception->driver < 0 ? -ENOMEM : 0;
}

/* Between trials the visitor has nothing to do, so it may not be silent for long. */
static int serve(struct reception *reception, int control)
{
	struct ry_exam *exam = reception->exam;
	uint64_t timeout = exam->options.timeout;
	ry_socket_keep_alive(control, timeout);
	int error = ry_inventories_swap(exam, control, ry_now() + timeout);
	struct pollfd awaited[] = { { control, POLLIN, 0 }, { reception->listener, POLLIN, 0 } };
	while (!error && !awaited[0].revents) {
		bool was_busy = reception->driver > 0 && !ry_driver_has_ended(reception->driver);
		if (ry_socket_wait_any(awaited, 2, ry_now() + timeout + RY_DRIVER_GRACE))
			error = was_busy ? 0 : -ETIMEDOUT;
		else if (awaited[1].revents)
			error = start_driver(reception);
	}
	if (!error)
		error = ry_paths_receive(exam, control, ry_now() + timeout);
	dismiss_driver(reception);
	return error;
}

void ry_await_other_host(struct ry_exam *exam, int listener)
{
	struct reception reception = { .exam = exam, .listener = listener };
	uint64_t wait = exam->options.timeout_given ? exam->options.timeout : FIRST_WAIT;
	int control = await_visitor(&reception, ry_now() + wait);
	int error = control < 0 ? control : serve(&reception, control);
	if (control >= 0)
		close(control);
	if (!error) {
		ry_meeting_conclude(exam);
		return;
	}
	char waited[RY_FORMAT_MAX];
	ry_format_duration(wait, waited, sizeof(waited));
	if (control == -ETIMEDOUT)
		ry_find(&exam->findings, RY_FAILURE, "no other host called within %s", waited);
	else if (control < 0)
		ry_find(&exam->findings, RY_FAILURE, "cannot accept a call: %s",
			strerror(-control));
	else
		ry_find(&exam->findings, RY_FAILURE, "the other host %s",
			ry_meeting_trouble(error));
	ry_advise(&exam->findings, "Start this again, then 'railyard doctor --connect %s' there.",
		  exam->here.host);
}
