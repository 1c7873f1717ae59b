/* Asks the kernel's RDMA subsystem whether a child gets its own copy of pinned pages. */
#include "ofi/copy_on_fork.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

/* Older kernels' headers lack these. */
#define GET_SYSTEM 0x1406 /* RDMA_NLDEV_CMD_SYS_GET of RDMA_NL_NLDEV */
#define COPY_ON_FORK 93	  /* RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK */

bool ry_kernel_copies_on_fork(void)
{
	struct {
		struct nlmsghdr header;
		char attributes[1024];
	} message = { .header = { NLMSG_HDRLEN, GET_SYSTEM, .nlmsg_flags = NLM_F_REQUEST } };
	int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_RDMA);
	if (kernel < 0)
		return false;
	ssize_t length = send(kernel, &message, NLMSG_HDRLEN, 0);
	if (length > 0) /* The kernel answers before the send returns. */
		length = recv(kernel, &message, sizeof(message), 0);
	close(kernel);
	length -= NLMSG_HDRLEN;
	if (length < 0 || message.header.nlmsg_type != GET_SYSTEM)
		return false;
	for (struct rtattr *each = NLMSG_DATA(&message.header); RTA_OK(each, length);
	     each = RTA_NEXT(each, length))
		if (each->rta_type == COPY_ON_FORK)
			return *(const char *)RTA_DATA(each);
	return false;
}
