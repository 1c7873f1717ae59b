/* descriptors.h: stands between libfabric and the descriptors that it opens for us.
 * libfabric opens them without close-on-exec, some in the middle of a poll, and tells nobody their
 * numbers. Those opened inside a bracket of these calls close at exec, and the sockets among them
 * are recorded (sockets.h). What libfabric opens for the application stays as it is.
 * Threads: any. */
#pragma once

#include "ofi/sockets.h"

/* Call once libfabric has loaded its providers; repeating it is harmless. */
void ry_descriptors_watch(void);

void ry_descriptors_begin(struct ry_sockets *sockets);

static inline ssize_t ry_descriptors_end(struct ry_sockets *sockets, ssize_t result)
{
	*sockets->bracket = NULL;
	return result;
}

/* Evaluates one call into libfabric inside the bracket. */
#define RY_OURS(endpoint, call) \
	(ry_descriptors_begin(&(endpoint)->sockets), ry_descriptors_end(&(endpoint)->sockets, call))
