/* Both ends of the test between two hosts. The client directs it, and both report the result.
 * Each connection starts with the client's request. On the first, the two then swap inventories,
 * and at the end the client sends the paths. Each later one asks for a driver or an echo on one
 * rail. Errors are -errno; -EPROTO is for anything but a doctor of this version. */
#include "cli/doctor/doctor.h"

#include <errno.h>
#include <math.h>
#include <string.h>

/* The number changes with the structs that travel. */
static const char magic[16] = { 'R', 'Y', 'D', 'O', 'C', 'T', 'O', 'R', 2, RY_FRAME_VERSION };

enum request_kind {
	START,
	RECEIVE,
	SEND,
	ECHO
};

struct session_request {
	uint64_t session;
	enum request_kind kind;
	uint32_t rail; /* the server's */
};

static int send_marked(int link, const void *data, size_t bytes, uint64_t deadline)
{
	int error = ry_socket_send(link, magic, sizeof(magic), deadline);
	return error ? error : ry_socket_send(link, data, bytes, deadline);
}

static int receive_marked(int link, void *data, size_t bytes, uint64_t deadline)
{
	char mark[sizeof(magic)];
	int error = ry_socket_receive(link, mark, sizeof(mark), deadline);
	if (!error && memcmp(mark, magic, sizeof(magic)) != 0)
		error = -EPROTO;
	return error ? error : ry_socket_receive(link, data, bytes, deadline);
}

int ry_paths_send(const struct ry_doctor *doctor, int link, uint64_t deadline)
{
	const struct ry_tested_paths *paths = &doctor->paths;
	int error = send_marked(link, &paths->count, sizeof(paths->count), deadline);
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
	return path->rails[RY_HERE] < doctor->here.count &&
	       path->rails[RY_THERE] < doctor->there.count && path->state < RY_PATH_STATES &&
	       memchr(path->error, '\0', sizeof(path->error));
}

int ry_paths_receive(struct ry_doctor *doctor, int link, uint64_t deadline)
{
	struct ry_tested_paths *paths = &doctor->paths;
	uint32_t count = 0;
	int error = receive_marked(link, &count, sizeof(count), deadline);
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

/* Completes "the other host ...". */
static const char *describe_error(int error)
{
	return error == -EPROTO ? "is not this version of 'railyard doctor'"
				: ry_frame_trouble(error);
}

#define REQUEST_WAIT (3 * RY_SECOND)

struct session {
	struct ry_doctor *doctor;
	uint64_t id;
	int control, listener;
	union ry_ip_address server; /* A name might lead to another host next time. */
	pid_t driver;		    /* the server's latest */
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
			  remote->host.port, describe_error(result));
	else if (session->id)
		ry_report(RY_FAILURE, "the other host %s", describe_error(result));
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
		require(session, send_marked(link, here, sizeof(*here), deadline_of(session)));
	require(session, receive_marked(link, there, sizeof(*there), deadline_of(session)));
	require(session, ry_inventory_is_valid(there) ? 0 : -EPROTO);
	if (session->listener < 0)
		require(session, send_marked(link, here, sizeof(*here), deadline_of(session)));
}

/* The link of the next caller who belongs to this test; -ETIMEDOUT, or another -errno. */
static int accept_request(const struct session *session, struct session_request *request,
			  uint64_t deadline)
{
	struct ry_words caller;
	int link;
	while ((link = ry_remote_accept(session->listener, deadline, &caller)) >= 0) {
		int error =
			receive_marked(link, request, sizeof(*request), ry_now() + REQUEST_WAIT);
		if (!error && (session->id ? request->session == session->id &&
						     request->rail < session->doctor->here.count
					   : request->session && request->kind == START))
			break;
		RY_WARN("ignoring %s, which %s", caller.text,
			error ? describe_error(error) : "is no part of this test");
		close(link);
	}
	return link;
}

static void serve_request(struct session *session)
{
	struct session_request request = { 0 };
	int link = accept_request(session, &request, ry_now() + REQUEST_WAIT);
	if (link == -ETIMEDOUT)
		return;
	require(session, link);
	const struct ry_rail_entry *rail = &session->doctor->here.rails[request.rail];
	if (request.kind == ECHO) {
		ry_echo_mtu_probes(link, rail, session->id, deadline_of(session));
	} else {
		(void)ry_helpers_reap(&session->driver, 1, ry_now() + RY_DRIVER_GRACE);
		struct ry_side_setup setup = ry_transfer_test_side(session->doctor, rail->name);
		setup.is_sender = request.kind == SEND;
		setup.link = link;
		require(session, (session->driver = ry_driver_start(&setup)) < 0 ? -ENOMEM : 0);
	}
	close(link);
}

/* The client starts each test as soon as the last has ended, so a long silence is a timeout. */
void ry_session_serve(struct ry_doctor *doctor, int listener)
{
	struct session session = { .doctor = doctor, .listener = listener };
	struct session_request request = { 0 };
	uint64_t deadline = ry_now() + doctor->remote.listen_timeout;
	session.control = require(&session, accept_request(&session, &request, deadline));
	session.id = request.session;
	swap_inventories(&session);
	struct pollfd awaited[] = { { session.control, POLLIN, 0 }, { listener, POLLIN, 0 } };
	while (!awaited[0].revents) {
		bool was_busy = session.driver > 0 && !ry_helper_has_ended(session.driver);
		if (ry_socket_wait_any(awaited, 2, deadline_of(&session) + RY_DRIVER_GRACE))
			require(&session, was_busy ? 0 : -ETIMEDOUT);
		else if (awaited[1].revents)
			serve_request(&session);
	}
	require(&session, ry_paths_receive(doctor, session.control, deadline_of(&session)));
	(void)ry_helpers_reap(&session.driver, 1, ry_now() + RY_DRIVER_GRACE);
	ry_session_conclude(doctor);
}

/* Returns the link, once the server has been asked for this on it. */
static int ask_on(const struct session *session, int link, enum request_kind kind, unsigned rail)
{
	const struct session_request request = { session->id, kind, rail };
	require(session, send_marked(link, &request, sizeof(request), deadline_of(session)));
	return link;
}

static int ask_server(const struct session *session, enum request_kind kind,
		      const struct ry_tested_path *path)
{
	int link = require(session, ry_socket_connect(&session->server, deadline_of(session)));
	return ask_on(session, link, kind, path->rails[RY_THERE]);
}

static void try_path(void *context, struct ry_tested_path *path)
{
	const struct session *session = context;
	const struct ry_doctor *doctor = session->doctor;
	const struct ry_rail_entry *own = &doctor->here.rails[path->rails[RY_HERE]];
	const struct ry_rail_entry *other = &doctor->there.rails[path->rails[RY_THERE]];

	path->state = RY_PATH_OK;
	path->latency_us = path->mbps_from[RY_HERE] = path->mbps_from[RY_THERE] = NAN;
	for (enum ry_path_end from = 0; from < RY_ENDS && path->state == RY_PATH_OK; from++) {
		int link = ask_server(session, from == RY_THERE ? SEND : RECEIVE, path);
		ry_transfer_test_run(doctor, path, from, link);
	}
	if (path->state == RY_PATH_DEAD && own->mtu) {
		int link = ask_server(session, ECHO, path);
		path->mtu = ry_measure_path_mtu(link, own, other, session->id);
		close(link);
	}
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
	struct session session = { doctor, ry_random(), control, .listener = -1 };
	getpeername(control, &session.server.any, &(socklen_t){ sizeof(session.server) });
	ask_on(&session, control, START, 0);
	swap_inventories(&session);
	const struct ry_path_search search = {
		{ &doctor->here, &doctor->there }, &doctor->paths, try_path, &session
	};
	if (hosts_can_talk(doctor))
		ry_paths_explore(&search);
	require(&session, ry_paths_send(doctor, control, deadline_of(&session)));
	ry_session_conclude(doctor);
}
