/* Figures follow libfabric 2.6, except those that a driver supplies at run time. */
#include "rigs/strict/provider/personality.h"

#include <rdma/fi_errno.h>

#define GIGABIT ((size_t)1000000000)
#define BASIC_MR (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define CXI_MR (FI_MR_ENDPOINT | FI_MR_ALLOCATED)

#define EFA_NIC \
	.provider = "efa", .domain_prefix = "rdmap", .domain_suffix = "s0-rdm", \
	.protocol = FI_PROTO_EFA, .address_format = FI_ADDR_EFA, .address_bytes = 32, \
	.bits_per_second = 100 * GIGABIT, .mr_mode_count = 1, .needs_mr_hmem = true, \
	.dmabuf_since = FI_VERSION(1, 20), .provider_key_bytes = 4, .immediate_bytes = 4, \
	.default_queue = 4096, .max_queue = 4096, .threading = FI_THREAD_SAFE, \
	.unreachable_error = FI_ENOTCONN, .revoked_key_error = FI_EINVAL

/* prov/efa/src/efa_prov_info.c, efa_user_info.c */
static const struct strict_personality efa_direct = {
	EFA_NIC,
	.family = STRICT_EFA_DIRECT,
	.fabric = "efa-direct",
	.mode = FI_CONTEXT2,
	.mr_modes = { BASIC_MR | FI_MR_LOCAL },
	.max_send = 8928,
	.max_rma = (size_t)1 << 30,
	.max_inject = 32,
	.max_iov = 2,
	.least_cq = 1,
	.progress = FI_PROGRESS_AUTO,
	.hardware_rma = true,
};

static const struct strict_personality efa = {
	EFA_NIC,
	.family = STRICT_EFA,
	.fabric = "efa",
	.order = FI_ORDER_SAS,
	.mr_modes = { BASIC_MR },
	.max_send = SIZE_MAX,
	.max_rma = SIZE_MAX,
	.max_inject = 4096,
	.max_rma_inject = 4096,
	.max_iov = 4,
	.least_cq = 8192,
	.progress = FI_PROGRESS_MANUAL,
};

/* prov/cxi/src/cxip_info.c, which lists each key mode with and without authorization keys */
static const struct strict_personality cxi = {
	.family = STRICT_CXI,
	.provider = "cxi",
	.fabric = "cxi",
	.domain_prefix = "cxi",
	.domain_suffix = "",
	.protocol = FI_PROTO_CXI,
	.address_format = FI_ADDR_CXI,
	.address_bytes = 8,
	.bits_per_second = 200 * GIGABIT,
	.order = FI_ORDER_SAS | FI_ORDER_WAW | FI_ORDER_RMA_WAW,
	.mr_modes = { CXI_MR | FI_MR_PROV_KEY, CXI_MR, CXI_MR | FI_MR_PROV_KEY, CXI_MR },
	.mr_mode_count = 4,
	.dmabuf_since = FI_VERSION(2, 5),
	.provider_key_bytes = 8,
	.client_key_bytes = 4,
	.immediate_bytes = 8,
	.max_send = UINT32_MAX,
	.max_rma = UINT32_MAX,
	.max_inject = 192,
	.max_rma_inject = 192,
	.max_iov = 1,
	.default_queue = 1024,
	.max_queue = 16384,
	.threading = FI_THREAD_SAFE,
	.progress = FI_PROGRESS_MANUAL,
	.hardware_rma = true,
	.unreachable_error = FI_ENOTCONN,
	.revoked_key_error = FI_EIO,
};

/* prov/opx/src/fi_opx_init.c, fi_opx_domain.c, fi_opx_ep.c */
static const struct strict_personality opx = {
	.family = STRICT_OPX,
	.provider = "opx",
	.fabric = "OPX",
	.domain_prefix = "hfi1_",
	.domain_suffix = "",
	.protocol = FI_PROTO_OPX,
	.address_format = FI_ADDR_OPX,
	.address_bytes = 40,
	.bits_per_second = 100 * GIGABIT,
	.mode = FI_ASYNC_IOV,
	.mr_mode_count = 1,
	.needs_mr_hmem = true,
	.dmabuf_since = FI_VERSION(2, 6),
	.client_key_bytes = 8,
	.immediate_bytes = 4,
	.max_send = SIZE_MAX,
	.max_rma = SIZE_MAX,
	.max_inject = 16,
	.max_rma_inject = 16,
	.max_iov = 1,
	.default_queue = SIZE_MAX,
	.max_queue = SIZE_MAX,
	.max_endpoints = 16,
	.threading = FI_THREAD_DOMAIN,
	.progress = FI_PROGRESS_MANUAL,
};

#define CURRENT FI_VERSION(2, 6)

const struct strict_variant strict_variants[] = {
	{ "efa-direct", { &efa_direct }, .release = CURRENT },
	{ "efa-direct-rx-cq-data", { &efa_direct }, .release = CURRENT, .needs_rx_cq_data = true },
	{ "efa-both", { &efa_direct, &efa }, .release = CURRENT },
	{ "efa", { &efa_direct, &efa }, .release = CURRENT, .no_device_rdma = true },
	{ "cxi", { &cxi }, CURRENT, .by_writedata = STRICT_REFUSED, .by_writemsg = STRICT_REFUSED },
	{ "cxi-writedata", { &cxi }, CURRENT, .by_writemsg = STRICT_REFUSED },
	{ "opx", { &opx }, .release = CURRENT },
	{ "opx-stub",
	  { &opx },
	  FI_VERSION(1, 22),
	  FI_CONTEXT2,
	  STRICT_REFUSED,
	  .by_writemsg = STRICT_LOST },
	{ "opx-lost-immediate",
	  { &opx },
	  CURRENT,
	  .by_writedata = STRICT_LOST,
	  .by_writemsg = STRICT_LOST },
	{ 0 },
};
