/* Sends checked traffic between two rails, of this host or of two, and times it. */
#include <math.h>
#include <string.h>
#include <sys/param.h>

#include "base/numbers.h"
#include "cli/doctor/doctor.h"

#define MESSAGE_BYTES (UINT64_C(512) * 1024) /* as NCCL sends */
#define DEPTH 8
#define GPU_DEPTH 4 /* what a sample of GPU memory holds */
#define SMALL_BYTES 8
#define ROUND_TRIPS 20
#define CHECKED_MESSAGES 2
#define PASS_TIME (100 * RY_MS)
#define PASSES 3
#define MAX_GROWTH 8
#define WRONG "wrong " /* data, or size */

struct ry_side_setup ry_transfer_test_side(const struct ry_doctor *doctor, unsigned rail)
{
	return (struct ry_side_setup){ .plugin = doctor->library,
				       .only_rail = doctor->here.rails[rail].name,
				       .gpu = doctor->here.rails[rail].gpu,
				       .drivers_on_host = RY_ROLES };
}

/* This host's driver is the pair's sender. */
static enum ry_traffic_kind stream_from(enum ry_path_end from)
{
	return from == RY_HERE ? RY_STREAM : RY_STREAM_BACK;
}

/* The best of a few passes, since other work on the hosts can only make a rail seem slower.
 * Returns the bytes sent. */
static uint64_t time_stream(struct ry_driver_pair *pair, enum ry_path_end from, float *mbps)
{
	struct ry_pass pass = { stream_from(from), MESSAGE_BYTES, .count = 1 };
	uint64_t bytes_sent = 0;
	for (uint64_t spent = 0, passes = 0; passes < PASSES && spent < 2 * PASSES * PASS_TIME;) {
		uint64_t bytes = pass.count * pass.bytes,
			 elapsed = ry_pair_run(pair, pass).elapsed + 1;
		if (*pair->error)
			break;
		bytes_sent += bytes;
		if (elapsed >= PASS_TIME / 2) {
			*mbps = MAX(*mbps, (float)bytes * 8e3F / (float)elapsed);
			spent += elapsed;
			passes++;
		}
		pass.count = ry_min(pass.count * PASS_TIME / elapsed + 1, pass.count * MAX_GROWTH);
	}
	return bytes_sent;
}

static bool crosses_interfaces(const struct ry_doctor *doctor, const struct ry_tested_path *path)
{
	const char *other = doctor->there.rails[path->rails[RY_THERE]].address;
	for (unsigned i = 0; i < doctor->here.count; i++)
		if (strcmp(doctor->here.rails[i].address, other) == 0)
			return false; /* Within a host, all goes over loopback. */
	return doctor->here.uses_sockets;
}

/* Linux routes by destination, so a socket with one interface's address may use another's wire. */
static void measure_rate(const struct ry_doctor *doctor, struct ry_driver_pair *pair,
			 struct ry_tested_path *path, enum ry_path_end from, float *result)
{
	struct ry_usage before[RY_ROLES], after[RY_ROLES];
	float mbps = 0;
	ry_pair_read_usage(pair, before);
	uint64_t bytes = time_stream(pair, from, &mbps);
	ry_pair_read_usage(pair, after);
	for (enum ry_path_end end = 0;
	     end < RY_ENDS && !*pair->error && crosses_interfaces(doctor, path); end++) {
		uint64_t counted = end == from
					   ? after[end].sent_bytes - before[end].sent_bytes
					   : after[end].received_bytes - before[end].received_bytes;
		/* A sandbox may keep no counters. */
		if (!(after[end].sent_bytes || after[end].received_bytes) || counted >= bytes / 2)
			continue;
		const struct ry_inventory *host = end == RY_HERE ? &doctor->here : &doctor->there;
		path->state = RY_PATH_DIVERTED;
		RY_PRINT(path->error, "%s %s the traffic of %s through another interface",
			 host->host, end == from ? "sends" : "receives",
			 host->rails[path->rails[end]].name);
		return;
	}
	if (!*pair->error)
		*result = mbps;
}

static void measure_latency(struct ry_driver_pair *pair, struct ry_tested_path *path)
{
	const struct ry_pass pass = { RY_PING_PONG, SMALL_BYTES, .count = ROUND_TRIPS };
	uint64_t best = UINT64_MAX, start = ry_now();
	for (int i = 0; i < 2 * PASSES && ry_now() - start < PASS_TIME; i++)
		best = ry_min(best, ry_pair_run(pair, pass).elapsed);
	if (!*pair->error)
		path->latency_us = (float)best / RY_US / ROUND_TRIPS / 2;
}

static void connect_pair(struct ry_doctor *doctor, struct ry_driver_pair *pair,
			 const struct ry_tested_path *path)
{
	bool uses_gpu = path->stage == RY_IN_GPU_MEMORY;
	const struct ry_workload workload = { .comms = 1,
					      .depth = uses_gpu ? GPU_DEPTH : DEPTH,
					      .largest_message = MESSAGE_BYTES,
					      .timeout = doctor->rail_timeout,
					      .streams_back = true,
					      .uses_gpu = uses_gpu };
	ry_pair_open(pair, ry_transfer_test_side(doctor, path->rails[RY_HERE]), &workload);
	doctor->connecting_since[path->rails[RY_HERE]] = ry_now();
	ry_pair_connect(pair, &workload);
	doctor->connecting_since[path->rails[RY_HERE]] = 0;
	ry_pair_order(pair, RY_FRAME_REGISTER);
}

static void check_stream(struct ry_driver_pair *pair, enum ry_path_end from)
{
	ry_pair_run(pair, (struct ry_pass){ stream_from(from), MESSAGE_BYTES, CHECKED_MESSAGES,
					    .checks_every_byte = true });
}

static void test_abort(struct ry_driver_pair *pair, struct ry_tested_path *path)
{
	path->stage = RY_IN_ABORT;
	uint64_t elapsed =
		ry_pair_run(pair, (struct ry_pass){ RY_ABORT, MESSAGE_BYTES, .count = DEPTH })
			.elapsed;
	if (!*pair->error)
		path->abort_ms =
			(float)ry_max(elapsed, pair->answers[RY_RECEIVER].pass.elapsed) / RY_MS;
}

/* Returns the end that was sending if a stream failed, or else RY_ENDS. */
static enum ry_path_end test_both_ways(const struct ry_doctor *doctor, struct ry_driver_pair *pair,
				       struct ry_tested_path *path)
{
	float on_gpu[RY_ENDS] = { NAN, NAN };
	for (enum ry_path_end from = 0; from < RY_ENDS && path->state == RY_PATH_OK; from++) {
		check_stream(pair, from);
		path->small_messages_arrive = *pair->error != '\0';
		measure_rate(doctor, pair, path, from,
			     path->stage == RY_IN_GPU_MEMORY ? &on_gpu[from]
							     : &path->mbps_from[from]);
		if (*pair->error)
			return from;
	}
	path->gpu_mbps = MIN(on_gpu[RY_HERE], on_gpu[RY_THERE]);
	if (path->stage == RY_IN_HOST_MEMORY)
		measure_latency(pair, path);
	return RY_ENDS;
}

void ry_transfer_test_run(struct ry_doctor *doctor, struct ry_tested_path *path, int remote_link)
{
	_Static_assert((int)RY_SENDER == RY_HERE, "a role is an end");
	struct ry_driver_pair pair = { doctor->remote.timeout, .links = { -1, remote_link } };
	connect_pair(doctor, &pair, path);
	ry_pair_run(&pair, (struct ry_pass){ RY_PING_PONG, SMALL_BYTES, CHECKED_MESSAGES,
					     .checks_every_byte = true });
	enum ry_path_end failed = RY_ENDS;
	float own_mbps = 0;
	if (remote_link < 0)
		check_stream(&pair, RY_HERE);
	else if (!*pair.error)
		failed = test_both_ways(doctor, &pair, path);
	if (remote_link < 0 && doctor->remote.mode != RY_ONE_HOST && doctor->here.is_software &&
	    !doctor->here.own_mbps) {
		time_stream(&pair, RY_HERE, &own_mbps);
		doctor->here.own_mbps = (uint32_t)own_mbps;
	}
	if (remote_link >= 0 && doctor->qualifies && path->stage == RY_IN_HOST_MEMORY &&
	    !*pair.error)
		test_abort(&pair, path);
	else
		ry_pair_order(&pair, RY_FRAME_CLOSE);
	ry_pair_end(&pair, 0);
	if (!*pair.error)
		return;
	path->state = strncmp(pair.error, WRONG, strlen(WRONG)) ? RY_PATH_DEAD : RY_PATH_CORRUPT;
	const char *host = failed == RY_HERE ? doctor->here.host : doctor->there.host;
	RY_PRINT(path->error, "%.100s%s%.880s",
		 failed == RY_ENDS ? "" : ry_say("sending from %s: ", host).text,
		 pair.is_lost ? "a process " : "", pair.error);
}

void ry_check_transfers(struct ry_doctor *doctor)
{
	char passed[RY_FINDING_TEXT_BYTES / 2] = "";
	for (unsigned i = 0; i < doctor->here.count && !(*passed && doctor->tests_all_rails_later);
	     i++) {
		const char *name = doctor->here.rails[i].name;
		if (doctor->here.rails[i].link == RY_LINK_DOWN) {
			ry_report(RY_NOTE, "not tried on %s, as its link is down", name);
			continue;
		}
		struct ry_tested_path test = { .rails = { i }, .state = RY_PATH_OK };
		ry_transfer_test_run(doctor, &test, -1);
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
