/* copy_on_fork.h: whether a fork leaves registered memory with the parent, unaided. */
#pragma once

#include <stdbool.h>

/* True from Linux 5.13, and where a distribution has backported that. False if the kernel does not
 * tell. Asking may load its RDMA module. */
bool ry_kernel_copies_on_fork(void);
