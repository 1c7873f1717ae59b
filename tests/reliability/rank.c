/* A rank's side of a job: drives its sessions, and carries out the conductor's orders. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "reliability/job.h"
#include "reliability/rails.h"
#include "rigs/plugin/payload.h"

#define TURN_SECONDS 1e-3

static void note_rail_names(struct ry_job_rank *rank)
{
	int count = 0;
	RY_OK(ry_plugin.table.devices(&count));
	for (int i = 0; i < count && i < RY_MOST_RAILS; i++) {
		struct ry_nccl_properties_v12 device;
		RY_OK(ry_net_properties(&ry_plugin, i, &device));
		(void)snprintf(rank->rail_names[i], sizeof(rank->rail_names[i]), "%s", device.name);
		/* A device's name may have this suffix where its rail's has none. */
		char *suffix = strstr(rank->rail_names[i], "-rdm");
		if (suffix)
			*suffix = '\0';
	}
}

void ry_rank_listen(struct ry_job_rank *rank, int number)
{
	struct ry_session *session = &rank->sessions[number];
	if (!ry_plugin.library)
		ry_load(RY_NET_ABI_NEWEST);
	*session = (struct ry_session){ .context = ry_communicator_open(),
					.out.limit = RY_ENDLESS,
					.in.limit = RY_ENDLESS };
	note_rail_names(rank);
	rank->device = ry_fuse_first(ry_job->fused);
	session->listener = ry_listener_open(session->context, rank->device, session->handle);
	session->state = RY_SESSION_LISTENING;
}

static ry_nccl_result join(const struct ry_job_rank *rank, struct ry_session *session)
{
	void *comm = NULL;
	if (!session->in.end.comm && (comm = ry_try_accept(session->listener)))
		ry_flow_start(&session->in, comm, false, ry_job->mix);
	if (!session->out.end.comm) {
		ry_nccl_result result = ry_net_connect(&ry_plugin, session->context, rank->device,
						       session->peer_handle, &comm);
		if (result || !comm)
			return result;
		ry_flow_start(&session->out, comm, true, ry_job->mix);
	}
	if (session->in.end.comm)
		session->state = RY_SESSION_FLOWING;
	return RY_NCCL_SUCCESS;
}

void ry_session_fail(struct ry_session *session, ry_nccl_result failure)
{
	session->failure = failure;
	session->failed_at = ry_seconds();
	session->state = RY_SESSION_FAILED;
}

static void step(const struct ry_job_rank *rank, struct ry_session *session)
{
	ry_nccl_result result = RY_NCCL_SUCCESS;
	if (session->state == RY_SESSION_CONNECTING)
		result = join(rank, session);
	else if (session->state == RY_SESSION_FLOWING && !(result = ry_flow_step(&session->out)))
		result = ry_flow_step(&session->in);
	if (result)
		ry_session_fail(session, result);
}

void ry_rank_expect_blank(struct ry_job_rank *rank, int number)
{
	const struct ry_end *end = &rank->sessions[number].in.end;
	ry_blank_expect(end->memory, end->bytes, "a buffer with no receive");
}

void ry_rank_close(struct ry_job_rank *rank, int number)
{
	struct ry_session *session = &rank->sessions[number];
	const struct ry_flow *in = &session->in;
	if (in->end.comm && in->finished == in->posted)
		ry_rank_expect_blank(rank, number);
	if (session->out.end.comm)
		ry_end_close(&session->out.end);
	if (in->end.comm)
		ry_end_close(&in->end);
	RY_OK(ry_plugin.table.close_listen(session->listener));
	ry_communicator_close(session->context);
	session->state = RY_SESSION_UNUSED;
}

void ry_rank_exit(struct ry_job_rank *rank, int unused)
{
	(void)unused;
	rank->order = NULL;
	exit(EXIT_SUCCESS);
}

void ry_rank_run(int line, int number)
{
	(void)line;
	struct ry_job_rank *rank = &ry_job->ranks[number];
	ry_note(number ? "rank 1" : "rank 0");
	ry_on_failure(NULL);
	ry_logbook_use(&rank->log);
	ry_rails_enter(number);
	(void)gethostname(rank->host, sizeof(rank->host) - 1);
	for (;; ry_nap(TURN_SECONDS)) {
		if (rank->order) {
			rank->order(rank, rank->argument);
			rank->order = NULL;
		}
		if (rank->resting)
			continue;
		for (int i = 0; i < RY_SESSIONS && ry_plugin.library; i++)
			step(rank, &rank->sessions[i]);
		if (ry_job->also)
			ry_job->also(rank);
	}
}
