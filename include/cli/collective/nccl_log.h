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

/* Prints the first few lines that may explain a failure, each once. */
void ry_nccl_log_print_warnings(const char *log, FILE *stream);
