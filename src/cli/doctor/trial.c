#include "cli/doctor/trial.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/bench/driver.h"

#define MESSAGE_BYTES (UINT64_C(512) * 1024) /* as NCCL sends */
#define DEPTH 8
#define SMALL_BYTES 8
#define ROUND_TRIPS 20
#define CHECKED_MESSAGES 2
#define PASS_TIME (100 * RY_MS)
#define PASSES 3
#define MAX_GROWTH 8
#define WRONG "wrong " /* data, or size */

struct ry_side_setup ry_trial_side(const struct ry_exam *exam, const char *rail)
{
	return (struct ry_side_setup){ .plugin = exam->library,
				       .only_rail = rail,
				       .drivers_on_host = RY_ROLES };
}

/* The best of a few passes, since other work on the hosts can only make a rail seem slower. */
static int time_stream(struct ry_pair *pair, struct ry_trial *trial, uint64_t *bytes_sent)
{
	struct ry_pass pass = { RY_STREAM, MESSAGE_BYTES, .count = 1 };
	trial->mbps = 0;
	for (uint64_t spent = 0, passes = 0; passes < PASSES && spent < 2 * PASSES * PASS_TIME;) {
		struct ry_timing timing;
		if (ry_pair_run(pair, &pass, &timing))
			return -1;
		uint64_t bytes = pass.count * pass.bytes, elapsed = ry_max(timing.elapsed, 1);
		*bytes_sent += bytes;
		if (elapsed >= PASS_TIME / 2) {
			float mbps = (float)bytes * 8e3F / (float)elapsed;
			trial->mbps = mbps > trial->mbps ? mbps : trial->mbps;
			spent += elapsed;
			passes++;
		}
		pass.count = ry_min(pass.count * PASS_TIME / elapsed + 1, pass.count * MAX_GROWTH);
	}
	return 0;
}

static int time_round_trips(struct ry_pair *pair, struct ry_trial *trial)
{
	const struct ry_pass pass = { RY_PING_PONG, SMALL_BYTES, .count = ROUND_TRIPS };
	uint64_t best = UINT64_MAX;
	for (int i = 0; i < 2 * PASSES; i++) {
		struct ry_timing timing;
		if (ry_pair_run(pair, &pass, &timing))
			return -1;
		best = ry_min(best, timing.elapsed);
	}
	trial->latency_us = (float)best / RY_US / ROUND_TRIPS / 2;
	return 0;
}

/* Linux routes by destination, so a socket with one interface's address may use another's wire. */
static int measure(struct ry_pair *pair, struct ry_trial *trial, bool counts_on_interfaces)
{
	struct ry_usage before[RY_ROLES], after[RY_ROLES];
	uint64_t bytes = 0;
	if (time_round_trips(pair, trial) || ry_pair_read_usage(pair, before) ||
	    time_stream(pair, trial, &bytes) || ry_pair_read_usage(pair, after))
		return -1;
	const uint64_t counted[RY_ROLES] = {
		after[RY_SENDER].sent_bytes - before[RY_SENDER].sent_bytes,
		after[RY_RECEIVER].received_bytes - before[RY_RECEIVER].received_bytes,
	};
	for (int role = RY_ROLES - 1; counts_on_interfaces && role >= 0; role--) {
		/* A sandbox may keep no counters. */
		bool is_counting = after[role].sent_bytes || after[role].received_bytes;
		if (is_counting && counted[role] < bytes / 2) {
			trial->state = RY_PATH_DIVERTED;
			trial->diverted_at = role;
		}
	}
	return 0;
}

static int run_passes(const struct ry_exam *exam, struct ry_pair *pair, struct ry_trial *trial)
{
	static const struct ry_pass checked[] = {
		{ RY_PING_PONG, SMALL_BYTES, CHECKED_MESSAGES, .checks_every_byte = true },
		{ RY_STREAM, MESSAGE_BYTES, CHECKED_MESSAGES, .checks_every_byte = true },
	};
	static const struct ry_frame close = { .kind = RY_FRAME_CLOSE };
	const struct ry_workload workload = { .comms = 1,
					      .depth = DEPTH,
					      .largest_message = MESSAGE_BYTES,
					      .timeout = exam->options.rail_timeout };
	struct ry_timing timing;
	struct ry_frame answers[RY_ROLES];
	if (ry_pair_prepare_quickly(pair, &workload) || ry_pair_run(pair, &checked[0], &timing) ||
	    ry_pair_run(pair, &checked[1], &timing))
		return -1;
	if (trial->remote_link >= 0 && measure(pair, trial, trial->crosses_interfaces))
		return -1;
	return ry_pair_ask_both(pair, &close, RY_FRAME_DONE, answers);
}

void ry_trial_run(const struct ry_exam *exam, struct ry_trial *trial)
{
	struct ry_pair pair = { .plugin = exam->library,
				.complaint = trial->error,
				.timeout = exam->options.timeout,
				.links = { -1, -1 } };
	trial->state = RY_PATH_OK;
	trial->latency_us = trial->mbps = NAN;
	(void)snprintf(trial->error, sizeof(trial->error), "cannot start a process");
	pair.links[trial->remote_role] = trial->remote_link;
	int error = 0;
	for (int role = 0; role < RY_ROLES && !error; role++)
		if (pair.links[role] < 0)
			error = ry_pair_start_driver(&pair, role,
						     ry_trial_side(exam, trial->rails[role]));
	if (error || run_passes(exam, &pair, trial)) {
		bool is_corrupt = strncmp(trial->error, WRONG, strlen(WRONG)) == 0;
		trial->state = is_corrupt ? RY_PATH_CORRUPT : RY_PATH_DEAD;
	}
	ry_pair_hang_up(&pair);
	(void)ry_pair_reap(&pair, ry_now() + RY_DRIVER_GRACE);
}
