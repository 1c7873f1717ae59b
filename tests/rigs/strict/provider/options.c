/* The endpoint options that Railyard uses, after efa_ep.c, efa_rdm_ep_fiops.c, cxip_ep.c and
 * fi_opx_ep.c. */
#include "rigs/strict/provider/newer.h"
#include "rigs/strict/provider/objects.h"

static bool is_efa(const struct strict_endpoint *endpoint)
{
	return endpoint->is->family == STRICT_EFA || endpoint->is->family == STRICT_EFA_DIRECT;
}

int strict_getopt(fid_t fid, int level, int name, void *value, size_t *size)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	if (level != FI_OPT_ENDPOINT || !is_efa(endpoint) || name != NEWER_OPT_EFA_EMULATED_WRITE)
		return -FI_ENOPROTOOPT;
	if (*size < sizeof(bool))
		return -FI_ETOOSMALL;
	*(bool *)value =
		endpoint->is->family == STRICT_EFA && strict_switches()->variant->no_device_rdma;
	*size = sizeof(bool);
	return 0;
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
	if (name == NEWER_OPT_SHARED_MEMORY_PERMITTED)
		endpoint->uses_shm &= on;
	else if (on && !strict_switches()->ordered_128)
		return -FI_EOPNOTSUPP;
	else
		endpoint->writes_128_in_order = on;
	return 0;
}

static bool is_efa_flag(int name)
{
	return name == NEWER_OPT_SHARED_MEMORY_PERMITTED || name == NEWER_OPT_EFA_WRITE_128;
}

int strict_setopt(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct strict_endpoint *endpoint = (struct strict_endpoint *)fid;
	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (endpoint->enabled)
		strict_breach("enable", "option %d was set after fi_enable, too late to act", name);
	if (name != NEWER_OPT_CUDA_API_PERMITTED && !(is_efa(endpoint) && is_efa_flag(name)))
		return -FI_ENOPROTOOPT;
	if (size != sizeof(bool))
		return -FI_EINVAL;
	bool on = *(const bool *)value;
	return name == NEWER_OPT_CUDA_API_PERMITTED ? permit_cuda(endpoint, on)
						    : set_efa_flag(endpoint, name, on);
}
