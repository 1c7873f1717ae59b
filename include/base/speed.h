/* speed.h: what the compiler should know of the data path. None of it changes what the
 * code does. */
#pragma once

/* Takes in all that it calls, up to the two kinds below; from other files too, if they are among
 * those that src/nccl/module.am has optimised together. */
#define RY_FLATTEN __attribute__((flatten))

/* Kept out of its callers, so that their usual course has fewer registers to save. */
#define RY_NOINLINE __attribute__((noinline))
#define RY_COLD __attribute__((cold, noinline))

#define RY_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define RY_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
