#include "cli/doctor/meeting.h"

#include <errno.h>
#include <string.h>

#include "cli/bench/frame.h"

/* The number changes with the structs that travel. */
static const char magic[16] = "RYDOCTOR 1";

static int send_marked(int link, const void *data, size_t bytes, uint64_t deadline)
{
	const uint64_t frame_version = RY_FRAME_VERSION;
	int error = ry_socket_send(link, magic, sizeof(magic), deadline);
	if (!error)
		error = ry_socket_send(link, &frame_version, sizeof(frame_version), deadline);
	return error ? error : ry_socket_send(link, data, bytes, deadline);
}

static int receive_marked(int link, void *data, size_t bytes, uint64_t deadline)
{
	char mark[sizeof(magic)];
	uint64_t frame_version = 0;
	int error = ry_socket_receive(link, mark, sizeof(mark), deadline);
	if (!error && memcmp(mark, magic, sizeof(magic)) == 0)
		error = ry_socket_receive(link, &frame_version, sizeof(frame_version), deadline);
	if (!error && frame_version != RY_FRAME_VERSION)
		error = -EPROTO;
	return error ? error : ry_socket_receive(link, data, bytes, deadline);
}

int ry_greeting_send(int link, const struct ry_greeting *greeting, uint64_t deadline)
{
	return send_marked(link, greeting, sizeof(*greeting), deadline);
}

int ry_greeting_receive(int link, struct ry_greeting *greeting, uint64_t deadline)
{
	return receive_marked(link, greeting, sizeof(*greeting), deadline);
}

int ry_inventories_swap(struct ry_exam *exam, int link, uint64_t deadline)
{
	bool speaks_first = exam->options.mode == RY_DOCTOR_LISTEN;
	int error = speaks_first ? send_marked(link, &exam->here, sizeof(exam->here), deadline) : 0;
	if (!error)
		error = receive_marked(link, &exam->there, sizeof(exam->there), deadline);
	if (!error && !ry_inventory_is_valid(&exam->there))
		error = -EPROTO;
	if (!error && !speaks_first)
		error = send_marked(link, &exam->here, sizeof(exam->here), deadline);
	return error;
}

int ry_paths_send(const struct ry_exam *exam, int link, uint64_t deadline)
{
	const struct ry_paths *paths = &exam->paths;
	int error = send_marked(link, &paths->count, sizeof(paths->count), deadline);
	return error ? error
		     : ry_socket_send(link, paths->list, paths->count * sizeof(*paths->list),
				      deadline);
}

static bool turn_round(const struct ry_exam *exam, struct ry_path *path)
{
	const struct ry_path seen = *path;
	for (int end = 0; end < RY_ENDS; end++) {
		path->rails[end] = seen.rails[!end];
		path->mbps_from[end] = seen.mbps_from[!end];
	}
	return path->rails[RY_HERE] < exam->here.count &&
	       path->rails[RY_THERE] < exam->there.count && path->state < RY_PATH_STATES &&
	       memchr(path->error, '\0', sizeof(path->error));
}

int ry_paths_receive(struct ry_exam *exam, int link, uint64_t deadline)
{
	struct ry_paths *paths = &exam->paths;
	uint32_t count = 0;
	int error = receive_marked(link, &count, sizeof(count), deadline);
	if (!error && count > RY_PATHS_MAX)
		error = -EPROTO;
	if (!error)
		error = ry_socket_receive(link, paths->list, count * sizeof(*paths->list),
					  deadline);
	for (uint32_t i = 0; !error && i < count; i++)
		if (!turn_round(exam, &paths->list[i]))
			error = -EPROTO;
	paths->count = error ? 0 : count;
	return error;
}

bool ry_hosts_can_talk(const struct ry_exam *exam)
{
	return exam->here.count && exam->there.count && exam->here.dialect == exam->there.dialect;
}

void ry_meeting_conclude(struct ry_exam *exam)
{
	struct ry_findings *findings = &exam->findings;
	const struct ry_inventory *here = &exam->here, *there = &exam->there;
	exam->has_met = true;
	if (there->failures) {
		ry_find(findings, RY_FAILURE, "%s fails %u of its own checks", there->host,
			there->failures);
		ry_advise(findings, "See what railyard doctor printed there.");
	}
	if (ry_hosts_can_talk(exam)) {
		ry_paths_judge((const struct ry_inventory *[]){ here, there }, &exam->paths,
			       findings);
	} else if (!here->count || !there->count) {
		ry_find(findings, RY_NOTE, "no rail was tried, as Railyard does not start on %s",
			here->count ? there->host : here->host);
	} else {
		ry_find(findings, RY_FAILURE,
			"provider %s here cannot talk to provider %s on %s: they differ in protocol or kind of address",
			here->provider, there->provider, there->host);
		ry_advise(findings, "Give both hosts the same FI_PROVIDER and NCCL_SOCKET_FAMILY.");
	}
}

const char *ry_meeting_trouble(int error)
{
	return error == -EPROTO ? "is not this version of 'railyard doctor'"
				: ry_frame_trouble(error);
}
