#include "ofi/route.h"

#include <linux/rtnetlink.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct message {
	struct nlmsghdr header;
	struct rtmsg route;
	char attributes[1024];
};

static void add(struct message *message, unsigned short type, const void *value, size_t length)
{
	struct rtattr attribute = { (unsigned short)RTA_LENGTH(length), type };
	char *end = (char *)message + message->header.nlmsg_len;
	memcpy(end, &attribute, sizeof(attribute));
	memcpy(end + RTA_LENGTH(0), value, length);
	message->header.nlmsg_len += RTA_SPACE(length);
}

static void begin(struct message *message, const union ry_ip_address *to, unsigned flags)
{
	*message = (struct message){
		.header = { .nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg)),
			    .nlmsg_type = RTM_GETROUTE,
			    .nlmsg_flags = NLM_F_REQUEST },
		.route = { .rtm_family = (unsigned char)to->any.sa_family,
			   .rtm_dst_len = (unsigned char)(8 * ry_ip_host_length(to)),
			   .rtm_flags = flags },
	};
	add(message, RTA_DST, ry_ip_host(to), ry_ip_host_length(to));
}

/* The kernel answers before the send returns. */
static struct ry_route ask(struct message *message)
{
	struct ry_route route = { 0 };
	int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	if (kernel < 0)
		return route;
	ssize_t length = send(kernel, message, message->header.nlmsg_len, 0);
	if (length > 0)
		length = recv(kernel, message, sizeof(*message), 0);
	close(kernel);
	length -= (ssize_t)offsetof(struct message, attributes);
	if (length < 0 || message->header.nlmsg_type != RTM_NEWROUTE)
		return route;
	route.local = message->route.rtm_type == RTN_LOCAL;
	for (struct rtattr *each = RTM_RTA(&message->route); RTA_OK(each, length);
	     each = RTA_NEXT(each, length))
		if (each->rta_type == RTA_OIF)
			memcpy(&route.interface, RTA_DATA(each), sizeof(route.interface));
	return route;
}

struct ry_route ry_route_find(const union ry_ip_address *from, const union ry_ip_address *to)
{
	struct message message;
	begin(&message, to, 0);
	message.route.rtm_src_len = message.route.rtm_dst_len;
	add(&message, RTA_SRC, ry_ip_host(from), ry_ip_host_length(from));
	return ask(&message);
}

/* Without the demand for a match, the kernel takes any address to be on the interface's link. */
bool ry_route_exists(const union ry_ip_address *to, unsigned interface)
{
	struct message message;
	begin(&message, to, RTM_F_FIB_MATCH);
	add(&message, RTA_OIF, &interface, sizeof(interface));
	return ask(&message).interface == interface;
}

unsigned ry_route_owner(const union ry_ip_address *address)
{
	struct message message;
	begin(&message, address, RTM_F_FIB_MATCH);
	struct ry_route route = ask(&message);
	return route.local ? route.interface : 0;
}
