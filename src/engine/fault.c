#include "engine/fault.h"

#include "base/log.h"
#include "engine/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Every warning ends with an account of what waits. */
#define WARN(format, ...) RY_WARN(format "%s", __VA_ARGS__, waiting)

static void name_rails(const struct ry_engine *engine, char *text, size_t size)
{
	size_t at = 0;
	for (unsigned i = 0; i < engine->config.rail_count && at < size; i++)
		at += (size_t)snprintf(text + at, size - at, "%s%s", i ? ", " : "",
				       engine->config.nics[i]->name);
}

static void warn_of_silence(const struct ry_comm *comm, const char *peer, const char *waiting)
{
	char rails[RY_MAX_RAILS * (RY_NIC_NAME_MAX + 2)];
	name_rails(comm->engine, rails, sizeof(rails));
	uint64_t timeout = comm->engine->config.settings.peer_timeout;
	if (comm->fault.kind == RY_FAULT_BULK_STALLED)
		WARN("%s answers, but no large message has reached it over %s for %" PRIu64
		     " s. Check the MTU, and that no firewall blocks its other ports.",
		     peer, rails, timeout);
	else if (comm->peer->unreachable_logged)
		return;
	else if (comm->fault.kind == RY_FAULT_PEER_GONE)
		WARN("%s is gone: it does not answer on %s, and its host refuses connections to it. "
		     "Its process was killed or has crashed; look for the cause there.",
		     peer, rails);
	else
		WARN("%s has not answered on %s for %" PRIu64 " s (RAILYARD_PEER_TIMEOUT). "
		     "Its process has ended or is stopped, or the network to it is down.",
		     peer, rails, timeout);
	comm->peer->unreachable_logged |= comm->fault.kind != RY_FAULT_BULK_STALLED;
}

static void warn(struct ry_comm *comm)
{
	char peer[RY_PEER_TEXT], waiting[RY_REPORT_TEXT];
	ry_report_fault(comm, waiting);
	ry_peer_describe(comm->peer, 0, peer);
	const int64_t *details = comm->fault.details;
	bool allowed = comm->engine->config.ll128 == RY_LL128_ALLOWED;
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
	case RY_FAULT_LL128_CONFLICT:
		WARN("cannot connect: LL128 is %s here, but %s on %s, because the NICs differ in "
		     "how they order data. Set NCCL_PROTO=^LL128 on every rank.",
		     allowed ? "allowed" : "ruled out", allowed ? "ruled out" : "allowed", peer);
		break;
	case RY_FAULT_SELF_READ:
		WARN("the NIC keeps failing to read from itself, which data from %s needs to reach "
		     "the GPU. Check the link, or set NCCL_NET_GDR_LEVEL=LOC to do without GPUDirect.",
		     peer);
		break;
	case RY_FAULT_BAD_RECORD:
		WARN("%s broke the protocol with a record of type %" PRId64 ".", peer, details[0]);
		break;
	case RY_FAULT_LANE_LOST:
		WARN("cannot reopen an endpoint for the connection with %s: %s.", peer,
		     strerror((int)details[0]));
		break;
	case RY_FAULT_ABORTED:
		WARN("the connection with %s was aborted, because memory was deregistered while a "
		     "request still used it.",
		     peer);
		break;
	default:
		warn_of_silence(comm, peer, waiting);
	}
}

int ry_fault_report(struct ry_comm *comm)
{
	/* Threads that outlive exit() are better left polling than made to shout. */
	if (comm->engine->exiting || comm->fault.kind == RY_FAULT_LEAVING)
		return 0;
	if (!comm->fault.reported)
		warn(comm);
	comm->fault.reported = true;
	switch (comm->fault.kind) {
	case RY_FAULT_OVERSIZE:
	case RY_FAULT_LL128_CONFLICT:
	case RY_FAULT_ABORTED:
		return -EPROTO;
	case RY_FAULT_SELF_READ:
	case RY_FAULT_LANE_LOST:
		return -EIO;
	default:
		return -EREMOTEIO;
	}
}
