/* compat.h: what lets a binary built against one libfabric run on all from 1.17 on. */
#pragma once

#include <errno.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>

/* A newer library reads and writes these at its own, larger size. Zero them whole. */
struct ry_padded_mr_attr {
	struct fi_mr_attr known;
	uint64_t newer[16];
};

struct ry_padded_cq_error {
	struct fi_cq_err_entry known;
	uint64_t newer[8];
};

/* 1.18 turns on efa's RDMA and 1.20 brings dma-buf; later versions add nothing that we use. */
static inline uint32_t ry_api_version(void)
{
	uint32_t newest = FI_VERSION(1, 20);
	return fi_version() < newest ? fi_version() : newest;
}

/* Turns a result of 0 or less into 0 or -errno: libfabric has codes of its own past errno's. */
static inline int ry_errno_result(ssize_t result)
{
	if (result > -FI_ERRNO_OFFSET)
		return (int)result;
	return result == -FI_ETRUNC ? -EMSGSIZE : -EIO;
}
