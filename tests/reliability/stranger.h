/* stranger.h: a process that speaks the provider's protocol, but not the job's. */
#pragma once

#include <netinet/in.h>

#include "proto/handle.h"

#define RY_MOST_PORTS 32

struct ry_stranger_aim {
	struct ry_handle target, its_peer;
	int port_count;
	struct sockaddr_in ports[RY_MOST_PORTS];
};

/* Hears its aim. Sends the target packets that must all be dropped, and writes to every port. Then
 * tells, as an int, how many packets there were, and waits at ry_meet. */
void ry_stranger_run(int line, int variant);
