/* cloexec.h: sets close-on-exec on the epoll sets and wake-up socket pairs that libfabric opens
 * with an endpoint. Connections are sockets.h's business. Threads: any. */
#pragma once

#include <stdbool.h>

/* Which descriptors were inheritable before the endpoint began to open. */
struct ry_cloexec {
	bool *inheritable;
	int count;
};

void ry_cloexec_begin(struct ry_cloexec *before);
void ry_cloexec_end(struct ry_cloexec *before);
