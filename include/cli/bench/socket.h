/* socket.h: non-blocking TCP sockets, and the hosts that users name. Errors are -errno. */
#pragma once

#include <poll.h>

#include "cli/arguments.h"
#include "ofi/interface.h"

#define RY_NO_DEADLINE UINT64_MAX

/* These three return a descriptor. Listening on port 0 fills in the port that was chosen. */
int ry_socket_listen(union ry_ip_address *address, bool small_packets);
int ry_socket_accept(int listener, union ry_ip_address *caller); /* -EAGAIN if nobody is waiting */
/* With a deadline of 0 it returns at once, and the connection is made meanwhile. */
int ry_socket_connect(const union ry_ip_address *address, uint64_t deadline);

/* Makes an idle connection fail about this long after its peer's host vanishes. */
void ry_socket_keep_alive(int socket, uint64_t timeout);

/* poll() with a deadline: 0 or -ETIMEDOUT. It looks once even if the deadline has passed. */
int ry_socket_wait_any(struct pollfd *sockets, nfds_t count, uint64_t deadline);
int ry_socket_wait(int socket, short events, uint64_t deadline);

/* All of it: 0, -ETIMEDOUT at the deadline, -ECONNRESET when the other end has gone, or -errno. */
int ry_socket_send(int socket, const void *data, size_t bytes, uint64_t deadline);
int ry_socket_receive(int socket, void *data, size_t bytes, uint64_t deadline);

#define RY_PORT_UNSET (-1)

struct ry_host_port {
	char name[256]; /* empty for every address of this host */
	int port;
};

/* HOST, HOST:PORT, IPV6, [IPV6], [IPV6]:PORT, :PORT or PORT. 0 or -EINVAL. */
int ry_host_parse(const char *text, struct ry_host_port *host);

/* What --listen, --connect, --port and --timeout say, for a command that runs between two hosts.
 * Start with the command's `default_port` and `timeout`. */
struct ry_remote {
	enum ry_remote_mode {
		RY_ONE_HOST,
		RY_LISTEN,
		RY_CONNECT,
		RY_JOB, /* `host` is rank 0's. */
	} mode;
	struct ry_host_port host;
	int default_port;
	uint64_t timeout, listen_timeout; /* the latter for the first caller */
};

/* Reads those four, and the command's own options. */
void ry_remote_read_options(struct ry_remote *remote, const char *command, int argc, char **argv,
			    const struct ry_option *own, const char *help);

/* Prints its address, unless that is a job's; or ends the program. */
int ry_remote_listen(const struct ry_remote *remote);
/* Keeps trying, since the other side, a `railyard COMMAND --listen`, may start later.
 * So may a job's rank 0, whose name may be unknown till then. Returns a descriptor, or -1 after
 * saying why. */
int ry_remote_connect(const struct ry_remote *remote, const char *command);

/* The next caller's link, and its address as text; -ETIMEDOUT, or another -errno. */
int ry_remote_accept(int listener, uint64_t deadline, struct ry_words *caller);
