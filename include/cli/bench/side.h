/* side.h: one end of one contender: its plugin, comms and buffers.
 * Each lives in a driver, a child process that carries out the coordinator's orders. Plugins never
 * share a process: their settings, threads and faults would mix. A failure ends the driver. */
#pragma once

#include "cli/bench/frame.h"
#include "cli/process.h"
#include "gpu/gpu.h"

/* Time for a driver to close its plugin once its link is gone. Hang up before reaping it. */
#define RY_DRIVER_GRACE (5 * RY_SECOND)

/* What this host decides. Nothing here comes from the other one. */
struct ry_side_setup {
	const char *plugin;  /* NULL for plain TCP */
	int remote_link;     /* for plain TCP: a socket to the other host, or -1 */
	const char *devices; /* NULL for those of the workload */
	/* If set, Railyard sees this NIC alone, and so has no standby to fail over to. Its first
	 * warning is then part of the error, and is not printed. */
	const char *only_rail;
	const char *gpu; /* its PCI address, for a workload that uses one; NULL for the first */
	bool is_sender, coordinator_is_remote;
	int link;
	size_t drivers_on_host; /* which share its memory */
};

/* As ry_fork_helper, but it returns only in the parent. */
pid_t ry_driver_start(const struct ry_side_setup *setup);

struct ry_bench_comm {
	void *handle;
	uint8_t *buffer; /* once it is registered */
	size_t bytes;
	uint8_t *on_gpu; /* If set, this is what is registered, and `buffer` holds copies. */
	void *region;
};

struct ry_side {
	struct ry_side_setup setup;
	struct ry_workload workload;
	struct ry_net_plugin plugin;
	void *context;
	int device;
	bool is_initialised, is_closing, is_aborting, has_failed;
	/* The sender's busy comms, then its idle ones; and one comm for the way back. */
	struct ry_bench_comm *forward, back;
	size_t forward_count;
	void *listeners[RY_CONNECT_ROUND];
	size_t listener_count;
	uint64_t last_keepalive;
};

void ry_side_run(struct ry_side *side, struct ry_pass *pass);

/* Tells the coordinator, closes the plugin and exits. */
__attribute__((format(printf, 2, 3))) _Noreturn void ry_side_fail(struct ry_side *side,
								  const char *format, ...);
void ry_side_check(struct ry_side *side, ry_nccl_result result, const char *call);
void ry_side_tell(struct ry_side *side, const struct ry_frame *frame);

/* For long work: tells the coordinator that we live, and fails if it has gone, or if nothing has
 * happened since `last_progress` for the timeout. */
void ry_side_keepalive(struct ry_side *side, uint64_t last_progress, const char *awaited);

/* Sets side->device from a list of numbers or names, with commas between. With an empty one it
 * takes the first device and those that belong with it, as far as the plugin can fuse them. */
void ry_side_choose_device(struct ry_side *side, const char *list, char name[RY_NAME_BYTES]);

/* The first comes before the plugin's init, which offers GPUDirect only to a user of a GPU. */
void ry_side_start_gpu(struct ry_side *side);
void ry_side_register_on_gpu(struct ry_side *side, struct ry_bench_comm *comm, size_t bytes);
/* Between a comm's two buffers. The second is for a receive that is done, and flushes first. */
void ry_side_copy_to_gpu(struct ry_side *side, const struct ry_bench_comm *comm, size_t offset,
			 size_t bytes);
void ry_side_copy_from_gpu(struct ry_side *side, const struct ry_bench_comm *comm, size_t offset,
			   size_t bytes);

/* The baseline, as a plugin. It runs between the addresses of that link's ends, or without one over
 * loopback. Any comm can both send and receive. */
void ry_plain_tcp_load(struct ry_net_plugin *plugin, int remote_link);
