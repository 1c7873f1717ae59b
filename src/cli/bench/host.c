#include "cli/bench/host.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/parse.h"
#include "base/system.h"

#define MAX_ADDRESSES 16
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
	(void)snprintf(host->name, sizeof(host->name), "%.*s", (int)(name_end - name), name);
	host->port = port ? (int)number : RY_PORT_UNSET;
	return 0;
}

bool ry_host_read_option(struct ry_host_port *host, bool connects, const char *text)
{
	if (ry_host_parse(text, host) == 0 && *host->name != '-' && (*host->name || !connects))
		return true;
	RY_WARN("--%s takes HOST, HOST:PORT or [IPV6]:PORT, with a port up to 65535, not '%s'",
		connects ? "connect" : "listen", text);
	return false;
}

bool ry_host_settle_port(struct ry_host_port *host, bool connects, uint64_t port_option,
			 int fallback)
{
	bool is_given = port_option != RY_NO_PORT_OPTION;
	if (host->port == RY_PORT_UNSET)
		host->port = is_given ? (int)port_option : fallback;
	if (is_given && (int)port_option != host->port)
		RY_WARN("--port differs from the port after the host's name");
	else if (connects && !host->port)
		RY_WARN("--connect needs the port that the listening side printed, not 0");
	else
		return true;
	return false;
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

int ry_host_listen(const struct ry_host_port *host, union ry_socket_address *bound)
{
	union ry_socket_address addresses[MAX_ADDRESSES];
	size_t count = resolve(host, addresses);
	if (!count)
		return -1;
	int listener = -1;
	for (size_t i = 0; i < count && listener < 0 && listener != -EADDRINUSE; i++) {
		*bound = addresses[i];
		listener = ry_socket_listen(bound);
	}
	if (listener >= 0)
		return listener;
	char text[RY_SOCKET_TEXT_BYTES];
	ry_socket_format(bound, text);
	RY_WARN("cannot listen on %s: %s", text, strerror(-listener));
	return -1;
}

static int try_address(const union ry_socket_address *address, uint64_t timeout)
{
	int link = ry_socket_start_connect(address);
	if (link < 0)
		return link;
	int error = ry_socket_finish_connect(
		link, ry_now() + (timeout < ATTEMPT_TIME ? timeout : ATTEMPT_TIME));
	if (!error)
		return link;
	close(link);
	return error == -EINPROGRESS ? -ETIMEDOUT : error;
}

int ry_host_connect(const struct ry_host_port *host, uint64_t timeout, const char *command)
{
	union ry_socket_address addresses[MAX_ADDRESSES];
	size_t count = resolve(host, addresses);
	if (!count)
		return -1;
	uint64_t deadline = ry_now() + timeout;
	int link = -1;
	do {
		for (size_t i = 0; i < count; i++) {
			link = try_address(&addresses[i], timeout);
			if (link >= 0)
				return link;
		}
		ry_sleep(RETRY_PAUSE);
	} while (ry_now() < deadline);

	char waited[RY_FORMAT_MAX];
	ry_format_duration(timeout, waited, sizeof(waited));
	RY_WARN("cannot connect to %s, port %d, within %s: %s. Is 'railyard %s --listen' running there?",
		host->name, host->port, waited, strerror(-link), command);
	return -1;
}
