/* reach.h: what the kernel can tell of a path, where a provider runs over its sockets and hides
 * both a refused connection and a link that has come back.
 * Threads: as for the endpoint. Nothing here blocks, allocates or logs. */
#pragma once

#include "ofi/endpoint.h"

enum ry_knock_answer {
	RY_KNOCK_PENDING,
	RY_KNOCK_OPENED,  /* The path works, and the endpoint exists; its process may be stopped. */
	RY_KNOCK_REFUSED, /* Something answered that there is no such endpoint. */
	RY_KNOCK_FAILED,  /* No route, or the link is down. */
};

/* Whether the address is an IP address in the subnet of the endpoint's NIC. */
bool ry_endpoint_shares_subnet(const struct ry_endpoint *endpoint,
			       const struct ry_address *address);

/* Starts a plain connection from the endpoint's NIC to a peer's endpoint. Returns a knock, which is
 * at least 0; -ENOTSUP unless the provider uses TCP; or another -errno. */
int ry_knock_start(const struct ry_endpoint *endpoint, const struct ry_address *address);
enum ry_knock_answer ry_knock_check(int knock);
void ry_knock_end(int knock);

/* Resets the endpoint's connections to that address's host on which the kernel is waiting to
 * retransmit, which after a long outage would take many seconds. What was in them is lost, and the
 * provider connects anew. Returns whether there were any. */
bool ry_endpoint_unstick(struct ry_endpoint *endpoint, const struct ry_address *address);
