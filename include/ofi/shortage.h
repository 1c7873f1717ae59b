/* shortage.h: names the limit when a provider runs into one in the middle of a post or a poll.
 * Providers only ask to try again then, for ever; errno alone tells why. Threads: any. */
#pragma once

#include <stdint.h>

/* Warns if that errno names a shortage; at most once a minute. */
void ry_shortage_report(int error);

/* For when errno may be stale: clears it, and believes it if it soon comes back. */
void ry_shortage_suspect(uint64_t *seen_at);
