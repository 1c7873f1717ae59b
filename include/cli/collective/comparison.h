/* comparison.h: one use of "railyard bench nccl", from its options to its report. */
#pragma once

#include "cli/collective/job.h"
#include "cli/collective/nccl_log.h"
#include "cli/collective/network.h"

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
	int abi;	  /* for plugins whose spec names none */
	uint64_t timeout; /* nanoseconds without progress */
	const char *nccl_wanted, *log_folder;
	bool json;
	char gpu_name[128];
	const char *nccl_version;
	size_t contender_count;
	struct ry_contender contenders[RY_CONTENDERS_MAX];
};

/* Fills a zeroed comparison. Returns as ry_read_options does. */
int ry_comparison_read_options(struct ry_comparison *comparison, int argc, char **argv);

/* Runs the job over one contender in a child, and records its samples or its error. */
void ry_comparison_run(const struct ry_comparison *comparison, struct ry_contender *contender,
		       int run);

void ry_comparison_print_tables(const struct ry_comparison *comparison, FILE *stream);
void ry_comparison_print_json(const struct ry_comparison *comparison, FILE *stream);
