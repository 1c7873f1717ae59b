/* connections.h: looks after the TCP connections of one endpoint. It sets the socket options that
 * libfabric does not, and resets connections for which libfabric would wait as long as the kernel
 * does. The provider then sees an error on the socket, closes it and connects again.
 * Threads: as for the endpoint, and never during a call into libfabric on it. */
#pragma once

#include "ofi/sockets.h"

struct ry_connections {
	const struct ry_interface *interface;
	int tos;       /* the IP header's byte; 0 for the default */
	bool abortive; /* Closing a socket drops what it has not yet sent. */
	bool polled;   /* The owner sets it whenever it drives the provider. */
	atomic_uint dropped;

	struct ry_socket_set set;
	struct ry_list handshakes; /* accepted, and not yet taken on by the provider */
	bool has_handshakes;
	uint64_t check_at, route_check_at;
	int listener; /* libfabric's; -1 if it was not found */
	int sink;     /* See ry_subnet_bind_listener; negative until the listener is bound. */
};

/* For an endpoint that listens on the address. Set the first three fields beforehand. */
int ry_connections_open(struct ry_connections *connections, const union ry_ip_address *address);
/* Call one before libfabric closes the endpoint, and the other after. If the first returns true, it
 * has ended handshakes, whose memory the provider frees only if it is driven once more. */
bool ry_connections_prepare_close(struct ry_connections *connections);
void ry_connections_close(struct ry_connections *connections);

/* Call after the provider has refused a post to the peer: that is when it opens a socket. */
void ry_connections_on_refusal(struct ry_connections *connections, const union ry_ip_address *peer);
void ry_connections_tick(struct ry_connections *connections, uint64_t now);

/* Binds the listener to its interface, if the routes have come to need that. */
void ry_connections_check_route(struct ry_connections *connections);

/* Resets those to the host that wait to retransmit. Returns whether there were any. */
bool ry_connections_reset_stalled(struct ry_connections *connections,
				  const union ry_ip_address *host);
