/* One doctor's calls on another. Each is a connection of its own, and asks for a driver or an echo
 * on one rail. */
#include <errno.h>
#include <math.h>
#include <string.h>

#include "cli/doctor/doctor.h"

#define PROGRAM "RYDOCTOR"
#define CALL_WAIT (3 * RY_SECOND)

static const char mark[16] = {
	'R', 'Y', 'D', 'O', 'C', 'T', 'O', 'R', RY_DOCTOR_VERSION, RY_FRAME_VERSION
};

int ry_marked_send(int link, const void *data, size_t bytes, uint64_t deadline)
{
	int error = ry_socket_send(link, mark, sizeof(mark), deadline);
	return error ? error : ry_socket_send(link, data, bytes, deadline);
}

int ry_marked_receive(int link, void *data, size_t bytes, uint64_t deadline)
{
	char theirs[sizeof(mark)];
	int error = ry_socket_receive(link, theirs, sizeof(theirs), deadline);
	if (!error && memcmp(theirs, mark, sizeof(mark)) != 0)
		error = memcmp(theirs, mark, strlen(PROGRAM)) ? -EPROTO : -EPROTONOSUPPORT;
	return error ? error : ry_socket_receive(link, data, bytes, deadline);
}

const char *ry_call_trouble(int error)
{
	if (error == -EPROTONOSUPPORT)
		return "runs another version of 'railyard doctor'";
	return error == -EPROTO ? "does not speak the protocol of 'railyard doctor'"
				: ry_frame_trouble(error);
}

int ry_call_accept(const struct ry_doctor *doctor, int listener, uint64_t session,
		   struct ry_call *call, uint64_t deadline)
{
	struct ry_words caller;
	int link;
	while ((link = ry_remote_accept(listener, deadline, &caller)) >= 0) {
		int error = ry_marked_receive(link, call, sizeof(*call), ry_now() + CALL_WAIT);
		if (!error && (session ? call->session == session && call->rail < doctor->here.count
				       : call->session && call->kind == RY_CALL_START))
			break;
		RY_WARN("ignoring %s, which %s", caller.text,
			error ? ry_call_trouble(error) : "is no part of this test");
		/* Our mark tells it why, once it has said its piece and listens. */
		if (error == -EPROTONOSUPPORT &&
		    !ry_marked_send(link, NULL, 0, ry_now() + CALL_WAIT))
			ry_socket_wait(link, POLLRDHUP, ry_now() + CALL_WAIT);
		close(link);
	}
	return link;
}

pid_t ry_call_serve(const struct ry_doctor *doctor, int link, const struct ry_call *call)
{
	struct ry_side_setup setup = ry_transfer_test_side(doctor, call->rail);
	setup.link = link;
	pid_t helper = call->kind == RY_CALL_ECHO ? ry_fork_helper() : ry_driver_start(&setup);
	if (helper == 0) {
		ry_echo_mtu_probes(link, &doctor->here.rails[call->rail], call->session,
				   ry_now() + doctor->remote.timeout);
		_exit(0);
	}
	close(link);
	return helper;
}

/* Returns the link, or -errno. */
static int call(const struct ry_server *server, enum ry_call_kind kind, unsigned rail,
		uint64_t time)
{
	const struct ry_call request = { server->session, kind, rail };
	int link = ry_socket_connect(&server->address, ry_now() + time);
	int error = link < 0 ? 0 : ry_marked_send(link, &request, sizeof(request), ry_now() + time);
	if (error)
		close(link);
	return error ? error : link;
}

static int run_stage(struct ry_doctor *doctor, const struct ry_server *server,
		     struct ry_tested_path *path, enum ry_test_stage stage)
{
	path->stage = stage;
	int link = call(server, RY_CALL_DRIVER, path->rails[RY_THERE],
			doctor->rail_timeout + CALL_WAIT);
	if (link >= 0)
		ry_transfer_test_run(doctor, path, link);
	return link < 0 ? link : 0;
}

int ry_call_for_path(struct ry_doctor *doctor, const struct ry_server *server,
		     struct ry_tested_path *path)
{
	*path = (struct ry_tested_path){ .rails = { path->rails[RY_HERE], path->rails[RY_THERE] },
					 .latency_us = NAN,
					 .mbps_from = { NAN, NAN },
					 .abort_ms = NAN,
					 .gpu_mbps = NAN };
	const struct ry_rail_entry *own = &doctor->here.rails[path->rails[RY_HERE]];
	int error = run_stage(doctor, server, path, RY_IN_HOST_MEMORY);
	if (error)
		return error;
	if (path->state == RY_PATH_OK && doctor->qualifies && doctor->here.has_gpudirect &&
	    doctor->there.has_gpudirect)
		return run_stage(doctor, server, path, RY_IN_GPU_MEMORY);
	if (path->state != RY_PATH_DEAD || !own->mtu)
		return 0;
	int link =
		call(server, RY_CALL_ECHO, path->rails[RY_THERE], doctor->rail_timeout + CALL_WAIT);
	if (link < 0)
		return link;
	path->mtu = ry_measure_path_mtu(link, own, &doctor->there.rails[path->rails[RY_THERE]],
					server->session);
	close(link);
	return 0;
}
