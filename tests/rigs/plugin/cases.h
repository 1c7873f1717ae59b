/* cases.h: what every Check program of this folder needs. Each test has a process of its own. */
#pragma once

#include "rigs/plugin/gpu.h"
#include "rigs/plugin/link.h"
#include "rigs/plugin/log.h"
#include "rigs/plugin/payload.h"
#include "rigs/plugin/peer.h"
#include "rigs/plugin/resources.h"
#include "rigs/support/suite.h"

/* For tests that aim the plugin at an address where nobody, or a stranger, might listen. */
#define RY_NEEDS_PRIVATE_NETWORK() \
	RY_SKIP_UNLESS(ry_network_is_private(), "this system allows no network namespace")

struct ry_case {
	const TTest *test;
	int variants; /* The test runs once for each `_i` below this. */
};

/* Runs them in a network namespace, where the system allows one. CK_RUN_CASE takes a
 * test's name. */
int ry_run_cases(const char *name, const struct ry_case *cases, int count);
/* For cases that all run under the strict provider. libfabric then starts once and not in each,
 * which saves a quarter of a second apiece, but it no longer sees what they put in FI_*. */
int ry_run_strict_cases(const char *name, const struct ry_case *cases, int count);
bool ry_network_is_private(void);

/* Takes one choice among `options` out of a test's `_i`. */
int ry_choose(int *variant, int options);
