/* workload.h: what both sides must set up before any traffic. It travels in a frame. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/system.h"
#include "cli/net_plugin.h"

#define RY_BENCH_MAX_BYTES (UINT64_C(1) << 30)
#define RY_BENCH_MAX_COMMS 1024
#define RY_BENCH_MAX_IDLE_COMMS 100000
#define RY_BENCH_MAX_DEPTH RY_NCCL_MAX_REQUESTS
#define RY_BENCH_MAX_FUSED 8
#define RY_BENCH_DEVICES_BYTES 256
#define RY_BENCH_MAX_TIME (RY_SECOND * 24 * 3600)
#define RY_BENCH_ERROR_BYTES RY_NET_ERROR_BYTES

/* One message travels while the previous send is still being confirmed. */
#define RY_PING_PONG_DEPTH 2

struct ry_workload {
	uint64_t comms, idle_comms, depth;
	uint64_t largest_message;
	uint64_t abi;
	uint64_t timeout;
	char devices[RY_BENCH_DEVICES_BYTES]; /* as given to --device; empty for the default */
};

/* The distance between the buffers of successive messages. */
size_t ry_slot_bytes(size_t message_bytes);

/* Checks every field, and that this host has memory for that many processes.
 * 0, or -1 with `error`. */
int ry_workload_check(const struct ry_workload *workload, size_t processes,
		      char error[RY_BENCH_ERROR_BYTES]);
