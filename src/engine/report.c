#include "engine/report.h"

#include "base/system.h"
#include "engine/receive.h"
#include "engine/send.h"
#include "stats/trace.h"
#include "stats/waits.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#define LISTED_PER_COMM 4
#define LONGEST_TICK (250 * RY_MS)

_Static_assert(RY_MAX_RAILS == RY_PAGE_RAILS, "the page has a row for each rail");
_Static_assert(RY_MAX_CHUNKS == sizeof((struct ry_receive_tally){ 0 }.rail_of_chunk),
	       "each chunk's rail is noted");

int ry_report_open(struct ry_engine *engine)
{
	const struct ry_engine_config *config = &engine->config;
	struct ry_ledger_config wanted = { .host = config->host.name,
					   .provider = config->nics[0]->provider,
					   .rail_count = config->rail_count };
	for (unsigned i = 0; i < config->rail_count; i++) {
		wanted.rails[i].name = config->nics[i]->name;
		wanted.rails[i].speed_mbps = config->nics[i]->speed_mbps;
		wanted.rails[i].standby = config->has_standby && i == config->rail_count - 1;
	}
	return ry_ledger_open(&wanted, &engine->ledger);
}

void ry_report_path(struct ry_peer *peer, const struct ry_path *path)
{
	static const enum ry_health healths[] = {
		[RY_PATH_UNTRIED] = RY_HEALTH_UNTRIED,
		[RY_PATH_UP] = RY_HEALTH_UP,
		[RY_PATH_DOWN] = RY_HEALTH_DOWN,
		[RY_PATH_HELD] = RY_HEALTH_HELD_OFF,
	};
	enum ry_health health = healths[path->health.state];
	if (health == RY_HEALTH_UNTRIED && peer->paths.reported &&
	    !(ry_rails_in(peer->paths.answered) & RY_BIT(path->rail)))
		health = RY_HEALTH_UNREACHABLE;
	ry_tally_path(&peer->tally, path->rail, path->peer_rail, health);
}

void ry_report_peer(struct ry_peer *peer)
{
	char address[RY_PAGE_TEXT] = "";
	if (peer->paths.addresses[0].length)
		ry_endpoint_describe(peer->engine->rails[0].control, &peer->paths.addresses[0],
				     address, sizeof(address));
	ry_tally_name(&peer->tally, peer->hello.host, peer->hello.pid, address);
	RY_EACH_BIT (pair, peer->paths.pairing.all)
		ry_report_path(peer, ry_path_of(&peer->paths, pair));
}

static void explain_send(const struct ry_send *send, struct ry_wait *wait)
{
	wait->size = send->size;
	wait->tag = send->tally.tag;
	if (!send->grant)
		wait->reason = RY_WAIT_GRANT;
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
		wait->reason = RY_WAIT_MESSAGE;
	else
		wait->reason = worst->state == RY_BUFFER_LOCAL ? RY_WAIT_GPU_COPY : RY_WAIT_CHUNKS;
}

static void list_waits_of(struct ry_comm *comm)
{
	struct ry_engine *engine = comm->engine;
	struct ry_wait wait = { .peer = comm->peer->tally.index, .comm = comm->id };
	if (comm->sends && ry_sender(comm)->connecting && !comm->remote_id) {
		wait.reason = RY_WAIT_ACCEPT;
		wait.age = engine->clock - ry_sender(comm)->connecting_since;
		ry_waits_add(engine->ledger, &wait);
	}
	unsigned listed = 0;
	RY_LIST_EACH (request, &comm->unfinished_requests, struct ry_request, link) {
		if (comm->sends)
			explain_send(RY_OWNER(request, struct ry_send, request), &wait);
		else
			explain_receive(RY_OWNER(request, struct ry_receive, request), &wait);
		wait.age = engine->clock - request->since;
		wait.behind = ++listed == LISTED_PER_COMM ? comm->unfinished - listed : 0;
		ry_waits_add(engine->ledger, &wait);
		if (listed == LISTED_PER_COMM)
			break;
	}
}

/* Failed comms wait for nothing any more, so they are listed only for the peer at fault. */
static void list_waits(struct ry_engine *engine, struct ry_peer *failed)
{
	ry_waits_begin(engine->ledger);
	if (failed)
		RY_LIST_EACH (comm, &failed->comms, struct ry_comm, peer_link)
			if (comm->fault.kind && !comm->closed)
				list_waits_of(comm);
	RY_LIST_EACH (peer, &engine->watched_peers, struct ry_peer, watch_link) {
		if (peer->pending && !peer->tally.named)
			ry_report_peer(peer);
		if (peer->send_declined && peer->heard_at)
			ry_waits_add(engine->ledger,
				     &(struct ry_wait){ .reason = RY_WAIT_ROOM,
							.peer = peer->tally.index,
							.age = engine->clock - peer->heard_at });
		if (!peer->pending)
			continue;
		RY_LIST_EACH (comm, &peer->comms, struct ry_comm, peer_link)
			if (!comm->fault.kind && !comm->closed)
				list_waits_of(comm);
	}
	if (failed)
		ry_waits_sort(&engine->ledger->page->waits);
	ry_waits_end(engine->ledger);
}

static enum ry_presence presence_of(const struct ry_peer *peer)
{
	if (peer->departed)
		return RY_PRESENCE_GONE;
	bool overdue = !peer->heard && peer->silent_since &&
		       peer->engine->clock - peer->silent_since > RY_SECOND;
	return peer->unreachable || overdue ? RY_PRESENCE_SILENT : RY_PRESENCE_ANSWERING;
}

void ry_report_tick(struct ry_engine *engine, uint64_t now)
{
	struct ry_ledger *ledger = engine->ledger;
	uint64_t elapsed = ry_min(ry_ledger_tick(ledger, now), LONGEST_TICK);
	RY_LIST_EACH (peer, &engine->watched_peers, struct ry_peer, watch_link) {
		bool waiting = ry_peer_awaited(peer) && !peer->bulk_sends;
		ry_tally_tick(&peer->tally, presence_of(peer), peer->pending,
			      waiting ? elapsed : 0);
	}
	if (ledger->page->now - ledger->page->waits.taken_at >= RY_WAITS_PERIOD)
		list_waits(engine, NULL);
}

void ry_report_fault(struct ry_comm *comm, char text[RY_REPORT_TEXT])
{
	struct ry_engine *engine = comm->engine;
	ry_report_peer(comm->peer);
	ry_tally_error(&comm->peer->tally, comm->id);
	list_waits(engine, comm->peer);
	char folder[PATH_MAX];
	text[0] = '\0';
	if (engine->config.settings.trace_dir &&
	    ry_setting_text("RAILYARD_TRACE_DIR", environ, folder, sizeof(folder)))
		ry_trace_save(engine->ledger, folder, text, RY_REPORT_TEXT / 2);
	size_t length = strlen(text);
	ry_waits_summarize(engine->ledger->page, comm->peer->tally.index, text + length,
			   RY_REPORT_TEXT - length);
}
