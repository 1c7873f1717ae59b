/* reach.h: what the kernel can tell of a path, where a provider runs over TCP and hides both a
 * refused connection and a link that has come back.
 * Threads: as for the endpoint. Nothing here blocks. */
#pragma once

#include "ofi/endpoint.h"

enum ry_tcp_probe_result {
	RY_TCP_PROBE_PENDING,
	RY_TCP_PROBE_CONNECTED, /* The path works and the endpoint exists; it may be stopped. */
	RY_TCP_PROBE_REFUSED,	/* Something answered that there is no such endpoint. */
	RY_TCP_PROBE_FAILED,	/* No route, the link is down, or the connection has ended. */
};

/* Whether the address is an IP address in the subnet of the endpoint's NIC. */
bool ry_endpoint_shares_subnet(const struct ry_endpoint *endpoint,
			       const struct ry_address *address);
/* Whether it is an IP address of this host, or network namespace. Asks the kernel each time. */
bool ry_endpoint_is_own_address(const struct ry_endpoint *endpoint,
				const struct ry_address *address);

/* Starts a plain connection from the endpoint's NIC to a peer's endpoint. Returns a probe, which is
 * at least 0 and may outlive the endpoint; -ENOTSUP unless the provider uses TCP; or another
 * -errno. Keep a connected probe open until the peer answers: it makes the peer check its older
 * connections to this host. It fails after 4 s without the peer's kernel, or when a running peer
 * drops it, which takes at least 5 s. */
int ry_tcp_probe_start(const struct ry_endpoint *endpoint, const struct ry_address *address);
enum ry_tcp_probe_result ry_tcp_probe_check(int probe);
void ry_tcp_probe_end(int probe);

/* Resets the endpoint's connections to that address's host on which the kernel is waiting to
 * retransmit, which after a long outage would take many seconds. What was in them is lost, and the
 * provider connects anew. Returns whether there were any. */
bool ry_endpoint_reset_stalled(struct ry_endpoint *endpoint, const struct ry_address *address);
/* Resets all that the endpoint has made to that host, and so fails their operations. */
void ry_endpoint_disconnect(struct ry_endpoint *endpoint, const struct ry_address *address);
/* Has the connections that this host made end once it stops answering, and resets those that have
 * long stalled. With `ours_too`, also the one that the endpoint made to this very address. */
void ry_endpoint_hang_up(struct ry_endpoint *endpoint, const struct ry_address *address,
			 bool ours_too);

/* For a peer that is heard but cannot be answered, as when a router rewrites its source address.
 * Our provider then takes its connection for another host's, and its provider refuses ours as a
 * second one. So this resets the accepted connections that have just brought data and have never
 * taken any. Returns whether there were any; send at once, so that ours is the first. */
bool ry_endpoint_reset_unanswered(struct ry_endpoint *endpoint);

/* Looks after the endpoint's sockets and events. Call it every 2 to 20 ms, with ry_now(). */
void ry_endpoint_tick(struct ry_endpoint *endpoint, uint64_t now);

/* How many stray connections the ticks have dropped since the last call. Those that the provider
 * closes itself are not counted. Any thread. */
unsigned ry_endpoint_take_dropped(struct ry_endpoint *endpoint);
