/* Looks after the TCP connections of one endpoint. It sets the socket options that libfabric does
 * not, and resets connections for which libfabric would wait as long as the kernel does. The
 * provider then sees an error on the socket, closes it and connects again. */
#include "base/system.h"
#include "ofi/internal.h"
#include "ofi/reach.h"
#include "ofi/sockets.h"
#include "ofi/subnet.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK_INTERVAL (100 * RY_MS)
/* A peer that was suspended for longer before its handshake just connects again. */
#define HANDSHAKE_TIMEOUT (5 * RY_SECOND)
/* A provider that was polled before each of this many checks has seen all that had arrived. */
#define ENOUGH_CHECKS 4
/* Up to here, waiting for the kernel costs less than losing what the connection holds. */
#define SHORT_WAIT_US 500000
#define DROPS_IN_A_STALL 3
#define VERIFY_INTERVAL (200 * RY_MS)
#define KEEPALIVE_INTERVAL_MAX 32767
#define WATCH_EVERY_SECONDS 5
#define WATCH_TRIES 3
/* A packet that has just come is no older than this. */
#define JUST_NOW_MS 100

/* The kernel's header has all of tcp_info, but not these. */
enum tcp_state {
	TCP_ESTABLISHED = 1,
	TCP_SYN_SENT = 2,
	TCP_CLOSE = 7,
};

struct ry_connections {
	const struct ry_interface *interface;
	int tos;       /* the IP header's byte; 0 for the default */
	bool abortive; /* Closing a socket drops what it has not yet sent. */
	atomic_uint dropped;

	struct ry_socket_set set;
	struct ry_list handshakes; /* accepted, and not yet taken on by the provider */
	bool has_handshakes;
	uint64_t check_at, route_check_at;
	int listener; /* libfabric's; -1 if it was not found */
	int sink;     /* See ry_subnet_bind_listener; negative until the listener is bound. */
};

static struct tcp_info state_of(int fd)
{
	struct tcp_info state = { 0 };
	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &(socklen_t){ sizeof(state) });
	return state;
}

static bool disconnect(int fd)
{
	static const struct sockaddr nobody = { .sa_family = AF_UNSPEC };
	return !connect(fd, &nobody, sizeof(nobody));
}

/* Providers notice an end only by reading, hence the shutdown. Where the kernel cannot disconnect,
 * that alone makes them close the socket. */
static bool reset(int fd)
{
	bool disconnected = disconnect(fd);
	return !shutdown(fd, SHUT_RDWR) || disconnected;
}

/* The kernel sends window probes instead of retransmitting when the window is shut or this host
 * drops the packet. A live peer whose window is shut ignores the second, because it comes
 * so soon. */
static bool window_probes_fail(const struct tcp_info *state)
{
	return state->tcpi_probes && state->tcpi_probes + state->tcpi_backoff > 3;
}

/* Any packet from the peer clears the count of those probes. But while this host drops what it
 * sends, segments are counted as sent and are neither in flight nor acknowledged. */
static bool sends_are_dropped(struct ry_socket *socket, const struct tcp_info *state)
{
	uint64_t now = ry_now();
	if (!state->tcpi_notsent_bytes || state->tcpi_unacked) {
		socket->stuck.since = 0;
		return false;
	}
	if (!socket->stuck.since || socket->stuck.acked != state->tcpi_bytes_acked) {
		socket->stuck.since = now;
		socket->stuck.acked = state->tcpi_bytes_acked;
		socket->stuck.segments = state->tcpi_data_segs_out;
	}
	return now - socket->stuck.since > SHORT_WAIT_US * RY_US &&
	       state->tcpi_data_segs_out - socket->stuck.segments >= DROPS_IN_A_STALL;
}

void ry_keep_alive(int fd, int idle_seconds, int interval_seconds)
{
	ry_set_socket_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval_seconds);
	ry_set_socket_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	ry_set_socket_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle_seconds);
}

static bool reset_if_stalled(struct ry_socket *socket, int fd)
{
	struct tcp_info state = state_of(fd);
	return state.tcpi_state != TCP_CLOSE &&
	       (state.tcpi_retransmits || window_probes_fail(&state) ||
		sends_are_dropped(socket, &state)) &&
	       reset(fd);
}

static bool has_long_stalled(int fd)
{
	struct tcp_info state = state_of(fd);
	return window_probes_fail(&state) ||
	       (state.tcpi_retransmits && state.tcpi_rto > SHORT_WAIT_US);
}

/* An accepted socket does not tell which of its host's processes made it, so the kernel decides. */
static bool hang_up(struct ry_socket *socket, int fd)
{
	if (socket->kind == RY_SOCKET_ACCEPTED) {
		ry_set_socket_option(fd, IPPROTO_TCP, TCP_KEEPCNT, WATCH_TRIES);
		ry_keep_alive(fd, WATCH_EVERY_SECONDS, 1);
		socket->watched = true;
	}
	bool withdrawn = socket->kind == RY_SOCKET_OUTGOING && !socket->destination;
	return (withdrawn || has_long_stalled(fd)) && reset(fd);
}

/* A provider rejects a peer's new connection while it has an older one, and never finds out that an
 * idle one is dead. One keepalive, after a second's idleness, makes the peer's kernel say so. */
static bool verify_alive(struct ry_socket *socket, int fd)
{
	uint64_t now = ry_now();
	if (now - socket->verified_at < VERIFY_INTERVAL)
		return false;
	socket->verified_at = now;
	if (has_long_stalled(fd))
		return reset_if_stalled(socket, fd);
	if (state_of(fd).tcpi_state == TCP_ESTABLISHED)
		ry_keep_alive(fd, 1, socket->watched ? 1 : KEEPALIVE_INTERVAL_MAX);
	return false;
}

/* Skips handshakes, of which a host may have thousands. Returns whether any visit gave true. */
static bool visit_host(struct ry_connections *connections, const union ry_ip_address *host,
		       bool (*visit)(struct ry_socket *, int fd))
{
	bool any = false;
	struct ry_list *bucket = ry_socket_set_bucket(&connections->set, host);
	RY_LIST_EACH (socket, bucket, struct ry_socket, host_link) {
		if (!ry_ip_same_host(&socket->peer, host) || ry_list_linked(&socket->queue_link))
			continue;
		int fd = ry_socket_pin(socket);
		if (fd < 0)
			continue;
		any |= visit(socket, fd);
		ry_socket_unpin(socket, fd);
	}
	return any;
}

/* Accepted sockets inherit these from the listener. */
static void set_options(const struct ry_connections *connections, int fd)
{
	/* Providers read a handshake from a blocking socket, so half of one would hang them. */
	const struct timeval shortest = { .tv_usec = 1 };
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &shortest, sizeof(shortest));
	if (connections->abortive)
		ry_make_close_abortive(fd);
	if (connections->tos && connections->set.address.any.sa_family == AF_INET)
		ry_set_socket_option(fd, IPPROTO_IP, IP_TOS, connections->tos);
	else if (connections->tos)
		ry_set_socket_option(fd, IPPROTO_IPV6, IPV6_TCLASS, connections->tos);
}

/* libfabric has sent the first SYN by the kernel's route. While that is unanswered the provider has
 * written nothing, and the socket can start again without waiting a second to retransmit. */
static void bind_outgoing(const struct ry_interface *interface, int fd,
			  const union ry_ip_address *peer)
{
	enum ry_binding binding = ry_subnet_binding(interface, peer);
	if (binding == RY_BINDING_NONE)
		return;
	bool restart = state_of(fd).tcpi_state == TCP_SYN_SENT && disconnect(fd);
	ry_subnet_bind(interface, fd, peer, binding);
	if (restart)
		(void)connect(fd, &peer->any, ry_ip_length(peer));
}

/* The providers make an accepted socket non-blocking when they take it on. */
static bool is_in_handshake(int fd)
{
	return !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

static void adopt(struct ry_connections *connections, struct ry_socket *socket, int fd)
{
	fcntl(socket->fd, F_SETFD, FD_CLOEXEC);
	set_options(connections, fd);
	if (socket->kind == RY_SOCKET_OUTGOING) {
		bind_outgoing(connections->interface, fd, &socket->peer);
	} else if (socket->kind == RY_SOCKET_LISTENER) {
		connections->listener = socket->fd;
	} else if (is_in_handshake(fd)) {
		socket->adopted_at = ry_now();
		ry_list_append(&connections->handshakes, &socket->queue_link);
		connections->has_handshakes = true;
		connections->check_at = 0;
	}
}

static void adopt_found(struct ry_connections *connections)
{
	connections->set.has_found = false;
	RY_LIST_EACH (socket, &connections->set.found, struct ry_socket, queue_link) {
		ry_list_remove(&socket->queue_link);
		int fd = ry_socket_pin(socket);
		if (fd < 0)
			continue;
		adopt(connections, socket, fd);
		ry_socket_unpin(socket, fd);
	}
}

/* After part of a handshake a provider may stop watching the socket, and never close it. */
static void drop_if_stray(struct ry_connections *connections, struct ry_socket *socket, int fd,
			  uint64_t now)
{
	struct pollfd request = { .fd = fd, .events = POLLIN | POLLRDHUP };
	if (poll(&request, 1, 0) < 0)
		return;
	socket->checks++;
	if (request.revents & (POLLRDHUP | POLLHUP)) {
		if (++socket->checks_since_end < ENOUGH_CHECKS)
			return;
		connections->dropped += socket->adopted_at != 0;
		close(socket->fd);
	} else if (socket->checks >= ENOUGH_CHECKS && socket->adopted_at &&
		   now > socket->adopted_at + HANDSHAKE_TIMEOUT &&
		   (!request.revents || socket->checks > HANDSHAKE_TIMEOUT / CHECK_INTERVAL)) {
		connections->dropped++;
		socket->adopted_at = 0; /* Count it once. */
		reset(fd);
	}
}

/* A peer that gets no answer keeps a probe open, which shows here as a silent handshake. */
static void check_handshakes(struct ry_connections *connections, bool polled, uint64_t now)
{
	const union ry_ip_address *verified = NULL;
	RY_LIST_EACH (socket, &connections->handshakes, struct ry_socket, queue_link) {
		int fd = ry_socket_verify(socket) ? ry_socket_pin(socket) : -1;
		if (fd < 0)
			continue;
		if (!verified || !ry_ip_same_host(verified, &socket->peer))
			visit_host(connections, verified = &socket->peer, verify_alive);
		if (!is_in_handshake(fd))
			ry_list_remove(&socket->queue_link);
		else if (polled)
			drop_if_stray(connections, socket, fd, now);
		ry_socket_unpin(socket, fd);
	}
	connections->has_handshakes = !ry_list_empty(&connections->handshakes);
}

void ry_connections_check_route(struct ry_connections *connections)
{
	if (connections->sink < 0 && connections->listener >= 0)
		connections->sink =
			ry_subnet_bind_listener(connections->interface, connections->listener);
}

void ry_endpoint_tick(struct ry_endpoint *endpoint, uint64_t now)
{
	ry_events_drain(endpoint);
	struct ry_connections *connections = endpoint->connections;
	if (!connections)
		return;
	ry_sockets_scan(now);
	if (connections->set.has_found ||
	    (connections->has_handshakes && now >= connections->check_at)) {
		ry_sockets_lock();
		adopt_found(connections);
		if (connections->has_handshakes && now >= connections->check_at) {
			connections->check_at = now + CHECK_INTERVAL;
			check_handshakes(connections, endpoint->polled, now);
			endpoint->polled = false;
		}
		ry_sockets_unlock();
	}
	int shortage = ry_sockets_shortage();
	if (shortage && poll(&(struct pollfd){ connections->listener, POLLIN, 0 }, 1, 0) > 0)
		ry_shortage_report(shortage);
	if (connections->interface->binds_sockets && now >= connections->route_check_at) {
		connections->route_check_at = now + RY_SECOND;
		ry_connections_check_route(connections);
	}
}

void ry_connections_on_refusal(struct ry_connections *connections, const union ry_ip_address *peer)
{
	ry_sockets_lock();
	bool connecting = ry_socket_set_expect(&connections->set, peer);
	adopt_found(connections);
	ry_sockets_unlock();
	if (!connecting)
		ry_shortage_report(ry_sockets_shortage());
}

static bool visit_peer(struct ry_endpoint *endpoint, const struct ry_address *address,
		       bool (*visit)(struct ry_socket *, int fd), bool withdraws)
{
	struct ry_connections *connections = endpoint->connections;
	union ry_ip_address host;
	if (!connections || !ry_endpoint_ip(endpoint, address, &host))
		return false;
	ry_sockets_lock();
	if (withdraws)
		ry_socket_set_withdraw(&connections->set, &host);
	adopt_found(connections);
	bool any = visit_host(connections, &host, visit);
	ry_sockets_unlock();
	return any;
}

bool ry_endpoint_reset_stalled(struct ry_endpoint *endpoint, const struct ry_address *address)
{
	return visit_peer(endpoint, address, reset_if_stalled, false);
}

static bool reset_if_ours(struct ry_socket *socket, int fd)
{
	return socket->kind == RY_SOCKET_OUTGOING && reset(fd);
}

void ry_endpoint_disconnect(struct ry_endpoint *endpoint, const struct ry_address *address)
{
	visit_peer(endpoint, address, reset_if_ours, false);
}

void ry_endpoint_hang_up(struct ry_endpoint *endpoint, const struct ry_address *address,
			 bool ours_too)
{
	visit_peer(endpoint, address, hang_up, ours_too);
}

/* The provider's answer to the handshake is the one segment that it has sent. */
static bool reset_if_unanswered(struct ry_socket *socket)
{
	int fd = socket->kind == RY_SOCKET_ACCEPTED && !socket->answered ? ry_socket_pin(socket)
									 : -1;
	if (fd < 0)
		return false;
	struct tcp_info state = state_of(fd);
	uint32_t segments = state.tcpi_data_segs_out - state.tcpi_total_retrans;
	socket->answered = segments > 1;
	bool was_reset = segments == 1 && state.tcpi_last_data_recv < JUST_NOW_MS &&
			 state.tcpi_last_data_sent > JUST_NOW_MS && reset(fd);
	ry_socket_unpin(socket, fd);
	return was_reset;
}

bool ry_endpoint_reset_unanswered(struct ry_endpoint *endpoint)
{
	struct ry_connections *connections = endpoint->connections;
	bool any = false;
	if (!connections)
		return false;
	ry_sockets_lock();
	for (unsigned i = 0; i < RY_HOST_BUCKETS; i++)
		RY_LIST_EACH (socket, &connections->set.hosts[i], struct ry_socket, host_link)
			any |= reset_if_unanswered(socket);
	ry_sockets_unlock();
	return any;
}

unsigned ry_endpoint_take_dropped(struct ry_endpoint *endpoint)
{
	struct ry_connections *connections = endpoint->connections;
	return connections && connections->dropped ? atomic_exchange(&connections->dropped, 0) : 0;
}

int ry_connections_open(struct ry_endpoint *endpoint, int traffic_class)
{
	const struct ry_fabric *fabric = endpoint->nic->fabric;
	union ry_ip_address address;
	if (!ry_is_tcp(fabric->quirks) || !ry_endpoint_ip(endpoint, &endpoint->address, &address))
		return 0;
	struct ry_connections *connections = ry_allocate(sizeof(*connections));
	if (!connections)
		return -ENOMEM;
	connections->interface = &fabric->interface;
	/* As on RoCE in NCCL's own transport, the class is the IP header's byte. */
	connections->tos = traffic_class > 0 && traffic_class <= UINT8_MAX ? traffic_class : 0;
	/* The other roles may end on a reply that the peer still needs. */
	connections->abortive = endpoint->role == RY_ROLE_OUT;
	connections->listener = connections->sink = -1;
	ry_list_init(&connections->handshakes);
	ry_sockets_lock();
	int error = ry_socket_set_open(&connections->set, &address);
	if (!error)
		adopt_found(connections);
	ry_sockets_unlock();
	if (error) {
		free(connections);
		return error;
	}
	ry_connections_check_route(connections);
	endpoint->connections = connections;
	return 0;
}

bool ry_connections_prepare_close(struct ry_connections *connections)
{
	ry_plain_socket_close(connections->sink);
	ry_sockets_lock();
	ry_socket_set_freeze(&connections->set);
	adopt_found(connections);
	bool any = false;
	RY_LIST_EACH (socket, &connections->handshakes, struct ry_socket, queue_link) {
		int fd = ry_socket_pin(socket);
		if (fd < 0)
			continue;
		any |= is_in_handshake(fd) && reset(fd);
		ry_socket_unpin(socket, fd);
	}
	ry_sockets_unlock();
	return any && !shutdown(connections->listener, SHUT_RD); /* It must accept no more. */
}

void ry_connections_close(struct ry_connections *connections)
{
	ry_sockets_lock();
	ry_socket_set_close(&connections->set);
	ry_sockets_unlock();
	free(connections);
}
