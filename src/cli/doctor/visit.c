/* `railyard doctor --connect`: directs the trials. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/doctor/heard.h"
#include "cli/doctor/meeting.h"
#include "cli/doctor/trial.h"

struct visit {
	struct ry_exam *exam;
	uint64_t session;
	int control;
	union ry_socket_address address; /* A name might lead to another host next time. */
	int error;
};

static uint64_t deadline_of(const struct visit *visit)
{
	return ry_now() + visit->exam->options.timeout;
}

/* A link to a new driver there, or -errno. */
static int ask_for_driver(const struct visit *visit, unsigned rail, bool sends)
{
	int link = ry_socket_start_connect(&visit->address);
	if (link < 0)
		return link;
	const struct ry_greeting greeting = { visit->session, rail, sends };
	int error = ry_socket_finish_connect(link, deadline_of(visit));
	if (!error)
		error = ry_greeting_send(link, &greeting, deadline_of(visit));
	if (!error)
		return link;
	close(link);
	return error;
}

static void record(const struct ry_exam *exam, const struct ry_trial *trial, enum ry_end from,
		   struct ry_path *path)
{
	const struct ry_inventory *hosts[RY_ENDS] = { &exam->here, &exam->there };
	path->state = trial->state;
	if (trial->state == RY_PATH_OK) {
		path->mbps_from[from] = trial->mbps;
		if (from == RY_HERE || trial->latency_us < path->latency_us)
			path->latency_us = trial->latency_us;
	} else if (trial->state == RY_PATH_DIVERTED) {
		bool at_sender = trial->diverted_at == RY_SENDER;
		enum ry_end end = at_sender ? from : !from;
		(void)snprintf(path->error, sizeof(path->error),
			       "%s %s the traffic of %s through another interface",
			       hosts[end]->host, at_sender ? "sends" : "receives",
			       hosts[end]->rails[path->rails[end]].name);
	} else {
		(void)snprintf(path->error, sizeof(path->error), "sending from %s: %.300s",
			       hosts[from]->host, trial->error);
	}
}

static bool try_path(void *context, struct ry_path *path)
{
	struct visit *visit = context;
	const struct ry_exam *exam = visit->exam;
	const struct ry_rail_entry *own = &exam->here.rails[path->rails[RY_HERE]];
	const struct ry_rail_entry *other = &exam->there.rails[path->rails[RY_THERE]];
	bool is_same_host = false; /* If so, all goes over loopback. */
	for (unsigned i = 0; i < exam->here.count; i++)
		is_same_host |= strcmp(exam->here.rails[i].address, other->address) == 0;

	path->state = RY_PATH_OK;
	path->latency_us = path->mbps_from[RY_HERE] = path->mbps_from[RY_THERE] = NAN;
	for (enum ry_end from = 0; from < RY_ENDS && path->state == RY_PATH_OK; from++) {
		struct ry_trial trial = {
			.rails = { own->name, own->name },
			.remote_link =
				ask_for_driver(visit, path->rails[RY_THERE], from == RY_THERE),
			.remote_role = from == RY_THERE ? RY_SENDER : RY_RECEIVER,
			.crosses_interfaces = exam->here.uses_sockets && !is_same_host,
		};
		if (trial.remote_link < 0) {
			visit->error = trial.remote_link;
			return false;
		}
		ry_trial_run(exam, &trial);
		record(exam, &trial, from, path);
	}
	/* The listener says nothing more, so this is its end, for which no rail is to blame. */
	if (ry_socket_wait(visit->control, POLLIN, 0) == 0)
		visit->error = -ECONNRESET;
	return !visit->error;
}

static int hold_meeting(struct visit *visit)
{
	struct ry_exam *exam = visit->exam;
	const struct ry_greeting greeting = { visit->session, RY_NO_RAIL, false };
	struct ry_socket_ends ends;
	int error = ry_socket_get_ends(visit->control, &ends);
	if (!error)
		error = ry_greeting_send(visit->control, &greeting, deadline_of(visit));
	if (!error)
		error = ry_inventories_swap(exam, visit->control, deadline_of(visit));
	if (error)
		return error;
	visit->address = ends.peer;
	ry_socket_keep_alive(visit->control, exam->options.timeout);
	const struct ry_path_survey survey = {
		{ &exam->here, &exam->there }, &exam->paths, try_path, visit
	};
	if (ry_hosts_can_talk(exam) && !ry_paths_explore(&survey))
		return visit->error;
	return ry_paths_send(exam, visit->control, deadline_of(visit));
}

void ry_visit_other_host(struct ry_exam *exam)
{
	const struct ry_host_port *host = &exam->options.host;
	struct visit visit = { .exam = exam, .session = ry_random() };
	const struct ry_heard *heard = ry_start_hearing();
	ry_log_use(ry_hear);
	visit.control = ry_host_connect(host, exam->options.timeout, "doctor");
	ry_log_use(NULL);
	if (visit.control < 0) {
		ry_find_logged(&exam->findings, RY_FAILURE, heard->lines[0].text,
			       "Check the name, or give an address.");
		return;
	}
	int error = hold_meeting(&visit);
	close(visit.control);
	if (!error) {
		ry_meeting_conclude(exam);
		return;
	}
	ry_find(&exam->findings, RY_FAILURE, "the program at %s, port %d, %s", host->name,
		host->port, ry_meeting_trouble(error));
	ry_advise(
		&exam->findings,
		"Start 'railyard doctor --listen' there, of the same version; each serves one test.");
}
