/* pair.h: the coordinator's hold on the two drivers of one plugin, or of the baseline.
 * The first failure is kept in `error`, and later orders are not sent. */
#pragma once

#include "cli/bench/side.h"

enum ry_bench_role {
	RY_SENDER,
	RY_RECEIVER,
	RY_ROLES,
};

struct ry_driver_pair {
	uint64_t timeout;
	int links[RY_ROLES];	 /* Start with -1, or with a connected socket for a remote side. */
	pid_t drivers[RY_ROLES]; /* 0 if on the other host */
	struct ry_frame answers[RY_ROLES]; /* to the last order */
	struct ry_identity identities[RY_ROLES];
	char error[RY_NET_ERROR_BYTES];
	enum ry_bench_role failed_role;
	bool is_lost; /* That driver did not tell, so `error` completes "the other side ...". */
};

/* Starts a driver for each side that has no link, and opens the plugin on both. */
void ry_pair_open(struct ry_driver_pair *pair, struct ry_side_setup setup,
		  const struct ry_workload *workload);
/* Hangs up, as it must even after a failure. Returns whether the drivers end well, and in time. */
bool ry_pair_end(struct ry_driver_pair *pair, uint64_t patience);

void ry_pair_connect(struct ry_driver_pair *pair, const struct ry_workload *workload);
/* For both, an order that has no body: REGISTER, once connected, or CLOSE. */
void ry_pair_order(struct ry_driver_pair *pair, enum ry_frame_kind kind);
void ry_pair_read_usage(struct ry_driver_pair *pair, struct ry_usage usage[RY_ROLES]);
/* With a fresh seed. The result's time is that of the side that sent, the CPU time of both. */
struct ry_pass ry_pair_run(struct ry_driver_pair *pair, struct ry_pass pass);
