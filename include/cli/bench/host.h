/* host.h: from a host's name, as the user typed it, to a socket. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cli/bench/socket.h"

#define RY_PORT_UNSET (-1)

struct ry_host_port {
	char name[256]; /* empty for every address of this host */
	int port;
};

/* HOST, HOST:PORT, IPV6, [IPV6], [IPV6]:PORT, :PORT or PORT. 0 or -EINVAL. */
int ry_host_parse(const char *text, struct ry_host_port *host);

#define RY_NO_PORT_OPTION UINT64_MAX

/* The values of --listen or --connect, then of --port. Both return false after saying why. */
bool ry_host_read_option(struct ry_host_port *host, bool connects, const char *text);
bool ry_host_settle_port(struct ry_host_port *host, bool connects, uint64_t port_option,
			 int fallback);

/* Both return a descriptor, or -1 after saying why. */
int ry_host_listen(const struct ry_host_port *host, union ry_socket_address *bound);
/* Keeps trying, since the other side, a `railyard COMMAND --listen`, may start later. */
int ry_host_connect(const struct ry_host_port *host, uint64_t timeout, const char *command);
