/* Decides which paths to probe, and when. While work flows, that is proof enough. Probes come out
 * of the process's budgets, and grow rarer with the lag, so that lateness cannot feed on itself. */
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

#define OTHERS_TO_ASK 3

/* What this tick has seen of a peer's paths. */
struct path_status {
	uint64_t answering; /* the paths that are up and not long silent */
	uint64_t refused;   /* those that are up, and whose probe has not left yet */
	uint64_t late_for;  /* Unless it is 0, every path that is up must answer. */
	bool comparing;	    /* One is silent, and the others show whether the peer is. */
	uint64_t gap;
};

/* Of the probes that its present silence has called for. */
static bool none_has_left(const struct ry_path *path)
{
	return path->health.asked_at > path->probed_at;
}

/* The first probe over a path is a part of connecting. One that a NIC refused has been paid for,
 * and a second wait for the budget would be taken for the network's lag. */
static bool is_free(const struct ry_link *link, const struct ry_path *path)
{
	if (path->health.state == RY_PATH_UNTRIED && !path->probed_at)
		return ry_health_silence(&path->health, ry_link_clock(link)) < RY_SECOND;
	return none_has_left(path) && !path->crowded_out &&
	       !ry_core_traits(link->peer.core)->sockets;
}

static bool probe(struct ry_link *link, struct ry_path *path, enum ry_budget budget, uint64_t gap)
{
	uint64_t clock = ry_link_clock(link), least = ry_probe_gap(link->links->lag.time);
	if (!link->paths.addresses[path->peer_rail].length)
		return true;
	if (clock < path->probe_at)
		return path->health.asked_at;
	bool room = ry_tx_has_room_for_probe(link, path);
	if (room && !is_free(link, path) && !ry_link_spend(link, path, budget))
		return false;
	link->was_probed = true;
	if (!path->health.asked_at || (room && path->crowded_out))
		path->backoff_since = path->health.asked_at = clock;
	/* A probe that arrived has to be repeated: the peer may have had no room for its echo. */
	path->crowded_out = !room && (none_has_left(path) || ry_path_probes_arrive(path));
	if (!room)
		return true;
	bool urgent = budget == RY_BUDGET_LATE || budget == RY_BUDGET_COMPARE;
	uint8_t flags = RY_HEADER_PROBE | (urgent ? RY_HEADER_ACK_NOW : 0) |
			(ry_path_is_unheard(link, path) ? RY_HEADER_UNHEARD : 0);
	/* tcp refuses while it connects, and opens a socket for each try at a dead peer. */
	uint64_t pause = ry_min((clock - path->backoff_since) / 4, gap);
	if (ry_tx_signal(link, path, flags)) {
		pause = ry_max(pause, 3 * least);
		path->probed_at = clock;
	}
	link->peer.core->tick_soon |= pause < 3 * least;
	path->probe_at = clock + pause;
	return true;
}

bool ry_probe(struct ry_link *link, uint64_t pairs, enum ry_budget budget)
{
	bool all = true;
	RY_EACH_BIT (pair, pairs)
		all &= probe(link, ry_path_of(link, pair), budget, GAP_WHEN_SERVED);
	return all;
}

/* A refused write comes back and starts afresh, so its path would never seem to stall. */
RY_COLD void ry_link_on_write_refused(struct ry_peer *peer, struct ry_path *path, uint64_t time)
{
	struct ry_link *link = ry_link_of(peer);
	if (link->paths.up & RY_BIT(path->pair) && !path->health.asked_at &&
	    time > ry_max(ry_write_is_late_after(link->links), ry_links_thrift(link->links)))
		ry_probe(link, RY_BIT(path->pair), RY_BUDGET_LATE);
}

/* Whether the rail works shows only if it is asked, and its other peers may be idle. */
static void ask_others(struct ry_rail *rail, uint64_t except_nic)
{
	struct ry_core *core = rail->links->core;
	unsigned asked = 0;
	if (core->clock - ry_max(rail->answered_at, rail->asked_at) <=
	    ry_judge_time_to_avoid(rail->links))
		return;
	rail->asked_at = core->clock;
	RY_LIST_EACH (link, &rail->links->keepalives, struct ry_link, keepalive_link) {
		uint64_t pairs = link->paths.up & ry_pairs_between(RY_BIT(rail->index), UINT8_MAX);
		struct ry_path *path = pairs ? ry_path_of(link, __builtin_ctzll(pairs)) : NULL;
		if (!path || !link->users || path->health.asked_at ||
		    ry_peer_nic(link, path) == except_nic)
			continue;
		ry_probe(link, RY_BIT(path->pair), RY_BUDGET_COMPARE);
		ry_link_activate(link);
		if (++asked == OTHERS_TO_ASK)
			return;
	}
}

/* A NIC acknowledges probes for a paused process until its receive buffers are used up, and then
 * holds them without an error. Those to a dead host should fail; in case they are held too, holding
 * counts only for a while. */
static void listen_to_nic(struct ry_link *link, const struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (!ry_path_nic_can_tell(link, path) || !path->health.asked_at)
		return;
	bool alive = path->nic_answer == RY_NIC_ACKNOWLEDGED ||
		     (path->nic_answer == RY_NIC_UNKNOWN && path->unfinished_spares);
	uint64_t held_since = ry_max(path->health.asked_at, path->nic_answered_at);
	if (alive && clock - held_since < RY_LONGEST_DOUBTFUL_PAUSE)
		link->host_heard_at = clock;
}

static uint64_t if_over(uint64_t time, uint64_t limit)
{
	return time > limit ? time : 0;
}

static struct path_status look_at_paths(struct ry_link *link)
{
	const struct ry_path_set *paths = &link->paths;
	uint64_t clock = ry_link_clock(link), lag = link->links->lag.time, gap = ry_probe_gap(lag);
	struct path_status status = {
		.late_for = if_over(clock - link->acked_at, 2 * gap),
		.comparing = paths->suspect || paths->retried,
	};
	bool unanswered = false;
	RY_EACH_BIT (pair, paths->up) {
		struct ry_path *path = ry_path_of(link, pair);
		uint64_t silence = ry_health_silence(&path->health, clock);
		uint64_t stall = if_over(path->stalled_for, ry_write_is_late_after(link->links));
		status.late_for = ry_max(status.late_for, ry_max(stall, if_over(silence, 3 * gap)));
		unanswered |= silence >= gap;
		if (none_has_left(path))
			status.refused |= RY_BIT(pair);
		if (silence < TRY_ALL_AFTER + 4 * lag)
			status.answering |= RY_BIT(pair);
		/* A peer that is short of CPU has slow lanes too. */
		if (silence > ry_prompt(lag))
			path->answering_since = clock;
	}
	status.late_for = if_over(status.late_for, ry_links_thrift(link->links));
	status.comparing |= unanswered && status.late_for;
	if (link->liveness >= RY_LOST && !ry_link_awaited(link))
		status.gap = GAP_WHEN_LOST;
	else
		status.gap = status.answering ? GAP_WHEN_SERVED : GAP_WHEN_CUT_OFF;
	return status;
}

static uint64_t paths_to_seek(const struct ry_link *link, uint64_t answering)
{
	const struct ry_path_set *paths = &link->paths;
	uint64_t sought = (paths->pairing.guessed | paths->answered) & ~paths->up, silence = 0;
	uint64_t alive = answering & ~ry_pairs_between(link->links->dead_rails, UINT8_MAX);
	RY_EACH_BIT (pair, sought)
		silence = ry_max(silence, ry_health_silence(&ry_path_of(link, pair)->health,
							    ry_link_clock(link)));
	silence -= ry_min(silence, 4 * link->links->lag.time);
	if (paths->answered & ~alive & ~paths->avoided)
		silence = TRY_ALL_AFTER;
	if (silence >= WIDEN_AFTER)
		sought |= ry_pairing_alternatives(&paths->pairing, alive, paths->answered);
	if (silence >= TRY_ALL_AFTER && !alive)
		sought = paths->pairing.all;
	return sought & ~paths->up;
}

/* Returns whether that is still to come. */
static bool report_unpaired_when_sure(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	if (paths->reported || !paths->up || link->peer.core->stage != RY_STAGE_RUNNING)
		return false;
	uint64_t wait = 0, waited = ry_link_clock(link) - paths->first_answer_at;
	RY_EACH_BIT (pair, paths->pairing.guessed & ~paths->answered)
		wait = ry_max(wait, ry_max(REPORT_UNPAIRED_AFTER,
					   ry_judge_patience(link, ry_path_of(link, pair))));
	if (waited >= wait && link->peer.state != RY_PEER_NEW && (!wait || link->heard))
		ry_report_unpaired_rails(link);
	else if (waited >= wait)
		ry_probe(link, paths->up, RY_BUDGET_KEEPALIVE);
	return !paths->reported && waited < wait + LOSE_INTEREST_AFTER;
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

/* The longer a path has answered while work is late, the less is learnt by asking again. */
static void probe_in_turn(struct ry_link *link, struct ry_path *path,
			  const struct path_status *status)
{
	uint64_t clock = ry_link_clock(link), least = ry_probe_gap(link->links->lag.time);
	uint64_t since = clock - path->probed_at;
	bool asked = path->health.asked_at;
	if (!(status->answering & RY_BIT(path->pair)))
		probe(link, path, RY_BUDGET_SEEK, status->gap);
	else if ((!asked || path->crowded_out) && status->comparing && since >= least)
		probe(link, path, RY_BUDGET_COMPARE, status->gap);
	else if (asked || since >= ry_max(2 * least, ry_min(status->late_for / 2, status->gap)))
		probe(link, path, RY_BUDGET_LATE, status->gap);
}

bool ry_probes_tick(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	struct ry_core *core = link->peer.core;
	ry_judge_paths(link);
	RY_EACH_BIT (pair, paths->suspect | paths->avoided)
		ask_others(&link->links->rails[ry_rail_of(pair)],
			   ry_peer_nic(link, ry_path_of(link, pair)));
	struct path_status status = look_at_paths(link);
	bool late = status.late_for || status.comparing;
	uint64_t probed = paths_to_seek(link, status.answering) | (late ? paths->up : 0);
	bool interested = report_unpaired_when_sure(link);
	if (skips_probes(link))
		probed &= paths->avoided;
	else
		core->tick_soon |= late && status.answering;
	/* Otherwise our own wait would be taken for the network's lag. */
	probed |= status.refused;
	unsigned first = link->next_pair;
	RY_EACH_BIT (turn, paths->pairing.all >> first | paths->pairing.all << (-first % 64)) {
		unsigned pair = (first + turn) % 64;
		struct ry_path *path = ry_path_of(link, pair);
		if (path->tcp_probe >= 0)
			ry_path_check_tcp_probe(link, path);
		if (probed & RY_BIT(pair)) {
			ry_path_start_tcp_probe(link, path, status.gap);
			probe_in_turn(link, path, &status);
		} else if (!(paths->up & RY_BIT(pair))) {
			path->health.asked_at = 0;
			path->tcp_result = RY_TCP_PROBE_PENDING;
			path->nic_answer = RY_NIC_UNKNOWN;
		}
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
