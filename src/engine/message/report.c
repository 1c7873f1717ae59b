/* Counts a comm's fault, and explains it in the log. */
#include "base/log.h"
#include "engine/message/private.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define TEXT_BYTES 800

static enum ry_failure failure_of(enum ry_fault_kind kind)
{
	if (kind == RY_FAULT_PEER_LOST)
		return RY_FAILURE_LOST;
	if (kind == RY_FAULT_OVERSIZE)
		return RY_FAILURE_OVERSIZE;
	return kind == RY_FAULT_PEER_CLOSED || kind == RY_FAULT_PEER_ABORTED ? RY_FAILURE_CLOSED
									     : RY_FAILURE_NONE;
}

RY_COLD void ry_comm_note_fault(struct ry_comm *comm)
{
	if (!comm->unfinished)
		return;
	if (ry_list_empty(&comm->messages->untold))
		comm->messages->untold_since = comm->core->clock;
	ry_list_append(&comm->messages->untold, &comm->untold_link);
	if (failure_of(comm->fault.kind))
		ry_stats_failure(&comm->peer->stats, failure_of(comm->fault.kind));
}

/* Counts the comm's fault. Gives sentences, each after a space, to end its warning with. */
static void record_fault(struct ry_comm *comm, char text[TEXT_BYTES])
{
	const struct ry_core *core = comm->core;
	ry_link_publish(comm->peer);
	ry_stats_error(&comm->peer->stats, comm->id, failure_of(comm->fault.kind));
	ry_messages_list_waits(comm->messages, comm->peer);
	char folder[PATH_MAX];
	text[0] = '\0';
	/* Here and now, since the job may abort as soon as it hears of the error. */
	ry_messages_leave_snapshot(comm->messages, "error");
	if (ry_messages_trace_folder(comm->messages, folder))
		ry_trace_save(core->stats, folder, text, TEXT_BYTES / 2);
	size_t length = strlen(text);
	ry_waits_summarize(core->stats->page, comm->peer->stats.index, text + length,
			   TEXT_BYTES - length);
}

static bool conflicts_on_ll128(const struct ry_peer *peer)
{
	enum ry_ll128 ours = peer->core->config.ll128;
	return (ours == RY_LL128_ALLOWED && peer->hello.features & RY_FEATURE_LL128_RULED_OUT) ||
	       (ours == RY_LL128_RULED_OUT && peer->hello.features & RY_FEATURE_LL128_ALLOWED);
}

static const char *differing_variable(const struct ry_peer *peer)
{
	for (unsigned i = 0; i < RY_SHARED_VARIABLES; i++)
		if (peer->hello.variables[i] != peer->core->config.shared_variables[i] &&
		    ry_shared_variable_name(i))
			return ry_shared_variable_name(i);
	return NULL;
}

bool ry_peer_conflicts(const struct ry_peer *peer)
{
	return conflicts_on_ll128(peer) || differing_variable(peer);
}

/* Every warning ends with a summary of what waits. */
#define WARN(format, ...) RY_WARN(format "%s", __VA_ARGS__, waiting)

static void warn_of_conflict(const struct ry_comm *comm, const char *peer, const char *waiting)
{
	bool allowed = comm->core->config.ll128 == RY_LL128_ALLOWED;
	const char *variable = differing_variable(comm->peer);
	if (conflicts_on_ll128(comm->peer))
		WARN("cannot connect: LL128 is %s here, but %s on %s, because the NICs differ in "
		     "how they order data. Set NCCL_PROTO=^LL128 on every rank.",
		     allowed ? "allowed" : "ruled out", allowed ? "ruled out" : "allowed", peer);
	else
		WARN("cannot connect: %s differs between this rank and %s, and NCCL would hang or "
		     "mix up their data. Give it one value on every rank; where the hosts differ, "
		     "so may Railyard's defaults (see NCCL_DEBUG=INFO).",
		     variable ? variable : "a variable of NCCL's", peer);
}

static void warn(struct ry_comm *comm)
{
	char peer[RY_PEER_TEXT], waiting[TEXT_BYTES], loss[TEXT_BYTES];
	const int64_t *details = comm->fault.details;
	record_fault(comm, waiting);
	ry_link_describe(comm->peer, 0, peer);
	switch (comm->fault.kind) {
	case RY_FAULT_OVERSIZE:
		WARN("%s sent %" PRId64 " bytes for a receive of %" PRId64 " bytes (tag %" PRId64
		     "). The ranks probably disagree about an operation's size or type.",
		     peer, details[0], details[1], details[2]);
		break;
	case RY_FAULT_PEER_OVERSIZE:
		WARN("%s refused a message that is larger than its receive; its log has both "
		     "sizes.",
		     peer);
		break;
	case RY_FAULT_PEER_CLOSED:
		WARN("%s closed its connection while this rank still had a message to %s it.", peer,
		     comm->sends ? "send to" : "receive from");
		break;
	case RY_FAULT_PEER_ABORTED:
		WARN("%s aborted its connection; look for the cause in its log.", peer);
		break;
	case RY_FAULT_NO_LISTENER:
		WARN("cannot connect to %s: its listener is closed or already connected.", peer);
		break;
	case RY_FAULT_PEER_FULL:
		WARN("cannot connect to %s: it has no memory for another connection.", peer);
		break;
	case RY_FAULT_CONFLICT:
		warn_of_conflict(comm, peer, waiting);
		break;
	case RY_FAULT_LOOPBACK:
		WARN("the NIC keeps failing to read from itself, which data from %s needs to reach "
		     "the GPU. Check the link, or set NCCL_NET_GDR_LEVEL=LOC to do without GPUDirect.",
		     peer);
		break;
	case RY_FAULT_BAD_RECORD:
		WARN("%s broke the protocol with a record of type %" PRId64 ".", peer, details[0]);
		break;
	case RY_FAULT_LANES_LOST:
		WARN("cannot reopen an endpoint for the connection with %s: %s.", peer,
		     strerror((int)details[0]));
		break;
	case RY_FAULT_ABORTED:
		WARN("the connection with %s was aborted, because memory was deregistered while a "
		     "request still used it.",
		     peer);
		break;
	default:
		if (ry_link_explain_loss(comm->peer, (enum ry_link_event)details[0], loss,
					 sizeof(loss)))
			WARN("%s", loss);
	}
}

RY_COLD static int report(struct ry_comm *comm)
{
	/* Threads that outlive exit() are better left polling than made to report errors. */
	if (comm->core->exiting || comm->fault.kind == RY_FAULT_LEAVING)
		return 0;
	if (!comm->fault.reported)
		warn(comm);
	comm->fault.reported = true;
	ry_list_remove(&comm->untold_link);
	switch (comm->fault.kind) {
	case RY_FAULT_OVERSIZE:
	case RY_FAULT_CONFLICT:
	case RY_FAULT_ABORTED:
		return -EPROTO;
	case RY_FAULT_LOOPBACK:
	case RY_FAULT_LANES_LOST:
		return -EIO;
	default:
		return -EREMOTEIO;
	}
}

int ry_comm_error(struct ry_comm *comm)
{
	return RY_UNLIKELY(comm->fault.kind) ? report(comm) : 0;
}
