/* newer.h: parts of libfabric's interface that the 1.17 headers lack, as 2.6 lays them out. */
#pragma once

#include <rdma/fi_domain.h>

#define NEWER_MR_DMABUF (UINT64_C(1) << 40)

struct newer_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

/* What follows fi_mr_attr.device. */
#define NEWER_MR_TAIL_OFFSET (offsetof(struct fi_mr_attr, device) + sizeof(uint64_t))
struct newer_mr_tail {
	void *hmem_data;  /* API 1.19 */
	size_t page_size; /* API 1.22 */
	void *base_mr;	  /* API 2.0 */
	size_t sub_mr_cnt;
};

enum {
	NEWER_OPT_CUDA_API_PERMITTED = 10,
	NEWER_OPT_SHARED_MEMORY_PERMITTED = 11,
	NEWER_OPT_EFA_EMULATED_WRITE = -(0xefa << 16) + 2,
	NEWER_OPT_EFA_WRITE_128 = -(0xefa << 16) + 6,
	NEWER_OPT_CXI_SET_OPTIMIZED_MRS = -(0xccc << 16) + 5,
	NEWER_OPT_CXI_SET_PROV_KEY_CACHE = -(0xccc << 16) + 7,
};
