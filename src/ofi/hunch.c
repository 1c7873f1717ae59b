#include "ofi/hunch.h"

#include "base/system.h"
#include "ofi/sockets.h"

#define STREAK_TO_TRUST 4
/* What a hunch can add to the latency of the other sockets. A rare poll always asks. */
#define ASK_EVERY (3 * RY_US)
/* With nothing coming, epoll is the cheaper call. */
#define ASKS_TO_GIVE_UP 32

void ry_hunch_on_data(struct ry_hunch *hunch, struct ry_socket *socket)
{
	if (socket != hunch->socket)
		hunch->streak = 0;
	hunch->streak += hunch->streak < STREAK_TO_TRUST;
	hunch->socket = socket;
	hunch->asks = 0;
}

int ry_hunch_poll(struct ry_hunch *hunch, int epoll, struct epoll_event *events, int room)
{
	const struct ry_socket *socket = hunch->socket;
	if (!socket || hunch->streak < STREAK_TO_TRUST || hunch->asks >= ASKS_TO_GIVE_UP ||
	    socket->epoll != epoll || socket->interest.events != EPOLLIN)
		return epoll_wait(epoll, events, room, 0);
	uint64_t now = ry_now();
	if (now - hunch->asked_at < ASK_EVERY) {
		events[0] = socket->interest;
		return 1;
	}
	hunch->asked_at = now;
	hunch->asks++;
	return epoll_wait(epoll, events, room, 0);
}
