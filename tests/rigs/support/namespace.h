/* namespace.h: a network of the test's own, from which no packet can leave. */
#pragma once

#include <stdbool.h>

/* Moves the calling thread, and whatever it starts later, to a fresh network namespace with only
 * lo, which is up. Without privilege it also enters a user namespace, as root there, which the
 * kernel allows only before the first thread starts. False if the system allows neither.
 * Where it can, it gives them a /dev/shm of their own too. */
bool ry_enter_network_namespace(void);
