/* options.h: the command lines of top, stats and dump. */
#pragma once

#include "cli/observe/survey.h"

#include <getopt.h>

/* The values for `struct option`. */
enum ry_observe_option {
	RY_OBSERVE_HELP = 'h',
	RY_OBSERVE_INTERVAL = 256,
	RY_OBSERVE_JSON,
	RY_OBSERVE_PROMETHEUS,
	RY_OBSERVE_TRACE,
};

struct ry_observe_options {
	struct ry_selection selection;
	uint64_t interval;
	bool json, prometheus;
	const char *trace;
};

/* Reads the options that the command takes, and then calls `run`. Returns the exit status. */
int ry_observe_main(int argc, char **argv, const struct option *known, const char *usage,
		    int (*run)(const struct ry_observe_options *options));
