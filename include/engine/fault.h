/* fault.h: why a comm failed. Any thread may find the fault; NCCL's thread reports it, once. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum ry_fault_kind {
	RY_FAULT_NONE,
	RY_FAULT_OVERSIZE, /* details: bytes sent, bytes posted, tag */
	RY_FAULT_PEER_OVERSIZE,
	RY_FAULT_PEER_CLOSED,
	RY_FAULT_PEER_ABORTED,
	RY_FAULT_NO_LISTENER,
	RY_FAULT_PEER_FULL,
	RY_FAULT_LL128_CONFLICT,
	RY_FAULT_UNREACHABLE,
	RY_FAULT_PEER_GONE,
	RY_FAULT_BULK_STALLED,
	RY_FAULT_BAD_RECORD, /* details: its type */
	RY_FAULT_LANE_LOST,  /* details: errno */
	RY_FAULT_SELF_READ,
	RY_FAULT_ABORTED,
	RY_FAULT_LEAVING,
};

struct ry_fault {
	enum ry_fault_kind kind;
	bool reported;
	int64_t details[3];
};

struct ry_comm;

/* Logs the comm's fault unless that was done, and returns its -errno. */
int ry_fault_report(struct ry_comm *comm);
