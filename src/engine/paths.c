#include "base/log.h"
#include "engine/chunks.h"
#include "engine/fence.h"
#include "engine/outbox.h"
#include "engine/report.h"

#include <errno.h>

/* A path whose lanes alone are dead answers every probe, and each try at it costs a stall. */
#define FLAPS_FOR_A_STALL 4
#define SAME_FAILURE_WITHIN (10 * RY_SECOND)

static void pair_rails(struct ry_peer *peer)
{
	const struct ry_engine *engine = peer->engine;
	struct ry_paths *paths = &peer->paths;
	uint64_t neighbours = 0;
	RY_EACH_BIT (pair, paths->pairing.all) {
		const struct ry_address *address = &paths->addresses[ry_peer_rail_of(pair)];
		if (address->length &&
		    ry_endpoint_shares_subnet(engine->rails[ry_rail_of(pair)].control, address))
			neighbours |= RY_BIT(pair);
	}
	ry_pairing_make(&paths->pairing, engine->shape, paths->shape, neighbours);
}

void ry_paths_lay(struct ry_peer *peer, uint8_t shape, struct ry_path *room)
{
	struct ry_paths *paths = &peer->paths;
	paths->shape = shape;
	paths->control = paths->by_pair = room;
	ry_pairing_make(&paths->pairing, peer->engine->shape, shape, 0);
	RY_EACH_BIT (pair, paths->pairing.all) {
		struct ry_path *path = ry_path_of(paths, pair);
		path->rail = ry_rail_of(pair);
		path->peer_rail = ry_peer_rail_of(pair);
		path->pair = pair;
		path->knock = -1;
		ry_pace_init(&path->pace, peer->engine->config.nics[path->rail]->speed_mbps);
	}
	if (!ry_paths_several(paths)) {
		room->health.state = RY_PATH_UP;
		paths->up = paths->answered = paths->chosen = paths->carrying = 1;
		paths->reported = true;
	}
}

static void set_control(struct ry_peer *peer, struct ry_path *path)
{
	peer->paths.control = path;
	ry_tally_send_on(&peer->tally, path->rail);
}

void ry_paths_learn(struct ry_peer *peer, unsigned peer_rail, const struct ry_address *address)
{
	struct ry_paths *paths = &peer->paths;
	if (peer_rail >= ry_shape_rails(paths->shape) || paths->addresses[peer_rail].length)
		return;
	paths->addresses[peer_rail] = *address;
	if (!ry_paths_several(paths))
		return;
	pair_rails(peer);
	if (peer->introduced) {
		ry_paths_choose(peer);
		return;
	}
	RY_EACH_BIT (pair, paths->pairing.guessed) {
		if (paths->addresses[ry_peer_rail_of(pair)].length) {
			set_control(peer, ry_path_of(paths, pair));
			return;
		}
	}
}

int ry_path_resolve(struct ry_peer *peer, struct ry_path *path)
{
	const struct ry_address *address = &peer->paths.addresses[path->peer_rail];
	if (!address->length)
		return -ENOENT;
	int error = path->resolved ? 0
				   : ry_endpoint_resolve(peer->engine->rails[path->rail].control,
							 address, &path->target);
	path->resolved = !error;
	return error;
}

static void move_channel(struct ry_peer *peer, struct ry_path *path)
{
	if (path == peer->paths.control)
		return;
	set_control(peer, path);
	ry_outbox_on_new_path(peer);
}

void ry_paths_follow(struct ry_peer *peer, struct ry_path *path)
{
	if (peer->paths.addresses[path->peer_rail].length)
		move_channel(peer, path);
}

void ry_paths_rotate(struct ry_peer *peer)
{
	struct ry_paths *paths = &peer->paths;
	uint64_t later = paths->carrying & ~ry_low_bits(paths->control->pair + 1);
	if (paths->carrying & RY_BIT(paths->control->pair) && !(paths->carrying & paths->doubted))
		set_control(peer,
			    ry_path_of(paths, __builtin_ctzll(later ? later : paths->carrying)));
}

/* A standby's lanes are closed only until somebody wants them. */
static uint64_t pairs_with_lanes(const struct ry_peer *peer)
{
	uint8_t theirs = ry_shape_standby(peer->paths.shape);
	unsigned lanes_per_rail = peer->hello.lanes_per_rail;
	for (unsigned i = 0; i < lanes_per_rail * peer->hello.rails; i++)
		if (peer->in_lanes[i].address.length)
			theirs |= RY_BIT(i / lanes_per_rail);
	return ry_pairs_between(ry_lanes_sending_rails(peer->engine), theirs);
}

static uint64_t if_any(uint64_t pairs, uint64_t otherwise)
{
	return pairs ? pairs : otherwise;
}

static void wake_standbys(struct ry_peer *peer)
{
	struct ry_paths *paths = &peer->paths;
	if (ry_rails_in(paths->chosen) & ry_shape_standby(peer->engine->shape))
		ry_lanes_want_standby(peer->engine);
	if (ry_peer_rails_in(paths->chosen) & ry_shape_standby(paths->shape) &&
	    !paths->woke_standby) {
		paths->owes_wake = paths->woke_standby = true;
		ry_outbox_flush_soon(peer);
	}
}

void ry_paths_choose(struct ry_peer *peer)
{
	struct ry_paths *paths = &peer->paths;
	if (!ry_paths_several(paths))
		return;
	paths->chosen = ry_pairing_choose(&paths->pairing,
					  if_any(paths->up & pairs_with_lanes(peer), paths->up));
	paths->carrying = if_any(paths->chosen & ~paths->doubted, paths->chosen);
	uint64_t sound = if_any(paths->chosen & ~paths->doubted,
				if_any(paths->up & ~paths->doubted, paths->chosen));
	if (sound && !(sound & RY_BIT(paths->control->pair)))
		move_channel(peer, ry_path_of(paths, __builtin_ctzll(sound)));
	wake_standbys(peer);
}

static const char *rail_name(const struct ry_peer *peer, unsigned rail)
{
	return peer->engine->config.nics[rail]->name;
}

static void bear_witness(struct ry_peer *peer, const struct ry_path *answering)
{
	struct ry_paths *paths = &peer->paths;
	uint64_t clock = peer->engine->clock;
	RY_EACH_BIT (pair, paths->up & ~RY_BIT(answering->pair)) {
		struct ry_path *path = ry_path_of(paths, pair);
		/* Its own last probe may be old, and the peer only just back. */
		if (path->health.asked_at && !path->health.witnesses) {
			path->hurried_at = clock;
			path->probe_at = ry_min(path->probe_at, clock + RY_LATE);
		}
		ry_health_on_witness(&path->health, clock);
		if (ry_health_doubtful(&path->health))
			paths->doubted |= RY_BIT(pair);
	}
}

/* An answer that is late itself shows that one end was not running, and accuses no other path. */
static void dismiss_witnesses(struct ry_paths *paths)
{
	RY_EACH_BIT (pair, paths->up)
		ry_path_of(paths, pair)->health.witnesses = 0;
}

static void come_up(struct ry_peer *peer, struct ry_path *path)
{
	struct ry_paths *paths = &peer->paths;
	if (paths->answered & RY_BIT(path->pair)) {
		char text[RY_PEER_TEXT];
		ry_peer_describe(peer, path->peer_rail, text);
		RY_INFO("rail %s to %s is back.", rail_name(peer, path->rail), text);
		ry_pace_forget(&path->pace);
	}
	if (!paths->answered)
		paths->first_answer_at = peer->engine->clock;
	paths->up |= RY_BIT(path->pair);
	paths->answered |= RY_BIT(path->pair);
}

void ry_path_on_echo(struct ry_peer *peer, struct ry_path *path)
{
	struct ry_paths *paths = &peer->paths;
	struct ry_engine *engine = peer->engine;
	uint64_t up = paths->up, doubted = paths->doubted;
	bool was_out = path->outage;
	bool belated = ry_health_silence(&path->health, engine->clock) > RY_PROMPT;
	peer->heard = true;
	/* A peer that wakes answers every old probe, and its own probes wait behind those. */
	if (!path->health.asked_at && engine->clock - path->answering_since < RY_SECOND)
		engine->channel_rails |= RY_BIT(path->rail);
	if (path == paths->control && belated)
		ry_outbox_on_new_path(peer);
	if (up & ~doubted & RY_BIT(path->pair) && belated)
		dismiss_witnesses(paths);
	path->outage = false;
	path->knock_answer = RY_TCP_PROBE_PENDING;
	path->probe_at = ry_min(path->probe_at, engine->clock + RY_LATE);
	ry_health_on_answer(&path->health, up & ~doubted, engine->clock);
	paths->doubted &= ~RY_BIT(path->pair);
	if (path->health.state == RY_PATH_UP && !(up & RY_BIT(path->pair)))
		come_up(peer, path);
	ry_report_path(peer, path);
	bear_witness(peer, path);
	if (paths->up != up || paths->doubted != doubted)
		ry_paths_choose(peer);
	/* Its lanes' connections are waiting to retransmit, for about as long as the outage lasted.
	 */
	if (was_out && engine->clock - path->moved_at > RY_LATE)
		ry_lanes_fence(engine, 0, ry_chunks_lanes_on(peer, path));
	if (was_out)
		ry_lanes_unstick(engine, path->rail, &paths->addresses[path->peer_rail]);
	ry_chunks_schedule(peer);
}

/* All the chunks of a broken connection fail together, and count once. */
void ry_path_on_failed_write(struct ry_peer *peer, struct ry_path *path)
{
	struct ry_paths *paths = &peer->paths;
	if (!ry_paths_several(paths) || paths->doubted & RY_BIT(path->pair) ||
	    path->health.state != RY_PATH_UP)
		return;
	path->health.failed_writes++;
	paths->doubted |= RY_BIT(path->pair);
	ry_paths_choose(peer);
	ry_peer_watch(peer);
}

/* One NIC takes down every path that it has, and is worth one warning. */
static bool failed_with_another(const struct ry_peer *peer, const struct ry_path *path)
{
	const struct ry_paths *paths = &peer->paths;
	RY_EACH_BIT (pair, paths->warned & ~paths->up & ~RY_BIT(path->pair)) {
		const struct ry_path *other = ry_path_of(paths, pair);
		if ((other->rail == path->rail || other->peer_rail == path->peer_rail) &&
		    peer->engine->clock - other->health.changed_at < SAME_FAILURE_WITHIN)
			return true;
	}
	return false;
}

static void announce_failure(const struct ry_peer *peer, const struct ry_path *path,
			     enum ry_path_fault fault, bool warns)
{
	static const char *const evidence[] = {
		[RY_PATH_SILENT] = "it is silent while another rail gets answers",
		[RY_PATH_WRITES_FAIL] = "writes over it keep failing",
		[RY_PATH_WRITES_STALL] =
			"small packets get through, but writes do not (check the MTU)",
		[RY_PATH_PEER_SAYS] = "the peer has given up on it",
	};
	char text[RY_PEER_TEXT];
	ry_peer_describe(peer, path->peer_rail, text);
	ry_log(warns ? RY_LOG_WARN : RY_LOG_INFO, __FILE__, __LINE__,
	       "rail %s to %s is down: %s. Traffic moves to %s until it has answered for %.2g s.",
	       rail_name(peer, path->rail), text, evidence[fault],
	       peer->paths.chosen & ry_regular_pairs(&peer->paths.pairing) ? "the other rails"
									   : "a standby",
	       (double)ry_health_hold(&path->health) / RY_SECOND);
}

void ry_path_fail(struct ry_peer *peer, struct ry_path *path, enum ry_path_fault fault)
{
	struct ry_paths *paths = &peer->paths;
	struct ry_engine *engine = peer->engine;
	uint64_t bit = RY_BIT(path->pair);
	/* It may have been passed over a moment ago, when a lane of the dead NIC did not reopen. */
	bool was_chosen = (paths->chosen | ry_pairing_choose(&paths->pairing, paths->up)) & bit;
	ry_health_fail(&path->health, fault == RY_PATH_WRITES_STALL ? FLAPS_FOR_A_STALL : 1,
		       engine->clock);
	paths->up &= ~bit;
	paths->doubted &= ~bit;
	if (fault != RY_PATH_PEER_SAYS)
		paths->owed_downs |= bit;
	engine->counters.failovers += was_chosen;
	if (was_chosen)
		ry_tally_failover(&peer->tally, path->rail);
	ry_report_path(peer, path);
	ry_paths_choose(peer);
	bool warns = was_chosen && !failed_with_another(peer, path);
	paths->warned = warns ? paths->warned | bit : paths->warned & ~bit;
	if (!engine->leaving)
		announce_failure(peer, path, fault, warns);
	/* Its chunks still point at NCCL's buffers. */
	ry_lanes_fence(engine, 0, ry_chunks_lanes_on(peer, path));
	ry_chunks_schedule(peer);
	ry_outbox_flush_soon(peer);
}

void ry_paths_on_record(struct ry_peer *peer, const struct ry_path_record *record)
{
	unsigned pair = ry_pair(record->peer_rail, record->rail);
	if (record->record.kind == RY_PATH_WAKE_STANDBY)
		ry_lanes_want_standby(peer->engine);
	else if (ry_paths_several(&peer->paths) && peer->paths.up & RY_BIT(pair))
		ry_path_fail(peer, ry_path_of(&peer->paths, pair), RY_PATH_PEER_SAYS);
}

static bool tell(struct ry_peer *peer, enum ry_path_kind kind, unsigned pair)
{
	struct ry_path_record *record = ry_outbox_add(peer, RY_RECORD_PATH, 0, sizeof(*record));
	if (!record)
		return false;
	record->record.kind = kind;
	record->rail = ry_rail_of(pair);
	record->peer_rail = ry_peer_rail_of(pair);
	return true;
}

bool ry_paths_settle(struct ry_peer *peer)
{
	struct ry_paths *paths = &peer->paths;
	RY_EACH_BIT (pair, paths->owed_downs) {
		if (!tell(peer, RY_PATH_FAILED, pair))
			return false;
		paths->owed_downs &= ~RY_BIT(pair);
	}
	if (paths->owes_wake)
		paths->owes_wake = !tell(peer, RY_PATH_WAKE_STANDBY, 0);
	return !paths->owes_wake;
}

void ry_paths_report_unpaired(struct ry_peer *peer)
{
	struct ry_engine *engine = peer->engine;
	uint8_t unpaired = ry_low_bits(engine->config.rail_count) &
			   ~ry_shape_standby(engine->shape) & ~ry_rails_in(peer->paths.answered);
	peer->paths.reported = true;
	ry_report_peer(peer);
	RY_EACH_BIT (rail, unpaired & ~engine->unpaired_rails) {
		char text[RY_PEER_TEXT];
		ry_peer_describe(peer, peer->paths.control->peer_rail, text);
		RY_WARN("rail %s reaches no rail of %s, and is left out until it does. Check its "
			"link and routes, or exclude it with RAILYARD_RAILS=^%s.",
			rail_name(peer, rail), text, rail_name(peer, rail));
	}
	engine->unpaired_rails |= unpaired;
}
