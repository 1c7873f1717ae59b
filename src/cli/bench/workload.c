#include "cli/bench/workload.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SLOT_ALIGNMENT 128
#define GIBIBYTE (1024.0 * 1024 * 1024)

size_t ry_slot_bytes(size_t message_bytes)
{
	return message_bytes ? ((message_bytes - 1) / SLOT_ALIGNMENT + 1) * SLOT_ALIGNMENT
			     : SLOT_ALIGNMENT;
}

static bool is_in_range(const struct ry_workload *workload)
{
	bool abi_is_known =
		workload->abi >= RY_NET_ABI_OLDEST && workload->abi <= RY_NET_ABI_NEWEST;
	return workload->comms >= 1 && workload->comms <= RY_BENCH_MAX_COMMS &&
	       workload->idle_comms <= RY_BENCH_MAX_IDLE_COMMS && workload->depth >= 1 &&
	       workload->depth <= RY_BENCH_MAX_DEPTH &&
	       workload->largest_message <= RY_BENCH_MAX_BYTES &&
	       memchr(workload->devices, 0, sizeof(workload->devices)) &&
	       workload->timeout <= RY_BENCH_MAX_TIME &&
	       (abi_is_known || workload->abi == RY_NET_ABI_HIGHEST_FOUND);
}

int ry_workload_check(const struct ry_workload *workload, size_t processes,
		      char error[RY_BENCH_ERROR_BYTES])
{
	if (!is_in_range(workload)) {
		(void)snprintf(error, RY_BENCH_ERROR_BYTES,
			       "the options received are out of range");
		return -1;
	}
	uint64_t slots = workload->comms * workload->depth + RY_PING_PONG_DEPTH;
	double needed = (double)(processes * slots * ry_slot_bytes(workload->largest_message));
	double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
	if (needed <= present * 0.75)
		return 0;
	(void)snprintf(
		error, RY_BENCH_ERROR_BYTES,
		"the buffers would take %.1f GiB of this host's %.1f GiB of memory; lower --depth, --comms or the largest size",
		needed / GIBIBYTE, present / GIBIBYTE);
	return -1;
}
