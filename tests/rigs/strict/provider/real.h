/* real.h: the libfabric behind the three entry points that we replace. */
#pragma once

#include <rdma/fabric.h>

struct strict_real {
	__typeof__(fi_version) *version;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_fabric) *fabric;
};

const struct strict_real *strict_real(void);

/* Put round our own calls of libfabric that allocate. Its layered providers come back through the
 * entry points, and release 1.17 leaks with every endpoint and connection. */
void strict_enter_libfabric(void);
void strict_leave_libfabric(void);
