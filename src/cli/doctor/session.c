/* Both ends of the test between two hosts. The client directs it, and both report the result.
 * After its first call the two swap inventories, and at the end it sends the paths there too. */
#include "cli/doctor/doctor.h"

#include <errno.h>
#include <string.h>

int ry_paths_send(const struct ry_doctor *doctor, int link, uint64_t deadline)
{
	const struct ry_tested_paths *paths = &doctor->paths;
	int error = ry_marked_send(link, &paths->count, sizeof(paths->count), deadline);
	size_t bytes = paths->count * sizeof(*paths->list);
	return error ? error : ry_socket_send(link, paths->list, bytes, deadline);
}

static bool swap_ends(const struct ry_doctor *doctor, struct ry_tested_path *path)
{
	const struct ry_tested_path seen = *path;
	for (int end = 0; end < RY_ENDS; end++) {
		path->rails[end] = seen.rails[!end];
		path->mbps_from[end] = seen.mbps_from[!end];
	}
	return ry_path_is_valid(path, &doctor->here, &doctor->there);
}

int ry_paths_receive(struct ry_doctor *doctor, int link, uint64_t deadline)
{
	struct ry_tested_paths *paths = &doctor->paths;
	uint32_t count = 0;
	int error = ry_marked_receive(link, &count, sizeof(count), deadline);
	if (!error && count > RY_PATHS_MAX)
		error = -EPROTO;
	if (!error)
		error = ry_socket_receive(link, paths->list, count * sizeof(*paths->list),
					  deadline);
	for (uint32_t i = 0; !error && i < count; i++)
		if (!swap_ends(doctor, &paths->list[i]))
			error = -EPROTO;
	paths->count = error ? 0 : count;
	return error;
}

static bool hosts_can_talk(const struct ry_doctor *doctor)
{
	return doctor->here.count && doctor->there.count &&
	       doctor->here.protocol_id == doctor->there.protocol_id;
}

void ry_session_conclude(struct ry_doctor *doctor)
{
	const struct ry_inventory *here = &doctor->here, *there = &doctor->there;
	doctor->has_peer = true;
	if (there->failures) {
		ry_report(RY_FAILURE, "%s fails %u of its own checks", there->host,
			  there->failures);
		ry_advise("See what railyard doctor printed there.");
	}
	if (hosts_can_talk(doctor)) {
		ry_paths_report((const struct ry_inventory *[]){ here, there }, &doctor->paths);
	} else if ((here->stands_aside && there->count) || (there->stands_aside && here->count)) {
		ry_report(RY_FAILURE, "NCCL would use Railyard on %s but its own transport on %s",
			  here->count ? here->host : there->host,
			  here->count ? there->host : here->host);
		ry_advise("Give both hosts the same NCCL_NET: Railyard or IB.");
	} else if (!here->count || !there->count) {
		ry_report(RY_NOTE, "no rail was tried, as Railyard does not start on %s",
			  here->count ? there->host : here->host);
	} else {
		ry_report(
			RY_FAILURE,
			"provider %s here cannot talk to provider %s on %s: they differ in protocol or kind of address",
			here->provider, there->provider, there->host);
		ry_advise("Give both hosts the same FI_PROVIDER and NCCL_SOCKET_FAMILY.");
	}
}

#define CALL_WAIT (3 * RY_SECOND)

struct session {
	struct ry_doctor *doctor;
	struct ry_server server; /* by address: a name might lead to another host next time */
	int control, listener;
	pid_t driver; /* the server's latest */
};

static uint64_t deadline_of(const struct session *session)
{
	return ry_now() + session->doctor->remote.timeout;
}

/* Ends the command if the result is an error, and else returns it. */
static int require(const struct session *session, int result)
{
	if (result >= 0)
		return result;
	const struct ry_remote *remote = &session->doctor->remote;
	if (remote->mode == RY_CONNECT)
		ry_report(RY_FAILURE, "the program at %s, port %d, %s", remote->host.name,
			  remote->host.port, ry_call_trouble(result));
	else if (session->server.session)
		ry_report(RY_FAILURE, "the other host %s", ry_call_trouble(result));
	else if (result == -ETIMEDOUT)
		ry_report(RY_FAILURE, "no other host called within %s",
			  ry_say_duration(remote->listen_timeout).text);
	else
		ry_report(RY_FAILURE, "cannot accept a call: %s", strerror(-result));
	if (remote->mode == RY_CONNECT)
		ry_advise(
			"Start 'railyard doctor --listen' there, of the same version; each serves one test.");
	else
		ry_advise("Start this again, then 'railyard doctor --connect %s' there.",
			  session->doctor->here.host);
	(void)ry_helpers_reap(&session->driver, 1, ry_now() + RY_DRIVER_GRACE);
	ry_doctor_finish(session->doctor);
}

/* The server speaks first. */
static void swap_inventories(const struct session *session)
{
	struct ry_inventory *here = &session->doctor->here, *there = &session->doctor->there;
	int link = session->control;
	ry_socket_keep_alive(link, session->doctor->remote.timeout);
	if (session->listener >= 0)
		require(session, ry_marked_send(link, here, sizeof(*here), deadline_of(session)));
	require(session, ry_marked_receive(link, there, sizeof(*there), deadline_of(session)));
	require(session, ry_inventory_is_valid(there) ? 0 : -EPROTO);
	if (session->listener < 0)
		require(session, ry_marked_send(link, here, sizeof(*here), deadline_of(session)));
}

static void serve_call(struct session *session)
{
	struct ry_call call = { 0 };
	int link = ry_call_accept(session->doctor, session->listener, session->server.session,
				  &call, ry_now() + CALL_WAIT);
	if (link == -ETIMEDOUT)
		return;
	require(session, link);
	(void)ry_helpers_reap(&session->driver, 1, ry_now() + RY_DRIVER_GRACE);
	session->driver = ry_call_serve(session->doctor, link, &call);
	require(session, session->driver < 0 ? -ENOMEM : 0);
}

/* The client starts each test as soon as the last has ended, so a long silence is a timeout. */
void ry_session_serve(struct ry_doctor *doctor, int listener)
{
	struct session session = { .doctor = doctor, .listener = listener };
	struct ry_call call = { 0 };
	uint64_t deadline = ry_now() + doctor->remote.listen_timeout;
	session.control = require(&session, ry_call_accept(doctor, listener, 0, &call, deadline));
	session.server.session = call.session;
	swap_inventories(&session);
	struct pollfd awaited[] = { { session.control, POLLIN, 0 }, { listener, POLLIN, 0 } };
	while (!awaited[0].revents) {
		bool was_busy = session.driver > 0 && !ry_helper_has_ended(session.driver);
		if (ry_socket_wait_any(awaited, 2, deadline_of(&session) + RY_DRIVER_GRACE))
			require(&session, was_busy ? 0 : -ETIMEDOUT);
		else if (awaited[1].revents)
			serve_call(&session);
	}
	require(&session, ry_paths_receive(doctor, session.control, deadline_of(&session)));
	(void)ry_helpers_reap(&session.driver, 1, ry_now() + RY_DRIVER_GRACE);
	ry_session_conclude(doctor);
}

static void try_path(void *context, struct ry_tested_path *path)
{
	const struct session *session = context;
	require(session, ry_call_for_path(session->doctor, &session->server, path));
	/* The server sends nothing more here. Input means that it has gone, not the rail. */
	require(session, ry_socket_wait(session->control, POLLIN, 0) ? 0 : -ECONNRESET);
}

void ry_session_connect(struct ry_doctor *doctor)
{
	const struct ry_captured_log *log = ry_capture_log();
	int control = ry_remote_connect(&doctor->remote, "doctor");
	ry_log_use(NULL);
	if (control < 0) {
		ry_report_logged(RY_FAILURE, log->lines[0].text,
				 "Check the name, or give an address.");
		return;
	}
	struct session session = { doctor, { .session = ry_random() }, control, .listener = -1 };
	getpeername(control, &session.server.address.any,
		    &(socklen_t){ sizeof(session.server.address) });
	const struct ry_call start = { session.server.session, .kind = RY_CALL_START };
	require(&session, ry_marked_send(control, &start, sizeof(start), deadline_of(&session)));
	swap_inventories(&session);
	const struct ry_path_search search = {
		{ &doctor->here, &doctor->there }, &doctor->paths, try_path, &session
	};
	if (hosts_can_talk(doctor))
		ry_paths_explore(&search);
	require(&session, ry_paths_send(doctor, control, deadline_of(&session)));
	ry_session_conclude(doctor);
}
