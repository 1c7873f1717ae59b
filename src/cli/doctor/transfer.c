/* Sends checked traffic between two rails, of this host or of two, and times it. */
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/bench/driver.h"
#include "cli/doctor/doctor.h"

#define MESSAGE_BYTES (UINT64_C(512) * 1024) /* as NCCL sends */
#define DEPTH 8
#define SMALL_BYTES 8
#define ROUND_TRIPS 20
#define CHECKED_MESSAGES 2
#define PASS_TIME (100 * RY_MS)
#define PASSES 3
#define MAX_GROWTH 8
#define WRONG "wrong " /* data, or size */

struct ry_side_setup ry_transfer_test_side(const struct ry_doctor *doctor, const char *rail)
{
	return (struct ry_side_setup){ .plugin = doctor->library,
				       .only_rail = rail,
				       .drivers_on_host = RY_ROLES };
}

/* The best of a few passes, since other work on the hosts can only make a rail seem slower. */
static int time_stream(struct ry_driver_pair *pair, struct ry_transfer_test *test,
		       uint64_t *bytes_sent)
{
	struct ry_pass pass = { RY_STREAM, MESSAGE_BYTES, .count = 1 };
	test->mbps = 0;
	for (uint64_t spent = 0, passes = 0; passes < PASSES && spent < 2 * PASSES * PASS_TIME;) {
		struct ry_timing timing;
		if (ry_pair_run(pair, &pass, &timing))
			return -1;
		uint64_t bytes = pass.count * pass.bytes, elapsed = ry_max(timing.elapsed, 1);
		*bytes_sent += bytes;
		if (elapsed >= PASS_TIME / 2) {
			float mbps = (float)bytes * 8e3F / (float)elapsed;
			test->mbps = mbps > test->mbps ? mbps : test->mbps;
			spent += elapsed;
			passes++;
		}
		pass.count = ry_min(pass.count * PASS_TIME / elapsed + 1, pass.count * MAX_GROWTH);
	}
	return 0;
}

static int time_round_trips(struct ry_driver_pair *pair, struct ry_transfer_test *test)
{
	const struct ry_pass pass = { RY_PING_PONG, SMALL_BYTES, .count = ROUND_TRIPS };
	uint64_t best = UINT64_MAX;
	for (int i = 0; i < 2 * PASSES; i++) {
		struct ry_timing timing;
		if (ry_pair_run(pair, &pass, &timing))
			return -1;
		best = ry_min(best, timing.elapsed);
	}
	test->latency_us = (float)best / RY_US / ROUND_TRIPS / 2;
	return 0;
}

/* Linux routes by destination, so a socket with one interface's address may use another's wire. */
static int measure(struct ry_driver_pair *pair, struct ry_transfer_test *test,
		   bool counts_on_interfaces)
{
	struct ry_usage before[RY_ROLES], after[RY_ROLES];
	uint64_t bytes = 0;
	if (time_round_trips(pair, test) || ry_pair_read_usage(pair, before) ||
	    time_stream(pair, test, &bytes) || ry_pair_read_usage(pair, after))
		return -1;
	const uint64_t counted[RY_ROLES] = {
		after[RY_SENDER].sent_bytes - before[RY_SENDER].sent_bytes,
		after[RY_RECEIVER].received_bytes - before[RY_RECEIVER].received_bytes,
	};
	for (int role = RY_ROLES - 1; counts_on_interfaces && role >= 0; role--) {
		/* A sandbox may keep no counters. */
		bool is_counting = after[role].sent_bytes || after[role].received_bytes;
		if (is_counting && counted[role] < bytes / 2) {
			test->state = RY_PATH_DIVERTED;
			test->diverted_at = role;
		}
	}
	return 0;
}

static int run_passes(const struct ry_doctor *doctor, struct ry_driver_pair *pair,
		      struct ry_transfer_test *test)
{
	static const struct ry_pass checked[] = {
		{ RY_PING_PONG, SMALL_BYTES, CHECKED_MESSAGES, .checks_every_byte = true },
		{ RY_STREAM, MESSAGE_BYTES, CHECKED_MESSAGES, .checks_every_byte = true },
	};
	const struct ry_workload workload = { .comms = 1,
					      .depth = DEPTH,
					      .largest_message = MESSAGE_BYTES,
					      .timeout = doctor->options.rail_timeout };
	struct ry_timing timing;
	if (ry_pair_prepare_quickly(pair, &workload) || ry_pair_run(pair, &checked[0], &timing))
		return -1;
	test->failed_at_large_message = ry_pair_run(pair, &checked[1], &timing);
	if (test->failed_at_large_message ||
	    (test->remote_link >= 0 && measure(pair, test, test->crosses_interfaces)))
		return -1;
	return ry_pair_close(pair);
}

void ry_transfer_test_run(const struct ry_doctor *doctor, struct ry_transfer_test *test)
{
	struct ry_driver_pair pair = { .plugin = doctor->library,
				       .complaint = test->error,
				       .timeout = doctor->options.remote.timeout,
				       .links = { -1, -1 } };
	test->state = RY_PATH_OK;
	test->latency_us = test->mbps = NAN;
	RY_PRINT(test->error, "cannot start a process");
	pair.links[test->remote_role] = test->remote_link;
	int error = 0;
	for (int role = 0; role < RY_ROLES && !error; role++)
		if (pair.links[role] < 0)
			error = ry_pair_start_driver(
				&pair, role, ry_transfer_test_side(doctor, test->rails[role]));
	if (error || run_passes(doctor, &pair, test)) {
		bool is_corrupt = strncmp(test->error, WRONG, strlen(WRONG)) == 0;
		test->state = is_corrupt ? RY_PATH_CORRUPT : RY_PATH_DEAD;
	}
	ry_pair_hang_up(&pair);
	(void)ry_pair_reap(&pair, ry_now() + RY_DRIVER_GRACE);
}

void ry_check_transfers(struct ry_doctor *doctor)
{
	char passed[RY_FINDING_TEXT_BYTES / 2] = "";
	for (unsigned i = 0; i < doctor->here.count; i++) {
		const char *name = doctor->here.rails[i].name;
		if (doctor->here.rails[i].link == RY_LINK_DOWN) {
			ry_report(RY_NOTE, "not tried on %s, as its link is down", name);
			continue;
		}
		struct ry_transfer_test test = { .rails = { name, name }, .remote_link = -1 };
		ry_transfer_test_run(doctor, &test);
		if (test.state == RY_PATH_OK) {
			ry_text_add(passed, sizeof(passed), ", ", "%s", name);
			continue;
		}
		ry_report(RY_FAILURE, "a transfer from %s to itself failed: %s", name, test.error);
		ry_advise(
			"%s To run without it, set RAILYARD_RAILS=^=%s.",
			doctor->here.uses_sockets
				? "Check that lo is up, and that no firewall stops this host from reaching its own address."
				: "Check the limits above, dmesg, and that a firewall or security group lets the NIC reach itself.",
			name);
	}
	if (*passed)
		ry_report(RY_FINE, "every byte arrived intact, from and to %s", passed);
}
