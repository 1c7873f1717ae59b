/* process.h: what all engines of a process share, so that neither probes nor warnings multiply with
 * its communicators. It starts zeroed.
 * Threads: any, without a lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each has a rate of its own, so that none can starve another. */
enum ry_budget {
	RY_BUDGET_KEEPALIVE,
	RY_BUDGET_LATE,	   /* the probes that late work sets off */
	RY_BUDGET_COMPARE, /* those that show a peer answering while one of its paths does not */
	RY_BUDGET_SEEK,	   /* those over paths that do not work */
	RY_BUDGET_CONNECT, /* TCP probes */
	RY_BUDGET_CONFIRM, /* those that would show a peer to be gone */
	RY_BUDGETS,
};

#define RY_REPORTED_NICS 256

struct ry_process_state {
	_Atomic uint64_t booked_until[RY_BUDGETS];
	_Atomic uint64_t reported_nics[RY_REPORTED_NICS];
};

/* If the budget is spent, `turn` keeps the caller's place in the queue. It starts at 0. */
bool ry_process_spend(struct ry_process_state *process, enum ry_budget budget, uint64_t *turn);

/* Notes that a warning has named this NIC. False if one has since the NIC last worked. */
bool ry_process_report_nic(struct ry_process_state *process, uint64_t nic);
void ry_process_clear_nic(struct ry_process_state *process, uint64_t nic);
