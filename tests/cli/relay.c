/* Usage: relay PORT TO_PORT OFFSET OFFSET_BACK
 * Joins one caller on loopback to a listener there, and adds 1 to the byte at that offset of what
 * each sends. Where a version stands, each then sees a program of another. -1 changes nothing. */
#include <errno.h>
#include <stdlib.h>

#include "cli/bench/socket.h"

#define PATIENCE (60 * RY_SECOND)

static union ry_ip_address on_loopback(const char *port)
{
	return (union ry_ip_address){ .v4 = { AF_INET, htons((uint16_t)strtol(port, NULL, 10)),
					      .sin_addr = { htonl(INADDR_LOOPBACK) } } };
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	uint64_t deadline = ry_now() + PATIENCE;
	union ry_ip_address own = on_loopback(argv[1]), other = on_loopback(argv[2]);
	struct ry_words caller;
	struct pollfd ends[] = {
		{ ry_remote_accept(ry_socket_listen(&own, false), deadline, &caller), POLLIN, 0 },
		{ -ECONNREFUSED, POLLIN, 0 },
	};
	while ((ends[1].fd = ry_socket_connect(&other, deadline)) < 0 && ry_now() < deadline)
		ry_sleep(10 * RY_MS);
	long offsets[] = { strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10) };
	while (!ry_socket_wait_any(ends, 2, deadline)) {
		int from = !ends[0].revents;
		unsigned char byte;
		if (ry_socket_receive(ends[from].fd, &byte, 1, deadline))
			return 0;
		byte += offsets[from]-- == 0;
		(void)ry_socket_send(ends[!from].fd, &byte, 1, deadline);
	}
	return 1;
}
