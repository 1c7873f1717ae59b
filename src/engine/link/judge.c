/* Decides that a path is to be avoided, or is down. Evidence is pooled: what all peers show of one
 * of our rails counts for each of them. */
#include "engine/link/private.h"

#define AVOID_AFTER (30 * RY_MS)

/* With the time to avoid it and the second test, longer than TCP takes to repair a segment that is
 * lost twice. */
#define DOWN_AFTER (500 * RY_MS)
#define TCP_FAILURES_TO_CONFIRM 2
#define SLOWER_UNCONFIRMED 6

#define FAILED_WRITES_TO_CONDEMN 4
#define WRITE_PATIENCE RY_SECOND
#define SLOWDOWN_ALLOWED 12

#define QUIET_FLAPS 2

static struct ry_rail *rail_of(const struct ry_link *link, const struct ry_path *path)
{
	return &link->links->rails[path->rail];
}

/* Its silence proves nothing, and is no measure of the network. */
static bool is_unasked(const struct ry_path *path)
{
	return path->crowded_out && path->health.asked_at;
}

static void on_answer(struct ry_link *link, const struct ry_path *path)
{
	struct ry_rail *rail = rail_of(link, path);
	rail->answered_at = ry_link_clock(link);
	rail->silent_nic = rail->tcp_failures = 0;
	link->links->dead_rails &= ~RY_BIT(path->rail);
}

uint64_t ry_links_lag(const struct ry_links *links)
{
	return ry_max(links->lag.time, links->write_lag.time);
}

bool ry_links_doubt_rail(const struct ry_links *links, unsigned rail)
{
	return links->rails[rail].asked_at > links->rails[rail].answered_at;
}

/* Avoiding a path resets lanes. Where writes wait long anyway, so can that. */
uint64_t ry_judge_time_to_avoid(const struct ry_links *links)
{
	return AVOID_AFTER + 4 * links->lag.time + links->write_lag.time;
}

bool ry_link_is_mute(const struct ry_peer *peer)
{
	struct ry_link *link = ry_link_of(peer);
	uint64_t clock = ry_link_clock(link), time = ry_judge_time_to_avoid(link->links);
	if (ry_link_was_heard_after(peer, clock - ry_min(clock, time)))
		return false;
	uint64_t pairs = link->paths.up ?: link->paths.avoided;
	RY_EACH_BIT (pair, pairs)
		if (ry_health_silence(&ry_path_of(link, pair)->health, clock) <= time)
			return false;
	return pairs;
}

/* Of an idle peer, nothing speaks against it. */
bool ry_link_was_heard_after(const struct ry_peer *peer, uint64_t time)
{
	const struct ry_link *link = ry_link_of(peer);
	return link->heard || !link->heard_at || link->heard_at > time;
}

/* A rail of ours counts as dead while two NICs of peers are avoided on it, and none answers. */
static void doubt_rail(struct ry_link *link, const struct ry_path *path)
{
	struct ry_rail *rail = rail_of(link, path);
	uint64_t clock = ry_link_clock(link), nic = ry_peer_nic(link, path);
	uint64_t time = ry_judge_time_to_avoid(link->links);
	if (clock - rail->answered_at < 2 * time || ry_health_silence(&path->health, clock) < time)
		return;
	if (rail->silent_nic && rail->silent_nic != nic)
		link->links->dead_rails |= RY_BIT(path->rail);
	rail->silent_nic = nic;
}

/* Only while it answers probes: otherwise the peer is paused, or the silence will tell. */
static bool writes_have_stalled(const struct ry_link *link, const struct ry_path *path)
{
	const struct ry_links *links = link->links;
	uint64_t stall = ry_min(path->stalled_for, ry_link_clock(link) - path->answering_since);
	uint64_t patience = WRITE_PATIENCE + 32 * links->lag.time + 8 * links->write_lag.time;
	return stall > patience && !path->health.asked_at &&
	       (double)(stall - patience) >
		       SLOWDOWN_ALLOWED * ry_pace_time_for(&path->pace, path->pace.backlog);
}

/* At first it may be a run of resets at the peer, for aborts or for another sender's failures; or a
 * connection that a full queue starves. */
static void blame_writes(struct ry_link *link, struct ry_path *path, enum ry_path_fault fault)
{
	uint64_t clock = ry_link_clock(link);
	if (!path->health.on_probation) {
		path->health.probation_since = clock;
	} else if (clock - path->health.probation_since > DOWN_AFTER) {
		ry_path_fail(link, path, fault, RY_CULPRIT_EITHER);
		return;
	}
	path->health.on_probation = true;
	ry_path_avoid(link, path, false);
	ry_path_abandon_writes(link, path);
}

void ry_link_on_writes_crowded_out(struct ry_peer *peer, struct ry_path *path)
{
	path->health.probation_since = ry_link_clock(ry_link_of(peer));
}

static void judge_working(struct ry_link *link, struct ry_path *path)
{
	const struct ry_links *links = link->links;
	bool outlived = links->dead_rails & RY_BIT(path->rail) &&
			ry_rails_in(link->paths.up) & ~links->dead_rails;
	/* A peer's reset fails writes too, and under load its news of that comes late. */
	uint64_t failures = ry_min(FAILED_WRITES_TO_CONDEMN + links->lag.time / (8 * RY_MS), 100);
	if (outlived || ry_health_silent_alone(&path->health, ry_judge_time_to_avoid(links)))
		ry_path_avoid(link, path, true);
	else if (path->health.failed_writes >= failures)
		blame_writes(link, path, RY_PATH_WRITES_FAIL);
	else if (writes_have_stalled(link, path))
		blame_writes(link, path, RY_PATH_WRITES_STALL);
}

static bool another_rail_answered_since(const struct ry_links *links, uint64_t time)
{
	for (unsigned i = 0; i < links->core->config.rail_count; i++)
		if (links->rails[i].answered_at > time)
			return true;
	return false;
}

/* On tcp one connection may just be unlucky, so new ones must fail too. */
uint64_t ry_judge_patience(const struct ry_link *link, const struct ry_path *path)
{
	const struct ry_links *links = link->links;
	bool confirmed = (links->dead_rails & RY_BIT(path->rail) &&
			  rail_of(link, path)->tcp_failures >= 2 * TCP_FAILURES_TO_CONFIRM) ||
			 !ry_core_traits(links->core)->sockets ||
			 path->tcp_failures >= TCP_FAILURES_TO_CONFIRM;
	return (DOWN_AFTER + 8 * links->lag.time) * (confirmed ? 1 : SLOWER_UNCONFIRMED);
}

static enum ry_culprit culprit_of(const struct ry_link *link, const struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (link->links->dead_rails & RY_BIT(path->rail))
		return RY_CULPRIT_OURS;
	return clock - rail_of(link, path)->answered_at < (clock - path->health.avoided_at) / 2
		       ? RY_CULPRIT_THEIRS
		       : RY_CULPRIT_EITHER;
}

static void judge_avoided(struct ry_link *link, struct ry_path *path)
{
	const struct ry_links *links = link->links;
	bool dead = links->dead_rails & RY_BIT(path->rail);
	uint64_t patience = ry_judge_patience(link, path), clock = ry_link_clock(link);
	bool due = clock - path->health.avoided_at > patience &&
		   (dead || ry_health_silence(&path->health, clock) > patience);
	if (!due)
		path->health.other_answers = 0;
	else if (ry_health_silent_alone(&path->health, 0) ||
		 (dead && another_rail_answered_since(links, clock - patience / 2)))
		ry_path_fail(link, path, RY_PATH_SILENT, culprit_of(link, path));
	else
		link->paths.retried |= RY_BIT(path->pair);
}

static void note_writes(struct ry_link *link, struct ry_path *path)
{
	uint64_t clock = ry_link_clock(link);
	if (path->delivered) {
		on_answer(link, path);
		path->heard_at = clock;
		if (!path->outage)
			ry_lag_add(&link->links->write_lag, path->stalled_for, clock);
	}
	path->delivered = false;
	path->stalled_for = path->pace.backlog ? clock - path->moved_at : 0;
}

void ry_judge_paths(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	paths->retried = 0;
	RY_EACH_BIT (pair, paths->up | paths->avoided) {
		struct ry_path *path = ry_path_of(link, pair);
		note_writes(link, path);
		if (!link->peer.multipath)
			return;
		if (paths->up & RY_BIT(pair))
			judge_working(link, path);
		if (!(paths->avoided & RY_BIT(pair)))
			continue;
		if (path->stalled_for > ry_write_is_late_after(link->links))
			ry_path_abandon_writes(link, path);
		if (is_unasked(path)) {
			path->health.avoided_at = ry_link_clock(link);
			continue;
		}
		doubt_rail(link, path);
		judge_avoided(link, path);
	}
}

/* An outage that ends before the verdict is held against the path, but only a run of them is worth
 * a warning. */
static void on_short_outage(struct ry_link *link, struct ry_path *path)
{
	if (ry_health_flaps(&path->health, ry_link_clock(link)) >= QUIET_FLAPS) {
		ry_path_fail(link, path, RY_PATH_SILENT, culprit_of(link, path));
		return;
	}
	ry_health_fail(&path->health, 1, ry_link_clock(link));
	link->paths.avoided &= ~RY_BIT(path->pair);
	link->paths.retried &= ~RY_BIT(path->pair);
}

/* Tells an answer that load has delayed from one that an outage has. */
void ry_judge_echo(struct ry_link *link, struct ry_path *path)
{
	struct ry_lag *lag = &link->links->lag;
	uint64_t clock = ry_link_clock(link);
	uint64_t silence = is_unasked(path) ? 0 : ry_health_silence(&path->health, clock);
	/* Under load, connections stall and new ones fail too. */
	path->outage &= lag->time < ry_probe_gap(0) || silence > ry_judge_patience(link, path);
	bool cut = !ry_core_traits(link->peer.core)->sockets ||
		   (path->outage && link->tcp_failed_at > path->health.asked_at);
	bool long_silent = silence > DOWN_AFTER / 2 + 8 * lag->time;
	enum ry_path_state state = path->health.state;
	if (state == RY_PATH_AVOIDED && cut && long_silent)
		on_short_outage(link, path);
	else if (state == RY_PATH_UNTRIED ? !long_silent && !link->paths.up
					  : state <= RY_PATH_AVOIDED && !path->outage)
		ry_lag_add(lag, silence, clock);
	on_answer(link, path);
}
