/* credit.h: the bound on eager data that a receiver may have to hold as unexpected, for one comm.
 * Both ends keep the same count. Tags share it by class, and no class may take more than half, so
 * a tag that runs far ahead leaves the fast path open to the others. */
#pragma once

#include "proto/wire.h"

#define RY_CREDIT_UNIT 2048 /* bytes */
#define RY_CREDIT_PER_COMM 1024
#define RY_CREDIT_PER_CLASS (RY_CREDIT_PER_COMM / 2)

struct ry_credit {
	uint16_t by_class[RY_TAG_CLASSES];
	unsigned total;
};

static inline unsigned ry_credit_cost(uint32_t size)
{
	return (size - !!size) / RY_CREDIT_UNIT + 1;
}

static inline bool ry_credit_allows(const struct ry_credit *spent, int32_t tag, uint32_t size)
{
	unsigned cost = ry_credit_cost(size);
	return spent->total + cost <= RY_CREDIT_PER_COMM &&
	       spent->by_class[(uint32_t)tag % RY_TAG_CLASSES] + cost <= RY_CREDIT_PER_CLASS;
}

static inline void ry_credit_add(struct ry_credit *spent, int32_t tag, uint32_t size)
{
	unsigned cost = ry_credit_cost(size);
	spent->by_class[(uint32_t)tag % RY_TAG_CLASSES] += cost;
	spent->total += cost;
}

/* False if more comes back than was spent. */
static inline bool ry_credit_refund(struct ry_credit *spent,
				    const uint16_t returned[RY_TAG_CLASSES])
{
	for (unsigned i = 0; i < RY_TAG_CLASSES; i++) {
		if (returned[i] > spent->by_class[i])
			return false;
		spent->by_class[i] -= returned[i];
		spent->total -= returned[i];
	}
	return true;
}
