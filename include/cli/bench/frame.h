/* frame.h: what the coordinator and a driver say to each other, over a stream socket.
 *
 * The coordinator is the process that the user started. For each contender it directs two
 * drivers, the sender and the receiver, which reach each other only through their plugin.
 * Each order comes back filled in, or FAILED does; until then the driver says BUSY now and then. */
#pragma once

#include "cli/bench/socket.h"
#include "cli/net_plugin.h"

#define RY_BENCH_MAX_BYTES (UINT64_C(1) << 30)
#define RY_BENCH_MAX_COMMS 1024
#define RY_BENCH_MAX_IDLE_COMMS 100000
#define RY_BENCH_MAX_DEPTH RY_NCCL_MAX_REQUESTS
#define RY_BENCH_MAX_FUSED 8
#define RY_BENCH_DEVICES_BYTES 256

/* One message travels while the previous send is still being confirmed. */
#define RY_PING_PONG_DEPTH 2

/* What both sides must set up before any traffic. */
struct ry_workload {
	uint64_t comms, idle_comms, depth;
	uint64_t largest_message;
	uint64_t abi;
	uint64_t timeout;
	uint64_t streams_back; /* The comm for the way back gets as many buffers as the others. */
	uint64_t uses_gpu;
	char devices[RY_BENCH_DEVICES_BYTES]; /* as given to --device; empty for the default */
};

/* The distance between the buffers of successive messages. */
size_t ry_slot_bytes(size_t message_bytes);
size_t ry_slots_back(const struct ry_workload *workload);

/* Checks every field, and that this host has memory for that many processes. Empty if so. */
struct ry_words ry_workload_objection(const struct ry_workload *workload, size_t processes);

#define RY_FRAME_VERSION 4
#define RY_CONNECT_ROUND 128 /* comms set up at once, as in NCCL */
#define RY_NAME_BYTES 128

enum ry_frame_kind {
	RY_FRAME_HELLO, /* between hosts only */
	RY_FRAME_WELCOME,
	RY_FRAME_FAILED,
	RY_FRAME_BUSY,
	RY_FRAME_OPEN,
	RY_FRAME_LISTEN,
	RY_FRAME_CONNECT,
	RY_FRAME_ACCEPT,
	RY_FRAME_REGISTER,
	RY_FRAME_USAGE,
	RY_FRAME_PASS,
	RY_FRAME_CLOSE,
	RY_FRAME_PROGRESS, /* from the receiver of a stream, before its answer */
	RY_FRAME_KINDS,
};

/* One connection per contender: 0 is the baseline, and the plugins count from 1. */
struct ry_bench_hello {
	uint64_t version, session, contender, plugins;
};

struct ry_identity {
	uint64_t abi;
	char name[RY_NAME_BYTES], device[RY_NAME_BYTES];
};

struct ry_handles {
	uint64_t count;
	uint8_t handles[RY_CONNECT_ROUND][RY_NCCL_HANDLE_BYTES];
};

struct ry_usage {
	uint64_t resident_bytes, descriptors, threads;
	uint64_t cpu_time_before, cpu_time_after; /* counting descriptors takes some */
	uint64_t sent_bytes, received_bytes; /* by the interface of only_rail, whoever used it */
};

enum ry_traffic_kind {
	RY_PING_PONG,
	RY_STREAM,
	RY_BENCH_TRAFFIC_KINDS, /* Only the doctor uses the rest. */
	RY_STREAM_BACK = RY_BENCH_TRAFFIC_KINDS,
	RY_ABORT, /* A stream, cut short by closing the plugin. The time is that of closing. */
	RY_TRAFFIC_KINDS,
};

#define RY_PASS_MAX_COUNT (UINT64_C(1) << 40)

struct ry_pass {
	uint64_t traffic;
	uint64_t bytes;
	uint64_t count; /* round trips, or messages on each comm */
	uint64_t seed;
	uint64_t checks_every_byte;
	uint64_t progress_interval; /* 0 for no reports */
	uint64_t elapsed, cpu_time; /* the driver's answer */
};

/* The bytes arrived in the interval that ended `elapsed` into the pass. */
struct ry_progress {
	uint64_t elapsed, interval, bytes;
};

struct ry_frame {
	enum ry_frame_kind kind;
	union {
		struct ry_bench_hello hello;
		char error[RY_NET_ERROR_BYTES];
		struct {
			struct ry_workload workload;
			struct ry_identity identity;
		};
		struct ry_handles handles;
		struct ry_usage usage;
		struct ry_pass pass;
		struct ry_progress progress;
	};
};

/* Both return 0 or -errno: -ETIMEDOUT at the deadline, -ECONNRESET when the other end has gone.
 * Receiving returns -EPROTO for anything but a frame whose counts are in range and whose texts
 * end; a workload is left to ry_workload_objection. */
int ry_frame_send(int link, const struct ry_frame *frame, uint64_t deadline);
int ry_frame_receive(int link, struct ry_frame *frame, uint64_t deadline);

/* Completes "the other side ..." for such an error. */
const char *ry_frame_trouble(int error);
