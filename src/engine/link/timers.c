/* The timers of each peer: acknowledgements, resending, keepalives and deadlines. */
#include "engine/link/private.h"

/* Keepalives grow rarer with the number of peers, so that together they cost the same. Those of a
 * peer that we wait for have a limit, which keeps its deadline. */
#define KEEPALIVE_PER_PEER (20 * RY_MS)
#define AWAITED_KEEPALIVE_LEAST (200 * RY_MS)
#define AWAITED_KEEPALIVE_MOST (1250 * RY_MS)
#define IDLE_KEEPALIVE_LEAST RY_SECOND
#define IDLE_KEEPALIVE_MOST (60 * RY_SECOND)

/* A link that returns just before the timeout needs this long to show it. */
#define GRACE (500 * RY_MS)

/* The host is asked every second. It counts as answering until it has missed a few. */
#define HOST_ANSWER_LASTS (3 * RY_SECOND)

/* A connection that a large packet blocks is reset sooner. A longer silence was a pause. */
#define LONGEST_BLOCKAGE (6 * RY_SECOND)

#define LONGEST_LAG (2 * RY_SECOND)

/* Rounds of transfers come this far apart where the CPU is short. */
#define CROWDED_FOR (4 * RY_SECOND)

void ry_link_count_waits(struct ry_peer *peer, int change)
{
	struct ry_link *link = ry_link_of(peer);
	RY_ASSERT(change >= 0 || link->waits >= (unsigned)-change);
	link->waits += change;
	if (change > 0)
		ry_link_activate(link);
}

void ry_link_count_watchers(struct ry_peer *peer, enum ry_watch watch, int change)
{
	ry_link_of(peer)->watchers[watch] += change;
	if (watch == RY_WATCH_ALWAYS)
		ry_link_activate(ry_link_of(peer));
}

unsigned ry_link_waits(const struct ry_peer *peer)
{
	return ry_link_of(peer)->waits;
}

/* Where the CPU copies and is short, one connection to a peer costs less than several. With enough
 * peers, all rails are still in use. */
RY_COLD static void weigh_detours(struct ry_links *links)
{
	const struct ry_core *core = links->core;
	if (ry_core_traits(core)->software && links->sending >= links->crowd)
		links->crowded_until = core->clock + CROWDED_FOR;
	links->detour =
		core->clock < links->crowded_until ? 8.0 * (double)ry_links_thrift(links) : 0;
}

/* A round of transfers may begin and end between two ticks. */
void ry_link_count_transfers(struct ry_peer *peer, int change)
{
	struct ry_link *link = ry_link_of(peer);
	RY_ASSERT(change > 0 || link->transfers);
	if (change < 0) {
		if (!--link->transfers)
			link->links->sending--;
	} else if (!link->transfers++ && ++link->links->sending == link->links->crowd) {
		weigh_detours(link->links);
	}
}

void ry_link_on_declined_send(struct ry_peer *peer)
{
	ry_link_of(peer)->send_declined = true;
	ry_link_activate(ry_link_of(peer));
}

bool ry_link_has_declined_send(const struct ry_peer *peer, uint64_t *age)
{
	const struct ry_link *link = ry_link_of(peer);
	*age = ry_link_clock(link) - link->heard_at;
	return link->send_declined && link->heard_at;
}

struct ry_peer *ry_links_next_active(const struct ry_links *links, const struct ry_peer *peer)
{
	const struct ry_list *after = peer ? &ry_link_of(peer)->active_link : &links->active;
	struct ry_link *next =
		RY_LIST_ITEM(&links->active, after->next, struct ry_link, active_link);
	return next ? &next->peer : NULL;
}

/* Whether an answer from the peer's host puts its deadline off. If the peer itself has never
 * answered, whatever listens at its address may be something else. */
static bool host_excuses_silence(const struct ry_link *link)
{
	return !link->peer.core->config.settings.peer_timeout_is_set && link->silent_since &&
	       link->host_heard_at > link->silent_since &&
	       (link->peer.state != RY_PEER_NEW ||
		ry_link_clock(link) - link->silent_since < RY_LONGEST_DOUBTFUL_PAUSE);
}

bool ry_link_is_paused(const struct ry_peer *peer)
{
	const struct ry_link *link = ry_link_of(peer);
	return host_excuses_silence(link) &&
	       ry_link_clock(link) - link->host_heard_at < HOST_ANSWER_LASTS;
}

static void give_up(struct ry_link *link, enum ry_link_event why)
{
	if (link->liveness < RY_LOST)
		link->liveness = RY_LOST;
	if (ry_link_awaited(link) || why == RY_LINK_REFUSED)
		ry_link_raise(link, why);
	link->send_declined = link->was_probed = link->refused = false;
	/* What is asked of it from now on gets a whole timeout of its own. */
	link->silent_since = 0;
	link->delivered_at = link->stuck_since = link->blocked_since = ry_link_clock(link);
}

static void on_long_silence(struct ry_link *link, uint64_t timeout)
{
	if (!host_excuses_silence(link) ||
	    ry_link_clock(link) - link->host_heard_at > timeout + GRACE) {
		give_up(link, RY_LINK_SILENT);
	} else if (link->liveness == RY_ALIVE && ry_link_awaited(link) &&
		   ry_link_is_paused(&link->peer)) {
		link->liveness = RY_PAUSED;
		ry_report_paused(link);
	}
}

static void check_deadlines(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link), timeout = ry_core_timeout(link->peer.core);
	uint64_t silence = link->silent_since ? clock - link->silent_since : 0;
	/* New connections work and then stall, since a large packet blocks all behind it. */
	bool blocked = ry_link_connections_stall(link) || (link->heard_in_vain && silence > GRACE);
	if (link->refused ||
	    (timeout && blocked && clock - link->blocked_since > timeout + GRACE)) {
		give_up(link, link->refused ? RY_LINK_REFUSED : RY_LINK_PACKETS_STALLED);
	} else if (timeout && silence > timeout + GRACE) {
		on_long_silence(link, timeout);
	} else if (!timeout || silence > GRACE) {
		return;
	} else if (clock - link->stuck_since > timeout + RY_SECOND) {
		give_up(link, RY_LINK_PACKETS_STALLED);
	} else if (clock - link->delivered_at > timeout + RY_SECOND) {
		ry_link_raise(link, RY_LINK_WRITES_STALLED);
		link->delivered_at = clock;
	}
}

static void on_heard(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	/* The silence does not count as a stall too, but a stall from before it still does. */
	if (link->silent_since && clock - link->silent_since > GRACE) {
		uint64_t silence = clock - link->silent_since;
		link->heard_in_vain = ry_core_traits(link->peer.core)->sockets;
		if (link->liveness == RY_PAUSED ||
		    (silence > LONGEST_BLOCKAGE && !ry_link_connections_stall(link)))
			link->blocked_since = clock;
		link->stuck_since = ry_min(link->stuck_since + silence, clock);
		link->delivered_at = ry_min(link->delivered_at + silence, clock);
	}
	if (link->liveness == RY_PAUSED)
		ry_report_resumed(link);
	link->liveness = RY_ALIVE;
	link->send_declined = link->was_probed = link->refused = false;
}

/* Each reset of a blocked connection lets the small packets ahead of the large one through. */
static bool stays_blocked(const struct ry_link *link)
{
	return (link->heard_in_vain || ry_link_connections_stall(link)) &&
	       !ry_link_has_ack(&link->peer, link->large_packet);
}

static void note_progress(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	bool fresh = !link->heard_at;
	if (link->heard)
		on_heard(link);
	if (link->heard || fresh)
		link->heard_at = clock;
	if (link->heard || !ry_link_waiting(link))
		link->silent_since = 0;
	if (link->acked || link->channel.acked == link->channel.opened || fresh) {
		link->acked_at = link->stuck_since = clock;
		if (fresh || !stays_blocked(link))
			link->blocked_since = clock;
	}
	if (link->silent_since || fresh)
		link->large_packet = ry_tx_first_large_packet(link);
	if (!ry_link_awaited(link))
		link->stuck_since = link->blocked_since = clock;
	if (link->write_delivered || !link->transfers || fresh)
		link->delivered_at = clock;
	link->heard_in_vain &= link->blocked_since != clock;
	link->acked = link->write_delivered = false;
}

/* Silence counts from the first probe, and for each new wait afresh. */
static void probe_if_quiet(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	uint64_t interval = ry_clamp(link->links->peer_count * KEEPALIVE_PER_PEER +
					     ry_links_thrift(link->links),
				     AWAITED_KEEPALIVE_LEAST, AWAITED_KEEPALIVE_MOST);
	bool quiet = ry_link_awaited(link) && clock - link->heard_at >= interval;
	if (quiet && !link->silent_since)
		quiet = ry_probe(link, link->paths.up & RY_BIT(link->paths.control->pair),
				 RY_BUDGET_KEEPALIVE);
	bool late =
		!link->heard && clock - link->acked_at > 2 * ry_probe_gap(link->links->lag.time);
	if ((quiet || late) && (!link->silent_since || ry_link_awaited(link) > link->was_awaited))
		link->silent_since = clock;
	link->was_awaited = ry_link_awaited(link);
}

/* Returns whether the peer needs further ticks. */
static bool tick(struct ry_link *link)
{
	if (ry_link_departed(link))
		return false;
	struct ry_channel *channel = &link->channel;
	uint64_t clock = ry_link_clock(link);
	note_progress(link);
	probe_if_quiet(link);
	bool probing = ry_probes_tick(link);
	link->heard = false;
	check_deadlines(link);
	if (link->silent_since && clock - link->silent_since > RY_SECOND &&
	    (ry_link_is_paused(&link->peer) || !ry_core_timeout(link->peer.core)))
		ry_link_remind(link);
	if (ry_channel_resend_due(channel, clock, link->links->lag.time)) {
		ry_paths_rotate(link);
		ry_tx_resend(link);
	}
	ry_tx_write_off(link);
	if (ry_channel_ack_due(channel))
		link->pending_ack = true;
	bool unposted = link->unsent || link->resending || link->pending_ack || link->pending_above;
	if ((unposted && clock >= link->post_again_at) || link->paths.pending_echoes)
		ry_peer_flush_soon(&link->peer);
	return probing || ry_link_waiting(link) || channel->ack_waited ||
	       (unposted && !link->refusals) || link->paths.pending_echoes || link->pending_above;
}

/* The longer a peer is idle, the rarer: a thousand others may be asking it too. */
static bool keepalive_due(struct ry_link *link)
{
	uint64_t clock = ry_link_clock(link);
	uint32_t packets = link->channel.opened + link->channel.expected;
	if (packets != link->idle_packets || !link->idle_since) {
		link->idle_packets = packets;
		link->idle_since = link->keepalive_at = clock;
	}
	if (clock < link->keepalive_at)
		return false;
	link->keepalive_at = clock + ry_min(3 * (clock - link->idle_since), IDLE_KEEPALIVE_MOST);
	return true;
}

/* Probes idle peers in turn, so that a killed one or a dead rail is known before it is needed. */
static void send_keepalives(struct ry_links *links)
{
	uint64_t clock = links->core->clock;
	if (!links->peer_count || links->core->stage != RY_STAGE_RUNNING)
		return;
	uint64_t step = ry_max(IDLE_KEEPALIVE_LEAST / links->peer_count, KEEPALIVE_PER_PEER);
	step += ry_links_thrift(links);
	links->keepalive_at = ry_max(links->keepalive_at, clock - ry_min(clock, 4 * step));
	for (; clock - links->keepalive_at >= step; links->keepalive_at += step) {
		struct ry_link *link =
			RY_OWNER(links->keepalives.next, struct ry_link, keepalive_link);
		ry_list_remove(&link->keepalive_link);
		ry_list_append(&links->keepalives, &link->keepalive_link);
		if (ry_list_linked(&link->active_link) || !link->users ||
		    link->liveness >= RY_LOST || !keepalive_due(link))
			continue;
		ry_probe(link, link->paths.up, RY_BUDGET_KEEPALIVE);
		ry_link_activate(link);
	}
}

/* However much deadlines stretch, a failover must come before the timeout. */
static void update_lag(struct ry_links *links, uint64_t elapsed)
{
	uint64_t timeout = ry_core_timeout(links->core);
	uint64_t most = timeout ? ry_min(timeout / 16, LONGEST_LAG) : LONGEST_LAG;
	/* Being late ourselves accuses nobody. */
	ry_lag_add(&links->lag, elapsed, links->core->clock);
	ry_lag_add(&links->cpu_lag, elapsed, links->core->clock);
	ry_lag_fade(&links->cpu_lag, elapsed, most);
	ry_lag_fade(&links->lag, elapsed, most);
	ry_lag_fade(&links->write_lag, elapsed, 2 * most);
}

void ry_timers_tick(struct ry_links *links, uint64_t elapsed)
{
	struct ry_list *first_denied = NULL;
	links->spent_budgets = 0;
	update_lag(links, elapsed);
	send_keepalives(links);
	RY_LIST_EACH (link, &links->active, struct ry_link, active_link) {
		ry_report_tick(link, elapsed);
		link->granted = link->denied = false;
		if (tick(link)) {
			if (link->denied && !link->granted && !first_denied)
				first_denied = &link->active_link;
			links->core->tick_soon |= link->unsent && link->liveness == RY_ALIVE;
		} else {
			/* The clocks start afresh when there is next something to wait for. */
			link->heard_at = 0;
			ry_probes_end(link);
			ry_list_remove(&link->active_link);
		}
	}
	weigh_detours(links);
	/* The next tick starts where a budget ran out. */
	if (first_denied) {
		ry_list_unlink(&links->active);
		ry_list_append(first_denied, &links->active);
	}
}
