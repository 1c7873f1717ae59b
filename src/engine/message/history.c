/* Samples what an engine's comms wait for, and leaves a snapshot when there is trouble. */
#include "stats/history.h"
#include "engine/message/private.h"
#include "stats/snapshot.h"

#include <limits.h>
#include <unistd.h>

#define LONG_WAIT (30 * RY_SECOND)

/* The oldest request stands for its comm. */
static void sample_comm(struct ry_comm *comm, struct ry_peer_sample *sample)
{
	if (comm->sends && ry_sender(comm)->connecting)
		sample->busy = true;
	if (!comm->unfinished || comm->fault.kind)
		return;
	struct ry_request *oldest =
		RY_OWNER(comm->unfinished_requests.next, struct ry_request, link);
	struct ry_wait wait;
	ry_request_explain(oldest, &wait);
	if (wait.reason == RY_WAIT_CTS)
		sample->sends_wait = true;
	else if (wait.reason == RY_WAIT_MESSAGE)
		sample->receives_wait = true;
	else if (wait.reason == RY_WAIT_CHUNKS)
		sample->receiving = true;
	else
		sample->busy = true;
}

/* A rank that has stopped testing is about to abort. Its peers' aborts must not make it look idle.
 */
static bool is_aborting(const struct ry_messages *messages)
{
	return !ry_list_empty(&messages->untold) &&
	       messages->core->clock - messages->untold_since < LONG_WAIT;
}

void ry_messages_sample(const struct ry_messages *messages)
{
	struct ry_round round;
	if (is_aborting(messages) || !ry_round_begin(messages->core->stats, &round))
		return;
	for (struct ry_peer *peer = NULL; (peer = ry_links_next_active(messages->links, peer));) {
		struct ry_peer_sample sample = { 0 };
		ry_link_sample(peer, &sample);
		if (ry_link_waits(peer))
			RY_LIST_EACH (comm, &peer->message->comms, struct ry_comm, peer_link)
				sample_comm(comm, &sample);
		ry_round_add(&round, &peer->stats, &sample);
	}
	for (struct ry_peer *peer = NULL; (peer = ry_links_next_active(messages->links, peer));)
		ry_round_book(&round, &peer->stats);
	ry_round_end(messages->core->stats, &round);
}

bool ry_messages_trace_folder(const struct ry_messages *messages, char folder[PATH_MAX])
{
	return messages->core->config.settings.trace_dir &&
	       ry_setting_text("RAILYARD_TRACE_DIR", environ, folder, PATH_MAX);
}

void ry_messages_leave_snapshot(const struct ry_messages *messages, const char *cause)
{
	char folder[PATH_MAX];
	if (ry_messages_trace_folder(messages, folder))
		ry_snapshot_leave(messages->core->stats, folder, cause);
}

/* A process that is killed later cannot write one then. */
void ry_messages_watch_waits(struct ry_messages *messages)
{
	const struct ry_core *core = messages->core;
	const struct ry_waits *waits = &core->stats->page->waits;
	bool waited_long = false;
	for (uint64_t i = 0; i < waits->count; i++)
		waited_long |= waits->list[i].age >= LONG_WAIT;
	char folder[PATH_MAX];
	if (!waited_long && messages->long_wait_at && ry_snapshot_withdraw(core->stats, false))
		messages->long_wait_at = 0;
	else if (waited_long && core->clock >= messages->long_wait_at + LONG_WAIT &&
		 ry_messages_trace_folder(messages, folder) &&
		 ry_snapshot_leave(core->stats, folder, "wait"))
		messages->long_wait_at = core->clock;
}
