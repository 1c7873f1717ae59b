/* Turns samples into an engine's moments and its peers' periods. */
#include "stats/history.h"

#include "base/numbers.h"

#define ROUND_PER_PEER (50 * RY_US)
#define RAREST_ROUND (100 * RY_MS)
/* After a longer gap between rounds, the process was not running. */
#define ABSENCE (2 * RAREST_ROUND)
/* Fewer eager bytes than this wait for their acknowledgement, and not for the network. */
#define EAGER_BACKLOG (16 * RY_KIB)

static struct ry_period *period_of(const struct ry_peer_stats *peer)
{
	uint64_t number = peer->stats->page->now / RY_PERIOD;
	struct ry_period *period = &peer->counters->history.periods[number % RY_PERIODS];
	if (period->number != (uint32_t)number)
		*period = (struct ry_period){ .number = (uint32_t)number };
	return period;
}

void ry_history_count(struct ry_peer_stats *peer, bool sent, bool received)
{
	struct ry_page *page = peer->stats->page;
	struct ry_peer_history *history = &peer->counters->history;
	for (unsigned rail = 0; rail < page->rail_count; rail++) {
		const struct ry_traffic *traffic = &peer->counters->rails[rail].sent;
		uint64_t bytes = traffic->eager_bytes + traffic->bulk_bytes;
		if (bytes == history->counted[rail])
			continue;
		period_of(peer)->rails[rail].bytes += (float)(bytes - history->counted[rail]);
		history->counted[rail] = bytes;
		sent = true;
	}
	if (sent)
		page->sent_at = page->now;
	if (sent || received)
		history->moved_at = page->moved_at = page->now;
}

bool ry_round_begin(struct ry_stats *stats, struct ry_round *round)
{
	const struct ry_page *page = stats->page;
	*round = (struct ry_round){ .elapsed = page->now - page->sampled_at,
				    .stance = RY_STANCE_IDLE };
	return page->now / RY_MOMENT > page->sampled_at / RY_MOMENT &&
	       round->elapsed >= ry_min(stats->sampled_peers * ROUND_PER_PEER, RAREST_ROUND);
}

static enum ry_stance stance_towards(const struct ry_peer_stats *peer,
				     const struct ry_peer_sample *sample)
{
	if (sample->busy_rails || sample->busy || sample->receiving || sample->sends_wait)
		return RY_STANCE_WAITING;
	if (!sample->receives_wait)
		return RY_STANCE_IDLE;
	if (peer->stats->spoke_last)
		return RY_STANCE_WAITING;
	return peer->spoke_last ? RY_STANCE_LISTENING : RY_STANCE_HOLDING;
}

static bool is_booked(const struct ry_round *round, const struct ry_peer_stats *peer)
{
	return round->elapsed <= ABSENCE && peer->index != RY_OTHER_PEERS;
}

void ry_round_add(struct ry_round *round, struct ry_peer_stats *peer,
		  const struct ry_peer_sample *sample)
{
	struct ry_peer_sample whole = *sample;
	if (!sample->unacknowledged)
		peer->eager_bytes_acked = peer->sending->eager_bytes;
	else if (peer->sending->eager_bytes >= peer->eager_bytes_acked + EAGER_BACKLOG)
		whole.busy_rails |= RY_BIT(peer->sending_rail);
	peer->busy_rails = whole.busy_rails;
	RY_EACH_BIT (rail, whole.busy_rails)
		round->flows[rail]++;
	round->peers++;
	round->stance = ry_max(round->stance, stance_towards(peer, &whole));
	round->senders += peer->is_sending = sample->receives_wait || sample->receiving;
	if (!is_booked(round, peer))
		return;
	peer->counters->history.paused = sample->paused;
	if (sample->sends_wait || sample->receives_wait)
		period_of(peer)->waited += (uint32_t)round->elapsed;
}

static void book(struct ry_busy *busy, uint64_t time, unsigned peers)
{
	busy->whole += (uint32_t)time;
	busy->shared += (uint32_t)(time / peers);
}

void ry_round_book(const struct ry_round *round, struct ry_peer_stats *peer)
{
	if (!is_booked(round, peer))
		return;
	RY_EACH_BIT (rail, peer->busy_rails)
		book(&period_of(peer)->rails[rail].busy, round->elapsed, round->flows[rail]);
	if (peer->is_sending)
		book(&period_of(peer)->receiving, round->elapsed, round->senders);
}

void ry_round_end(struct ry_stats *stats, const struct ry_round *round)
{
	struct ry_page *page = stats->page;
	uint64_t last = page->now / RY_MOMENT;
	uint64_t count = ry_min(last - page->sampled_at / RY_MOMENT, RY_MOMENTS);
	for (uint64_t i = 1; i < count; i++)
		page->moments[(last - i) % RY_MOMENTS] =
			round->elapsed > ABSENCE ? RY_STANCE_IDLE : round->stance;
	page->moments[last % RY_MOMENTS] =
		round->stance | (page->sent_at >= page->sampled_at ? RY_MOMENT_SENT : 0);
	page->sampled_at = page->now;
	stats->sampled_peers = round->peers;
}
