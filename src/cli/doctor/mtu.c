/* Measures the MTU of a path with UDP packets that may not be fragmented. TCP cannot tell: a switch
 * drops what is too large in silence, and the connection just stalls. */
#include <netdb.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/doctor/doctor.h"

#define LARGEST_PACKET 65535
#define SMALLEST_PACKET 128
#define COPIES 3
#define ECHO_TIMEOUT RY_SECOND

struct mtu_probe {
	uint64_t session;
	uint32_t packet_bytes;
	uint32_t round;
	char padding[LARGEST_PACKET];
};

static bool parse_address(const char *text, const char *interface, union ry_ip_address *address)
{
	struct addrinfo *found;
	if (getaddrinfo(text, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found))
		return false;
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
	if (address->any.sa_family == AF_INET6) /* Only a link-local address heeds this. */
		address->v6.sin6_scope_id = if_nametoindex(interface);
	return true;
}

int ry_open_probe_socket(const struct ry_rail_entry *rail, union ry_ip_address *address)
{
	if (!parse_address(rail->address, rail->name, address))
		return -1;
	int udp = socket(address->any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (udp < 0)
		return -1;
	bool is_v4 = address->any.sa_family == AF_INET;
	_Static_assert(IP_PMTUDISC_PROBE == IPV6_PMTUDISC_PROBE, "one mode serves both families");
	int mode = IP_PMTUDISC_PROBE;
	if (setsockopt(udp, is_v4 ? IPPROTO_IP : IPPROTO_IPV6,
		       is_v4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, &mode, sizeof(mode)) ||
	    bind(udp, &address->any, sizeof(*address)) ||
	    getsockname(udp, &address->any, &(socklen_t){ sizeof(*address) })) {
		close(udp);
		return -1;
	}
	return udp;
}

void ry_echo_mtu_probes(int link, const struct ry_rail_entry *own, uint64_t session,
			uint64_t deadline)
{
	static struct mtu_probe probe;
	union ry_ip_address address;
	int udp = ry_open_probe_socket(own, &address);
	if (udp < 0)
		return;
	struct pollfd awaited[] = { { link, POLLIN, 0 }, { udp, POLLIN, 0 } };
	int error = ry_socket_send(link, &address.v4.sin_port, sizeof(in_port_t), deadline);
	while (!error && ry_now() < deadline && !ry_socket_wait_any(awaited, 2, deadline) &&
	       !awaited[0].revents) {
		socklen_t length = sizeof(address);
		ssize_t bytes = recvfrom(udp, &probe, sizeof(probe), 0, &address.any, &length);
		if (bytes >= (ssize_t)sizeof(session) && probe.session == session)
			(void)sendto(udp, &probe, (size_t)bytes, 0, &address.any, length);
	}
	close(udp);
}

/* Small packets follow the large ones, so that their echo shows a loss without a timeout.
 * Returns the largest size that came back, or 0. */
static unsigned try_size(int udp, const union ry_ip_address *peer, uint64_t session, unsigned size)
{
	static struct mtu_probe probe;
	unsigned headers = peer->any.sa_family == AF_INET ? 28 : 48, largest = 0;
	probe.session = session;
	probe.round = size;
	for (int i = 0; i < 2 * COPIES; i++) {
		probe.packet_bytes = i < COPIES ? size : SMALLEST_PACKET;
		(void)sendto(udp, &probe, probe.packet_bytes - headers, 0, &peer->any,
			     sizeof(*peer));
	}
	uint64_t deadline = ry_now() + ECHO_TIMEOUT;
	for (int small = 0;
	     small < COPIES && ry_now() < deadline && !ry_socket_wait(udp, POLLIN, deadline);) {
		ssize_t bytes = recv(udp, &probe, sizeof(probe), 0);
		if (bytes + headers != probe.packet_bytes || probe.session != session ||
		    probe.round != size)
			continue;
		largest = (unsigned)ry_max(largest, probe.packet_bytes);
		small += probe.packet_bytes == SMALLEST_PACKET;
	}
	return largest;
}

unsigned ry_measure_path_mtu(int link, const struct ry_rail_entry *own,
			     const struct ry_rail_entry *other, uint64_t session)
{
	union ry_ip_address local, peer;
	unsigned passes = SMALLEST_PACKET;
	unsigned size = (unsigned)ry_min(ry_min(own->mtu, other->mtu), LARGEST_PACKET),
		 fails = size + 1;
	if (size <= passes || !parse_address(other->address, own->name, &peer) ||
	    ry_socket_receive(link, &peer.v4.sin_port, sizeof(in_port_t),
			      ry_now() + 3 * ECHO_TIMEOUT))
		return 0;
	int udp = ry_open_probe_socket(own, &local);
	if (udp < 0)
		return 0;
	for (; passes && passes + 1 < fails; size = (passes + fails) / 2) {
		unsigned echoed = try_size(udp, &peer, session, size);
		if (echoed == size || !echoed)
			passes = echoed;
		else
			fails = size;
	}
	close(udp);
	return passes;
}
