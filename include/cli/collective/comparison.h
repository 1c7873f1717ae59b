/* comparison.h: one `railyard bench nccl`, from its networks and their logs to its report. */
#pragma once

#include "cli/collective/job.h"

#define RY_LABEL_MAX 64
#define RY_NETWORK_SETTINGS_MAX 32

enum ry_network_kind {
	RY_NETWORK_RAILYARD,
	RY_NETWORK_SOCKET,
	RY_NETWORK_PLUGIN,
};

/* One contender, as "[LABEL=]NET[@ABI][,VAR=value]..." describes it. */
struct ry_network {
	const char *spec; /* borrowed */
	char label[RY_LABEL_MAX];
	enum ry_network_kind kind;
	const char *nccl_name; /* NULL for a plugin, which only NCCL's log can name */
	bool has_tuner;
	uint64_t abi; /* the only version that NCCL may see; 0 leaves it the choice */
	char library[PATH_MAX], one_abi_library[PATH_MAX];
	char *settings[RY_NETWORK_SETTINGS_MAX]; /* "VAR=value", within `text` */
	size_t setting_count;
	char text[PATH_MAX];
};

/* Both end the program if they fail. */
void ry_network_parse(struct ry_network *network, const char *spec);
void ry_network_find_library(struct ry_network *network);

/* Makes this process's environment the one to run NCCL in. */
void ry_network_set_environment(const struct ry_network *network, const struct ry_nccl_job *job);

#define RY_NCCL_NAME_MAX 128

/* Whether a child's log shows this many communicators, all on the network `name`, and every
 * connection too. An empty name stands for the plugin that NCCL loaded, and is filled in. */
bool ry_nccl_log_shows_network(const char *log, size_t communicators, char name[RY_NCCL_NAME_MAX],
			       char problem[RY_MESSAGE_MAX]);

struct ry_nccl_evidence {
	int abi;		      /* of the plugin that NCCL loaded; 0 if there is none */
	char tuner[RY_NCCL_NAME_MAX]; /* that NCCL loaded; or empty */
	size_t connections, gpudirect_connections; /* Each end counts. */
	size_t user_registrations;		   /* of a buffer with a connection */
};

/* False if the log shows a run other than the one asked for: another version than `abi` (unless
 * that is 0), a preload that the loader ignored, or a user buffer that the plugin refused. */
bool ry_nccl_log_read_evidence(const char *log, int abi, struct ry_nccl_evidence *evidence,
			       char problem[RY_MESSAGE_MAX]);

/* Prints the first few lines that may explain a failure, each once. */
void ry_nccl_log_print_warnings(const char *log, FILE *stream);

#define RY_CONTENDERS_MAX 24
#define RY_RUNS_MAX 100
#define RY_ALL_GPUS 0

struct ry_contender {
	struct ry_network network;
	char nccl_name[RY_NCCL_NAME_MAX];
	struct ry_nccl_evidence evidence; /* of the last run */
	char error[RY_MESSAGE_MAX]; /* Once set, the contender is out and its figures are void. */
	unsigned workers;	    /* the most in any run */
	double start_seconds[RY_RUNS_MAX];
	struct ry_sample samples[RY_RUNS_MAX][RY_CASES_MAX];
};

struct ry_comparison {
	struct ry_nccl_job job;
	int runs;
	uint64_t timeout; /* nanoseconds without progress */
	const char *nccl_wanted, *log_folder, *kernels_wanted;
	bool json;
	char gpu_name[128];
	char nccl_version[32];
	size_t contender_count;
	struct ry_contender contenders[RY_CONTENDERS_MAX];
};

/* Fills a zeroed comparison. */
void ry_comparison_read_options(struct ry_comparison *comparison, int argc, char **argv);

/* Compiles the one-sided patterns for the job's NCCL, unless --kernels names a file that exists. */
void ry_comparison_build_kernels(struct ry_comparison *comparison);

/* Runs the job over one contender in a child, and records its samples or its error. */
void ry_comparison_run(const struct ry_comparison *comparison, struct ry_contender *contender,
		       int run);

void ry_comparison_print_tables(const struct ry_comparison *comparison);
void ry_comparison_print_json(const struct ry_comparison *comparison);
