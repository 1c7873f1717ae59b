/* TCP sockets with deadlines, and the --listen and --connect of bench and doctor. */
#include "cli/bench/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/numbers.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define LONGEST_POLL_MS 60000
#define SMALL_SEGMENT 1000 /* fits the least MTU of IPv6 */

/* "192.0.2.1:7245" or "[2001:db8::1]:7245". */
static struct ry_words say_address(const union ry_ip_address *address)
{
	char host[NI_MAXHOST] = "?";
	getnameinfo(&address->any, ry_ip_length(address), host, sizeof(host), NULL, 0,
		    NI_NUMERICHOST);
	return ry_say(address->any.sa_family == AF_INET6 ? "[%s]:%d" : "%s:%d", host,
		      ntohs(address->v4.sin_port));
}

static int open_socket(const union ry_ip_address *address)
{
	int opened = socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0);
	if (opened < 0)
		return -errno;
	/* Accepted sockets inherit it. */
	ry_set_socket_option(opened, IPPROTO_TCP, TCP_NODELAY, 1);
	if (address->any.sa_family == AF_INET6)
		ry_set_socket_option(opened, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	return opened;
}

static int close_after(int socket, int error)
{
	close(socket);
	return -error;
}

int ry_socket_listen(union ry_ip_address *address, bool small_packets)
{
	int listener = open_socket(address);
	if (listener < 0)
		return listener;
	ry_set_socket_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
	if (small_packets) /* The handshake tells the other end, so this holds both ways. */
		ry_set_socket_option(listener, IPPROTO_TCP, TCP_MAXSEG, SMALL_SEGMENT);
	socklen_t length = ry_ip_length(address);
	if (bind(listener, &address->any, length) || listen(listener, SOMAXCONN) ||
	    getsockname(listener, &address->any, &length))
		return close_after(listener, errno);
	return listener;
}

int ry_socket_accept(int listener, union ry_ip_address *caller)
{
	int accepted =
		accept4(listener, &caller->any, &(socklen_t){ sizeof(*caller) }, SOCKET_FLAGS);
	if (accepted >= 0)
		return accepted;
	return errno == ECONNABORTED || errno == EINTR ? -EAGAIN : -errno;
}

int ry_socket_connect(const union ry_ip_address *address, uint64_t deadline)
{
	int link = open_socket(address), error = deadline ? ETIMEDOUT : 0;
	if (link < 0)
		return link;
	if (connect(link, &address->any, ry_ip_length(address)) && errno != EINPROGRESS)
		error = errno;
	else if (deadline && ry_socket_wait(link, POLLOUT, deadline) == 0)
		getsockopt(link, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	return error ? close_after(link, error) : link;
}

void ry_socket_keep_alive(int socket, uint64_t timeout)
{
	ry_set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
	ry_set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 2);
	ry_set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 2);
	ry_set_socket_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(timeout / RY_MS));
}

int ry_socket_wait_any(struct pollfd *sockets, nfds_t count, uint64_t deadline)
{
	for (;;) {
		uint64_t now = ry_now();
		uint64_t left_ms = deadline > now ? (deadline - now) / RY_MS + 1 : 0;
		if (poll(sockets, count, (int)ry_min(left_ms, LONGEST_POLL_MS)) > 0)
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
#define RESOLVE_PAUSE RY_SECOND
/* An address that swallows packets must not keep us from the host's other ones. */
#define ATTEMPT_TIME (3 * RY_SECOND)

int ry_host_parse(const char *text, struct ry_host_port *host)
{
	char copy[2 * sizeof(host->name)];
	ry_trim(text, copy, sizeof(copy));
	const char *name = copy, *port = NULL;
	char *colon = strchr(copy, ':'), *bracket = strchr(copy, ']');
	if (*copy == '[') {
		if (!bracket || (bracket[1] && bracket[1] != ':'))
			return -EINVAL;
		name++;
		*bracket = '\0';
		port = bracket[1] ? bracket + 2 : NULL;
	} else if (colon && !strchr(colon + 1, ':')) {
		*colon = '\0';
		port = colon + 1;
	} else if (*copy && !copy[strspn(copy, "0123456789")]) {
		name = "";
		port = copy;
	}
	uint64_t number = 0;
	if (snprintf(host->name, sizeof(host->name), "%s", name) >= (int)sizeof(host->name) ||
	    (port && (ry_parse_count(port, &number) || number > UINT16_MAX)))
		return -EINVAL;
	host->port = port ? (int)number : RY_PORT_UNSET;
	return 0;
}

static void read_host(const struct ry_option *option, const char *text)
{
	struct ry_remote *remote = option->target;
	if (remote->mode == RY_JOB)
		RY_REFUSE("--job and --%s do not go together", option->name);
	if (remote->mode != RY_ONE_HOST)
		RY_REFUSE("give one --listen or one --connect: each host takes one part");
	remote->mode = option->value_is_optional ? RY_LISTEN : RY_CONNECT;
	const char *name = remote->host.name;
	if (ry_host_parse(text, &remote->host) || *name == '-' ||
	    (!*name && remote->mode == RY_CONNECT))
		RY_REFUSE(
			"--%s takes HOST, HOST:PORT or [IPV6]:PORT, with a port up to 65535, not '%s'",
			option->name, text);
}

void ry_remote_read_options(struct ry_remote *remote, const char *command, int argc, char **argv,
			    const struct ry_option *own, const char *help)
{
	uint64_t port = UINT64_MAX, timeout = 0;
	struct ry_option all[RY_OPTIONS_MAX] = {
		{ "listen", remote, read_host, .value_is_optional = true },
		{ "connect", remote, .read = read_host },
		{ "port", &port, ry_option_count, .most = UINT16_MAX },
		{ "timeout", &timeout, .read = ry_option_time },
	};
	for (size_t count = 4; own->name; own++)
		all[count++] = *own;
	ry_read_options(command, argc, argv, all, help);

	struct ry_host_port *host = &remote->host;
	bool has_port = port != UINT64_MAX;
	remote->timeout = timeout ? timeout : remote->timeout;
	remote->listen_timeout = timeout ? timeout : LISTEN_TIMEOUT;
	if (host->port == RY_PORT_UNSET)
		host->port = has_port ? (int)port : remote->default_port;
	if (has_port && remote->mode == RY_ONE_HOST)
		RY_REFUSE("--port needs --listen or --connect");
	if (has_port && (int)port != host->port)
		RY_REFUSE("--port differs from the port after the host's name");
	if (!host->port && remote->mode == RY_CONNECT)
		RY_REFUSE("--connect needs the port that the listening side printed, not 0");
}

/* Returns how many addresses there are, or 0 after saying why. It tries until the deadline. */
static size_t resolve(const struct ry_host_port *host, union ry_ip_address addresses[MAX_ADDRESSES],
		      uint64_t deadline)
{
	size_t count = 0;
	if (*host->name) {
		struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *list;
		int error;
		while ((error = getaddrinfo(host->name, NULL, &hints, &list)) &&
		       ry_now() < deadline)
			ry_sleep(RESOLVE_PAUSE);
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
	for (size_t i = 0; i < count; i++) /* IPv6 has the port in the same place. */
		addresses[i].v4.sin_port = htons((uint16_t)host->port);
	return count;
}

/* Small packets get the two sides' messages across even where the network drops large ones. */
int ry_remote_listen(const struct ry_remote *remote)
{
	union ry_ip_address addresses[MAX_ADDRESSES];
	size_t count = resolve(&remote->host, addresses, 0), tried = 0;
	if (!count)
		ry_exit(1);
	int listener = -1;
	while (tried < count && listener < 0 && listener != -EADDRINUSE)
		listener = ry_socket_listen(&addresses[tried++], true);
	struct ry_words address = say_address(&addresses[tried - 1]);
	if (listener < 0)
		RY_DIE("cannot listen on %s: %s", address.text, strerror(-listener));
	if (remote->mode != RY_JOB)
		(void)fprintf(stderr, "Listening on %s\n", address.text);
	return listener;
}

int ry_remote_accept(int listener, uint64_t deadline, struct ry_words *caller)
{
	union ry_ip_address address = { 0 };
	int link = -EAGAIN;
	while (link == -EAGAIN && ry_now() < deadline &&
	       !ry_socket_wait(listener, POLLIN, deadline))
		link = ry_socket_accept(listener, &address);
	*caller = say_address(&address);
	return link == -EAGAIN ? -ETIMEDOUT : link;
}

int ry_remote_connect(const struct ry_remote *remote, const char *command)
{
	union ry_ip_address addresses[MAX_ADDRESSES];
	uint64_t deadline = ry_now() + remote->timeout;
	size_t count = resolve(&remote->host, addresses, remote->mode == RY_JOB ? deadline : 0);
	if (!count)
		return -1;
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
	RY_WARN("cannot connect to %s, port %d, within %s: %s. Is %s'railyard %s --%s' running there?",
		remote->host.name, remote->host.port, ry_say_duration(remote->timeout).text,
		strerror(-link), remote->mode == RY_JOB ? "rank 0 of " : "", command,
		remote->mode == RY_JOB ? "job" : "listen");
	return -1;
}
