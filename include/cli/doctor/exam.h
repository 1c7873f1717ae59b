/* exam.h: one use of `railyard doctor`, and the checks of this host.
 * The exam is in shared memory. Whatever loads a plugin, libfabric's providers or CUDA runs in a
 * child, so that it may crash or hang, and so that each starts as freshly as a job does. */
#pragma once

#include <limits.h>

#include "cli/bench/host.h"
#include "cli/doctor/findings.h"
#include "cli/doctor/paths.h"

enum ry_doctor_mode {
	RY_DOCTOR_ONE_HOST,
	RY_DOCTOR_LISTEN,
	RY_DOCTOR_CONNECT,
};

struct ry_doctor_options {
	enum ry_doctor_mode mode;
	struct ry_host_port host;
	uint64_t timeout, rail_timeout;
	bool timeout_given, json, strict, help;
};

struct ry_exam {
	struct ry_doctor_options options;
	struct ry_findings findings;
	char library[PATH_MAX]; /* the Railyard that a job would get, or else this program's */
	uint64_t demands;	/* RAILYARD_REQUIRE */
	bool settings_are_valid, plugin_starts, has_gpu, has_gpudirect;
	struct ry_inventory here, there;
	bool has_met; /* `there` and `paths` are filled. */
	struct ry_paths paths;
};

/* False after saying why. */
bool ry_doctor_read_options(struct ry_doctor_options *options, int argc, char **argv);
extern const char ry_doctor_help[];

/* In this order. The first also puts NCCL's configuration files into the environment. */
void ry_check_settings(struct ry_exam *exam);
void ry_check_plugin(struct ry_exam *exam);
void ry_check_libfabric(struct ry_exam *exam);
void ry_check_gpu(struct ry_exam *exam);
void ry_check_start(struct ry_exam *exam);
void ry_check_rails(struct ry_exam *exam);
void ry_check_limits(struct ry_exam *exam);
void ry_check_transfers(struct ry_exam *exam);

/* Parts of those. The first needs the log to go to ry_hear. */
void ry_check_links(struct ry_exam *exam);
void ry_describe_link(struct ry_rail_entry *rail, const struct ry_nic *nic);
void ry_start_using_gpu(void);

/* The two ends of a test between hosts. */
void ry_visit_other_host(struct ry_exam *exam);
void ry_await_other_host(struct ry_exam *exam, int listener);

bool ry_exam_passed(const struct ry_exam *exam);
/* Prints the findings from `first` on; returns the next. */
size_t ry_exam_print_findings(const struct ry_exam *exam, size_t first);
void ry_exam_print_summary(const struct ry_exam *exam);
void ry_exam_print_json(const struct ry_exam *exam);
