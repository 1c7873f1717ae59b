/* Asks the kernel one question by netlink, and finds attributes in its messages. */
#include "ofi/netlink.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

bool ry_netlink_ask(int protocol, struct nlmsghdr *message, size_t room, int answer_type)
{
	int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol);
	if (kernel < 0)
		return false;
	ssize_t length = send(kernel, message, message->nlmsg_len, 0);
	if (length > 0) /* The kernel answers before the send returns. */
		length = recv(kernel, message, room, 0);
	close(kernel);
	if (length < (ssize_t)sizeof(*message))
		return false;
	message->nlmsg_len = (unsigned)length;
	return message->nlmsg_type == answer_type;
}

const void *ry_netlink_attribute(const struct nlmsghdr *message, size_t head_bytes, int type)
{
	int left = (int)NLMSG_PAYLOAD(message, head_bytes);
	for (const struct rtattr *at =
		     (const void *)((const char *)NLMSG_DATA(message) + head_bytes);
	     RTA_OK(at, left); at = RTA_NEXT(at, left))
		if (at->rta_type == type)
			return RTA_DATA(at);
	return NULL;
}
