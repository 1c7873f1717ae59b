/* host.h: from a host's name, as the user typed it, to a socket. */
#pragma once

#include <stdint.h>

#include "cli/bench/socket.h"

#define RY_PORT_UNSET (-1)

struct ry_host {
	char name[256]; /* empty for every address of this host */
	int port;
};

/* HOST, HOST:PORT, IPV6, [IPV6], [IPV6]:PORT, :PORT or PORT. 0 or -EINVAL. */
int ry_host_parse(const char *text, struct ry_host *host);

/* Both return a descriptor, or -1 after saying why. */
int ry_host_listen(const struct ry_host *host, union ry_socket_address *bound);
/* Keeps trying, since the other side may start later. */
int ry_host_connect(const struct ry_host *host, uint64_t timeout);
