/* assert.h: invariants, checked only where RY_ASSERTIONS is defined: in the simulation, the fuzzer
 * and the sanitizer builds. */
#pragma once

#ifdef RY_ASSERTIONS
#include <assert.h>
#define RY_ASSERT(condition) assert(condition)
#else
#define RY_ASSERT(condition) ((void)sizeof(condition))
#endif
