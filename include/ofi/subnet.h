/* subnet.h: makes each rail use its own interface where several share a subnet.
 * The kernel picks an interface by destination alone, unless the site has rules by source. A socket
 * with SO_BINDTODEVICE leaves by its interface, but receives nothing that arrives by another. So we
 * bind only sockets that would leave by the wrong one, and only if replies will come by the right
 * one. Threads: any. */
#pragma once

#include "ofi/interface.h"

enum ry_binding {
	RY_BINDING_NONE,
	RY_BINDING_DEVICE,
	/* The peer is a bound listener of this host, which can answer only its own address. */
	RY_BINDING_PEER_ADDRESS,
};

/* Sets `binds_sockets`, or warns if that is needed and would not work. May take 20 ms. */
void ry_subnet_check(struct ry_interface *interface, const struct ifaddrs *all);

/* What a connection from the interface's address to the peer needs. */
enum ry_binding ry_subnet_binding(const struct ry_interface *interface,
				  const union ry_ip_address *peer);
void ry_subnet_bind(const struct ry_interface *interface, int socket,
		    const union ry_ip_address *peer, enum ry_binding binding);

/* Binds the listener if it needs that. A peer's first SYN leaves before its socket can be bound,
 * and would be refused if it arrived by another interface. So this also opens a second listener
 * that discards those, and returns it for ry_plain_socket_close. Negative if nothing was bound. */
int ry_subnet_bind_listener(const struct ry_interface *interface, int listener);
