/* Finds out which paths work: with probes, which the peer echoes, and on tcp with plain
 * connections, which its kernel answers. While work flows, that is proof enough. */
#include "engine/link/private.h"

/* A guess that is silent for this long may be wrong. With no answer at all, every pair is tried. */
#define WIDEN_AFTER (100 * RY_MS)
#define TRY_ALL_AFTER (300 * RY_MS)
#define REPORT_UNPAIRED_AFTER RY_SECOND
#define LOSE_INTEREST_AFTER (3 * RY_SECOND)

/* The longest gaps between probes: while we wait for a way to the peer, while we have one, and when
 * it is lost and nobody waits. */
#define GAP_WHEN_CUT_OFF (200 * RY_MS)
#define GAP_WHEN_SERVED (500 * RY_MS)
#define GAP_WHEN_LOST (5 * RY_SECOND)

#define TCP_PROBE_AFTER (150 * RY_MS)
#define TCP_PROBE_TIMEOUT (250 * RY_MS)
#define TCP_RECHECK_EVERY RY_SECOND
#define MOST_TCP_PROBES 128

/* A firewall refuses too, so give another path time to answer. */
#define REFUSED_FOR (2 * RY_SECOND)

/* While connections keep stalling, the fault is in the network, and the peer is not just paused. */
#define STALL_REMEMBERED_FOR (5 * RY_SECOND)

#define WRITE_PATIENCE RY_SECOND
#define SLOWDOWN_ALLOWED 12

/* What this tick has seen of a peer's paths. */
struct path_status {
	uint64_t answering; /* the paths that are up and not long silent */
	bool late;	    /* Something is, so every path that is up must answer. */
	uint64_t gap;
};

static void probe(struct ry_link *link, struct ry_path *path, uint64_t gap, bool urgent)
{
	uint64_t clock = ry_link_clock(link);
	if (clock < path->probe_at || !link->paths.addresses[path->peer_rail].length)
		return;
	if (!path->health.asked_at)
		path->backoff_since = clock;
	ry_health_on_probe(&path->health, clock);
	uint8_t flags = RY_HEADER_PROBE | (urgent ? RY_HEADER_ACK_NOW : 0);
	if (ry_health_silence(&path->health, clock) > TCP_PROBE_AFTER)
		flags |= RY_HEADER_UNHEARD;
	/* tcp refuses while it connects, and opens a socket for each try at a dead peer. */
	uint64_t pause = (clock - path->backoff_since) / 4;
	if (ry_tx_signal(link, path, flags))
		pause = ry_max(pause, RY_LATE);
	else
		link->peer.core->tick_soon |= pause < RY_LATE;
	path->probe_at = clock + ry_min(pause, gap);
}

void ry_probe_working_paths(struct ry_link *link)
{
	RY_EACH_BIT (pair, link->paths.up)
		probe(link, ry_path_of(link, pair), GAP_WHEN_SERVED, false);
}

static void end_tcp_probe(struct ry_link *link, struct ry_path *path)
{
	if (path->tcp_probe < 0)
		return;
	ry_tcp_probe_end(path->tcp_probe);
	path->tcp_probe = -1;
	link->links->tcp_probes--;
}

void ry_probes_end(struct ry_link *link)
{
	RY_EACH_BIT (pair, link->paths.pairing.all)
		end_tcp_probe(link, ry_path_of(link, pair));
}

static bool refused_everywhere(const struct ry_link *link)
{
	const struct ry_path_set *paths = &link->paths;
	/* With no echo yet, the channel follows the path that the peer was last heard on. Before
	 * that, the guesses may be refused only because they pair the wrong rails. */
	uint64_t first = link->peer.state == RY_PEER_NEW ? paths->pairing.likely
							 : RY_BIT(paths->control->pair);
	uint64_t decisive = paths->answered ? paths->up : first;
	RY_EACH_BIT (pair, paths->pairing.all) {
		const struct ry_path *path = ry_path_of(link, pair);
		if (path->tcp_result == RY_TCP_PROBE_CONNECTED)
			return false;
		if (decisive & RY_BIT(pair) && paths->addresses[path->peer_rail].length &&
		    (path->tcp_result != RY_TCP_PROBE_REFUSED ||
		     ry_health_silence(&path->health, ry_link_clock(link)) < REFUSED_FOR))
			return false;
	}
	return decisive && !(paths->answered & ~paths->up && link->heard);
}

/* A paused process accepts nothing, and a new connection each second would fill its backlog. So the
 * probe stays open, unless other peers need the room. */
static void on_connected(struct ry_link *link, struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (link->links->tcp_probes > MOST_TCP_PROBES / 2)
		end_tcp_probe(link, path);
	bool stalled = ry_endpoint_reset_stalled(link->links->rails[path->rail].control,
						 &link->paths.addresses[path->peer_rail]);
	if (stalled)
		link->tcp_stalled_at = clock;
	else if (!link->tcp_stalled_at || clock - link->tcp_stalled_at > STALL_REMEMBERED_FOR)
		link->host_heard_at = clock;
	path->outage |= stalled;
	if (stalled || path->tcp_result != RY_TCP_PROBE_CONNECTED)
		path->probe_at = path->backoff_since = clock;
	path->tcp_result = RY_TCP_PROBE_CONNECTED;
}

static void on_not_connected(struct ry_link *link, struct ry_path *path,
			     enum ry_tcp_probe_result result)
{
	end_tcp_probe(link, path);
	path->tcp_result = result;
	path->outage = true;
	link->refused = refused_everywhere(link);
}

static void check_tcp_probe(struct ry_link *link, struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link), age = clock - path->tcp_probed_at;
	bool held = path->tcp_held;
	if (!path->health.asked_at || (held && path->tcp_result != RY_TCP_PROBE_CONNECTED)) {
		end_tcp_probe(link, path);
		return;
	}
	if (held && age < TCP_RECHECK_EVERY)
		return;
	enum ry_tcp_probe_result result = ry_tcp_probe_check(path->tcp_probe);
	if (result == RY_TCP_PROBE_CONNECTED) {
		path->tcp_held = true;
		path->tcp_probed_at = clock;
		on_connected(link, path);
	} else if (held) {
		end_tcp_probe(link, path); /* A new one tells why it ended. */
	} else if (result != RY_TCP_PROBE_PENDING) {
		on_not_connected(link, path, result);
	} else if (age >= TCP_PROBE_TIMEOUT) {
		on_not_connected(link, path, RY_TCP_PROBE_FAILED);
	}
}

static void start_tcp_probe_if_silent(struct ry_link *link, struct ry_path *path, uint64_t gap)
{
	struct ry_links *links = link->links;
	uint64_t clock = ry_link_clock(link);
	if (path->tcp_result == RY_TCP_PROBE_CONNECTED)
		gap = ry_max(gap, TCP_RECHECK_EVERY);
	if (path->tcp_probe >= 0 || !ry_core_traits(links->core)->sockets ||
	    ry_health_silence(&path->health, clock) < TCP_PROBE_AFTER ||
	    clock - path->tcp_probed_at < gap || links->tcp_probes == MOST_TCP_PROBES ||
	    links->rails[path->rail].state == RY_RAIL_BROKEN)
		return;
	path->tcp_probed_at = clock;
	path->tcp_held = false;
	int probe = path->tcp_probe = ry_tcp_probe_start(links->rails[path->rail].control,
							 &link->paths.addresses[path->peer_rail]);
	if (probe >= 0)
		links->tcp_probes++;
	else if (probe == -ECONNREFUSED)
		on_not_connected(link, path, RY_TCP_PROBE_REFUSED);
	else if (probe != -ENOTSUP && probe != -EMFILE && probe != -ENFILE)
		on_not_connected(link, path, RY_TCP_PROBE_FAILED);
}

/* A NIC acknowledges probes for a paused process until its receive buffers are used up, and then
 * holds them without an error. Those to a dead host should fail; in case they are held too, holding
 * counts only for a while. */
static void listen_to_nic(struct ry_link *link, const struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (!ry_core_traits(link->peer.core)->nic_acknowledges || !path->health.asked_at)
		return;
	bool alive = path->nic_answer == RY_NIC_ACKNOWLEDGED ||
		     (path->nic_answer == RY_NIC_UNKNOWN && path->unfinished_spares);
	uint64_t held_since = ry_max(path->health.asked_at, path->nic_answered_at);
	if (alive && clock - held_since < RY_LONGEST_DOUBTFUL_PAUSE)
		link->host_heard_at = clock;
}

static uint64_t stalled_for(const struct ry_path *path, uint64_t clock)
{
	return path->pace.backlog ? clock - path->moved_at : 0;
}

/* Only while it answers probes: otherwise the peer is paused, or the silence will tell. */
static bool writes_have_stalled(const struct ry_path *path, uint64_t clock)
{
	uint64_t stall = ry_min(stalled_for(path, clock), clock - path->answering_since);
	return stall > WRITE_PATIENCE && !path->health.asked_at &&
	       (double)(stall - WRITE_PATIENCE) >
		       SLOWDOWN_ALLOWED * ry_pace_time_for(&path->pace, path->pace.backlog);
}

static void judge(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	RY_EACH_BIT (pair, link->paths.up) {
		struct ry_path *path = ry_path_of(link, pair);
		if (ry_health_condemned(&path->health, clock))
			ry_path_fail(link, path,
				     ry_health_doubtful(&path->health) ? RY_PATH_SILENT
								       : RY_PATH_WRITES_FAIL);
		else if (writes_have_stalled(path, clock))
			ry_path_fail(link, path, RY_PATH_WRITES_STALL);
	}
}

static struct path_status look_at_paths(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	struct path_status status = { .late = link->paths.suspect ||
					      clock - link->acked_at > RY_LATE };
	RY_EACH_BIT (pair, link->paths.up) {
		struct ry_path *path = ry_path_of(link, pair);
		uint64_t silence = ry_health_silence(&path->health, clock);
		status.late |= silence > RY_LATE || stalled_for(path, clock) > RY_LATE;
		if (silence < TRY_ALL_AFTER)
			status.answering |= RY_BIT(pair);
		/* A peer that is short of CPU has slow lanes too. */
		if (silence > RY_PROMPT)
			path->answering_since = clock;
	}
	if (link->liveness >= RY_LOST && !ry_link_awaited(link))
		status.gap = GAP_WHEN_LOST;
	else
		status.gap = status.answering ? GAP_WHEN_SERVED : GAP_WHEN_CUT_OFF;
	return status;
}

static uint64_t paths_to_seek(const struct ry_link *link, uint64_t answering)
{
	const struct ry_path_set *paths = &link->paths;
	uint64_t sought = (paths->pairing.guessed | paths->answered) & ~paths->up;
	uint64_t silence = paths->answered & ~answering ? TRY_ALL_AFTER : 0;
	RY_EACH_BIT (pair, sought)
		silence = ry_max(silence, ry_health_silence(&ry_path_of(link, pair)->health,
							    ry_link_clock(link)));
	if (silence >= WIDEN_AFTER)
		sought |= ry_pairing_alternatives(&paths->pairing, answering, paths->answered);
	if (silence >= TRY_ALL_AFTER && !answering)
		sought = paths->pairing.all;
	return sought & ~paths->up;
}

/* Returns whether that is still to come. */
static bool report_unpaired_when_sure(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	if (paths->reported || !paths->up || link->peer.core->stage != RY_STAGE_RUNNING)
		return false;
	uint64_t wait = paths->pairing.guessed & ~paths->answered ? REPORT_UNPAIRED_AFTER : 0;
	uint64_t waited = ry_link_clock(link) - paths->first_answer_at;
	if (waited >= wait && link->peer.state != RY_PEER_NEW && (!wait || link->heard))
		ry_report_unpaired_rails(link);
	else if (waited >= wait)
		ry_probe_working_paths(link);
	return !paths->reported && waited < LOSE_INTEREST_AFTER;
}

/* A peer that misses a mere keepalive on every path may be short of CPU. If all its peers kept
 * probing, it would never catch up. */
static bool skips_probes(const struct ry_link *link)
{
	RY_EACH_BIT (pair, link->paths.up)
		if (!ry_path_of(link, pair)->health.asked_at)
			return false;
	return link->paths.up && !ry_link_waiting(link);
}

bool ry_probes_tick(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	struct ry_core *core = link->peer.core;
	if (link->peer.multipath)
		judge(link);
	struct path_status status = look_at_paths(link);
	uint64_t probed = paths_to_seek(link, status.answering) | (status.late ? paths->up : 0);
	bool interested = report_unpaired_when_sure(link);
	if (skips_probes(link))
		probed = 0;
	else
		core->tick_soon |= status.late && status.answering;
	RY_EACH_BIT (pair, paths->pairing.all) {
		struct ry_path *path = ry_path_of(link, pair);
		if (path->tcp_probe >= 0)
			check_tcp_probe(link, path);
		if (probed & RY_BIT(pair)) {
			start_tcp_probe_if_silent(link, path, status.gap);
			probe(link, path, status.gap, paths->up & RY_BIT(pair));
		} else if (!(paths->up & RY_BIT(pair))) {
			path->health.asked_at = 0;
			path->tcp_result = RY_TCP_PROBE_PENDING;
			path->nic_answer = RY_NIC_UNKNOWN;
		}
		/* A wrong guess is silent too, so only the paths that have worked count. */
		if (!paths->answered || paths->up & RY_BIT(pair))
			listen_to_nic(link, path);
		interested |= (path->tcp_probe >= 0 && !path->tcp_held) ||
			      (path->health.asked_at &&
			       core->clock - path->backoff_since < LOSE_INTEREST_AFTER);
	}
	return interested;
}

void ry_link_seek_path(struct ry_peer *peer)
{
	struct ry_link *link = ry_link_of(peer);
	if (!link->paths.up && !ry_link_departed(link) && peer->core->stage != RY_STAGE_LEFT)
		ry_probes_tick(link);
}
