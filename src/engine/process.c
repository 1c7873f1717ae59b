/* The probe budgets of a process, and the NICs that it has warned of. */
#include "engine/process.h"

#include "base/numbers.h"
#include "base/system.h"

#include <stdatomic.h>

/* docs/reliability.md gives the sums. */
static const struct {
	unsigned per_second, burst;
} budgets[RY_BUDGETS] = {
	[RY_BUDGET_KEEPALIVE] = { 1000, 250 }, [RY_BUDGET_LATE] = { 500, 250 },
	[RY_BUDGET_COMPARE] = { 1000, 1000 },  [RY_BUDGET_SEEK] = { 500, 500 },
	[RY_BUDGET_CONNECT] = { 95, 75 },      [RY_BUDGET_CONFIRM] = { 5, 5 },
};

bool ry_process_spend(struct ry_process_state *process, enum ry_budget budget, uint64_t *turn)
{
	uint64_t now = ry_now(), cost = RY_SECOND / budgets[budget].per_second;
	if (!*turn) {
		uint64_t booked = process->booked_until[budget];
		do
			*turn = ry_max(booked, now) + cost;
		while (!atomic_compare_exchange_weak(&process->booked_until[budget], &booked,
						     *turn));
	}
	if (*turn > now + budgets[budget].burst * cost)
		return false;
	*turn = 0;
	return true;
}

bool ry_process_report_nic(struct ry_process_state *process, uint64_t nic)
{
	for (unsigned i = 0; i < RY_REPORTED_NICS; i++)
		if (process->reported_nics[i] == nic)
			return false;
	/* Two engines that come at once meet in the same place. */
	for (unsigned i = 0; i < RY_REPORTED_NICS; i++) {
		uint64_t found = 0;
		if (atomic_compare_exchange_strong(&process->reported_nics[i], &found, nic) ||
		    found == nic)
			return !found;
	}
	process->reported_nics[nic % RY_REPORTED_NICS] = nic;
	return true;
}

void ry_process_clear_nic(struct ry_process_state *process, uint64_t nic)
{
	for (unsigned i = 0; i < RY_REPORTED_NICS; i++)
		if (process->reported_nics[i] == nic)
			process->reported_nics[i] = 0;
}
