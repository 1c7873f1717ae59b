/* Asks the kernel's RDMA subsystem whether a child gets its own copy of pinned pages. */
#include "ofi/copy_on_fork.h"

#include "ofi/netlink.h"

/* Older kernels' headers lack these. */
#define GET_SYSTEM 0x1406 /* RDMA_NLDEV_CMD_SYS_GET of RDMA_NL_NLDEV */
#define COPY_ON_FORK 93	  /* RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK */

bool ry_kernel_copies_on_fork(void)
{
	struct {
		struct nlmsghdr header;
		char attributes[1024];
	} message = { .header = { NLMSG_HDRLEN, GET_SYSTEM, .nlmsg_flags = NLM_F_REQUEST } };
	if (!ry_netlink_ask(NETLINK_RDMA, &message.header, sizeof(message), GET_SYSTEM))
		return false;
	const char *copies = ry_netlink_attribute(&message.header, 0, COPY_ON_FORK);
	return copies && *copies;
}
