/* protocol.h: how the hosts of `doctor --job` find rank 0, and what they say to it.
 *
 * Each host runs a member, which keeps one connection to the leader on rank 0. Members call each
 * other only to test rails. Errors are -errno. */
#pragma once

#include "base/launch.h"
#include "cli/doctor/job/job.h"

/* It changes with the structs that travel, a driver's frames included. */
#define RY_JOB_VERSION (RY_DOCTOR_VERSION << 8 | RY_FRAME_VERSION)

/* Every version must keep the first three, so that it can name a host that runs another. */
enum ry_message_kind {
	RY_JOB_HELLO,
	RY_JOB_PING, /* The leader returns it. */
	RY_JOB_VERDICT,
	RY_JOB_WELCOME, /* Check yourself. */
	RY_JOB_FINDING,
	RY_JOB_FACT,
	RY_JOB_CHECKED,
	RY_JOB_TEST, /* It ends the one before. */
	RY_JOB_RESULT,
	RY_JOB_MESSAGE_KINDS,
};

struct ry_job_hello {
	uint64_t version;
	uint64_t place; /* equal for ranks that share a host */
	uint32_t rank, world_size;
	char job[64], host[64], release[32];
};

struct ry_job_message {
	enum ry_message_kind kind;
	union {
		struct ry_job_hello hello;
		struct {
			uint32_t status;
			char text[256]; /* to print, if not empty */
		} verdict;
		uint64_t session; /* of a welcome */
		struct {
			uint32_t severity;
			char check[16], message[RY_FINDING_TEXT_BYTES], fix[RY_FINDING_TEXT_BYTES];
		} finding;
		struct ry_fact fact;
		struct {
			union ry_ip_address address; /* where it takes calls */
			struct ry_inventory inventory;
		} checked;
		struct ry_job_test {
			uint32_t round, qualifies, count;
			uint8_t rails[RY_INVENTORY_RAILS_MAX][RY_ENDS];
			union ry_ip_address address;
			struct ry_inventory inventory;
		} test;
		struct {
			uint32_t round, number;
			struct ry_tested_path path;
		} result;
	};
};

/* A message that may be arriving in parts. Start zeroed. */
struct ry_job_inbox {
	struct ry_job_header {
		char magic[8];
		uint32_t kind, bytes; /* Zeros at the end of the body do not travel. */
	} header;
	char *body;
	size_t received;
};

int ry_job_send(int link, const struct ry_job_message *message, uint64_t deadline);
/* Never waits: -EAGAIN until a message is whole. Its texts end and its numbers are in range, but
 * for those of rails; or else -EPROTO. */
int ry_job_receive(int link, struct ry_job_inbox *inbox, struct ry_job_message *message);

/* What the launcher tells. */
struct ry_job_launch {
	struct ry_launch own;
	char **hosts; /* by rank, if there are as many as ranks; rank 0's is first in any case */
	size_t host_count;
	const char *ranks_per_host; /* as Slurm writes it, or NULL */
};

/* Also fills in rank 0's host, unless the user has named it. Ends the program if it cannot. */
void ry_job_find(struct ry_job_launch *launch, struct ry_remote *remote);
/* The port that the launcher's variables leave to us, or else `usual`. */
int ry_job_port(int usual);

/* What Slurm calls this host, which the kernel calls `host`; NULL if that is unknown. */
const char *ry_slurm_name(const char *host);

/* Adds the hosts of a list such as "a[01-03,7],b". False if it is malformed, or too long. */
bool ry_expand_hosts(struct ry_job_launch *launch, const char *list);

/* Once the roll is closed: names the hosts of the ranks that never arrived, where it can. */
void ry_job_place_the_absent(struct ry_fleet *job, const struct ry_job_launch *launch);

/* These ask an MPI launcher, which has no variable for it, and add the hosts that they learn. */
void ry_ask_pmix(struct ry_job_launch *launch, uint64_t deadline);
void ry_ask_pmi(struct ry_job_launch *launch, uint64_t deadline);

struct ry_job_hello ry_job_hello(const struct ry_doctor *doctor, const struct ry_launch *own);

/* `link` leads to the leader. */
_Noreturn void ry_job_serve(struct ry_doctor *doctor, const struct ry_launch *own, int link);
/* It starts rank 0's member too. */
_Noreturn void ry_job_lead(struct ry_doctor *doctor, const struct ry_job_launch *launch);
