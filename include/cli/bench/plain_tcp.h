/* plain_tcp.h: the baseline. It has a plugin's calls, so that the same code drives and checks it.
 * A comm is one socket with no framing: a receive must be exactly as large as its message. */
#pragma once

#include "cli/bench/socket.h"
#include "cli/net_plugin.h"

/* Listens on the local address and connects to the peer's; the ports are ignored.
 * Any comm can both send and receive. */
void ry_plain_tcp_load(struct ry_net_plugin *plugin, const struct ry_socket_ends *ends);
