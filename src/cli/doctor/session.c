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

static int swap_inventories(struct ry_doctor *doctor, int link, uint64_t deadline)
{
	bool speaks_first = doctor->remote.mode == RY_LISTEN;
	int error =
		speaks_first ? send_marked(link, &doctor->here, sizeof(doctor->here), deadline) : 0;
	if (!error)
		error = receive_marked(link, &doctor->there, sizeof(doctor->there), deadline);
	if (!error && !ry_inventory_is_valid(&doctor->there))
		error = -EPROTO;
	if (!error && !speaks_first)
		error = send_marked(link, &doctor->here, sizeof(doctor->here), deadline);
	return error;
}

int ry_paths_send(const struct ry_doctor *doctor, int link, uint64_t deadline)
{
	const struct ry_tested_paths *paths = &doctor->paths;
	int error = send_marked(link, &paths->count, sizeof(paths->count), deadline);
	return error ? error
		     : ry_socket_send(link, paths->list, paths->count * sizeof(*paths->list),
				      deadline);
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

struct session_server {
	struct ry_doctor *doctor;
	int listener;
	uint64_t session;
	pid_t driver;
};

/* The link of the next caller who belongs to this test; -ETIMEDOUT, or another -errno. */
static int accept_request(const struct session_server *server, struct session_request *request,
			  uint64_t deadline)
{
	struct ry_words caller;
	int link;
	while ((link = ry_remote_accept(server->listener, deadline, &caller)) >= 0) {
		int error =
			receive_marked(link, request, sizeof(*request), ry_now() + REQUEST_WAIT);
		if (!error && (server->session ? request->session == server->session &&
							 request->rail < server->doctor->here.count
					       : request->session && request->kind == START))
			break;
		RY_WARN("ignoring %s, which %s", caller.text,
			error ? describe_error(error) : "is no part of this test");
		close(link);
	}
	return link;
}

static int serve_request(struct session_server *server)
{
	const struct ry_doctor *doctor = server->doctor;
	struct session_request request = { 0 };
	int link = accept_request(server, &request, ry_now() + REQUEST_WAIT);
	if (link < 0)
		return link == -ETIMEDOUT ? 0 : link;
	const struct ry_rail_entry *rail = &doctor->here.rails[request.rail];
	if (request.kind == ECHO) {
		ry_echo_mtu_probes(link, rail, server->session, ry_now() + doctor->remote.timeout);
	} else {
		(void)ry_helpers_reap(&server->driver, 1, ry_now() + RY_DRIVER_GRACE);
		struct ry_side_setup setup = ry_transfer_test_side(doctor, rail->name);
		setup.is_sender = request.kind == SEND;
		setup.link = link;
		server->driver = ry_driver_start(&setup);
	}
	close(link);
	return server->driver < 0 ? -ENOMEM : 0;
}

/* The client starts each test as soon as the last has ended, so a long silence is a timeout. */
static int serve(struct session_server *server, int control)
{
	struct ry_doctor *doctor = server->doctor;
	uint64_t timeout = doctor->remote.timeout;
	ry_socket_keep_alive(control, timeout);
	int error = swap_inventories(doctor, control, ry_now() + timeout);
	struct pollfd awaited[] = { { control, POLLIN, 0 }, { server->listener, POLLIN, 0 } };
	while (!error && !awaited[0].revents) {
		bool was_busy = server->driver > 0 && !ry_helper_has_ended(server->driver);
		if (ry_socket_wait_any(awaited, 2, ry_now() + timeout + RY_DRIVER_GRACE))
			error = was_busy ? 0 : -ETIMEDOUT;
		else if (awaited[1].revents)
			error = serve_request(server);
	}
	if (!error)
		error = ry_paths_receive(doctor, control, ry_now() + timeout);
	(void)ry_helpers_reap(&server->driver, 1, ry_now() + RY_DRIVER_GRACE);
	return error;
}

void ry_session_serve(struct ry_doctor *doctor, int listener)
{
	struct session_server server = { .doctor = doctor, .listener = listener };
	uint64_t wait = doctor->remote.listen_timeout;
	struct session_request request = { 0 };
	int control = accept_request(&server, &request, ry_now() + wait);
	server.session = request.session;
	int error = control < 0 ? control : serve(&server, control);
	if (control >= 0)
		close(control);
	if (!error) {
		ry_session_conclude(doctor);
		return;
	}
	if (control == -ETIMEDOUT)
		ry_report(RY_FAILURE, "no other host called within %s", ry_say_duration(wait).text);
	else if (control < 0)
		ry_report(RY_FAILURE, "cannot accept a call: %s", strerror(-control));
	else
		ry_report(RY_FAILURE, "the other host %s", describe_error(error));
	ry_advise("Start this again, then 'railyard doctor --connect %s' there.",
		  doctor->here.host);
}

struct session_client {
	struct ry_doctor *doctor;
	uint64_t session;
	int control;
	union ry_ip_address address; /* A name might lead to another host next time. */
	int error;
};

static uint64_t deadline_of(const struct session_client *client)
{
	return ry_now() + client->doctor->remote.timeout;
}

/* A link to the server, on which it has been asked for this; or -1, and the error is kept. */
static int ask_server(struct session_client *client, enum request_kind kind, unsigned rail)
{
	if (client->error)
		return -1;
	const struct session_request request = { client->session, kind, rail };
	int link = ry_socket_connect(&client->address, deadline_of(client));
	client->error =
		link < 0 ? link : send_marked(link, &request, sizeof(request), deadline_of(client));
	if (client->error && link >= 0)
		close(link);
	return client->error ? -1 : link;
}

static void record(const struct ry_doctor *doctor, const struct ry_transfer_test *test,
		   enum ry_path_end from, struct ry_tested_path *path)
{
	const struct ry_inventory *hosts[RY_ENDS] = { &doctor->here, &doctor->there };
	path->state = test->state;
	path->small_messages_arrive = test->failed_at_large_message;
	if (test->state == RY_PATH_OK) {
		path->mbps_from[from] = test->mbps;
		if (from == RY_HERE || test->latency_us < path->latency_us)
			path->latency_us = test->latency_us;
	} else if (test->state == RY_PATH_DIVERTED) {
		bool at_sender = test->diverted_at == RY_SENDER;
		enum ry_path_end end = at_sender ? from : !from;
		RY_PRINT(path->error, "%s %s the traffic of %s through another interface",
			 hosts[end]->host, at_sender ? "sends" : "receives",
			 hosts[end]->rails[path->rails[end]].name);
	} else {
		RY_PRINT(path->error, "sending from %s: %.300s", hosts[from]->host, test->error);
	}
}

/* Once the server is lost, it tries nothing more. */
static void try_path(void *context, struct ry_tested_path *path)
{
	struct session_client *client = context;
	const struct ry_doctor *doctor = client->doctor;
	const struct ry_rail_entry *own = &doctor->here.rails[path->rails[RY_HERE]];
	const struct ry_rail_entry *other = &doctor->there.rails[path->rails[RY_THERE]];
	bool is_same_host = false; /* If so, all goes over loopback. */
	for (unsigned i = 0; i < doctor->here.count; i++)
		is_same_host |= strcmp(doctor->here.rails[i].address, other->address) == 0;

	path->state = RY_PATH_OK;
	path->latency_us = path->mbps_from[RY_HERE] = path->mbps_from[RY_THERE] = NAN;
	for (enum ry_path_end from = 0; from < RY_ENDS && path->state == RY_PATH_OK; from++) {
		struct ry_transfer_test test = {
			.rail = own->name,
			.remote_link = ask_server(client, from == RY_THERE ? SEND : RECEIVE,
						  path->rails[RY_THERE]),
			.remote_role = from == RY_THERE ? RY_SENDER : RY_RECEIVER,
			.crosses_interfaces = doctor->here.uses_sockets && !is_same_host,
		};
		if (test.remote_link < 0)
			return;
		ry_transfer_test_run(doctor, &test);
		record(doctor, &test, from, path);
	}
	int link = path->state == RY_PATH_DEAD && own->mtu
			   ? ask_server(client, ECHO, path->rails[RY_THERE])
			   : -1;
	if (link >= 0) {
		path->mtu = ry_measure_path_mtu(link, own, other, client->session);
		close(link);
	}
	/* The server sends nothing more here. Input means that it has gone, not the rail. */
	if (ry_socket_wait(client->control, POLLIN, 0) == 0)
		client->error = -ECONNRESET;
}

static int direct_session(struct session_client *client)
{
	struct ry_doctor *doctor = client->doctor;
	const struct session_request request = { client->session, START, 0 };
	getpeername(client->control, &client->address.any, &(socklen_t){ sizeof(client->address) });
	int error = send_marked(client->control, &request, sizeof(request), deadline_of(client));
	if (error || (error = swap_inventories(doctor, client->control, deadline_of(client))))
		return error;
	ry_socket_keep_alive(client->control, doctor->remote.timeout);
	const struct ry_path_search search = {
		{ &doctor->here, &doctor->there }, &doctor->paths, try_path, client
	};
	if (hosts_can_talk(doctor))
		ry_paths_explore(&search);
	return client->error ? client->error
			     : ry_paths_send(doctor, client->control, deadline_of(client));
}

void ry_session_connect(struct ry_doctor *doctor)
{
	const struct ry_host_port *host = &doctor->remote.host;
	struct session_client client = { .doctor = doctor, .session = ry_random() };
	const struct ry_captured_log *log = ry_capture_log();
	client.control = ry_remote_connect(&doctor->remote, "doctor");
	ry_log_use(NULL);
	if (client.control < 0) {
		ry_report_logged(RY_FAILURE, log->lines[0].text,
				 "Check the name, or give an address.");
		return;
	}
	int error = direct_session(&client);
	close(client.control);
	if (!error) {
		ry_session_conclude(doctor);
		return;
	}
	ry_report(RY_FAILURE, "the program at %s, port %d, %s", host->name, host->port,
		  describe_error(error));
	ry_advise(
		"Start 'railyard doctor --listen' there, of the same version; each serves one test.");
}
