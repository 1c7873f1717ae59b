/* shortage.h: names the limit when a provider runs into one in the middle of a post or a poll.
 * Providers only ask to try again then, for ever; errno alone tells why. Threads: any. */
#pragma once

#include <errno.h>
#include <stdbool.h>

static inline bool ry_is_shortage(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM;
}

/* Warns, at most once a minute. */
void ry_shortage_report(int error);
