/* nccl_log.h: reads what a child printed, NCCL's INFO log above all. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "cli/collective/job.h"

#define RY_NCCL_NAME_MAX 128

/* Whether the log shows this many communicators, all on the network `name`, and every connection
 * between ranks too. An empty name stands for the plugin that NCCL loaded, and is filled in. */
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
