/* gate.h: holds one of the plugin's calls inside the real libfabric, for as long as a test likes.
 * The program must export its symbols (-export-dynamic). Threads: any. */
#pragma once

#include <stddef.h>

enum ry_gated_call {
	RY_GATED_NOTHING,
	RY_GATED_OPEN,	   /* fi_endpoint */
	RY_GATED_CLOSE,	   /* fi_close of an endpoint */
	RY_GATED_REGISTER, /* fi_mr_regattr */
	RY_GATED_POLL,	   /* fi_cq_read, by the thread that shut the gate */
};

/* The next such call waits at the gate. Later ones pass. */
void ry_gate_shut(enum ry_gated_call call);
/* Returns once a call waits there. */
void ry_gate_await_call(void);
/* Fails unless a call still waits, and lets it go on. */
void ry_gate_open(void);

/* Shows the function each packet that libfabric takes, on endpoints opened from now on. */
typedef void ry_packet_watcher(const void *packet, size_t length);
void ry_gate_watch_packets(ry_packet_watcher *function);
