/* Finds out which paths work: with probes, which the peer echoes, and on tcp with knocks.
 * While work flows, it is proof enough and nothing is sent. */
#include "engine/outbox.h"

#include <errno.h>

/* A guess that is silent for this long may be wrong; and with no answer at all, anything is tried.
 */
#define WIDEN_AFTER (100 * RY_MS)
#define TRY_ALL_AFTER (300 * RY_MS)
#define REPORT_UNPAIRED_AFTER RY_SECOND
#define LOSE_INTEREST_AFTER (3 * RY_SECOND)

/* The longest gaps between probes: while we wait for a way to the peer, while we have one, and when
 * it is gone and nobody waits. */
#define GAP_WHEN_CUT_OFF (200 * RY_MS)
#define GAP_WHEN_SERVED (500 * RY_MS)
#define GAP_WHEN_GONE (5 * RY_SECOND)

#define KNOCK_AFTER (150 * RY_MS)
#define KNOCK_PATIENCE (250 * RY_MS)
#define KNOCK_AGAIN_IF_OPENED RY_SECOND
#define MOST_KNOCKS 128

/* A firewall refuses too, so give another path time to answer. */
#define REFUSED_FOR (2 * RY_SECOND)

#define WRITE_PATIENCE RY_SECOND
#define SLOWDOWN_ALLOWED 12

/* What this tick has seen of a peer. */
struct survey {
	uint64_t answering; /* the paths that are up and not long silent */
	bool inquiry;	    /* Something is late, so every path that is up must answer. */
	uint64_t gap;
};

static void probe(struct ry_peer *peer, struct ry_path *path, uint64_t gap, bool urgent)
{
	uint64_t clock = peer->engine->clock;
	if (clock < path->probe_at || !peer->paths.addresses[path->peer_rail].length)
		return;
	if (!path->health.asked_at)
		path->hurried_at = clock;
	ry_health_ask(&path->health, clock);
	uint8_t flags = RY_HEADER_PROBE | (urgent ? RY_HEADER_ACK_NOW : 0);
	if (ry_health_silence(&path->health, clock) > KNOCK_AFTER)
		flags |= RY_HEADER_UNHEARD;
	/* tcp refuses while it connects, and opens a socket for each try at a dead peer. */
	uint64_t pause = (clock - path->hurried_at) / 4;
	if (ry_outbox_signal(peer, path, flags))
		pause = ry_max(pause, RY_LATE);
	else
		peer->engine->hurried |= pause < RY_LATE;
	path->probe_at = clock + ry_min(pause, gap);
}

void ry_paths_ping(struct ry_peer *peer)
{
	RY_EACH_BIT (pair, peer->paths.up)
		probe(peer, ry_path_of(&peer->paths, pair), GAP_WHEN_SERVED, false);
}

static void end_knock(struct ry_engine *engine, struct ry_path *path)
{
	if (path->knock < 0)
		return;
	ry_tcp_probe_end(path->knock);
	path->knock = -1;
	engine->knocks--;
}

void ry_paths_end_knocks(struct ry_peer *peer)
{
	RY_EACH_BIT (pair, peer->paths.pairing.all)
		end_knock(peer->engine, ry_path_of(&peer->paths, pair));
}

static bool refused_everywhere(const struct ry_peer *peer)
{
	const struct ry_paths *paths = &peer->paths;
	/* With no echo yet, the channel follows the path that the peer was last heard on. Before
	 * that, the guesses may be refused only because they pair the wrong rails. */
	uint64_t first = peer->introduced ? RY_BIT(paths->control->pair) : paths->pairing.likely;
	uint64_t telling = paths->answered ? paths->up : first;
	RY_EACH_BIT (pair, paths->pairing.all) {
		const struct ry_path *path = ry_path_of(paths, pair);
		if (path->knock_answer == RY_TCP_PROBE_CONNECTED)
			return false;
		if (telling & RY_BIT(pair) && paths->addresses[path->peer_rail].length &&
		    (path->knock_answer != RY_TCP_PROBE_REFUSED ||
		     ry_health_silence(&path->health, peer->engine->clock) < REFUSED_FOR))
			return false;
	}
	return telling && !(paths->answered & ~paths->up && peer->heard);
}

static void hear_knock(struct ry_peer *peer, struct ry_path *path, enum ry_tcp_probe_result answer)
{
	struct ry_engine *engine = peer->engine;
	end_knock(engine, path);
	bool news = answer != path->knock_answer;
	path->knock_answer = answer;
	if (answer != RY_TCP_PROBE_CONNECTED) {
		path->outage = true;
		peer->refused = refused_everywhere(peer);
		return;
	}
	bool was_stuck = ry_endpoint_reset_stalled(engine->rails[path->rail].control,
						   &peer->paths.addresses[path->peer_rail]);
	path->outage |= was_stuck;
	if (was_stuck || news)
		path->probe_at = path->hurried_at = engine->clock;
}

static void check_knock(struct ry_peer *peer, struct ry_path *path)
{
	if (!path->health.asked_at) {
		end_knock(peer->engine, path);
		return;
	}
	enum ry_tcp_probe_result answer = ry_tcp_probe_check(path->knock);
	if (answer != RY_TCP_PROBE_PENDING)
		hear_knock(peer, path, answer);
	else if (peer->engine->clock - path->knocked_at >= KNOCK_PATIENCE)
		hear_knock(peer, path, RY_TCP_PROBE_FAILED);
}

static void knock_if_silent(struct ry_peer *peer, struct ry_path *path, uint64_t gap)
{
	struct ry_engine *engine = peer->engine;
	if (path->knock_answer == RY_TCP_PROBE_CONNECTED)
		gap = ry_max(gap, KNOCK_AGAIN_IF_OPENED);
	if (path->knock >= 0 || !engine->config.nics[0]->traits.sockets ||
	    ry_health_silence(&path->health, engine->clock) < KNOCK_AFTER ||
	    engine->clock - path->knocked_at < gap || engine->knocks == MOST_KNOCKS)
		return;
	path->knocked_at = engine->clock;
	path->knock = ry_tcp_probe_start(engine->rails[path->rail].control,
					 &peer->paths.addresses[path->peer_rail]);
	if (path->knock >= 0)
		engine->knocks++;
	else if (path->knock == -ECONNREFUSED)
		hear_knock(peer, path, RY_TCP_PROBE_REFUSED);
	else if (path->knock != -ENOTSUP && path->knock != -EMFILE && path->knock != -ENFILE)
		hear_knock(peer, path, RY_TCP_PROBE_FAILED);
}

static uint64_t stalled_for(const struct ry_path *path, uint64_t clock)
{
	return path->pace.backlog ? clock - path->moved_at : 0;
}

/* Only while it answers probes: otherwise the peer is stopped, or the silence will tell. */
static bool writes_have_stalled(const struct ry_path *path, uint64_t clock)
{
	uint64_t stall = ry_min(stalled_for(path, clock), clock - path->answering_since);
	return stall > WRITE_PATIENCE && !path->health.asked_at &&
	       (double)(stall - WRITE_PATIENCE) >
		       SLOWDOWN_ALLOWED * ry_pace_time_for(&path->pace, path->pace.backlog);
}

static void judge(struct ry_peer *peer)
{
	uint64_t clock = peer->engine->clock;
	RY_EACH_BIT (pair, peer->paths.up) {
		struct ry_path *path = ry_path_of(&peer->paths, pair);
		if (ry_health_condemned(&path->health, clock))
			ry_path_fail(peer, path,
				     ry_health_doubtful(&path->health) ? RY_PATH_SILENT
								       : RY_PATH_WRITES_FAIL);
		else if (writes_have_stalled(path, clock))
			ry_path_fail(peer, path, RY_PATH_WRITES_STALL);
	}
}

static struct survey take_survey(struct ry_peer *peer)
{
	const struct ry_paths *paths = &peer->paths;
	uint64_t clock = peer->engine->clock;
	struct survey survey = { .inquiry = paths->doubted || clock - peer->acked_at > RY_LATE };
	RY_EACH_BIT (pair, paths->up) {
		struct ry_path *path = ry_path_of(paths, pair);
		uint64_t silence = ry_health_silence(&path->health, clock);
		survey.inquiry |= silence > RY_LATE || stalled_for(path, clock) > RY_LATE;
		if (silence < TRY_ALL_AFTER)
			survey.answering |= RY_BIT(pair);
		/* A peer that is short of CPU has slow lanes too. */
		if (silence > RY_PROMPT)
			path->answering_since = clock;
	}
	if (peer->unreachable && !ry_peer_awaited(peer))
		survey.gap = GAP_WHEN_GONE;
	else
		survey.gap = survey.answering ? GAP_WHEN_SERVED : GAP_WHEN_CUT_OFF;
	return survey;
}

static uint64_t paths_to_seek(const struct ry_peer *peer, uint64_t answering)
{
	const struct ry_paths *paths = &peer->paths;
	uint64_t sought = (paths->pairing.guessed | paths->answered) & ~paths->up;
	uint64_t silence = paths->answered & ~answering ? TRY_ALL_AFTER : 0;
	RY_EACH_BIT (pair, sought)
		silence = ry_max(silence, ry_health_silence(&ry_path_of(paths, pair)->health,
							    peer->engine->clock));
	if (silence >= WIDEN_AFTER)
		sought |= ry_pairing_alternatives(&paths->pairing, answering, paths->answered);
	if (silence >= TRY_ALL_AFTER && !answering)
		sought = paths->pairing.all;
	return sought & ~paths->up;
}

/* Returns whether that is still to come. */
static bool report_unpaired_when_sure(struct ry_peer *peer)
{
	struct ry_paths *paths = &peer->paths;
	if (paths->reported || !paths->up || peer->engine->leaving)
		return false;
	uint64_t wait = paths->pairing.guessed & ~paths->answered ? REPORT_UNPAIRED_AFTER : 0;
	if (peer->engine->clock - paths->first_answer_at >= wait && peer->introduced &&
	    (!wait || peer->heard))
		ry_paths_report_unpaired(peer);
	else if (peer->engine->clock - paths->first_answer_at >= wait)
		ry_paths_ping(peer);
	return !paths->reported &&
	       peer->engine->clock - paths->first_answer_at < LOSE_INTEREST_AFTER;
}

/* A peer that misses a mere heartbeat on every path may be short of CPU. If all its peers kept
 * asking, it would never catch up. */
static bool is_left_in_peace(const struct ry_peer *peer)
{
	RY_EACH_BIT (pair, peer->paths.up)
		if (!ry_path_of(&peer->paths, pair)->health.asked_at)
			return false;
	return peer->paths.up && !ry_peer_waiting(peer);
}

bool ry_paths_tick(struct ry_peer *peer)
{
	struct ry_paths *paths = &peer->paths;
	struct ry_engine *engine = peer->engine;
	if (ry_paths_several(paths))
		judge(peer);
	struct survey survey = take_survey(peer);
	uint64_t probed = paths_to_seek(peer, survey.answering) | (survey.inquiry ? paths->up : 0);
	bool interested = report_unpaired_when_sure(peer);
	if (is_left_in_peace(peer))
		probed = 0;
	else
		engine->hurried |= survey.inquiry && survey.answering;
	RY_EACH_BIT (pair, paths->pairing.all) {
		struct ry_path *path = ry_path_of(paths, pair);
		if (path->knock >= 0)
			check_knock(peer, path);
		if (probed & RY_BIT(pair)) {
			knock_if_silent(peer, path, survey.gap);
			probe(peer, path, survey.gap, paths->up & RY_BIT(pair));
		} else if (!(paths->up & RY_BIT(pair))) {
			path->health.asked_at = 0;
			path->knock_answer = RY_TCP_PROBE_PENDING;
		}
		interested |= path->knock >= 0 ||
			      (path->health.asked_at &&
			       engine->clock - path->hurried_at < LOSE_INTEREST_AFTER);
	}
	return interested;
}
