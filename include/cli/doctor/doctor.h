/* doctor.h: one run of `railyard doctor`, and the checks of this host.
 * Its state is in shared memory. Whatever loads a plugin, libfabric's providers or CUDA runs in a
 * child, so that it may crash or hang, and so that each starts as freshly as a job does. */
#pragma once

#include <limits.h>

#include "cli/bench/pair.h"
#include "cli/doctor/paths.h"
#include "cli/output.h"

/* It changes with the structs that travel between doctors. */
#define RY_DOCTOR_VERSION 3

#define RY_FACTS_MAX 256

/* What it means if hosts differ in a fact; job/compare.c has the table. */
enum ry_fact_rule {
	RY_FACT_MODEL, /* Nothing: it is for --report. */
	RY_FACT_RELEASE,
	RY_FACT_VERSION,
	RY_FACT_PROVIDER,
	RY_FACT_AMOUNT,
	RY_FACT_MTU,
	RY_FACT_SHARED, /* a variable that ranks must agree on */
	RY_FACT_SETTING,
	RY_FACT_RULES,
};

struct ry_fact {
	uint64_t key; /* equal for values that mean the same */
	uint32_t rule;
	uint32_t is_public; /* It may leave the site; of a setting's value, only a number may. */
	char name[88], value[104];
};

struct ry_doctor {
	struct ry_remote remote;
	uint64_t rail_timeout;
	bool json, strict;
	const char *report_file;
	bool tests_all_rails_later; /* with other hosts */
	bool qualifies;		    /* A path is tested with an abort and in GPU memory too. */

	struct ry_findings findings;
	char library[PATH_MAX]; /* the Railyard that a job would get, or else this program's */
	uint64_t requirements;	/* RAILYARD_REQUIRE */
	bool settings_are_valid, plugin_starts, has_gpu;
	struct ry_fact facts[RY_FACTS_MAX];
	size_t fact_count;
	struct ry_inventory here, there;
	bool has_peer; /* `there` and `paths` are filled. */
	struct ry_tested_paths paths;
	_Atomic uint64_t connecting_since[RY_INVENTORY_RAILS_MAX]; /* for a rail under test; or 0 */
};

void ry_doctor_check_host(struct ry_doctor *doctor);

/* Its steps, in this order. The first also puts NCCL's configuration files into the environment. */
void ry_check_settings(struct ry_doctor *doctor);
void ry_check_plugin(struct ry_doctor *doctor);
void ry_check_libfabric(struct ry_doctor *doctor);
void ry_check_gpu(struct ry_doctor *doctor);
void ry_check_start(struct ry_doctor *doctor);
void ry_check_rails(struct ry_doctor *doctor);
void ry_check_cables(struct ry_doctor *doctor);
void ry_check_limits(struct ry_doctor *doctor);
void ry_check_transfers(struct ry_doctor *doctor);

struct ry_fact ry_fact_of_text(enum ry_fact_rule rule, const char *name, const char *value);
struct ry_fact ry_fact_of_number(enum ry_fact_rule rule, const char *name, uint64_t value);
/* As a public one. The checks note what only they see, and the second adds the rest. */
void ry_note_fact(struct ry_doctor *doctor, struct ry_fact fact);
void ry_note_last_facts(struct ry_doctor *doctor);

/* The entry that has this IP address; or, for "", the interface's first. NULL for any interface. */
const struct ifaddrs *ry_find_address(const struct ifaddrs *all, const char *name, const char *ip);

/* As in JSON. */
const char *ry_severity_name(enum ry_severity severity);
const char *ry_path_state_name(enum ry_path_result state);

void ry_print_finding(const struct ry_finding *finding);
/* Those that are new since the last call; none with --json or --job. */
void ry_doctor_print_findings(const struct ry_doctor *doctor);
/* Prints the rest of the report, and exits with the verdict. */
_Noreturn void ry_doctor_finish(const struct ry_doctor *doctor);

/* Sends checked traffic both ways over a path, with the parts of `railyard bench`, and notes the
 * result. It closes the link to the other host's driver; with -1, both sides run on this host. */
void ry_transfer_test_run(struct ry_doctor *doctor, struct ry_tested_path *path, int remote_link);

/* Starting libfabric 1.17 is most of a short test's work, so the drivers of a job inherit it. That
 * is safe only on sockets, where it holds no device. */
void ry_start_fabric_for_drivers(const struct ry_doctor *doctor);

struct ry_side_setup ry_transfer_test_side(const struct ry_doctor *doctor, unsigned rail);

/* A doctor that serves a test. `session` tells the test's callers from strangers. */
struct ry_server {
	uint64_t session;
	union ry_ip_address address;
};

enum ry_call_kind {
	RY_CALL_START,
	RY_CALL_DRIVER,
	RY_CALL_ECHO,
};

struct ry_call {
	uint64_t session;
	enum ry_call_kind kind;
	uint32_t rail; /* the server's */
};

/* Whatever doctors send starts with a mark of their version. Errors are -errno: -EPROTO for another
 * program, and -EPROTONOSUPPORT for another version. */
int ry_marked_send(int link, const void *data, size_t bytes, uint64_t deadline);
int ry_marked_receive(int link, void *data, size_t bytes, uint64_t deadline);
/* Completes "the other host ...". */
const char *ry_call_trouble(int error);

/* The link of the next caller who belongs to the session, or with 0 who starts one; or -errno. */
int ry_call_accept(const struct ry_doctor *doctor, int listener, uint64_t session,
		   struct ry_call *call, uint64_t deadline);
/* Closes the link. Returns the helper that serves it, or -1. */
pid_t ry_call_serve(const struct ry_doctor *doctor, int link, const struct ry_call *call);
/* Fills all of the path but its rails. Returns 0, or -errno if the server cannot be called. */
int ry_call_for_path(struct ry_doctor *doctor, const struct ry_server *server,
		     struct ry_tested_path *path);

/* The test between two hosts. These two add their own findings, and finish if it fails. */
void ry_session_connect(struct ry_doctor *doctor);
void ry_session_serve(struct ry_doctor *doctor, int listener);

/* They arrive as seen from the receiver's end. 0, or -errno: -EPROTO for what is out of range. */
int ry_paths_send(const struct ry_doctor *doctor, int link, uint64_t deadline);
int ry_paths_receive(struct ry_doctor *doctor, int link, uint64_t deadline);

/* Adds the findings about the other host, and about the paths to it. */
void ry_session_conclude(struct ry_doctor *doctor);

/* For UDP, on the rail's address and a port of the kernel's choice; or -1. */
int ry_open_probe_socket(const struct ry_rail_entry *rail, union ry_ip_address *address);

/* The largest IP packet that passes both ways between two rails, while the other end of `link`
 * runs the echo; or 0 if none does. `session` marks the packets. */
unsigned ry_measure_path_mtu(int link, const struct ry_rail_entry *own,
			     const struct ry_rail_entry *other, uint64_t session);
void ry_echo_mtu_probes(int link, const struct ry_rail_entry *own, uint64_t session,
			uint64_t deadline);
