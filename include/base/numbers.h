/* numbers.h: small arithmetic on unsigned values. */
#pragma once

#include <stdint.h>

#define RY_KIB UINT64_C(1024)
#define RY_MIB (1024 * RY_KIB)

#define RY_BIT(index) (UINT64_C(1) << (index))

/* -1, 0 or 1, for sorting numbers of any type. */
#define RY_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration. */
#define RY_EACH_BIT(index, mask) \
	for (uint64_t index##_left = (mask), index; \
	     index##_left && (index = (uint64_t)__builtin_ctzll(index##_left), 1); \
	     index##_left &= index##_left - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline uint64_t ry_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t ry_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t ry_clamp(uint64_t value, uint64_t least, uint64_t most)
{
	return ry_min(ry_max(value, least), most);
}

static inline uint64_t ry_divide_up(uint64_t value, uint64_t divisor)
{
	return (value + divisor - 1) / divisor;
}

static inline uint64_t ry_round_up(uint64_t value, uint64_t unit)
{
	return ry_divide_up(value, unit) * unit;
}

/* A mask of the lowest `count` bits, up to 64. */
static inline uint64_t ry_low_bits(unsigned count)
{
	return count >= 64 ? UINT64_MAX : RY_BIT(count) - 1;
}
