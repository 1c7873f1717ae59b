/* Readies a NIC and its lanes for GPU memory, in such a way that the provider never calls CUDA to
 * move it: a copy would wait for the very kernel that waits for the data. */
#include "ofi/internal.h"

#include <stdlib.h>

static int set_option(struct fid_ep *ep, int name, bool value)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &value, sizeof(value));
}

/* Returns the first option that the provider will not turn off, or NULL. */
static const struct ry_gpu_option *disable_options(const struct ry_endpoint *endpoint)
{
	const struct ry_gpu_option *option = endpoint->nic->fabric->quirks->gpu->disabled;
	for (; option->refusal; option++)
		if (set_option(endpoint->ep, option->name, false) &&
		    !(option->variable &&
		      ry_fabric_switch_is(option->variable, option->variable_value)))
			return option;
	return NULL;
}

int ry_gpudirect_configure(struct ry_endpoint *endpoint)
{
	const struct ry_nic *nic = endpoint->nic;
	if (!ry_takes_gpu_memory(endpoint))
		return 0;
	if (disable_options(endpoint))
		return -FI_EOPNOTSUPP;
	if (nic->traits.ordered_writes && nic->fabric->grants_order)
		return set_option(endpoint->ep, RY_OPT_EFA_WRITE_IN_ORDER_128, true);
	return 0;
}

static void learn_ordering(const struct ry_endpoint *endpoint, struct ry_traits *traits)
{
	const struct ry_gpu_quirks *gpu = endpoint->nic->fabric->quirks->gpu;
	const struct fid_nic *nic = endpoint->info->nic;
	const char *vendor = nic && nic->device_attr ? nic->device_attr->vendor_id : NULL;
	if (gpu->ordering_vendor && vendor)
		traits->ordered_writes = strtoul(vendor, NULL, 16) == gpu->ordering_vendor;
	if (!gpu->has_efa_options)
		return;
	bool emulated = ry_emulates_writes(endpoint);
	traits->emulated_writes = emulated;
	traits->ordered_writes = endpoint->nic->fabric->grants_order =
		!emulated && !set_option(endpoint->ep, RY_OPT_EFA_WRITE_IN_ORDER_128, true);
}

static const char *probe_provider(struct ry_nic *nic)
{
	const struct ry_endpoint_options options = { RY_ROLE_IN, .disabled = true,
						     .traffic_class = -1 };
	struct ry_endpoint *endpoint;
	if (ry_endpoint_open(nic, &options, &endpoint))
		return "an endpoint for GPU memory does not open";
	const struct ry_gpu_option *refused = disable_options(endpoint);
	if (!refused)
		learn_ordering(endpoint, &nic->traits);
	ry_endpoint_close(endpoint);
	return refused ? refused->refusal : NULL;
}

const char *ry_nic_gpu_objection(const struct ry_nic *nic)
{
	const struct ry_quirks *quirks = nic->fabric->quirks;
	if (quirks->gpu)
		return NULL;
	if (quirks->ip_interfaces)
		return "sockets cannot reach GPU memory";
	return quirks->copies_with_cuda
		       ? "the provider copies GPU memory with CUDA calls, which can deadlock under "
			 "NCCL's kernels"
		       : "the provider is not known to reach GPU memory; that takes efa, cxi or verbs";
}

const char *ry_nic_enable_gpu(struct ry_nic *nic)
{
	struct ry_fabric *fabric = nic->fabric;
	ry_nic_disable_gpu(nic);
	fabric->gpu_info = ry_getinfo_for_gpu(fabric->info);
	const char *obstacle =
		fabric->gpu_info
			? probe_provider(nic)
			: "libfabric does not offer FI_HMEM; use one built with CUDA, and load "
			  "nvidia-peermem or NVIDIA's open kernel driver";
	if (obstacle) {
		ry_nic_disable_gpu(nic);
		return obstacle;
	}
	nic->traits.gpu_memory = nic->traits.self_read = true;
	nic->traits.dmabuf = fi_version() >= fabric->quirks->gpu->dmabuf_since;
	return NULL;
}

bool ry_nic_enable_gpu_like(struct ry_nic *nic, const struct ry_nic *model)
{
	struct ry_traits *traits = &nic->traits;
	ry_nic_disable_gpu(nic);
	nic->fabric->gpu_info = ry_getinfo_for_gpu(nic->fabric->info);
	if (!nic->fabric->gpu_info)
		return false;
	nic->fabric->grants_order = model->fabric->grants_order;
	traits->gpu_memory = model->traits.gpu_memory;
	traits->dmabuf = model->traits.dmabuf;
	traits->self_read = model->traits.self_read;
	traits->ordered_writes = model->traits.ordered_writes;
	traits->emulated_writes = model->traits.emulated_writes;
	return true;
}

void ry_nic_disable_gpu(struct ry_nic *nic)
{
	struct ry_traits *traits = &nic->traits;
	fi_freeinfo(nic->fabric->gpu_info);
	nic->fabric->gpu_info = NULL;
	traits->gpu_memory = traits->dmabuf = traits->self_read = false;
	traits->ordered_writes = traits->emulated_writes = nic->fabric->grants_order = false;
}
