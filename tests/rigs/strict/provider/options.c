/* fi_getopt and fi_setopt, after efa_ep.c, efa_rdm_ep_fiops.c, cxip_ep.c and fi_opx_ep.c. */
#include "rigs/strict/provider/newer.h"
#include "rigs/strict/provider/objects.h"

#include <string.h>

static bool is_efa(const struct strict_endpoint *endpoint)
{
	return endpoint->is->family == STRICT_EFA || endpoint->is->family == STRICT_EFA_DIRECT;
}

/* The options of type size_t, which only efa has. */
static size_t *size_option(struct strict_endpoint *endpoint, int name)
{
	switch (is_efa(endpoint) ? name : 0) {
	case NEWER_OPT_MAX_MSG_SIZE:
		return &endpoint->max_send;
	case NEWER_OPT_MAX_RMA_SIZE:
		return &endpoint->max_rma;
	case NEWER_OPT_INJECT_MSG_SIZE:
		return &endpoint->max_inject;
	case NEWER_OPT_INJECT_RMA_SIZE:
		return &endpoint->max_rma_inject;
	case NEWER_OPT_EFA_RNR_RETRY:
		return &endpoint->rnr_retry;
	default:
		return NULL;
	}
}

static int answer(void *value, size_t *room, const void *truth, size_t size)
{
	if (*room < size)
		return -FI_ETOOSMALL;
	memcpy(value, truth, size);
	*room = size;
	return 0;
}

int strict_getopt(fid_t fid, int level, int name, void *value, size_t *size)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	const size_t *number = size_option(endpoint, name);
	if (number)
		return answer(value, size, number, sizeof(*number));
	if (is_efa(endpoint) &&
	    (name == NEWER_OPT_EFA_EMULATED_READ || name == NEWER_OPT_EFA_EMULATED_WRITE)) {
		bool emulated = endpoint->is->family == STRICT_EFA &&
				strict_switches()->variant->no_device_rdma;
		return answer(value, size, &emulated, sizeof(emulated));
	}
	return -FI_ENOPROTOOPT;
}

static int permit_cuda(struct strict_endpoint *endpoint, bool permitted)
{
	enum strict_family family = endpoint->is->family;
	if (family == STRICT_EFA_DIRECT)
		return 0;
	if (strict_switches()->gpu == STRICT_GPU_NONE)
		return family == STRICT_CXI ? -FI_EOPNOTSUPP : -FI_EINVAL;
	if (permitted || family == STRICT_OPX)
		return 0;
	if (strict_switches()->gpu == STRICT_GPU_CLAIMED)
		return -FI_EOPNOTSUPP;
	if (endpoint->caps & FI_HMEM)
		endpoint->uses_shm = false; /* shm copies with CUDA. */
	return 0;
}

static int set_efa_flag(struct strict_endpoint *endpoint, int name, bool on)
{
	bool direct = endpoint->is->family == STRICT_EFA_DIRECT;
	int ordering = on && !strict_switches()->ordered_128 ? -FI_EOPNOTSUPP : 0;
	switch (name) {
	case NEWER_OPT_SHARED_MEMORY_PERMITTED:
		endpoint->uses_shm &= on;
		return 0;
	case NEWER_OPT_EFA_USE_DEVICE_RDMA:
		if (direct)
			return !on && (endpoint->caps & FI_RMA) ? -FI_EOPNOTSUPP : 0;
		return on && strict_switches()->variant->no_device_rdma ? -FI_EOPNOTSUPP : 0;
	case NEWER_OPT_EFA_SENDRECV_128:
		return direct ? ordering : -FI_EOPNOTSUPP;
	case NEWER_OPT_EFA_WRITE_128:
		endpoint->writes_128_in_order = on && !ordering;
		return ordering;
	default:
		endpoint->homogeneous_peers = on;
		return 0;
	}
}

static bool is_efa_flag(int name)
{
	return name == NEWER_OPT_SHARED_MEMORY_PERMITTED ||
	       (name >= NEWER_OPT_EFA_USE_DEVICE_RDMA && name <= NEWER_OPT_EFA_HOMOGENEOUS_PEERS);
}

static int set_size(size_t *number, bool only_lower, const void *value, size_t size)
{
	if (size != sizeof(*number) || (only_lower && *(const size_t *)value > *number))
		return -FI_EINVAL;
	*number = *(const size_t *)value;
	return 0;
}

int strict_setopt(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (endpoint->enabled)
		strict_breach("enable", "option %d was set after fi_enable, too late to act", name);
	size_t *number = size_option(endpoint, name);
	if (number)
		return set_size(number, name != NEWER_OPT_EFA_RNR_RETRY, value, size);
	if (name != NEWER_OPT_CUDA_API_PERMITTED && !(is_efa(endpoint) && is_efa_flag(name)))
		return -FI_ENOPROTOOPT;
	if (size != sizeof(bool))
		return -FI_EINVAL;
	bool on = *(const bool *)value;
	return name == NEWER_OPT_CUDA_API_PERMITTED ? permit_cuda(endpoint, on)
						    : set_efa_flag(endpoint, name, on);
}
