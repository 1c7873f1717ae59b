/* Chooses pairs of rails, as masks. */
#include "proto/pairing.h"

#define EVERY_RAIL UINT8_MAX

uint64_t ry_pairs_between(uint8_t rails, uint8_t peer_rails)
{
	uint64_t pairs = 0;
	RY_EACH_BIT (rail, rails)
		pairs |= (uint64_t)peer_rails << ry_pair(rail, 0);
	return pairs;
}

uint8_t ry_rails_in(uint64_t pairs)
{
	uint8_t rails = 0;
	RY_EACH_BIT (pair, pairs)
		rails |= RY_BIT(ry_rail_of(pair));
	return rails;
}

uint8_t ry_peer_rails_in(uint64_t pairs)
{
	uint8_t rails = 0;
	RY_EACH_BIT (pair, pairs)
		rails |= RY_BIT(ry_peer_rail_of(pair));
	return rails;
}

static uint64_t untouched_by(uint64_t pairs)
{
	return ry_pairs_between(~ry_rails_in(pairs), ~ry_peer_rails_in(pairs));
}

static uint64_t sharing_a_rail_with(unsigned pair)
{
	return ry_pairs_between(RY_BIT(ry_rail_of(pair)), EVERY_RAIL) |
	       ry_pairs_between(EVERY_RAIL, RY_BIT(ry_peer_rail_of(pair)));
}

/* Hosts order their rails alike, so of equally busy pairs the nearest to the diagonal is best. */
static unsigned least_busy(uint64_t candidates, uint64_t taken)
{
	unsigned best = 0, lowest = UINT32_MAX;
	RY_EACH_BIT (pair, candidates) {
		unsigned busy = __builtin_popcountll(taken & sharing_a_rail_with(pair));
		unsigned cost = 2 * busy + (ry_rail_of(pair) != ry_peer_rail_of(pair));
		if (cost < lowest) {
			best = pair;
			lowest = cost;
		}
	}
	return best;
}

/* Adds candidates to `taken` until every rail that one of them has is in some pair. */
static uint64_t cover(uint64_t candidates, uint64_t taken)
{
	for (;;) {
		uint64_t useful =
			candidates & ~ry_pairs_between(ry_rails_in(taken), ry_peer_rails_in(taken));
		if (!useful)
			return taken;
		taken |= RY_BIT(least_busy(useful, taken));
	}
}

/* The first of the kinds of pair, best first, that has any of `pairs`. */
static uint64_t best_kind(const struct ry_pairing *pairing, uint64_t pairs)
{
	const uint64_t kinds[] = { ry_regular_pairs(pairing), pairing->likely & ~pairing->spare,
				   pairing->likely };
	for (unsigned i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		if (pairs & kinds[i])
			return pairs & kinds[i];
	return pairs;
}

void ry_pairing_make(struct ry_pairing *pairing, uint8_t our_config, uint8_t peer_config,
		     uint64_t neighbours)
{
	uint8_t ours = ry_standby_mask(our_config), theirs = ry_standby_mask(peer_config);
	pairing->all = ry_pairs_between(ry_low_bits(ry_rail_count(our_config)),
					ry_low_bits(ry_rail_count(peer_config)));
	/* The kernel would send any other pair's packets through the NIC that is a neighbour. */
	pairing->likely = pairing->all & (neighbours | untouched_by(neighbours));
	pairing->standby =
		ry_pairs_between(ours, EVERY_RAIL) | ry_pairs_between(EVERY_RAIL, theirs);
	pairing->spare = ry_pairs_between(ours, theirs);
	pairing->guessed = cover(best_kind(pairing, pairing->all), 0);
}

uint64_t ry_pairing_choose(const struct ry_pairing *pairing, uint64_t working)
{
	uint64_t candidates = best_kind(pairing, working);
	return cover(candidates, candidates & pairing->guessed);
}

/* A rail whose partner has died gains nothing by crowding onto another's. */
uint64_t ry_pairing_alternatives(const struct ry_pairing *pairing, uint64_t working,
				 uint64_t answered)
{
	uint64_t both_answered =
		ry_pairs_between(ry_rails_in(answered), ry_peer_rails_in(answered));
	return ry_regular_pairs(pairing) & (untouched_by(working) | ~both_answered);
}
