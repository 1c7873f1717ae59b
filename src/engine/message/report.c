/* What users see of comms: their waits in the stats, and their faults in the log. */
#include "base/log.h"
#include "engine/message/private.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define LISTED_PER_COMM 4
#define MOST_UNTOLD 64
#define LONG_CONNECT (3 * RY_SECOND)
#define TEXT_BYTES 800

static void explain_send(const struct ry_send *send, struct ry_wait *wait)
{
	wait->size = send->size;
	wait->tag = send->transfer.stats.tag;
	if (!send->clearance)
		wait->reason = RY_WAIT_CTS;
	else
		wait->reason = send->retry == RY_RETRY_NONE ? RY_WAIT_DELIVERY : RY_WAIT_RETRY;
}

/* A group is known by the buffer that is furthest from done. */
static void explain_receive(const struct ry_receive *receive, struct ry_wait *wait)
{
	if (receive->is_flush) {
		wait->reason = RY_WAIT_FLUSH;
		return;
	}
	const struct ry_buffer *worst = receive->buffers;
	for (unsigned i = 1; i < receive->count; i++)
		if (receive->buffers[i].state < worst->state)
			worst = &receive->buffers[i];
	bool unmatched = worst->state == RY_BUFFER_UNMATCHED;
	wait->size = unmatched ? worst->capacity : worst->size;
	wait->tag = worst->match.tag;
	if (unmatched)
		wait->reason =
			worst->slot.id && worst->slot.arrived ? RY_WAIT_CHUNKS : RY_WAIT_MESSAGE;
	else
		wait->reason = worst->state == RY_BUFFER_LOCAL ? RY_WAIT_GPU_COPY : RY_WAIT_CHUNKS;
}

void ry_request_explain(const struct ry_request *request, struct ry_wait *wait)
{
	if (request->comm->sends)
		explain_send(RY_OWNER(request, struct ry_send, request), wait);
	else
		explain_receive(RY_OWNER(request, struct ry_receive, request), wait);
}

static void list_waits_of(struct ry_comm *comm)
{
	const struct ry_core *core = comm->core;
	struct ry_wait wait = { .peer = comm->peer->stats.index, .comm = comm->id };
	if (comm->sends && ry_sender(comm)->connecting && comm->handshake != RY_HANDSHAKE_DONE) {
		wait.reason = RY_WAIT_ACCEPT;
		wait.age = core->clock - ry_sender(comm)->connecting_since;
		ry_waits_add(core->stats, &wait);
	}
	unsigned listed = 0;
	RY_LIST_EACH (request, &comm->unfinished_requests, struct ry_request, link) {
		ry_request_explain(request, &wait);
		wait.age = core->clock - request->since;
		wait.behind = ++listed == LISTED_PER_COMM ? comm->unfinished - listed : 0;
		ry_waits_add(core->stats, &wait);
		if (listed == LISTED_PER_COMM)
			break;
	}
}

static void list_waits_on(struct ry_peer *peer, bool of_failed_comms)
{
	RY_LIST_EACH (comm, &peer->message->comms, struct ry_comm, peer_link)
		if (ry_comm_has_user(comm) &&
		    (comm->fault.kind != RY_FAULT_NONE) == of_failed_comms)
			list_waits_of(comm);
}

/* NCCL leaves some listeners open that it has stopped asking, or never asks. */
static void list_accepts(const struct ry_messages *messages)
{
	const struct ry_core *core = messages->core;
	uint64_t count = 0;
	RY_LIST_EACH (listener, &messages->listeners, struct ry_listener, link) {
		if (listener->reached || !listener->asked_at ||
		    core->clock - listener->asked_at > RY_SECOND)
			continue;
		ry_waits_add(core->stats,
			     &(struct ry_wait){ .reason = RY_WAIT_CONNECT,
						.peer = RY_OTHER_PEERS,
						.age = core->clock - listener->first_asked_at });
		count++;
	}
	core->stats->page->peers[RY_OTHER_PEERS].pending = count;
}

/* Each of thousands may be reported in turn, so only so many are looked at. */
static void list_untold(const struct ry_messages *messages, const struct ry_peer *but)
{
	unsigned count = 0;
	RY_LIST_EACH (comm, &messages->untold, struct ry_comm, untold_link) {
		if (++count > MOST_UNTOLD)
			return;
		if (!comm->peer->stats.named)
			ry_link_publish(comm->peer);
		if (comm->peer != but)
			list_waits_of(comm);
	}
}

/* Once its user knows, a failed comm waits for nothing, and is listed only for the peer at fault.
 */
static void list_waits(const struct ry_messages *messages, struct ry_peer *failed)
{
	struct ry_stats *stats = messages->core->stats;
	ry_waits_begin(stats);
	if (failed)
		list_waits_on(failed, true);
	for (struct ry_peer *peer = NULL; (peer = ry_links_next_active(messages->links, peer));) {
		if (ry_link_waits(peer) && !peer->stats.named)
			ry_link_publish(peer);
		struct ry_wait room = { .reason = RY_WAIT_ROOM, .peer = peer->stats.index };
		if (ry_link_has_declined_send(peer, &room.age))
			ry_waits_add(stats, &room);
		if (ry_link_waits(peer))
			list_waits_on(peer, false);
	}
	list_untold(messages, failed);
	list_accepts(messages);
	if (failed)
		ry_waits_sort(&stats->page->waits);
	ry_waits_end(stats);
}

void ry_messages_tick(struct ry_messages *messages)
{
	const struct ry_page *page = messages->core->stats->page;
	ry_messages_sample(messages);
	if (page->now - page->waits.taken_at < RY_WAITS_PERIOD)
		return;
	list_waits(messages, NULL);
	if (messages->core->config.settings.trace_dir)
		ry_messages_watch_waits(messages);
}

RY_COLD static void report_abort(struct ry_messages *messages)
{
	if (!messages->core->config.settings.trace_dir || messages->abort_is_reported)
		return;
	messages->abort_is_reported = true;
	ry_stats_clock(messages->core->stats);
	list_waits(messages, NULL);
	ry_messages_leave_snapshot(messages, "abort");
}

void ry_comm_report_end(struct ry_comm *comm)
{
	bool stuck = comm->sends && ry_sender(comm)->connecting && !comm->fault.reported &&
		     comm->handshake != RY_HANDSHAKE_DONE && !comm->peer->forgotten &&
		     comm->core->clock - ry_sender(comm)->connecting_since >= LONG_CONNECT;
	if (stuck || ry_list_linked(&comm->untold_link) || (comm->unfinished && !comm->fault.kind))
		report_abort(comm->messages);
}

/* NCCL stops asking a while before it closes. */
void ry_listener_report_end(struct ry_listener *listener)
{
	if (listener->reached || listener->asked_at - listener->first_asked_at < LONG_CONNECT)
		return;
	listener->asked_at = listener->messages->core->clock;
	report_abort(listener->messages);
}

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
	list_waits(comm->messages, comm->peer);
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
