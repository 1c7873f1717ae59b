#include "cli/bench/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/system.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define LONGEST_POLL_MS 60000

uint16_t ry_socket_port(const union ry_socket_address *address)
{
	return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port
						       : address->v6.sin6_port);
}

void ry_socket_set_port(union ry_socket_address *address, uint16_t port)
{
	if (address->any.sa_family == AF_INET)
		address->v4.sin_port = htons(port);
	else
		address->v6.sin6_port = htons(port);
}

static socklen_t length_of(const union ry_socket_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

void ry_socket_format(const union ry_socket_address *address, char text[RY_SOCKET_TEXT_BYTES])
{
	char host[RY_SOCKET_TEXT_BYTES - sizeof("[]:65535")] = "?";
	getnameinfo(&address->any, length_of(address), host, sizeof(host), NULL, 0, NI_NUMERICHOST);
	bool is_v6 = address->any.sa_family == AF_INET6;
	(void)snprintf(text, RY_SOCKET_TEXT_BYTES, is_v6 ? "[%s]:%u" : "%s:%u", host,
		       (unsigned)ry_socket_port(address));
}

int ry_socket_get_ends(int socket, struct ry_socket_ends *ends)
{
	socklen_t local_length = sizeof(ends->local), peer_length = sizeof(ends->peer);
	if (getsockname(socket, &ends->local.any, &local_length) ||
	    getpeername(socket, &ends->peer.any, &peer_length))
		return -errno;
	return 0;
}

static void set_option(int socket, int level, int option, int value)
{
	setsockopt(socket, level, option, &value, sizeof(value));
}

static int open_socket(const union ry_socket_address *address)
{
	int opened = socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
	if (opened < 0)
		return -errno;
	set_option(opened, IPPROTO_TCP, TCP_NODELAY, 1); /* Accepted sockets inherit it. */
	if (address->any.sa_family == AF_INET6)
		set_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return opened;
}

static int close_after_error(int socket)
{
	int error = -errno;
	close(socket);
	return error;
}

int ry_socket_listen(union ry_socket_address *address)
{
	int listener = open_socket(address);
	if (listener < 0)
		return listener;
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	socklen_t length = length_of(address);
	if (bind(listener, &address->any, length) || listen(listener, SOMAXCONN) ||
	    getsockname(listener, &address->any, &length))
		return close_after_error(listener);
	return listener;
}

int ry_socket_accept(int listener)
{
	int accepted = accept4(listener, NULL, NULL, SOCKET_FLAGS);
	if (accepted >= 0)
		return accepted;
	return errno == ECONNABORTED || errno == EINTR ? -EAGAIN : -errno;
}

int ry_socket_start_connect(const union ry_socket_address *address)
{
	int opened = open_socket(address);
	if (opened >= 0 && connect(opened, &address->any, length_of(address)) &&
	    errno != EINPROGRESS)
		return close_after_error(opened);
	return opened;
}

int ry_socket_finish_connect(int socket, uint64_t deadline)
{
	if (ry_socket_wait(socket, POLLOUT, deadline))
		return -EINPROGRESS;
	int error = 0;
	socklen_t length = sizeof(error);
	return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &length) ? -errno : -error;
}

void ry_socket_keep_alive(int socket, uint64_t timeout)
{
	set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 2);
	set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 2);
	set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(timeout / RY_MS));
}

int ry_socket_wait_any(struct pollfd *sockets, nfds_t count, uint64_t deadline)
{
	for (;;) {
		uint64_t now = ry_now();
		uint64_t left_ms = deadline > now ? (deadline - now) / RY_MS + 1 : 0;
		if (poll(sockets, count,
			 left_ms < LONGEST_POLL_MS ? (int)left_ms : LONGEST_POLL_MS) > 0)
			return 0;
		if (!left_ms)
			return -ETIMEDOUT;
	}
}

int ry_socket_wait(int socket, short events, uint64_t deadline)
{
	return ry_socket_wait_any(&(struct pollfd){ .fd = socket, .events = events }, 1, deadline);
}

static int transfer(int link, void *data, size_t bytes, short direction, uint64_t deadline)
{
	for (size_t done = 0; done < bytes;) {
		char *rest = (char *)data + done;
		ssize_t moved = direction == POLLOUT ? send(link, rest, bytes - done,
							    MSG_DONTWAIT | MSG_NOSIGNAL)
						     : recv(link, rest, bytes - done, MSG_DONTWAIT);
		if (moved > 0)
			done += (size_t)moved;
		else if (moved == 0 || errno == EPIPE)
			return -ECONNRESET;
		else if (errno != EAGAIN && errno != EINTR)
			return -errno;
		else if (ry_socket_wait(link, direction, deadline))
			return -ETIMEDOUT;
	}
	return 0;
}

int ry_socket_send(int socket, const void *data, size_t bytes, uint64_t deadline)
{
	return transfer(socket, (void *)data, bytes, POLLOUT, deadline);
}

int ry_socket_receive(int socket, void *data, size_t bytes, uint64_t deadline)
{
	return transfer(socket, data, bytes, POLLIN, deadline);
}
