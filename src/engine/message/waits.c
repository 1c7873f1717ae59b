/* Lists what an engine's comms wait for: in the stats, and once more when they are aborted. */
#include "stats/waits.h"
#include "engine/message/private.h"

#define LISTED_PER_COMM 4
#define MOST_UNTOLD 64
#define LONG_CONNECT (3 * RY_SECOND)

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

static bool awaits_accept(struct ry_comm *comm)
{
	return comm->sends && ry_sender(comm)->connecting && comm->handshake != RY_HANDSHAKE_DONE;
}

/* NCCL leaves some listeners open that it has stopped asking, or never asks. */
static bool awaits_connect(const struct ry_listener *listener)
{
	return !listener->reached && listener->asked_at &&
	       listener->messages->core->clock - listener->asked_at <= RY_SECOND;
}

bool ry_messages_have_waits(const struct ry_messages *messages)
{
	for (struct ry_peer *peer = NULL; (peer = ry_links_next_active(messages->links, peer));)
		if (ry_link_waits(peer))
			return true;
	RY_LIST_EACH (listener, &messages->listeners, struct ry_listener, link)
		if (awaits_connect(listener))
			return true;
	return false;
}

static void list_waits_of(struct ry_comm *comm)
{
	const struct ry_core *core = comm->core;
	struct ry_wait wait = { .peer = comm->peer->stats.index, .comm = comm->id };
	if (awaits_accept(comm)) {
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

static void list_accepts(const struct ry_messages *messages)
{
	const struct ry_core *core = messages->core;
	uint64_t count = 0;
	RY_LIST_EACH (listener, &messages->listeners, struct ry_listener, link) {
		if (!awaits_connect(listener))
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
void ry_messages_list_waits(const struct ry_messages *messages, struct ry_peer *failed)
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
	ry_messages_list_waits(messages, NULL);
	if (messages->core->config.settings.trace_dir)
		ry_messages_watch_waits(messages);
}

RY_COLD static void report_abort(struct ry_messages *messages)
{
	if (!messages->core->config.settings.trace_dir || messages->abort_is_reported)
		return;
	messages->abort_is_reported = true;
	ry_stats_clock(messages->core->stats);
	ry_messages_list_waits(messages, NULL);
	ry_messages_leave_snapshot(messages, "abort");
}

void ry_comm_report_end(struct ry_comm *comm)
{
	bool stuck = awaits_accept(comm) && !comm->fault.reported && !comm->peer->forgotten &&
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
