/* Sends checked traffic between two rails, of this host or of two, and times it. */
#include <string.h>
#include <sys/param.h>

#include "base/numbers.h"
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

/* The best of a few passes, since other work on the hosts can only make a rail seem slower.
 * Returns the bytes sent. */
static uint64_t time_stream(struct ry_driver_pair *pair, float *mbps)
{
	struct ry_pass pass = { RY_STREAM, MESSAGE_BYTES, .count = 1 };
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

/* Linux routes by destination, so a socket with one interface's address may use another's wire. */
static bool crosses_interfaces(const struct ry_doctor *doctor, const struct ry_tested_path *path)
{
	const char *other = doctor->there.rails[path->rails[RY_THERE]].address;
	for (unsigned i = 0; i < doctor->here.count; i++)
		if (strcmp(doctor->here.rails[i].address, other) == 0)
			return false; /* Within a host, all goes over loopback. */
	return doctor->here.uses_sockets;
}

/* Linux routes by destination, so a socket with one interface's address may use another's wire. */
static void measure(const struct ry_doctor *doctor, struct ry_driver_pair *pair,
		    struct ry_tested_path *path, enum ry_path_end from)
{
	const struct ry_pass pass = { RY_PING_PONG, SMALL_BYTES, .count = ROUND_TRIPS };
	uint64_t best = UINT64_MAX;
	for (int i = 0; i < 2 * PASSES; i++)
		best = ry_min(best, ry_pair_run(pair, pass).elapsed);
	float latency_us = (float)best / RY_US / ROUND_TRIPS / 2, mbps = 0;

	struct ry_usage before[RY_ROLES], after[RY_ROLES];
	ry_pair_read_usage(pair, before);
	uint64_t bytes = time_stream(pair, &mbps);
	ry_pair_read_usage(pair, after);
	const uint64_t counted[RY_ROLES] = {
		after[RY_SENDER].sent_bytes - before[RY_SENDER].sent_bytes,
		after[RY_RECEIVER].received_bytes - before[RY_RECEIVER].received_bytes,
	};
	for (int role = 0; role < RY_ROLES && crosses_interfaces(doctor, path); role++) {
		/* A sandbox may keep no counters. */
		if (!(after[role].sent_bytes || after[role].received_bytes) ||
		    counted[role] >= bytes / 2)
			continue;
		enum ry_path_end end = role == RY_SENDER ? from : !from;
		const struct ry_inventory *host = end == RY_HERE ? &doctor->here : &doctor->there;
		path->state = RY_PATH_DIVERTED;
		RY_PRINT(path->error, "%s %s the traffic of %s through another interface",
			 host->host, role == RY_SENDER ? "sends" : "receives",
			 host->rails[path->rails[end]].name);
		return;
	}
	if (*pair->error)
		return;
	path->mbps_from[from] = mbps;
	path->latency_us = from == RY_HERE ? latency_us : MIN(latency_us, path->latency_us);
}

void ry_transfer_test_run(const struct ry_doctor *doctor, struct ry_tested_path *path,
			  enum ry_path_end from, int remote_link)
{
	const struct ry_workload workload = { .comms = 1,
					      .depth = DEPTH,
					      .largest_message = MESSAGE_BYTES,
					      .timeout = doctor->rail_timeout };
	struct ry_driver_pair pair = { doctor->remote.timeout, .links = { -1, -1 } };
	pair.links[from == RY_THERE ? RY_SENDER : RY_RECEIVER] = remote_link;
	const char *rail = doctor->here.rails[path->rails[RY_HERE]].name;
	ry_pair_open(&pair, ry_transfer_test_side(doctor, rail), &workload);
	ry_pair_connect(&pair, &workload);
	ry_pair_order(&pair, RY_FRAME_REGISTER);

	struct ry_pass pass = { RY_PING_PONG, SMALL_BYTES, CHECKED_MESSAGES,
				.checks_every_byte = true };
	ry_pair_run(&pair, pass);
	bool small_messages_arrive = !*pair.error;
	pass.traffic = RY_STREAM;
	pass.bytes = MESSAGE_BYTES;
	ry_pair_run(&pair, pass);
	path->small_messages_arrive = small_messages_arrive && *pair.error;
	if (remote_link >= 0)
		measure(doctor, &pair, path, from);
	ry_pair_order(&pair, RY_FRAME_CLOSE);
	ry_pair_end(&pair, 0);
	if (!*pair.error)
		return;
	path->state = strncmp(pair.error, WRONG, strlen(WRONG)) ? RY_PATH_DEAD : RY_PATH_CORRUPT;
	const char *host = from == RY_HERE ? doctor->here.host : doctor->there.host;
	RY_PRINT(path->error, "%.100s%s%.880s",
		 remote_link < 0 ? "" : ry_say("sending from %s: ", host).text,
		 pair.is_lost ? "a process " : "", pair.error);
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
		struct ry_tested_path test = { .rails = { i }, .state = RY_PATH_OK };
		ry_transfer_test_run(doctor, &test, RY_HERE, -1);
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
