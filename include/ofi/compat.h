/* compat.h: what lets a binary built against one libfabric run on all from 1.15 on. */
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

/* From 1.20: under this flag, mr_iov points at one of these. */
#define RY_MR_DMABUF (UINT64_C(1) << 40)
struct ry_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t length;
	void *base; /* the address of the dma-buf's first byte */
};

/* Endpoint options of type bool, newer than 1.17. Their names are enums, which #ifdef
 * cannot see. */
enum {
	RY_OPT_CUDA_API_PERMITTED = 10,
	RY_OPT_SHARED_MEMORY_PERMITTED = 11,
	RY_OPT_EFA_EMULATED_WRITE = -(0xefa << 16) + 2,
	RY_OPT_EFA_WRITE_IN_ORDER_128 = -(0xefa << 16) + 6,
};

/* Commands of type bool for a cxi domain, from its own header, which most installs lack. */
enum {
	RY_OPT_CXI_SET_OPTIMIZED_MRS = -(0xccc << 16) + 5,
	RY_OPT_CXI_SET_PROV_KEY_CACHE = -(0xccc << 16) + 7,
};

/* A provider that fails to open an object may leave a dangling pointer in `*object`. */
static inline int ry_opened(void *object, int result)
{
	if (result)
		*(void **)object = NULL;
	return result;
}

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
