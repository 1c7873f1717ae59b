#include "ofi/descriptors.h"

#include "ofi/connections.h"
#include "ofi/imports.h"
#include "ofi/shortage.h"
#include "ofi/steering.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

/* Of the endpoint for which this thread is inside libfabric. */
static _Thread_local struct ry_sockets *ours;

void ry_descriptors_begin(struct ry_sockets *sockets)
{
	ours = sockets;
	sockets->bracket = &ours;
}

/* While an endpoint opens, the failing step has a warning of its own. */
static int adopt(int fd, struct ry_sockets *owner)
{
	if (fd < 0 && owner->running)
		ry_shortage_report();
	return ry_socket_adopt(fd, owner);
}

static int own_socket(int family, int type, int protocol)
{
	if (!ours)
		return socket(family, type, protocol);
	return adopt(socket(family, type | SOCK_CLOEXEC, protocol), ours);
}

static int own_connect(int fd, const struct sockaddr *address, socklen_t length)
{
	struct ry_socket *socket = ry_socket_find(fd);
	if (socket) {
		ry_socket_set_peer(socket, address, false);
		ry_steer_connection(socket->owner->interface, fd, &socket->peer);
	}
	return connect(fd, address, length);
}

static int own_listen(int fd, int backlog)
{
	const struct ry_socket *socket = ry_socket_find(fd);
	if (socket) {
		socket->owner->listener = fd;
		ry_steer_listener(socket->owner->interface, fd);
	}
	return listen(fd, backlog);
}

/* The providers would read the greeting from a blocking socket, and wait for the rest of it. */
static int accept_for(struct ry_sockets *owner, int listener)
{
	ry_connections_drop_mute(owner);
	union ry_ip_address peer = { 0 };
	socklen_t length = sizeof(peer);
	int fd = accept4(listener, &peer.any, &length, SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (fd >= 0)
		ry_connections_question(owner, &peer);
	fd = adopt(fd, owner);
	struct ry_socket *socket = ry_socket_find(fd);
	if (socket)
		ry_socket_set_peer(socket, &peer.any, true);
	return fd;
}

static int own_accept(int listener, struct sockaddr *address, socklen_t *length)
{
	const struct ry_socket *socket = ry_socket_find(listener);
	if (socket && !address)
		return accept_for(socket->owner, listener);
	if (!ours)
		return accept(listener, address, length);
	return ry_socket_adopt(accept4(listener, address, length, SOCK_CLOEXEC), NULL);
}

/* After a short greeting the providers go by errno, even a stale one. If that says to try again,
 * they stop watching the socket and never close it. */
static ssize_t read_greeting(struct ry_socket *socket, void *buffer, size_t length, int flags)
{
	ssize_t result = recv(socket->fd, buffer, length, flags);
	if (result < 0 && !socket->accepted)
		return result;
	if (result != (ssize_t)length)
		errno = ECONNABORTED;
	bool complete = ++socket->reads == RY_GREETING_READS && result == (ssize_t)length;
	/* A knock ends with a reset, and no bytes. */
	socket->stray = socket->accepted && !complete && (socket->stray || result >= 0);
	return result;
}

/* A provider's own thread may get here while the socket's endpoint closes. */
static struct ry_hunch *hunch_for(const struct ry_socket *socket)
{
	struct ry_sockets *owner = socket ? socket->owner : NULL;
	return owner && owner->hunch.wanted ? &owner->hunch : NULL;
}

static ssize_t own_recv(int fd, void *buffer, size_t length, int flags)
{
	struct ry_socket *socket = ry_socket_find(fd);
	if (socket && socket->reads < RY_GREETING_READS)
		return read_greeting(socket, buffer, length, flags);
	ssize_t result = recv(fd, buffer, length, flags);
	struct ry_hunch *hunch = hunch_for(socket);
	if (result > 0 && hunch)
		ry_hunch_on_data(hunch, socket);
	return result;
}

static int own_epoll_ctl(int epoll, int operation, int fd, struct epoll_event *interest)
{
	int result = epoll_ctl(epoll, operation, fd, interest);
	struct ry_socket *socket = ry_socket_find(fd);
	if (hunch_for(socket)) {
		socket->epoll = result || operation == EPOLL_CTL_DEL ? -1 : epoll;
		if (socket->epoll >= 0)
			socket->interest = *interest;
	}
	return result;
}

static int own_epoll_wait(int epoll, struct epoll_event *events, int room, int timeout)
{
	struct ry_sockets *sockets = ours;
	if (!sockets || timeout)
		return epoll_wait(epoll, events, room, timeout);
	return ry_hunch_poll(&sockets->hunch, epoll, events, room);
}

static int own_socketpair(int family, int type, int protocol, int fds[2])
{
	return socketpair(family, type | (ours ? SOCK_CLOEXEC : 0), protocol, fds);
}

static int own_epoll_create(int size)
{
	return ours ? epoll_create1(EPOLL_CLOEXEC) : epoll_create(size);
}

static int own_pipe(int fds[2])
{
	return ours ? pipe2(fds, O_CLOEXEC) : pipe(fds);
}

void ry_descriptors_watch(void)
{
	static const struct ry_import imports[] = {
		{ "close", (void (*)(void))ry_socket_close },
		{ "socket", (void (*)(void))own_socket },
		{ "connect", (void (*)(void))own_connect },
		{ "listen", (void (*)(void))own_listen },
		{ "accept", (void (*)(void))own_accept },
		{ "recv", (void (*)(void))own_recv },
		{ "socketpair", (void (*)(void))own_socketpair },
		{ "epoll_create", (void (*)(void))own_epoll_create },
		{ "epoll_ctl", (void (*)(void))own_epoll_ctl },
		{ "epoll_wait", (void (*)(void))own_epoll_wait },
		{ "pipe", (void (*)(void))own_pipe },
		{ 0 },
	};
	ry_sockets_watch_forks();
	ry_imports_replace(imports);
}
