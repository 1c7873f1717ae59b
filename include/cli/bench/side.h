/* side.h: one end of one contender: its plugin, comms and buffers.
 * Functions return 0, or -1 with the reason in `error`. */
#pragma once

#include "cli/bench/frame.h"

/* What this host decides. Nothing here comes from the other one. */
struct ry_side_setup {
	const char *plugin;	    /* NULL for plain TCP */
	struct ry_socket_ends ends; /* for plain TCP */
	const char *devices;	    /* NULL for those of the workload */
	/* If set, Railyard sees this NIC alone, and so has no standby to fail over to. Its first
	 * warning is then part of the error, and is not printed. */
	const char *only_rail;
	bool is_sender, coordinator_is_remote;
	int link;
	size_t drivers_on_host; /* which share its memory */
};

struct ry_bench_comm {
	void *handle;
	uint8_t *buffer;
	size_t buffer_bytes;
	void *region;
	bool is_registered;
};

struct ry_comm_list {
	struct ry_bench_comm *comms;
	size_t count, capacity;
};

struct ry_side {
	struct ry_side_setup setup;
	struct ry_workload workload;
	struct ry_net_plugin plugin;
	void *context;
	int device;
	bool is_initialised, is_ready;
	/* The sender's busy comms, then its idle ones; and one comm for the way back. */
	struct ry_comm_list forward, back;
	void *listeners[RY_CONNECT_ROUND];
	size_t listener_count;
	uint64_t last_keepalive;
	bool is_abandoned; /* the coordinator has hung up */
	char error[RY_BENCH_ERROR_BYTES];
};

/* In this order. The sender connects the forward comms, and the receiver the one back. */
int ry_side_open(struct ry_side *side, const struct ry_workload *workload,
		 struct ry_identity *identity);
int ry_side_listen(struct ry_side *side, size_t count, struct ry_handles *handles);
int ry_side_connect(struct ry_side *side, struct ry_handles *handles);
int ry_side_accept(struct ry_side *side);
int ry_side_register(struct ry_side *side);
int ry_side_run(struct ry_side *side, const struct ry_pass *pass, struct ry_timing *timing);
/* At any point, and more than once. */
int ry_side_close(struct ry_side *side);

/* Keeps the first reason given, and returns -1. */
__attribute__((format(printf, 2, 3))) int ry_side_fail(struct ry_side *side, const char *format,
						       ...);
int ry_side_check(struct ry_side *side, ry_nccl_result result, const char *call);

/* For long work: tells the coordinator that we live, and fails if it has gone, or if nothing has
 * happened since `last_progress` for the timeout. */
int ry_side_keepalive(struct ry_side *side, uint64_t last_progress, const char *awaited);

/* Whether this is a list of 1 to RY_BENCH_MAX_FUSED numbers or names, with commas between. */
bool ry_is_device_list(const char *list);

/* Sets side->device from such a list. With an empty one it takes the first device and those that
 * belong with it, as far as the plugin can fuse them. 0, or -1 with the reason in side->error. */
int ry_side_choose_device(struct ry_side *side, const char *list, char name[RY_NAME_BYTES]);

/* The baseline, as a plugin. It listens on the local address and connects to the peer's; the ports
 * are ignored. Any comm can both send and receive. */
void ry_plain_tcp_load(struct ry_net_plugin *plugin, const struct ry_socket_ends *ends);
