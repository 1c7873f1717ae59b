/* connections.h: ends the TCP connections that would hold up a provider, which waits for the
 * kernel however long that takes. The provider sees an error on the socket and closes it itself.
 * Threads: any. */
#pragma once

#include "ofi/sockets.h"

/* The providers read a connection's greeting in this many calls: its header, and the rest. */
#define RY_GREETING_READS 2

/* Resets those to the host that wait to send again. Returns whether there were any. */
bool ry_connections_unstick(struct ry_sockets *sockets, const union ry_ip_address *host);

/* For when a new connection from the host arrives. The provider turns it down while it takes an
 * older one to be alive, and never finds out that an idle one is dead. */
void ry_connections_question(struct ry_sockets *sockets, const union ry_ip_address *host);

/* Resets accepted connections that have said nothing for seconds. */
void ry_connections_drop_mute(struct ry_sockets *sockets);
