/* TCP sockets with deadlines, and the --listen and --connect of bench and doctor. */
#include "cli/bench/socket.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "base/system.h"
#include "cli/output.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define LONGEST_POLL_MS 60000
#define SMALL_SEGMENT 1000 /* fits the least MTU of IPv6 */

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

/* "192.0.2.1:7245" or "[2001:db8::1]:7245". */
static void format_address(const union ry_socket_address *address, char text[RY_SOCKET_TEXT_BYTES])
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

int ry_socket_listen(union ry_socket_address *address, bool small_packets)
{
	int listener = open_socket(address);
	if (listener < 0)
		return listener;
	set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	if (small_packets) /* The handshake tells the other end, so this holds both ways. */
		set_option(listener, IPPROTO_TCP, TCP_MAXSEG, SMALL_SEGMENT);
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

int ry_socket_connect(const union ry_socket_address *address, uint64_t deadline)
{
	int link = ry_socket_start_connect(address);
	if (link < 0)
		return link;
	int error = ETIMEDOUT;
	if (ry_socket_wait(link, POLLOUT, deadline) == 0 &&
	    getsockopt(link, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }))
		error = errno;
	if (error)
		close(link);
	return error ? -error : link;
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

#define MAX_ADDRESSES 16
#define LISTEN_TIMEOUT (600 * RY_SECOND) /* time for a person to start the other side */
#define RETRY_PAUSE (100 * RY_MS)
/* An address that swallows packets must not keep us from the host's other ones. */
#define ATTEMPT_TIME (3 * RY_SECOND)

int ry_host_parse(const char *text, struct ry_host_port *host)
{
	while (isspace((unsigned char)*text))
		text++;
	const char *name = text, *name_end = text + strlen(text), *port = NULL;
	while (name_end > name && isspace((unsigned char)name_end[-1]))
		name_end--;

	const char *colon = strchr(text, ':');
	if (*text == '[') {
		const char *bracket = strchr(++name, ']');
		if (!bracket || (bracket + 1 != name_end && bracket[1] != ':'))
			return -EINVAL;
		port = bracket[1] == ':' ? bracket + 2 : NULL;
		name_end = bracket;
	} else if (colon && !strchr(colon + 1, ':')) {
		port = colon + 1;
		name_end = colon;
	} else if (*text && text + strspn(text, "0123456789") == name_end) {
		port = name_end = text;
	}

	uint64_t number = 0;
	if ((size_t)(name_end - name) >= sizeof(host->name) ||
	    (port && (ry_parse_count(port, &number) || number > UINT16_MAX)))
		return -EINVAL;
	RY_PRINT(host->name, "%.*s", (int)(name_end - name), name);
	host->port = port ? (int)number : RY_PORT_UNSET;
	return 0;
}

bool ry_option_host(const struct ry_option *option, const char *text)
{
	struct ry_remote *remote = option->target;
	if (remote->mode != RY_ONE_HOST)
		return RY_REFUSE("give one --listen or one --connect: each host takes one part");
	remote->mode = option->value_is_optional ? RY_LISTEN : RY_CONNECT;
	const char *name = remote->host.name;
	return (ry_host_parse(text, &remote->host) == 0 && *name != '-' &&
		(*name || remote->mode == RY_LISTEN)) ||
	       RY_REFUSE(
		       "--%s takes HOST, HOST:PORT or [IPV6]:PORT, with a port up to 65535, not '%s'",
		       option->name, text);
}

bool ry_option_port(const struct ry_option *option, const char *text)
{
	struct ry_remote *remote = option->target;
	remote->has_port = true;
	return ry_read_count(option->name, text, 0, UINT16_MAX, &remote->port);
}

bool ry_option_timeout(const struct ry_option *option, const char *text)
{
	struct ry_remote *remote = option->target;
	const struct ry_option time = { option->name, &remote->timeout, .most = RY_BENCH_MAX_TIME };
	bool is_good = ry_option_time(&time, text);
	remote->listen_timeout = remote->timeout;
	return is_good;
}

bool ry_remote_finish(struct ry_remote *remote, int default_port)
{
	struct ry_host_port *host = &remote->host;
	if (remote->mode == RY_ONE_HOST)
		return !remote->has_port || RY_REFUSE("--port needs --listen or --connect");
	if (!remote->listen_timeout)
		remote->listen_timeout = LISTEN_TIMEOUT;
	if (host->port == RY_PORT_UNSET)
		host->port = remote->has_port ? (int)remote->port : default_port;
	if (remote->has_port && (int)remote->port != host->port)
		return RY_REFUSE("--port differs from the port after the host's name");
	return host->port || remote->mode == RY_LISTEN ||
	       RY_REFUSE("--connect needs the port that the listening side printed, not 0");
}

/* Returns how many addresses there are, or 0 after saying why. */
static size_t resolve(const struct ry_host_port *host,
		      union ry_socket_address addresses[MAX_ADDRESSES])
{
	size_t count = 0;
	if (*host->name) {
		struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list;
		int error = getaddrinfo(host->name, NULL, &hints, &list);
		if (error) {
			RY_WARN("cannot resolve '%s': %s", host->name, gai_strerror(error));
			return 0;
		}
		for (struct addrinfo *at = list; at && count < MAX_ADDRESSES; at = at->ai_next)
			memcpy(&addresses[count++], at->ai_addr, at->ai_addrlen);
		freeaddrinfo(list);
	} else { /* The first serves both families, where the host has IPv6. */
		addresses[count++].v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6 };
		addresses[count++].v4 = (struct sockaddr_in){ .sin_family = AF_INET };
	}
	for (size_t i = 0; i < count; i++)
		ry_socket_set_port(&addresses[i], (uint16_t)host->port);
	return count;
}

/* Small packets get the two sides' messages across even where the network drops large ones. */
int ry_remote_listen(const struct ry_remote *remote)
{
	union ry_socket_address addresses[MAX_ADDRESSES];
	size_t count = resolve(&remote->host, addresses), tried = 0;
	if (!count)
		return -1;
	int listener = -1;
	while (tried < count && listener < 0 && listener != -EADDRINUSE)
		listener = ry_socket_listen(&addresses[tried++], true);
	char text[RY_SOCKET_TEXT_BYTES];
	format_address(&addresses[tried - 1], text);
	if (listener < 0)
		RY_WARN("cannot listen on %s: %s", text, strerror(-listener));
	else
		(void)fprintf(stderr, "Listening on %s\n", text);
	return listener < 0 ? -1 : listener;
}

int ry_remote_accept(int listener, uint64_t deadline, struct ry_socket_ends *ends,
		     char caller[RY_SOCKET_TEXT_BYTES])
{
	while (ry_now() < deadline && !ry_socket_wait(listener, POLLIN, deadline)) {
		int link = ry_socket_accept(listener);
		if (link >= 0 && ry_socket_get_ends(link, ends) == 0) {
			format_address(&ends->peer, caller);
			return link;
		}
		if (link >= 0)
			close(link);
		else if (link != -EAGAIN)
			return link;
	}
	return -ETIMEDOUT;
}

int ry_remote_connect(const struct ry_remote *remote, const char *command)
{
	union ry_socket_address addresses[MAX_ADDRESSES];
	size_t count = resolve(&remote->host, addresses);
	if (!count)
		return -1;
	uint64_t deadline = ry_now() + remote->timeout;
	int link = -1;
	do {
		for (size_t i = 0; i < count; i++) {
			link = ry_socket_connect(&addresses[i],
						 ry_now() + ry_min(remote->timeout, ATTEMPT_TIME));
			if (link >= 0)
				return link;
		}
		ry_sleep(RETRY_PAUSE);
	} while (ry_now() < deadline);
	RY_WARN("cannot connect to %s, port %d, within %s: %s. Is 'railyard %s --listen' running there?",
		remote->host.name, remote->host.port, ry_say_duration(remote->timeout).text,
		strerror(-link), command);
	return -1;
}
