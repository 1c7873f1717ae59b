#include "ofi/connections.h"

#include "base/system.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

/* A peer that was suspended for longer before its greeting just connects again. */
#define GREETING_PATIENCE (5 * RY_SECOND)
/* Up to here, waiting for the kernel costs less than losing what the connection holds. */
#define SHORT_WAIT_US 500000
#define QUESTION_INTERVAL (200 * RY_MS)
#define KEEPALIVE_INTERVAL_MAX 32767

static bool reset(const struct ry_socket *socket)
{
	static const struct sockaddr nobody = { .sa_family = AF_UNSPEC };
	if (connect(socket->fd, &nobody, sizeof(nobody)))
		return false;
	shutdown(socket->fd, SHUT_RDWR); /* Providers notice an end only by reading. */
	return true;
}

static struct tcp_info state_of(const struct ry_socket *socket)
{
	struct tcp_info state = { 0 };
	socklen_t length = sizeof(state);
	getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, &state, &length);
	return state;
}

/* The kernel probes instead of retransmitting when the window is shut or the link is down. A live
 * peer whose window is shut leaves the second probe unanswered, because it comes so soon. */
static bool probes_in_vain(const struct tcp_info *state)
{
	return state->tcpi_probes && state->tcpi_probes + state->tcpi_backoff > 3 &&
	       state->tcpi_backoff;
}

static bool reset_if_waiting(struct ry_socket *socket)
{
	struct tcp_info state = state_of(socket);
	return state.tcpi_state != TCP_CLOSE &&
	       (state.tcpi_retransmits || probes_in_vain(&state)) && reset(socket);
}

bool ry_connections_unstick(struct ry_sockets *sockets, const union ry_ip_address *host)
{
	return ry_sockets_visit(sockets, host, reset_if_waiting);
}

static void set_option(const struct ry_socket *socket, int level, int name, int value)
{
	setsockopt(socket->fd, level, name, &value, sizeof(value));
}

/* One keep-alive, once the connection has been idle for a second. If the other end is gone and its
 * reset was lost, its kernel now sends another. */
static void ask_if_alive(const struct ry_socket *socket)
{
	set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_MAX);
	set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
}

static bool question(struct ry_socket *socket)
{
	uint64_t now = ry_now();
	if (now - socket->questioned_at < QUESTION_INTERVAL)
		return false;
	socket->questioned_at = now;
	struct tcp_info state = state_of(socket);
	if (probes_in_vain(&state) || (state.tcpi_retransmits && state.tcpi_rto > SHORT_WAIT_US))
		return reset_if_waiting(socket);
	if (state.tcpi_state == TCP_ESTABLISHED)
		ask_if_alive(socket);
	return false;
}

void ry_connections_question(struct ry_sockets *sockets, const union ry_ip_address *host)
{
	ry_sockets_visit(sockets, host, question);
}

static bool reset_if_mute(struct ry_socket *socket)
{
	char byte;
	if (!socket->accepted || socket->reads ||
	    ry_now() - socket->accepted_at < GREETING_PATIENCE ||
	    recv(socket->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0)
		return false;
	socket->stray = true;
	return reset(socket);
}

void ry_connections_drop_mute(struct ry_sockets *sockets)
{
	ry_sockets_visit(sockets, NULL, reset_if_mute);
}
