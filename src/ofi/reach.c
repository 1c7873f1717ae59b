#include "ofi/reach.h"

#include "ofi/connections.h"
#include "ofi/internal.h"
#include "ofi/steering.h"
#include "ofi/strays.h"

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

int ry_knock_start(const struct ry_endpoint *endpoint, const struct ry_address *address)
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
		ry_knock_end(knock);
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

enum ry_knock_answer ry_knock_check(int knock)
{
	struct pollfd request = { .fd = knock, .events = POLLOUT };
	if (poll(&request, 1, 0) <= 0)
		return RY_KNOCK_PENDING;
	if (!(request.revents & (POLLERR | POLLHUP | POLLNVAL)))
		return reached_itself(knock) ? RY_KNOCK_REFUSED : RY_KNOCK_OPENED;
	int error = 0;
	socklen_t length = sizeof(error);
	getsockopt(knock, SOL_SOCKET, SO_ERROR, &error, &length);
	if (error == ECONNRESET || error == EPIPE)
		return RY_KNOCK_OPENED; /* and closed again since */
	return error == ECONNREFUSED ? RY_KNOCK_REFUSED : RY_KNOCK_FAILED;
}

void ry_knock_end(int knock)
{
	ry_socket_close(knock);
}

bool ry_endpoint_unstick(struct ry_endpoint *endpoint, const struct ry_address *address)
{
	union ry_ip_address peer;
	return ry_endpoint_ip(endpoint, address, &peer) &&
	       ry_connections_unstick(&endpoint->sockets, &peer);
}

unsigned ry_endpoint_take_strays(struct ry_endpoint *endpoint)
{
	return endpoint->sockets.strays ? atomic_exchange(&endpoint->sockets.strays, 0) : 0;
}
