/* A contender's set-up, and what it costs. */
#include <string.h>

#include "base/log.h"
#include "cli/bench/pair.h"

/* Threads may spin for a moment after their last work; that is not the cost of idling. */
#define SETTLE_TIME (50 * RY_MS)
#define IDLE_TIME (200 * RY_MS)

static int open_plugins(struct ry_pair *pair, const struct ry_workload *workload)
{
	struct ry_frame order = { .kind = RY_FRAME_OPEN, .workload = *workload }, answers[RY_ROLES];
	if (ry_pair_ask_both(pair, &order, RY_FRAME_IDENTITY, answers))
		return -1;
	pair->identity = answers[RY_SENDER].identity;
	const char *other_name = answers[RY_RECEIVER].identity.name;
	/* Railyard's name follows NCCL_NET, which may differ between the hosts of a quiet pair. */
	if (pair->complaint || strcmp(pair->identity.name, other_name) == 0)
		return 0;
	RY_WARN("this side loaded '%s' where the listening side loaded '%s'; give both the same --plugin options",
		pair->identity.name, other_name);
	return -1;
}

/* Carries the handles across, as NCCL's bootstrap network does. */
static int connect_comms(struct ry_pair *pair, enum ry_role from, enum ry_role to, uint64_t count)
{
	static const struct ry_frame accept = { .kind = RY_FRAME_ACCEPT };
	while (count) {
		uint64_t round = count < RY_CONNECT_ROUND ? count : RY_CONNECT_ROUND;
		struct ry_frame listen = { .kind = RY_FRAME_LISTEN, .listeners = round };
		struct ry_frame handles[RY_ROLES], answers[RY_ROLES];
		const struct ry_frame *orders[RY_ROLES] = { NULL };
		orders[to] = &listen;
		if (ry_pair_ask(pair, orders, RY_FRAME_HANDLES, handles))
			return -1;
		orders[from] = &handles[to];
		orders[to] = &accept;
		if (ry_pair_ask(pair, orders, RY_FRAME_DONE, answers))
			return -1;
		count -= round;
	}
	return 0;
}

static int connect_all(struct ry_pair *pair, const struct ry_workload *workload)
{
	if (connect_comms(pair, RY_SENDER, RY_RECEIVER, workload->comms + workload->idle_comms))
		return -1;
	return connect_comms(pair, RY_RECEIVER, RY_SENDER, 1);
}

static int register_buffers(struct ry_pair *pair)
{
	static const struct ry_frame order = { .kind = RY_FRAME_REGISTER };
	struct ry_frame answers[RY_ROLES];
	return ry_pair_ask_both(pair, &order, RY_FRAME_DONE, answers);
}

int ry_pair_read_usage(struct ry_pair *pair, struct ry_usage usage[RY_ROLES])
{
	static const struct ry_frame order = { .kind = RY_FRAME_GET_USAGE };
	struct ry_frame answers[RY_ROLES];
	if (ry_pair_ask_both(pair, &order, RY_FRAME_USAGE, answers))
		return -1;
	for (int role = 0; role < RY_ROLES; role++)
		usage[role] = answers[role].usage;
	return 0;
}

static int64_t larger(uint64_t first, uint64_t second)
{
	return (int64_t)first > (int64_t)second ? (int64_t)first : (int64_t)second;
}

#define GROWTH(before, after, field) \
	larger((after)[RY_SENDER].field - (before)[RY_SENDER].field, \
	       (after)[RY_RECEIVER].field - (before)[RY_RECEIVER].field)

int ry_pair_prepare(struct ry_pair *pair, const struct ry_workload *workload)
{
	struct ry_footprint *footprint = &pair->footprint;
	struct ry_usage opened[RY_ROLES], connected[RY_ROLES], rested[RY_ROLES];
	if (open_plugins(pair, workload) || ry_pair_read_usage(pair, opened))
		return -1;

	uint64_t start = ry_now();
	if (connect_all(pair, workload))
		return -1;
	footprint->connect_seconds = (double)(ry_now() - start) / RY_SECOND;

	ry_sleep(SETTLE_TIME);
	if (ry_pair_read_usage(pair, connected))
		return -1;
	ry_sleep(IDLE_TIME);
	if (ry_pair_read_usage(pair, rested))
		return -1;
	int64_t idle_cpu_time =
		larger(rested[RY_SENDER].cpu_time_before - connected[RY_SENDER].cpu_time_after,
		       rested[RY_RECEIVER].cpu_time_before - connected[RY_RECEIVER].cpu_time_after);
	footprint->idle_cores = (double)idle_cpu_time / IDLE_TIME;
	footprint->resident_bytes = GROWTH(opened, connected, resident_bytes);
	footprint->descriptors = GROWTH(opened, connected, descriptors);
	footprint->threads = GROWTH(opened, connected, threads);
	return register_buffers(pair);
}

int ry_pair_prepare_quickly(struct ry_pair *pair, const struct ry_workload *workload)
{
	return open_plugins(pair, workload) || connect_all(pair, workload) ? -1
									   : register_buffers(pair);
}
