/* Keeps the states of a peer's paths, and picks those that carry the channel and the writes. */
#include "engine/link/private.h"

#include <math.h>
#include <string.h>

/* A path whose lanes alone are dead answers every probe, and each try at it costs a stall. So it is
 * held off as if it had failed several times. */
#define FLAPS_FOR_A_STALL 4
#define WRITE_IS_LOST_AFTER (300 * RY_MS)

static void count_expected(struct ry_path_set *paths)
{
	paths->expected = __builtin_popcountll(paths->chosen | paths->pairing.guessed);
}

void ry_paths_init(struct ry_link *link)
{
	const struct ry_core *core = link->peer.core;
	struct ry_path_set *paths = &link->paths;
	paths->peer_rails = ry_rail_count(link->peer.rail_config);
	paths->control = link->by_pair;
	ry_pairing_make(&paths->pairing, core->rail_config, link->peer.rail_config, 0);
	RY_EACH_BIT (pair, paths->pairing.all) {
		struct ry_path *path = ry_path_of(link, pair);
		path->rail = ry_rail_of(pair);
		path->peer_rail = ry_peer_rail_of(pair);
		path->pair = pair;
		path->tcp_probe = -1;
		ry_pace_init(&path->pace, core->config.nics[path->rail]->speed_mbps);
	}
	link->peer.multipath = paths->pairing.all != 1;
	if (!link->peer.multipath) {
		paths->control->health.state = RY_PATH_UP;
		paths->up = paths->answered = paths->probed = paths->chosen = paths->carrying = 1;
		paths->reported = true;
	}
	count_expected(paths);
}

static void set_control(struct ry_link *link, struct ry_path *path)
{
	link->paths.control = path;
	ry_stats_send_on(&link->peer.stats, path->rail);
}

static void move_channel(struct ry_link *link, struct ry_path *path)
{
	if (path == link->paths.control)
		return;
	set_control(link, path);
	ry_tx_on_new_path(link);
}

void ry_paths_follow(struct ry_link *link, struct ry_path *path)
{
	if (link->paths.addresses[path->peer_rail].length)
		move_channel(link, path);
}

void ry_paths_rotate(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	uint64_t later = paths->carrying & ~ry_low_bits(paths->control->pair + 1);
	if (paths->carrying & RY_BIT(paths->control->pair) && !(paths->carrying & paths->suspect))
		set_control(link,
			    ry_path_of(link, __builtin_ctzll(later ? later : paths->carrying)));
}

static uint64_t if_any(uint64_t pairs, uint64_t otherwise)
{
	return pairs ? pairs : otherwise;
}

static void wake_standbys(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	if (ry_rails_in(paths->chosen) & ry_standby_mask(link->peer.core->rail_config))
		ry_link_raise(link, RY_LINK_STANDBY_WANTED);
	if (ry_peer_rails_in(paths->chosen) & ry_standby_mask(link->peer.rail_config) &&
	    !paths->woke_standby) {
		paths->woke_standby = true;
		link->pending |= RY_PENDING_WAKE;
		ry_peer_flush_soon(&link->peer);
	}
}

static void choose(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	if (!link->peer.multipath)
		return;
	uint64_t carried = paths->carrying;
	paths->chosen = ry_pairing_choose(&paths->pairing,
					  if_any(paths->up & paths->with_lanes, paths->up));
	paths->carrying = if_any(paths->chosen & ~paths->suspect, paths->chosen);
	struct ry_path **next = &paths->first_carrying;
	uint64_t hash = (link->peer.by_token.key ^ link->peer.core->token) >> 8;
	uint64_t turn = hash % ry_max(__builtin_popcountll(paths->carrying), 1);
	RY_EACH_BIT (pair, paths->carrying) {
		*next = ry_path_of(link, pair);
		if (!turn--)
			paths->favourite = *next;
		next = &(*next)->next_carrying;
	}
	*next = NULL;
	count_expected(paths);
	uint64_t sound = if_any(paths->chosen & ~paths->suspect,
				if_any(paths->up & ~paths->suspect, paths->chosen));
	if (sound && !(sound & RY_BIT(paths->control->pair)))
		move_channel(link, ry_path_of(link, __builtin_ctzll(sound)));
	if (paths->carrying != carried && link->transfers)
		ry_link_raise(link, RY_LINK_PATHS_CHANGED);
	wake_standbys(link);
}

/* A standby's lanes are closed only until somebody wants them. */
void ry_link_set_lanes(struct ry_peer *peer, uint8_t our_rails, uint8_t peer_rails)
{
	struct ry_link *link = ry_link_of(peer);
	link->paths.with_lanes =
		ry_pairs_between(our_rails, peer_rails | ry_standby_mask(peer->rail_config));
	if (link->paths.up)
		choose(link);
}

static void pair_rails(struct ry_link *link)
{
	struct ry_path_set *paths = &link->paths;
	uint64_t neighbours = 0;
	RY_EACH_BIT (pair, paths->pairing.all) {
		const struct ry_address *address = &paths->addresses[ry_peer_rail_of(pair)];
		if (address->length &&
		    ry_endpoint_shares_subnet(link->links->rails[ry_rail_of(pair)].control,
					      address))
			neighbours |= RY_BIT(pair);
	}
	ry_pairing_make(&paths->pairing, link->peer.core->rail_config, link->peer.rail_config,
			neighbours);
	count_expected(paths);
}

/* The peer has replaced the control endpoint of that rail. */
static void readdress(struct ry_link *link, unsigned peer_rail)
{
	RY_EACH_BIT (pair,
		     link->paths.pairing.all & ry_pairs_between(UINT8_MAX, RY_BIT(peer_rail))) {
		struct ry_path *path = ry_path_of(link, pair);
		path->resolved = false;
		path->epoch++;
		path->unfinished_spares = 0;
		path->tcp_result = RY_TCP_PROBE_PENDING;
		path->tcp_refused_since = 0;
		path->probe_at = path->backoff_since = ry_link_clock(link);
	}
	/* The old address refuses from now on, which must not count as the peer's end. */
	ry_probes_end(link);
	link->refused = false;
	ry_tx_on_new_path(link);
	ry_link_ack_now(link);
}

void ry_paths_learn(struct ry_link *link, unsigned peer_rail, const struct ry_address *address)
{
	struct ry_path_set *paths = &link->paths;
	if (peer_rail >= paths->peer_rails || !address->length)
		return;
	struct ry_address *known = &paths->addresses[peer_rail];
	if (known->length == address->length &&
	    !memcmp(known->bytes, address->bytes, known->length))
		return;
	if (known->length)
		readdress(link, peer_rail);
	*known = *address;
	if (!link->peer.multipath)
		return;
	pair_rails(link);
	if (link->peer.state != RY_PEER_NEW) {
		choose(link);
		return;
	}
	RY_EACH_BIT (pair, paths->pairing.guessed) {
		if (paths->addresses[ry_peer_rail_of(pair)].length) {
			set_control(link, ry_path_of(link, pair));
			return;
		}
	}
}

/* The peer is running, so an answer over one path counts against those that stay silent. */
static void suspect_silent_paths(struct ry_link *link, const struct ry_path *answering)
{
	struct ry_path_set *paths = &link->paths;
	uint64_t clock = ry_link_clock(link), lag = link->links->lag.time;
	RY_EACH_BIT (pair, (paths->up | paths->retried) & ~RY_BIT(answering->pair)) {
		struct ry_path *path = ry_path_of(link, pair);
		/* The peer may only just have resumed, so ask this path again soon. */
		if (path->health.asked_at && !path->health.other_answers) {
			path->backoff_since = clock;
			path->probe_at = ry_min(path->probe_at, clock + ry_probe_gap(lag));
		}
		ry_health_on_other_answer(&path->health, clock, lag);
		if (ry_health_doubtful(&path->health))
			paths->suspect |= paths->up & RY_BIT(pair);
	}
}

static void come_up(struct ry_link *link, struct ry_path *path)
{
	struct ry_path_set *paths = &link->paths;
	uint64_t bit = RY_BIT(path->pair);
	if (!(paths->avoided & bit))
		ry_report_path_up(link, path);
	if (paths->answered & bit)
		ry_pace_forget(&path->pace);
	if (!paths->answered)
		paths->first_answer_at = ry_link_clock(link);
	paths->up |= bit;
	paths->answered |= bit;
	paths->avoided &= ~bit;
	paths->retried &= ~bit;
}

void ry_path_abandon_writes(struct ry_link *link, const struct ry_path *path)
{
	link->events.abandoned |= RY_BIT(path->pair);
	ry_link_raise(link, RY_LINK_PATHS_CHANGED);
}

/* The path's TCP connections would wait to retransmit for about as long as the outage lasted. */
static void end_outage(struct ry_link *link, struct ry_path *path)
{
	path->outage = false;
	link->events.recovered |= RY_BIT(path->pair);
	if (ry_link_clock(link) - path->moved_at > ry_write_is_late_after(link->links))
		ry_path_abandon_writes(link, path);
	ry_link_raise(link, RY_LINK_PATHS_CHANGED);
}

/* A provider that has lost its own handshake holds writes for ever, and tells neither end. */
static bool has_lost_writes(const struct ry_link *link, const struct ry_path *path)
{
	return ry_core_traits(link->peer.core)->loses_writes && ry_path_has_writes(path) &&
	       ry_link_clock(link) - path->moved_at >
		       WRITE_IS_LOST_AFTER + 2 * ry_write_is_late_after(link->links);
}

void ry_path_on_echo(struct ry_link *link, struct ry_path *path)
{
	struct ry_path_set *paths = &link->paths;
	uint64_t clock = ry_link_clock(link), up = paths->up, suspect = paths->suspect;
	uint64_t prompt = ry_prompt(link->links->lag.time);
	bool late = ry_health_silence(&path->health, clock) > prompt;
	link->heard = true;
	/* A peer that resumes answers every old probe, and its own probes queue behind those. */
	if (!path->health.asked_at && clock - path->answering_since < RY_SECOND)
		link->links->busy_rails |= RY_BIT(path->rail);
	if (path == paths->control && late)
		ry_tx_on_new_path(link);
	else if (path == paths->control)
		ry_channel_end_backoff(&link->channel);
	/* A late answer means that one end was not running, so silence elsewhere proves nothing. */
	if (up & ~suspect & RY_BIT(path->pair) && late)
		RY_EACH_BIT (pair, up | paths->avoided)
			ry_path_of(link, pair)->health.other_answers = 0;
	if (path->outage)
		end_outage(link, path);
	else if (has_lost_writes(link, path))
		ry_path_abandon_writes(link, path);
	path->tcp_result = RY_TCP_PROBE_PENDING;
	path->tcp_failures = 0;
	path->nic_answer = RY_NIC_UNKNOWN;
	ry_health_on_answer(&path->health, up & ~suspect, clock);
	path->probe_at =
		ry_min(path->probe_at, clock + (path->health.state == RY_PATH_UP ? 0 : prompt / 2));
	paths->suspect &= ~RY_BIT(path->pair);
	if (path->health.state == RY_PATH_UP && !(up & RY_BIT(path->pair)))
		come_up(link, path);
	ry_report_path(link, path);
	suspect_silent_paths(link, path);
	if (paths->up != up || paths->suspect != suspect)
		choose(link);
}

static void withdraw(struct ry_link *link, const struct ry_path *path, bool tell_peer)
{
	struct ry_path_set *paths = &link->paths;
	uint64_t bit = RY_BIT(path->pair);
	/* It may have been passed over a moment ago, when a lane of the dead NIC did not reopen. */
	uint64_t used = paths->chosen | ry_pairing_choose(&paths->pairing, paths->up);
	if (paths->up & bit)
		paths->missed = (paths->missed & ~bit) | (used & bit);
	paths->up &= ~bit;
	paths->suspect &= ~bit;
	paths->retried &= ~bit;
	if (tell_peer) {
		paths->pending_failures |= bit;
		link->pending |= RY_PENDING_FAILURES;
		ry_peer_flush_soon(&link->peer);
	}
	choose(link);
}

void ry_path_avoid(struct ry_link *link, struct ry_path *path, bool tell_peer)
{
	ry_health_avoid(&path->health, ry_link_clock(link));
	link->paths.avoided |= RY_BIT(path->pair);
	withdraw(link, path, tell_peer);
}

void ry_path_fail(struct ry_link *link, struct ry_path *path, enum ry_path_fault fault,
		  enum ry_culprit culprit)
{
	ry_health_fail(&path->health, fault == RY_PATH_WRITES_STALL ? FLAPS_FOR_A_STALL : 1,
		       ry_link_clock(link));
	link->paths.avoided &= ~RY_BIT(path->pair);
	withdraw(link, path, fault != RY_PATH_PEER_SAYS);
	ry_report_path_down(link, path, fault, culprit);
	ry_path_abandon_writes(link, path);
}

struct ry_path *ry_link_path(const struct ry_peer *peer, unsigned pair)
{
	return ry_path_of(ry_link_of(peer), pair);
}

uint64_t ry_link_inward_paths(const struct ry_peer *peer)
{
	return ry_link_of(peer)->paths.probed;
}

unsigned ry_link_path_count(const struct ry_peer *peer)
{
	return ry_link_of(peer)->paths.expected;
}

int ry_link_soonest_path(const struct ry_peer *peer, uint64_t except, size_t length, uint64_t now)
{
	const struct ry_link *link = ry_link_of(peer);
	double soonest = INFINITY, detour = link->links->detour;
	int best = -1;
	for (const struct ry_path *path = link->paths.first_carrying; path;
	     path = path->next_carrying) {
		double forecast = ry_pace_forecast(&path->pace, length, now);
		if (RY_LIKELY(path != link->paths.favourite))
			forecast += detour;
		if (forecast < soonest && !(except >> path->pair & 1)) {
			best = path->pair;
			soonest = forecast;
		}
	}
	return best;
}

bool ry_path_has_writes(const struct ry_path *path)
{
	return ry_pace_is_busy(&path->pace);
}

void ry_link_on_write_began(struct ry_peer *peer, struct ry_path *path, size_t length, uint64_t now)
{
	if (!ry_path_has_writes(path))
		path->moved_at = peer->core->clock;
	ry_pace_start(&path->pace, length, now);
}

void ry_link_on_write_ended(struct ry_peer *peer, struct ry_path *path, size_t length,
			    bool delivered, uint64_t now)
{
	if (delivered) {
		ry_link_of(peer)->write_delivered = ry_link_of(peer)->heard = true;
		path->delivered = true;
		path->moved_at = peer->core->clock;
		ry_health_on_delivery(&path->health);
	}
	ry_pace_finish(&path->pace, length, delivered, now);
}

/* All the writes of a broken connection fail together, and count once. */
RY_COLD void ry_link_on_write_failed(struct ry_peer *peer, struct ry_path *path)
{
	struct ry_link *link = ry_link_of(peer);
	if (!peer->multipath || link->paths.suspect & RY_BIT(path->pair) ||
	    path->health.state != RY_PATH_UP)
		return;
	path->health.failed_writes++;
	link->paths.suspect |= RY_BIT(path->pair);
	choose(link);
	ry_link_activate(link);
}

void ry_link_excuse_writes(struct ry_peer *peer, struct ry_path *path)
{
	path->answering_since = peer->core->clock;
}

void ry_link_on_write_arrived(struct ry_peer *peer)
{
	ry_link_of(peer)->heard = true;
}

uint8_t ry_link_working_rails(const struct ry_peer *peer)
{
	return ry_rails_in(ry_link_of(peer)->paths.up);
}

const struct ry_address *ry_link_address(const struct ry_peer *peer, unsigned peer_rail)
{
	return &ry_link_of(peer)->paths.addresses[peer_rail];
}
