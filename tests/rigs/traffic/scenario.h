/* scenario.h: communicators of two ranks each, every rank a thread with some streams to drive. */
#pragma once

#include "rigs/traffic/stream.h"

#define RY_MAX_COMMUNICATORS 3
#define RY_MAX_CONNECTIONS 4

enum ry_traffic_layout {
	RY_ONE_THREAD, /* One context and one thread serve both ends. */
	RY_ONE_PROCESS,
	RY_TWO_PROCESSES,
};

struct ry_scenario {
	const char *name;
	enum ry_style style;
	enum ry_traffic_layout layout;
	int communicators;
	int connections; /* of each communicator, in alternating directions */
	long messages;	 /* on each connection */
};

struct ry_run {
	struct ry_scenario scenario;
	uint64_t seed;
	struct ry_noticeboard boards[RY_MAX_COMMUNICATORS][RY_MAX_CONNECTIONS];
};

/* Plays the ranks that belong in this process, 0 or 1. Returns only if all went well. */
void ry_play(struct ry_run *run, int process);
