/* descriptors.h: keeps the descriptors that libfabric opens for us out of child processes.
 * libfabric opens them without close-on-exec, some in the middle of a poll, and tells nobody their
 * numbers. Those opened inside a bracket of these calls close at exec, and a forked child lets go
 * of the sockets among them. What libfabric opens for the application stays as it is. Threads: any.
 */
#pragma once

#include <sys/types.h>

/* Call once libfabric has loaded its providers; repeating it is harmless. */
void ry_descriptors_watch(void);

void ry_descriptors_begin(void);
ssize_t ry_descriptors_end(ssize_t result); /* Returns its argument. */

/* Evaluates one call into libfabric inside the bracket. */
#define RY_OURS(call) (ry_descriptors_begin(), ry_descriptors_end(call))
