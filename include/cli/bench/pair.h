/* pair.h: the coordinator's hold on the two drivers of one plugin, or of the baseline.
 * Functions return 0, or -1 after saying why. */
#pragma once

#include <sys/types.h>

#include "cli/bench/side.h"

enum ry_bench_role {
	RY_SENDER,
	RY_RECEIVER,
	RY_ROLES,
};

/* What connecting cost; each count is its growth in whichever process grew more. */
struct ry_footprint {
	double connect_seconds;
	int64_t resident_bytes, descriptors, threads;
	double idle_cores;
};

struct ry_driver_pair {
	const char *plugin; /* NULL for the baseline */
	char *complaint;    /* If set, RY_BENCH_ERROR_BYTES that take what went wrong, unprinted. */
	struct ry_identity identity;
	struct ry_footprint footprint;
	uint64_t timeout;
	int links[RY_ROLES];
	pid_t drivers[RY_ROLES]; /* 0 if on the other host */
};

/* The links of a new pair are -1; that of a remote side is then set to a connected socket.
 * Even after a failure, hang up and reap. */
int ry_pair_start_driver(struct ry_driver_pair *pair, enum ry_bench_role role,
			 struct ry_side_setup setup);
void ry_pair_hang_up(struct ry_driver_pair *pair);
int ry_pair_reap(struct ry_driver_pair *pair, uint64_t deadline);

/* Opens the plugin, connects the comms and registers the buffers. */
int ry_pair_prepare(struct ry_driver_pair *pair, const struct ry_workload *workload);
/* The same, without the time that it takes to measure the footprint. */
int ry_pair_prepare_quickly(struct ry_driver_pair *pair, const struct ry_workload *workload);

int ry_pair_close(struct ry_driver_pair *pair);

int ry_pair_read_usage(struct ry_driver_pair *pair, struct ry_usage usage[RY_ROLES]);
/* With a fresh seed. The time is the sender's, and the CPU time that of both sides. */
int ry_pair_run(struct ry_driver_pair *pair, const struct ry_pass *pass, struct ry_timing *timing);
