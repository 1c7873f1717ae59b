/* trial.h: checked traffic in one direction between two rails, with the parts of `railyard bench`.
 */
#pragma once

#include "cli/bench/pair.h"
#include "cli/doctor/exam.h"

struct ry_trial {
	/* A role is played here, on its rail, unless `remote_link` is not -1 and it is
	 * `remote_role`. The trial closes that link. */
	const char *rails[RY_ROLES];
	int remote_link;
	enum ry_role remote_role;
	bool crosses_interfaces; /* The counters of the two must show the traffic. */

	enum ry_path_state state;
	enum ry_role diverted_at;
	float latency_us, mbps; /* between hosts only */
	char error[RY_BENCH_ERROR_BYTES];
};

void ry_trial_run(const struct ry_exam *exam, struct ry_trial *trial);

struct ry_side_setup ry_trial_side(const struct ry_exam *exam, const char *rail);
