/* The comms of a hub, and its list of those that have news. */
#include "engine/message/private.h"

void ry_members_add(struct ry_listener *hub, struct ry_comm *comm, uint32_t member,
		    enum ry_watch watch)
{
	comm->hub = hub;
	comm->member = member;
	ry_list_init(&comm->news_link);
	if (comm->fault.kind || comm->peer_close)
		watch = RY_WATCH_NONE;
	comm->watch = watch;
	ry_link_count_watchers(comm->peer, watch, 1);
	ry_comm_has_news(comm);
}

static void release(struct ry_comm *comm)
{
	ry_comm_stop_watching(comm);
	ry_list_remove(&comm->news_link);
	comm->hub = NULL;
}

void ry_members_release(struct ry_listener *hub)
{
	RY_LIST_EACH (comm, &hub->messages->user_comms, struct ry_comm, user_link) {
		if (comm->hub != hub)
			continue;
		/* A peer that missed the close would take our exit for a loss. */
		comm->close_needs_ack = !comm->fault.kind && !comm->peer_close;
		release(comm);
	}
}

void ry_members_abort(struct ry_listener *hub)
{
	RY_LIST_EACH (comm, &hub->messages->user_comms, struct ry_comm, user_link)
		if (comm->owner == hub->owner)
			ry_comm_fail(comm, (struct ry_fault){ .kind = RY_FAULT_ABORTED });
}

struct ry_comm *ry_members_take_news(struct ry_listener *hub, uint32_t *member, bool *sends)
{
	struct ry_comm *comm = RY_LIST_FIRST(&hub->news, struct ry_comm, news_link);
	if (comm) {
		ry_list_remove(&comm->news_link);
		*member = comm->member;
		*sends = comm->sends;
	}
	return comm;
}

bool ry_comm_peer_has_finished(const struct ry_comm *comm)
{
	return comm->peer_close == RY_FAULT_PEER_CLOSED;
}

int ry_comm_peek(struct ry_comm *comm, int32_t tag, int *size)
{
	*size = -1;
	if (comm->peer_close && comm->peer_close != RY_FAULT_PEER_CLOSED)
		ry_comm_fail_as_closed(comm);
	if (comm->fault.kind || comm->sends)
		return ry_comm_error(comm);
	const struct ry_tagged *oldest = ry_match_find(&ry_receiver(comm)->unexpected, tag, 0);
	if (oldest)
		*size = (int)RY_OWNER(oldest, struct ry_unexpected, match)->envelope.size;
	return 0;
}
