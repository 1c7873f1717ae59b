/* pairing.h: which of our rails talks to which of a peer's.
 * A set of pairs is a mask, with bit 8 * rail + peer rail. Each end decides for its own traffic. */
#pragma once

#include "base/numbers.h"
#include "proto/wire.h"

struct ry_pairing {
	uint64_t all;
	uint64_t likely;  /* Subnets do not speak against them. */
	uint64_t standby; /* with a standby rail at either end */
	uint64_t spare;	  /* with one at both */
	uint64_t guessed; /* what is tried first */
};

static inline unsigned ry_pair(unsigned rail, unsigned peer_rail)
{
	return rail * RY_MAX_RAILS + peer_rail;
}

static inline unsigned ry_rail_of(unsigned pair)
{
	return pair / RY_MAX_RAILS;
}

static inline unsigned ry_peer_rail_of(unsigned pair)
{
	return pair % RY_MAX_RAILS;
}

/* Between masks of rails and sets of pairs. */
uint64_t ry_pairs_between(uint8_t rails, uint8_t peer_rails);
uint8_t ry_rails_in(uint64_t pairs);
uint8_t ry_peer_rails_in(uint64_t pairs);

/* `neighbours` are the pairs that share a subnet. */
void ry_pairing_make(struct ry_pairing *pairing, uint8_t our_config, uint8_t peer_config,
		     uint64_t neighbours);

static inline uint64_t ry_regular_pairs(const struct ry_pairing *pairing)
{
	return pairing->likely & ~pairing->standby;
}

/* The pairs that carry traffic: enough of those that work to fill every rail that they touch. */
uint64_t ry_pairing_choose(const struct ry_pairing *pairing, uint64_t working);

/* The pairs worth trying once a guess has disappointed. `answered` have worked at some time. */
uint64_t ry_pairing_alternatives(const struct ry_pairing *pairing, uint64_t working,
				 uint64_t answered);
