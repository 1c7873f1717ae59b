/* socket.h: non-blocking TCP sockets. Functions return -errno on failure. */
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <stdint.h>

#define RY_NO_DEADLINE UINT64_MAX
#define RY_SOCKET_TEXT_BYTES 96

union ry_socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

uint16_t ry_socket_port(const union ry_socket_address *address);
void ry_socket_set_port(union ry_socket_address *address, uint16_t port);
/* "192.0.2.1:7245" or "[2001:db8::1]:7245". */
void ry_socket_format(const union ry_socket_address *address, char text[RY_SOCKET_TEXT_BYTES]);

/* The two ends of a connected socket. */
struct ry_socket_ends {
	union ry_socket_address local, peer;
};
int ry_socket_get_ends(int socket, struct ry_socket_ends *ends);

/* These three return a descriptor. Listening on port 0 fills in the port that was chosen. */
int ry_socket_listen(union ry_socket_address *address);
int ry_socket_accept(int listener); /* -EAGAIN if nobody is waiting */
int ry_socket_start_connect(const union ry_socket_address *address);
/* 0 once connected; -EINPROGRESS if still trying at the deadline. */
int ry_socket_finish_connect(int socket, uint64_t deadline);

/* Makes an idle connection fail about this long after its peer's host vanishes. */
void ry_socket_keep_alive(int socket, uint64_t timeout);

/* poll() with a deadline: 0 or -ETIMEDOUT. It looks once even if the deadline has passed. */
int ry_socket_wait_any(struct pollfd *sockets, nfds_t count, uint64_t deadline);
int ry_socket_wait(int socket, short events, uint64_t deadline);

/* All of it: 0, -ETIMEDOUT at the deadline, -ECONNRESET when the other end has gone, or -errno. */
int ry_socket_send(int socket, const void *data, size_t bytes, uint64_t deadline);
int ry_socket_receive(int socket, void *data, size_t bytes, uint64_t deadline);
