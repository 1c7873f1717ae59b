/* TCP probes: plain connects that show whether a peer's port answers. */
#include "ofi/internal.h"
#include "ofi/reach.h"
#include "ofi/sockets.h"
#include "ofi/subnet.h"

#include <errno.h>
#include <linux/tcp.h>
#include <poll.h>

#define PROBE_TIMEOUT_MS 4000

static int connect_probe(int probe, const struct ry_endpoint *endpoint,
			 const union ry_ip_address *peer)
{
	const struct ry_interface *interface = &endpoint->nic->fabric->interface;
	ry_make_close_abortive(probe);
	ry_set_socket_option(probe, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	ry_set_socket_option(probe, IPPROTO_TCP, TCP_USER_TIMEOUT, PROBE_TIMEOUT_MS);
	ry_keep_alive(probe, 1, 1);
	if (bind(probe, &interface->address.any, ry_ip_length(&interface->address)))
		return -errno;
	enum ry_binding binding = ry_subnet_binding(interface, peer);
	ry_subnet_bind(interface, probe, peer, binding);
	if (binding == RY_BINDING_DEVICE) /* The routes may have changed in an outage. */
		ry_connections_check_route(endpoint->connections);
	return connect(probe, &peer->any, ry_ip_length(peer)) && errno != EINPROGRESS ? -errno : 0;
}

int ry_tcp_probe_start(const struct ry_endpoint *endpoint, const struct ry_address *address)
{
	union ry_ip_address peer;
	if (!endpoint->connections)
		return -ENOTSUP;
	if (!ry_endpoint_ip(endpoint, address, &peer))
		return -EINVAL;
	int probe = ry_plain_socket_open(peer.any.sa_family);
	if (probe < 0)
		return probe;
	int error = connect_probe(probe, endpoint, &peer);
	if (error)
		ry_tcp_probe_end(probe);
	return error ? error : probe;
}

/* With nothing listening on a port of this host, a socket that draws that port reaches itself. */
static bool reached_itself(int probe)
{
	union ry_ip_address near = { 0 }, far = { 0 };
	return !getsockname(probe, &near.any, &(socklen_t){ sizeof(near) }) &&
	       !getpeername(probe, &far.any, &(socklen_t){ sizeof(far) }) &&
	       ry_ip_equal(&near, &far);
}

enum ry_tcp_probe_result ry_tcp_probe_check(int probe)
{
	struct pollfd request = { .fd = probe, .events = POLLOUT | POLLRDHUP };
	if (poll(&request, 1, 0) <= 0)
		return RY_TCP_PROBE_PENDING;
	if (request.revents == POLLOUT)
		return reached_itself(probe) ? RY_TCP_PROBE_REFUSED : RY_TCP_PROBE_CONNECTED;
	int error = 0;
	getsockopt(probe, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	return error == ECONNREFUSED ? RY_TCP_PROBE_REFUSED : RY_TCP_PROBE_FAILED;
}

void ry_tcp_probe_end(int probe)
{
	ry_plain_socket_close(probe);
}
