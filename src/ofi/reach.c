#include "ofi/reach.h"

#include "base/system.h"
#include "ofi/connections.h"
#include "ofi/internal.h"
#include "ofi/route.h"
#include "ofi/steering.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

bool ry_endpoint_shares_subnet(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	union ry_ip_address peer;
	return ry_endpoint_ip(endpoint, address, &peer) &&
	       ry_interface_has_neighbour(endpoint->sockets.interface, &peer);
}

static int dial(int knock, const struct ry_sockets *sockets, const union ry_ip_address *peer)
{
	const struct ry_interface *interface = sockets->interface;
	const int on = 1;
	const struct linger abortive = { .l_onoff = 1 };
	setsockopt(knock, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
	if (setsockopt(knock, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive)) ||
	    bind(knock, &interface->address.any, ry_ip_length(&interface->address)))
		return -errno;
	/* The routes may have changed since the endpoint opened. */
	if (ry_steer_connection(interface, knock, peer))
		ry_steer_listener(interface, sockets->listener);
	if (connect(knock, &peer->any, ry_ip_length(peer)) && errno != EINPROGRESS)
		return -errno;
	return 0;
}

int ry_tcp_probe_start(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	union ry_ip_address peer;
	if (!endpoint->sockets.tcp)
		return -ENOTSUP;
	if (!ry_endpoint_ip(endpoint, address, &peer))
		return -EINVAL;
	int knock = ry_socket_adopt(
		socket(peer.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), NULL);
	if (knock < 0)
		return -errno;
	int error = dial(knock, &endpoint->sockets, &peer);
	if (error)
		ry_tcp_probe_end(knock);
	return error ? error : knock;
}

/* With nothing listening on a port of this host, a socket that draws that port reaches itself. */
static bool reached_itself(int knock)
{
	union ry_ip_address near = { 0 }, far = { 0 };
	socklen_t near_length = sizeof(near), far_length = sizeof(far);
	return !getsockname(knock, &near.any, &near_length) &&
	       !getpeername(knock, &far.any, &far_length) &&
	       !memcmp(&near.v6, &far.v6, near_length);
}

enum ry_tcp_probe_result ry_tcp_probe_check(int knock)
{
	struct pollfd request = { .fd = knock, .events = POLLOUT };
	if (poll(&request, 1, 0) <= 0)
		return RY_TCP_PROBE_PENDING;
	if (!(request.revents & (POLLERR | POLLHUP | POLLNVAL)))
		return reached_itself(knock) ? RY_TCP_PROBE_REFUSED : RY_TCP_PROBE_CONNECTED;
	int error = 0;
	socklen_t length = sizeof(error);
	getsockopt(knock, SOL_SOCKET, SO_ERROR, &error, &length);
	if (error == ECONNRESET || error == EPIPE)
		return RY_TCP_PROBE_CONNECTED; /* and closed again since */
	return error == ECONNREFUSED ? RY_TCP_PROBE_REFUSED : RY_TCP_PROBE_FAILED;
}

void ry_tcp_probe_end(int knock)
{
	ry_socket_close(knock);
}

bool ry_endpoint_reset_stalled(struct ry_endpoint *endpoint, const struct ry_address *address)
{
	union ry_ip_address peer;
	return ry_endpoint_ip(endpoint, address, &peer) &&
	       ry_connections_unstick(&endpoint->sockets, &peer);
}

unsigned ry_endpoint_take_dropped(struct ry_endpoint *endpoint)
{
	return endpoint->sockets.strays ? atomic_exchange(&endpoint->sockets.strays, 0) : 0;
}

bool ry_endpoint_is_own_address(const struct ry_endpoint *endpoint,
				const struct ry_address *address)
{
	union ry_ip_address peer;
	return ry_endpoint_ip(endpoint, address, &peer) && ry_route_owner(&peer);
}

void ry_endpoint_tick(struct ry_endpoint *endpoint, uint64_t now)
{
	if (!endpoint->sockets.tcp || now < endpoint->check_at)
		return;
	endpoint->check_at = now + RY_SECOND;
	ry_connections_drop_mute(&endpoint->sockets);
}
