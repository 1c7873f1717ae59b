/* steering.h: makes sockets leave by their own interface where several share a subnet.
 * The kernel picks an interface by destination alone, unless the site has rules by source. A socket
 * that is bound to its interface leaves by it, but is deaf to what arrives by another. So we bind
 * only those that would go astray, and only if their peers' packets will come the same way.
 * Threads: any. */
#pragma once

#include "ofi/interface.h"

/* Sets `steered`, or warns if that is needed and would not work. May take 20 ms. */
void ry_steering_decide(struct ry_interface *interface, const struct ifaddrs *all);

/* For a socket that has the interface's address, before it connects or listens. The first returns
 * whether it bound the socket. */
bool ry_steer_connection(const struct ry_interface *interface, int socket,
			 const union ry_ip_address *peer);
void ry_steer_listener(const struct ry_interface *interface, int socket);
